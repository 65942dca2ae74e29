CREATE TABLE webhooks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    folded_name TEXT NOT NULL UNIQUE,
    version BIGINT NOT NULL,
    origin TEXT NOT NULL,
    settings TEXT NOT NULL,
    encrypted_url TEXT NOT NULL,
    encrypted_secret TEXT,
    last_error TEXT,
    failure_count INTEGER NOT NULL,
    next_attempt_at TIMESTAMP NOT NULL,
    -- Until this time, one node is sending an event to the webhook.
    leased_until TIMESTAMP NOT NULL
);

-- The events that a webhook's receiver has not accepted yet.
CREATE TABLE webhook_messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    webhook_id BIGINT NOT NULL REFERENCES webhooks (id) ON DELETE CASCADE,
    demotion_count INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    body TEXT NOT NULL,
    slack_text TEXT NOT NULL,
    -- The first failed attempt of the webhook while this message was queued.
    first_failed_at TIMESTAMP
);
CREATE INDEX webhook_messages_in_order ON webhook_messages (webhook_id, demotion_count, id);
CREATE INDEX webhook_messages_by_age ON webhook_messages (webhook_id, first_failed_at);

-- The last event of each type that reported a lasting condition of a subject, such as a failure.
CREATE TABLE webhook_alerts (
    subject_key TEXT NOT NULL,
    event_type TEXT NOT NULL,
    webhook_id BIGINT NOT NULL REFERENCES webhooks (id) ON DELETE CASCADE,
    fingerprint TEXT NOT NULL,
    raised_at TIMESTAMP NOT NULL,
    PRIMARY KEY (subject_key, event_type, webhook_id)
);
