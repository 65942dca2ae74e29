-- The tables that a link storage describes, as JSON. A storage without a row adopts the tables of its next run.
CREATE TABLE link_storages (
    name TEXT NOT NULL PRIMARY KEY,
    generation BIGINT NOT NULL,
    binding TEXT NOT NULL
);

-- A checkpoint of format 1 does not say which mappings it was saved for, so a later version of a transfer shows an edit.
CREATE TABLE format_1_transfers (
    id BIGINT PRIMARY KEY,
    version BIGINT NOT NULL
);
INSERT INTO format_1_transfers SELECT id, version FROM transfers WHERE EXISTS (SELECT 1 FROM ledger_stages);
