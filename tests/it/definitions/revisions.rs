//! Revisions, `restoreRevision` and `definitionChanges`.

use std::time::Duration;

use super::{WEBHOOK_SECRET, export_definitions, list_revisions, mutate};
use crate::support::*;

const APPLY: &str = "mutation($definitions: DefinitionsInput!, $prune: Boolean! = false) {
    applyDefinitions(definitions: $definitions, prune: $prune, allowMassDelete: $prune) { kind change changes { field } }
}";
const RESTORE: &str = "mutation($id: ID!, $version: Long) {
    restoreRevision(id: $id, expectedVersion: $version) { id name version change createdBy }
}";
/// The definitions of `build_document`.
const DEFINITION_COUNT: usize = 11;

on_both_catalogs!(every_kind_of_definition_has_a_history_that_can_be_restored);

/// Returns a definition of each kind, and a child transfer. Each differs for each `variant`.
fn build_document(variant: &str) -> Value {
    json!({
        "dataStores": [{ "name": "pg", "url": format!("postgres://app:hunter2{variant}@127.0.0.1/{variant}") }],
        "codePackages": [{ "name": "code", "code": format!("record.a = '{variant}'") }],
        "integrationTables": [{
            "name": "postings",
            "fields": [{ "name": "a", "type": "TEXT" }, { "name": "amount", "type": "INTEGER" }, { "name": "day", "type": "DATE" }],
            "transformSteps": [{ "transformStepMethod": "JAVASCRIPT", "name": variant, "codeName": "code" }],
        }],
        "transfers": [{
            "code": "ROOT", "description": variant, "sourceFilters": [{ "field": "id", "operator": "IN", "value": [1, 2.5] }],
            "scatters": [{ "code": "CHILD", "description": variant }],
        }],
        "transferGroups": [{ "name": "group", "description": variant }],
        "balanceQueries": [{
            "name": "balance", "entity": "postings", "groupBy": ["a"], "amountFields": ["amount"], "dateField": "day",
            "filters": [{ "field": "a", "operator": "EQ", "value": variant }],
        }],
        "dimensionSets": [{ "name": "set", "dimensions": [variant] }],
        "d365Configs": [{
            "name": "journal", "recurringIntegrationId": variant, "journalName": "j", "accountDisplayValue": ["a"],
            "voucherField": "a", "dateField": "day", "currencyField": "a", "amountField": "amount",
        }],
        "extractConfigurations": [{
            "extractConfigurationName": "extract", "description": variant, "startDate": "2026-01-01T00:00:00Z",
            "extractType": "CSV", "uploadSpace": "DOWNLOAD", "query": { "entity": "postings", "fields": ["a"] },
        }],
        "webhooks": [{
            "name": "hook", "url": format!("http://127.0.0.1:9/hunter2{variant}"), "secret": WEBHOOK_SECRET,
            "events": ["RUN_FAILED"], "subjects": [variant],
        }],
    })
}

