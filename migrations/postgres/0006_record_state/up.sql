-- The layout of the table that holds the records. The server upgrades tables of format 1 when it starts.
ALTER TABLE integration_tables ADD COLUMN storage_format BIGINT NOT NULL DEFAULT 1;
-- Whether update_ts is the name of a user's field, so that the server's column has another name.
ALTER TABLE integration_tables ADD COLUMN has_update_ts_field BOOLEAN NOT NULL DEFAULT FALSE;
