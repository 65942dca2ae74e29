//! The catalog's tables, as the files in `migrations/` create them on both databases.

diesel::table! {
    code_versions (folded_name, version) {
        folded_name -> Text,
        version -> BigInt,
        name -> Text,
        code -> Text,
        description -> Text,
        created_by -> Text,
        created_at -> Timestamp,
    }
}

diesel::table! {
    data_stores (id) {
        id -> BigInt,
        name -> Text,
        folded_name -> Text,
        version -> BigInt,
        url -> Text,
        options -> Text,
        sealed_secrets -> Nullable<Text>,
    }
}

diesel::table! {
    definition_revisions (id) {
        id -> BigInt,
        kind -> Text,
        history_key -> Text,
        definition_id -> Nullable<BigInt>,
        parent_id -> Nullable<BigInt>,
        name -> Text,
        folded_name -> Text,
        version -> BigInt,
        change -> Text,
        draft_owner -> Nullable<Text>,
        reveals_structure -> Bool,
        created_by -> Text,
        created_at -> Timestamp,
        byte_count -> BigInt,
        definition -> Text,
        field_changes -> Text,
    }
}

diesel::table! {
    deleted_transfers (id) {
        id -> BigInt,
        revision -> BigInt,
    }
}

diesel::table! {
    discarded_storage (name) {
        name -> Text,
    }
}

diesel::table! {
    extract_configurations (id) {
        id -> BigInt,
        name -> Text,
        holder -> Nullable<Text>,
        replaces_id -> Nullable<BigInt>,
        based_on_version -> Nullable<BigInt>,
        version -> BigInt,
        definition -> Text,
        folded_name -> Text,
        search_text -> Text,
        start_date -> Timestamp,
        end_date -> Nullable<Timestamp>,
    }
}

diesel::table! {
    extract_deliveries (id) {
        id -> BigInt,
        run_id -> BigInt,
        configuration_id -> BigInt,
        state -> Text,
        ends_run_id -> BigInt,
        details -> Text,
        changed_at -> Timestamp,
    }
}

diesel::table! {
    extract_files (delivery_id, number) {
        delivery_id -> BigInt,
        number -> BigInt,
        name -> Text,
        split_value -> Nullable<Text>,
        record_count -> BigInt,
        byte_count -> BigInt,
        sha256 -> Text,
        status -> Text,
        sent_by_run_id -> Nullable<BigInt>,
        message_id -> Nullable<Text>,
        delivery_error -> Nullable<Text>,
    }
}

diesel::table! {
    extract_objects (kind, folded_name) {
        kind -> Text,
        folded_name -> Text,
        version -> BigInt,
        content -> Text,
    }
}

diesel::table! {
    extract_versions (folded_name) {
        folded_name -> Text,
        version -> BigInt,
    }
}

diesel::table! {
    format_1_transfers (id) {
        id -> BigInt,
        version -> BigInt,
    }
}

diesel::table! {
    ingest_endpoints (id) {
        id -> BigInt,
        table_id -> BigInt,
        secret_hash -> Text,
        created_by -> Text,
        created_at -> Timestamp,
    }
}

diesel::table! {
    integration_tables (id) {
        id -> BigInt,
        name -> Text,
        folded_name -> Text,
        version -> BigInt,
        storage -> Text,
        settings -> Text,
        test_table -> Nullable<Text>,
        column_claim -> Nullable<Text>,
        storage_format -> BigInt,
        has_update_ts_field -> Bool,
    }
}

diesel::table! {
    ledger_pages (stage_id, number) {
        stage_id -> BigInt,
        number -> BigInt,
        is_links -> Bool,
        name -> Text,
        content -> Binary,
    }
}

diesel::table! {
    ledger_stages (id) {
        id -> BigInt,
        owner -> Text,
        state -> Text,
        run_id -> BigInt,
        basis -> Text,
        position -> Text,
        note -> Text,
    }
}

diesel::table! {
    link_storages (name) {
        name -> Text,
        generation -> BigInt,
        binding -> Text,
    }
}

diesel::table! {
    links (storage, source_key) {
        storage -> Text,
        source_key -> Binary,
        pair -> Binary,
    }
}