/// Returns a subscription of `client` that is known to be active. Leaves revisions of the data store "probe".
async fn subscribe_to_changes(admin: &Client, client: &Client) -> Subscription {
    let query = "subscription { definitionChanges { kind name change version isDraft changedBy } }";
    let mut changes = client.subscribe(query, json!({})).await;
    wait_until("the subscription to start", async || {
        admin
            .save_data_store(json!({ "name": "probe", "url": format!("sqlite:{}", servers::generate_unique_name()) }))
            .await;
        tokio::time::timeout(Duration::from_secs(1), changes.next()).await.ok()
    })
    .await;
    mutate(admin, r#"deleteDataStore(name: "probe")"#).await;
    while changes.next().await.unwrap()["change"] != "DELETED" {}
    changes
}

async fn restore(client: &Client, revision: &Value) -> Value {
    client.execute(RESTORE, json!({ "id": revision["id"] })).await
}

async fn every_kind_of_definition_has_a_history_that_can_be_restored(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let other_node = if catalog == Catalog::Postgres { Some(server.builder.clone().start().await) } else { None };
    let mut changes = subscribe_to_changes(&server, other_node.as_ref().unwrap_or(&server)).await;
    let probe_count = list_revisions(&server, "").await.as_array().unwrap().len();
    let list_own_revisions = async || {
        let mut revisions = list_revisions(&server, "").await.as_array().unwrap().clone();
        revisions.reverse();
        revisions.split_off(probe_count)
    };
    let alice = server.create_client("alice", &["admin"]);

    server.execute(APPLY, json!({ "definitions": build_document("first") })).await;
    let first_export = export_definitions(&server).await;
    let applied = alice.execute(APPLY, json!({ "definitions": build_document("second") })).await;
    assert_eq!(pluck(&applied, "/change"), json!(vec!["UPDATED"; DEFINITION_COUNT]));
    assert_eq!(pluck(&applied[0]["changes"], "/field"), json!(["url", "secrets.password"]));
    let revisions = list_own_revisions().await;
    assert_eq!(revisions.len(), 2 * DEFINITION_COUNT);
    let (created, updated) = revisions.split_at(DEFINITION_COUNT);
    for revision in updated {
        assert!(revision["createdBy"] == "alice" && revision["changes"].to_string().contains("first"), "{revision}");
    }

    // No way of saving the same content again makes a version.
    let second = build_document("second");
    let applied = server.execute(APPLY, json!({ "definitions": second })).await;
    assert_eq!(pluck(&applied, "/change"), json!(vec!["UNCHANGED"; DEFINITION_COUNT]));
    let save_again = r#"mutation($store: DataStoreInput!, $balance: BalanceQueryInput!, $journal: D365ConfigInput!,
            $group: TransferGroupInput!, $hook: WebhookInput!) {
        saveDataStore(input: $store) { version }
        saveCodePackage(name: "code", code: "record.a = 'second'") { version }
        alterIntegrationTable(name: "postings", input: { disableTransformSteps: false }) { version }
        updateTransfer(code: "ROOT", input: { description: "second" }) { version }
        saveTransferGroup(input: $group) { version }
        saveBalanceQuery(input: $balance) { version }
        saveDimensionSet(name: "set", dimensions: ["second"]) { version }
        saveD365Config(input: $journal) { version }
        updateExtractConfiguration(name: "extract", input: { description: "second" }) { version }
        saveWebhook(input: $hook) { version }
    }"#;
    let variables = json!({
        "store": second["dataStores"][0], "balance": second["balanceQueries"][0], "journal": second["d365Configs"][0],
        "group": second["transferGroups"][0], "hook": second["webhooks"][0],
    });
    let response = server.execute_raw(save_again, variables).await;
    assert!(response["errors"].is_null(), "{response:#}");
    assert!(response["data"].as_object().unwrap().values().all(|saved| saved["version"] == 2), "{response:#}");
    assert_eq!(list_own_revisions().await, revisions);
    let root = server.execute(r#"{ transfer(code: "ROOT") { updatedBy updatedAt } }"#, json!({})).await;
    assert!(root["updatedBy"] == "alice" && root["updatedAt"].is_string(), "{root}");

    for revision in created {
        server.expect_error("VERSION_CONFLICT", RESTORE, json!({ "id": revision["id"], "version": 1 })).await;
        let current = restore(&alice, revision).await;
        assert!(current["version"] == 3 && current["name"] == revision["name"], "{current}");
        assert_eq!(restore(&server, revision).await, current);
    }
    assert_eq!(export_definitions(&server).await, first_export);

    // Everything is deleted, and then restored from its first revision.
    let error =
        server.expect_error("BAD_USER_INPUT", r#"mutation { deleteCodePackage(name: "CODE") }"#, json!({})).await;
    assert!(error["message"].as_str().unwrap().contains("postings"), "{error}");
    server
        .execute(APPLY, json!({ "definitions": { "codePackages": first_export["codePackages"] }, "prune": true }))
        .await;
    mutate(&server, r#"deleteIntegrationTable(name: "postings") deleteCodePackage(name: "code")"#).await;
    assert_eq!(server.execute("{ codePackages { name } }", json!({})).await, json!([]));
    let deletions = list_own_revisions().await.split_off(3 * DEFINITION_COUNT);
    assert_eq!(deletions.len(), DEFINITION_COUNT);
    assert!(deletions.iter().all(|revision| revision["change"] == "DELETED" && revision["definition"].is_object()));
    for revision in created {
        if revision["kind"] == "webhook" {
            // Its URL is a secret.
            server.expect_error("BAD_USER_INPUT", RESTORE, json!({ "id": revision["id"] })).await;
            server.execute(APPLY, json!({ "definitions": { "webhooks": build_document("first")["webhooks"] } })).await;
        }
        restore(&server, revision).await;
    }
    assert_eq!(export_definitions(&server).await, first_export);
    assert_eq!(server.execute("{ codePackages { name } }", json!({})).await, json!([{ "name": "code" }]));

    let revisions = list_own_revisions().await;
    for revision in &revisions {
        let version = if revision["change"] == "DELETED" { &Value::Null } else { &revision["version"] };
        let expected = json!({
            "kind": revision["kind"], "name": revision["name"], "change": revision["change"], "version": version,
            "isDraft": false, "changedBy": revision["createdBy"],
        });
        assert_eq!(changes.next().await.unwrap(), expected);
    }
    let visible_text = json!(revisions).to_string() + &server.read_log();
    assert!(!visible_text.contains("hunter2") && !visible_text.contains(WEBHOOK_SECRET));

    // More changes in one transaction than a node keeps for its subscribers.
    let transfers: Vec<_> = (0..250).map(|index| json!({ "code": format!("T{index}"), "description": "t" })).collect();
    server.execute(APPLY, json!({ "definitions": { "transfers": transfers } })).await;
    for transfer in &transfers {
        assert_eq!(changes.next().await.unwrap()["name"], transfer["code"]);
    }
}

#[tokio::test]
async fn a_transfer_is_restored_through_renames_moves_and_deletion() {
    let server = Server::start(Catalog::Sqlite).await;
    let create = r#"createTransfer(input: { code: "A", description: "a", autogenerateKey: true, subTransfers: [
        { code: "B", description: "b", gathers: [{ code: "C", description: "c" }] }
    ] }) { id }"#;
    mutate(&server, create).await;
    mutate(&server, r#"saveLinks(linkStorage: "Orphan", links: [{ sourceKey: 1, destinationKey: 1 }]) { code }"#).await;
    assert_eq!(pluck(&server.execute("{ linkStorages { code } }", json!({})).await, "/code"), json!(["A", "orphan"]));
    let original = export_definitions(&server).await;

    mutate(&server, r#"updateTransfer(code: "C", input: { parentCode: "A" }) { id }"#).await;
    mutate(&server, r#"updateTransfer(code: "B", input: { code: "RENAMED" }) { id }"#).await;
    let renamed_history = list_revisions(&server, r#"kind: "transfer" name: "renamed""#).await;
    assert_eq!(pluck(&renamed_history, "/name"), json!(["RENAMED", "B"]));
    assert_eq!(list_revisions(&server, r#"name: "B""#).await, renamed_history);
    let moved_history = list_revisions(&server, r#"name: "C""#).await;
    assert_eq!(moved_history[0]["changes"], json!([{ "field": "parentCode", "before": "B", "after": "A" }]));
    restore(&server, &moved_history[1]).await;
    restore(&server, &renamed_history[1]).await;
    assert_eq!(export_definitions(&server).await, original);

    mutate(&server, r#"deleteTransfer(code: "A")"#).await;
    let error = server.expect_error("BAD_USER_INPUT", RESTORE, json!({ "id": moved_history[1]["id"] })).await;
    assert!(error["message"].as_str().unwrap().contains("Restore the parent first"), "{error}");
    let deletion = list_revisions(&server, r#"name: "A""#).await[0].clone();
    let current = server.execute(RESTORE, json!({ "id": deletion["id"], "version": 0 })).await;
    assert_eq!(current["change"], "CREATED");
    assert_eq!(export_definitions(&server).await, original);

    // The code now belongs to another transfer than the revision does.
    mutate(&server, r#"updateTransfer(code: "A", input: { description: "other" }) { id }"#).await;
    server.expect_error("VERSION_CONFLICT", RESTORE, json!({ "id": deletion["id"] })).await;
    server.execute(RESTORE, json!({ "id": deletion["id"], "version": 2 })).await;
    assert_eq!(export_definitions(&server).await, original);

    let ids = pluck(&list_revisions(&server, "").await, "/id");
    let last_page = server.execute("{ revisions(last: 2) { nodes { id } } }", json!({})).await;
    assert_eq!(pluck(&last_page["nodes"], "/id"), json!(ids.as_array().unwrap().last_chunk::<2>().unwrap()));
    server.expect_error("BAD_USER_INPUT", r#"{ revisions(kind: "transfers") { totalCount } }"#, json!({})).await;
    server.expect_error("NOT_FOUND", RESTORE, json!({ "id": "revision_999" })).await;
}

#[tokio::test]
async fn revisions_follow_the_scopes_and_the_privacy_of_drafts() {
    let server = Server::start(Catalog::Sqlite).await;
    let extract_scopes = ["extracts_write", "data_structure_read", "tables_read"];
    let (alice, bob) = (server.create_client("alice", &extract_scopes), server.create_client("bob", &extract_scopes));
    let editor = server.create_client("editor", &["transfers_write", "extracts_read"]);
    server.execute(APPLY, json!({ "definitions": build_document("first") })).await;
    let get_newest = async |name: &str| list_revisions(&server, &format!("name: {name:?}")).await[0]["id"].clone();

    // The balance query and the extract name a table, and `editor` lacks data_structure_read.
    let kinds = pluck(&list_revisions(&editor, "").await, "/kind");
    let expected = ["D365 configuration", "dimension set", "transfer group", "transfer", "transfer", "data store"];
    assert_eq!(kinds, json!(expected));
    editor.expect_error("FORBIDDEN", r#"{ revisions(kind: "webhook") { totalCount } }"#, json!({})).await;
    for name in ["pg", "hook", "code", "postings", "set", "extract"] {
        editor.expect_error("FORBIDDEN", RESTORE, json!({ "id": get_newest(name).await })).await;
    }
    let get_node = "query($id: ID!) { node(id: $id) { id } }";
    editor.expect_error("FORBIDDEN", get_node, json!({ "id": get_newest("extract").await })).await;
    for (change, reset) in
        [(r#"sourceQuery: "SELECT 1""#, "sourceQuery: null"), (r#"destination: "tables""#, "destination: null")]
    {
        mutate(&server, &format!(r#"updateTransfer(code: "ROOT", input: {{ {change} }}) {{ id }}"#)).await;
        let id = get_newest("ROOT").await;
        mutate(&server, &format!(r#"updateTransfer(code: "ROOT", input: {{ {reset} }}) {{ id }}"#)).await;
        editor.expect_error("FORBIDDEN", RESTORE, json!({ "id": id })).await;
    }

    let mut bob_changes = subscribe_to_changes(&server, &bob).await;
    let update =
        |fields: &str| format!(r#"updateExtractConfiguration(name: "extract", input: {{ {fields} }}) {{ version }}"#);
    mutate(&alice, &update(r#"status: DRAFT, description: "private""#)).await;
    let draft_revision = list_revisions(&alice, r#"name: "extract""#).await[0].clone();
    assert_eq!(draft_revision["isDraft"], true);
    mutate(&alice, &update(r#"description: "public""#)).await;
    mutate(&alice, &update("status: ACTIVE")).await;
    restore(&alice, &draft_revision).await;
    let read_description = r#"{ extractConfiguration(name: "extract") { description } }"#;
    assert_eq!(alice.execute(read_description, json!({})).await["description"], "private");
    assert_eq!(bob.execute(read_description, json!({})).await["description"], "public");

    // A draft that replaces nothing keeps its id when it is submitted.
    let create = r#"createExtractConfiguration(input: { extractConfigurationName: "private", status: DRAFT, extractType: CSV,
        uploadSpace: DOWNLOAD, startDate: "2026-01-01T00:00:00Z", query: { entity: "postings", fields: ["a"] } }) { id }"#;
    mutate(&alice, create).await;
    let submit = r#"updateExtractConfiguration(name: "private", input: { extractConfigurationName: "new", status: ACTIVE }) { id }"#;
    mutate(&alice, submit).await;
    for outsider in [&bob, &*server] {
        let revisions = list_revisions(outsider, r#"kind: "extract configuration""#).await;
        assert_eq!(pluck(&revisions, "/change"), json!(["CREATED", "UPDATED", "CREATED"]));
        assert!(!revisions.to_string().contains("private"), "{revisions:#}");
        assert_eq!(list_revisions(outsider, r#"name: "private""#).await, json!([]));
        outsider.expect_error("NOT_FOUND", RESTORE, json!({ "id": draft_revision["id"] })).await;
        outsider.expect_error("NOT_FOUND", get_node, json!({ "id": draft_revision["id"] })).await;
    }
    mutate(&server, r#"deleteWebhook(name: "hook") deleteTransfer(code: "ROOT") deleteDimensionSet(name: "set")"#)
        .await;
    for expected_name in ["extract", "new", "set"] {
        let event = bob_changes.next().await.unwrap();
        assert!(event["name"] == expected_name && event["isDraft"] == false, "{event}");
    }
}
