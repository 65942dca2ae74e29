-- One row for each change to a definition. Ids rise in commit order, since all writers hold one lock.
CREATE TABLE definition_revisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    -- The kind, and the definition's id or else its folded name. It stays the same through a rename.
    history_key TEXT NOT NULL,
    definition_id BIGINT,
    parent_id BIGINT,
    name TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    version BIGINT NOT NULL,
    change TEXT NOT NULL,
    draft_owner TEXT,
    reveals_structure BOOLEAN NOT NULL,
    created_by TEXT NOT NULL,
    created_at TIMESTAMP NOT NULL,
    -- The length of definition and field_changes, which are JSON.
    byte_count BIGINT NOT NULL,
    definition TEXT NOT NULL,
    field_changes TEXT NOT NULL
);
CREATE INDEX definition_revisions_by_history ON definition_revisions (history_key, id);
CREATE INDEX definition_revisions_by_name ON definition_revisions (folded_name, id);

ALTER TABLE transfers ADD COLUMN updated_at TIMESTAMP;
ALTER TABLE transfers ADD COLUMN updated_by TEXT;
