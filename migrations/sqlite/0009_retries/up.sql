ALTER TABLE runs ADD COLUMN error_code TEXT;
ALTER TABLE runs ADD COLUMN retry_of_id BIGINT;
ALTER TABLE runs ADD COLUMN retry_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN original_run_id BIGINT;
-- Set on a finished run while its retry is pending.
ALTER TABLE runs ADD COLUMN retry_at TIMESTAMP;
ALTER TABLE runs ADD COLUMN selection_key TEXT NOT NULL DEFAULT '';
-- Set on the dry run of a draft, which only this subject can see.
ALTER TABLE runs ADD COLUMN owner TEXT;

-- A configuration that no longer exists may have been a draft.
UPDATE runs SET owner = started_by
WHERE kind = '"EXTRACT"' AND dry_run
    AND subject_key NOT IN (SELECT CAST(id AS TEXT) FROM extract_configurations WHERE holder IS NULL);

CREATE INDEX runs_by_kind ON runs (kind, id, status);
CREATE INDEX runs_by_status ON runs (status, id, kind);
CREATE INDEX runs_by_creation ON runs (created_at, id, kind, status);
CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_retry_time ON runs (retry_at) WHERE retry_at IS NOT NULL;

-- The whole log of a run, as JSON.
CREATE TABLE run_logs (
    run_id BIGINT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    content TEXT NOT NULL
);

CREATE TABLE transfer_groups (
    folded_name TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    definition TEXT NOT NULL,
    created_at TIMESTAMP NOT NULL
);
