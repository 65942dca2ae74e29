-- The columns of each source table at the last successful run, as JSON. transfer_id is the member of the tree that reads it.
CREATE TABLE transfer_schemas (
    root_id BIGINT NOT NULL REFERENCES transfers (id) ON DELETE CASCADE,
    transfer_id BIGINT NOT NULL,
    table_name TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (root_id, transfer_id, table_name)
);