diesel::table! {
    revisions (id) {
        id -> Integer,
        tokens -> BigInt,
        transfers -> BigInt,
    }
}

diesel::table! {
    run_logs (run_id) {
        run_id -> BigInt,
        content -> Text,
    }
}

diesel::table! {
    runs (id) {
        id -> BigInt,
        kind -> Text,
        subject -> Text,
        subject_key -> Text,
        dry_run -> Bool,
        parameters -> Text,
        row_scopes -> Text,
        started_by -> Text,
        tick -> Nullable<Timestamp>,
        parent_id -> Nullable<BigInt>,
        status -> Text,
        attempt -> Integer,
        stop_requested -> Bool,
        progress -> Text,
        error -> Nullable<Text>,
        sequence -> BigInt,
        created_at -> Timestamp,
        started_at -> Nullable<Timestamp>,
        finished_at -> Nullable<Timestamp>,
        error_code -> Nullable<Text>,
        retry_of_id -> Nullable<BigInt>,
        retry_count -> Integer,
        original_run_id -> Nullable<BigInt>,
        retry_at -> Nullable<Timestamp>,
        selection_key -> Text,
        owner -> Nullable<Text>,
    }
}

diesel::table! {
    schedules (kind, subject_key) {
        kind -> Text,
        subject_key -> Text,
        subject -> Text,
        timetable -> Text,
        next_at -> Timestamp,
    }
}

diesel::table! {
    settings (name) {
        name -> Text,
        value -> Text,
    }
}

diesel::table! {
    tokens (id) {
        id -> BigInt,
        hash -> Text,
        subject -> Text,
        scopes -> Text,
        created_at -> Timestamp,
        expires_at -> Nullable<Timestamp>,
        revoked_at -> Nullable<Timestamp>,
    }
}

diesel::table! {
    transfer_comments (id) {
        id -> BigInt,
        transfer_id -> BigInt,
        comment -> Text,
        created_by -> Text,
        created_at -> Timestamp,
    }
}

diesel::table! {
    transfer_groups (folded_name) {
        folded_name -> Text,
        name -> Text,
        version -> BigInt,
        definition -> Text,
        created_at -> Timestamp,
    }
}

diesel::table! {
    transfer_run_rows (run_id, is_change, number) {
        run_id -> BigInt,
        is_change -> Bool,
        number -> BigInt,
        content -> Text,
    }
}

diesel::table! {
    transfer_schemas (root_id, transfer_id, table_name) {
        root_id -> BigInt,
        transfer_id -> BigInt,
        table_name -> Text,
        content -> Text,
    }
}

diesel::table! {
    transfers (id) {
        id -> BigInt,
        parent_id -> Nullable<BigInt>,
        transfer_type -> Text,
        code -> Text,
        folded_code -> Text,
        description -> Text,
        definition -> Text,
        version -> BigInt,
        revision -> BigInt,
        created_at -> Timestamp,
        updated_at -> Nullable<Timestamp>,
        updated_by -> Nullable<Text>,
    }
}

diesel::table! {
    webhook_alerts (subject_key, event_type, webhook_id) {
        subject_key -> Text,
        event_type -> Text,
        webhook_id -> BigInt,
        fingerprint -> Text,
        raised_at -> Timestamp,
    }
}

diesel::table! {
    webhook_messages (id) {
        id -> BigInt,
        webhook_id -> BigInt,
        demotion_count -> Integer,
        message_id -> Text,
        body -> Text,
        slack_text -> Text,
        first_failed_at -> Nullable<Timestamp>,
    }
}

diesel::table! {
    webhooks (id) {
        id -> BigInt,
        name -> Text,
        folded_name -> Text,
        version -> BigInt,
        origin -> Text,
        settings -> Text,
        encrypted_url -> Text,
        encrypted_secret -> Nullable<Text>,
        last_error -> Nullable<Text>,
        failure_count -> Integer,
        next_attempt_at -> Timestamp,
        leased_until -> Timestamp,
    }
}

diesel::joinable!(ingest_endpoints -> integration_tables (table_id));
diesel::allow_tables_to_appear_in_same_query!(ingest_endpoints, integration_tables);
diesel::allow_tables_to_appear_in_same_query!(webhook_messages, webhooks);
