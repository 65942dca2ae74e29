//! The links between runs and their subjects, and who may see a run.

use super::*;
use crate::support::{Catalog, Connection};

const RUN_EXTRACT: &str = "mutation($id: ID, $dry: Boolean!) { runExtract(id: $id, dryRun: $dry) { id } }";
const UPDATE_EXTRACT: &str = "mutation($id: ID, $input: ExtractConfigurationPatch!) { updateExtractConfiguration(id: $id, input: $input) { id } }";

on_both_catalogs!(runs_follow_their_subject_and_a_draft_is_private);

async fn runs_follow_their_subject_and_a_draft_is_private(catalog: Catalog) {
    let fixture = start_fixture(catalog).await;
    check_transfer_history(&fixture).await;
    check_extract_history(&fixture.server).await;
    check_tested_steps(&fixture.server).await;
}

async fn check_transfer_history(fixture: &TransferFixture) {
    let server = &fixture.server;
    fixture.create_copy_transfer("items", json!({ "disableDestLookup": true })).await;
    let mut ids = Vec::new();
    for is_dry_run in [false, false, false, false, true] {
        ids.insert(0, server.wait_for_run(&fixture.start_run("items", is_dry_run).await).await["id"].clone());
    }
    fixture.update_transfer("items", json!({ "code": "renamed" })).await;
    fixture.create_copy_transfer("items", json!({})).await;
    let query = "{ transfers { nodes { code lastRun { id } dry: runs(dryRun: true) { totalCount nodes { id transfer { code } } }
        failed: runs(status: FAILED) { totalCount nodes { id } } } } }";
    let empty = json!({ "totalCount": 0, "nodes": [] });
    let dry_runs = json!({ "totalCount": 1, "nodes": [{ "id": ids[0], "transfer": { "code": "renamed" } }] });
    let expected = json!([
        { "code": "items", "lastRun": null, "dry": empty, "failed": empty },
        { "code": "renamed", "lastRun": { "id": ids[1] }, "dry": dry_runs, "failed": empty },
    ]);
    assert_eq!(server.execute(query, json!({})).await["nodes"], expected);

    let mut nodes = Value::Null;
    for (parent, arguments) in [
        (r#"transfer(code: "renamed") { PAGE }"#, ""),
        ("PAGE", r#"kind: TRANSFER, status: SUCCEEDED, createdAfter: "2020-01-01T00:00:00Z","#),
    ] {
        let connection = Connection { parent, field: "runs", arguments, node_fields: "id createdAt" };
        nodes = connection.assert_pages_both_ways(server).await;
        assert_eq!(pluck(&nodes, "/id"), json!(ids));
    }
    let query = "query($after: DateTime, $before: DateTime) { runs(createdAfter: $after, createdBefore: $before) { nodes { id } } }";
    let between =
        server.execute(query, json!({ "after": nodes[4]["createdAt"], "before": nodes[1]["createdAt"] })).await;
    assert_eq!(pluck(&between["nodes"], "/id"), json!(ids[2..4]));
}

async fn check_extract_history(server: &Server) {
    let create = r#"mutation { createExtractConfiguration(input: { extractConfigurationName: "export", extractType: CSV,
        startDate: "2020-01-01T00:00:00Z", uploadSpace: DOWNLOAD, query: { namespace: "source", entity: "items" } }) { id } }"#;
    let submitted_id = server.execute(create, json!({})).await["id"].take();
    let owner = server.create_client("owner", &["extracts_write", "data_structure_read"]);
    let draft_id =
        owner.execute(UPDATE_EXTRACT, json!({ "id": submitted_id, "input": { "status": "DRAFT" } })).await["id"].take();
    owner.expect_error("BAD_USER_INPUT", RUN_EXTRACT, json!({ "id": draft_id, "dry": false })).await;
    server.expect_error("NOT_FOUND", RUN_EXTRACT, json!({ "id": draft_id, "dry": true })).await;

    // With an id, a dry run of the submitted configuration is possible while the caller has a draft.
    let mut run_ids = Vec::new();
    for (id, is_dry_run) in [(&submitted_id, false), (&submitted_id, true), (&draft_id, true)] {
        let run_id = owner.execute(RUN_EXTRACT, json!({ "id": id, "dry": is_dry_run })).await["id"].take();
        assert_eq!(owner.wait_for_run(&run_id).await["status"], "SUCCEEDED");
        run_ids.insert(0, run_id);
    }
    let list = "{ runs(kind: EXTRACT) { totalCount nodes { id extractConfiguration { id } } } }";
    let own_runs = owner.execute(list, json!({})).await;
    assert_eq!(pluck(&own_runs["nodes"], "/extractConfiguration/id"), json!([draft_id, submitted_id, submitted_id]));
    let public_runs = server.execute(list, json!({})).await;
    assert_eq!((&public_runs["totalCount"], pluck(&public_runs["nodes"], "/id")), (&json!(2), json!(run_ids[1..])));
    for operation in ["query($id: ID!) { run(id: $id) { id } }", STOP] {
        server.expect_error("NOT_FOUND", operation, json!({ "id": run_ids[0] })).await;
    }

    // A subscriber receives the next public run, and nothing of the draft's run before it.
    let mut updates = server.subscribe("subscription { runUpdates(kind: EXTRACT) { dryRun } }", json!({})).await;
    let start_runs = async {
        loop {
            for (id, is_dry_run) in [(&draft_id, true), (&submitted_id, false)] {
                owner
                    .wait_for_run(&owner.execute(RUN_EXTRACT, json!({ "id": id, "dry": is_dry_run })).await["id"])
                    .await;
            }
        }
    };
    tokio::select! {
        update = updates.next() => assert_eq!(update, Some(json!({ "dryRun": false }))),
        () = start_runs => {}
    }

    server
        .execute(UPDATE_EXTRACT, json!({ "id": submitted_id, "input": { "extractConfigurationName": "renamed" } }))
        .await;
    server.execute(create, json!({})).await;
    let query = "{ extractConfigurations { nodes { lastRun { dryRun } runs(last: 2) { nodes { id } } } } }";
    let configurations = server.execute(query, json!({})).await["nodes"].take();
    assert_eq!(pluck(&configurations, "/lastRun"), json!([null, { "dryRun": false }]));
    assert_eq!(pluck(&configurations, "/runs/nodes"), json!([[], [{ "id": run_ids[1] }, { "id": run_ids[2] }]]));
}

async fn check_tested_steps(server: &Server) {
    server.execute(r#"mutation { createIntegrationTable(input: { name: "inbox" }) { id } }"#, json!({})).await;
    let test = r#"mutation { testIntegrationTableTransformSteps(tableName: "inbox", testTransformScope: ALL_RECORDS,
        transformSteps: [{ transformStepMethod: JAVASCRIPT, code: "record.n = 1" }]) { run { transformSteps { code } transfer { id } } } }"#;
    let expected = json!({ "transformSteps": [{ "code": "record.n = 1" }], "transfer": null });
    assert_eq!(server.execute(test, json!({})).await["run"], expected);
}
