CREATE TABLE ingest_endpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id BIGINT NOT NULL REFERENCES integration_tables (id) ON DELETE CASCADE,
    secret_hash TEXT NOT NULL UNIQUE,
    created_by TEXT NOT NULL,
    created_at TIMESTAMP NOT NULL
);
CREATE INDEX ingest_endpoints_by_table ON ingest_endpoints (table_id, id);
