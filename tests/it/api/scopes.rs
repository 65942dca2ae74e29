//! Every query, mutation, subscription and route rejects a caller without its scope.

use std::collections::BTreeMap;

use crate::support::*;

const SCOPES: [&str; 7] = [
    "transfers_read",
    "transfers_write",
    "extracts_read",
    "extracts_write",
    "tables_read",
    "tables_write",
    "data_structure_read",
];

/// Each root field, with the scopes of which it requires one. A new field fails the test until it is listed here.
const REQUIRED_SCOPES: [(&[&str], &str); 11] = [
    (
        &["transfers_read"],
        "transfer transfers flattenedTransfers exportTransfers transferGroups linkStorage linkStorages",
    ),
    (
        &["transfers_write"],
        "createTransfer updateTransfer deleteTransfer copyTransfer commentOnTransfer importTransfers runTransfer runTransferGroup \
         saveTransferGroup deleteTransferGroup transferProblems setTransferCursor acceptSchemaChanges saveLinks resetLinks",
    ),
    (
        &["extracts_read"],
        "extractConfiguration extractConfigurations balanceQuery balanceQueries dimensionSet dimensionSets d365Config d365Configs",
    ),
    (
        &["extracts_write"],
        "createExtractConfiguration updateExtractConfiguration deleteExtractConfiguration runExtract setExtractCursor resolveDelivery \
         saveBalanceQuery saveDimensionSet saveD365Config deleteBalanceQuery deleteDimensionSet deleteD365Config",
    ),
    (&["tables_read"], "describeIntegrationTables codePackage codePackages transformTestProgress"),
    (
        &["tables_write"],
        "createIngestEndpoint deleteIngestEndpoint \
         createIntegrationTable deleteIntegrationTable insertRecords testIntegrationTableTransformSteps alterIntegrationTable \
         rerunIntegrationTableTransformSteps copyIntegrationTableTransformSteps saveCodePackage deleteCodePackage",
    ),
    (
        &["admin"],
        "saveDataStore testDataStore deleteDataStore webhooks saveWebhook deleteWebhook testWebhook exportDefinitions applyDefinitions",
    ),
    (&["transfers_read", "extracts_read", "data_structure_read"], "dataStore dataStores"),
    (&["transfers_read", "extracts_read", "tables_read"], "run runs stopRun runProgress runUpdates"),
    (&["transfers_read", "extracts_read", "tables_read", "data_structure_read"], "revisions definitionChanges"),
    (&["transfers_write", "extracts_write", "tables_write"], "restoreRevision"),
];

/// Returns a minimal valid literal of `type_ref`.
fn build_literal(types: &BTreeMap<&str, &Value>, type_ref: &Value) -> String {
    let name = type_ref["name"].as_str().unwrap_or_default();
    match (type_ref["kind"].as_str().unwrap(), name) {
        ("NON_NULL", _) => build_literal(types, &type_ref["ofType"]),
        ("LIST", _) => "[]".into(),
        ("ENUM", _) => types[name]["enumValues"][0]["name"].as_str().unwrap().into(),
        ("INPUT_OBJECT", _) => format!("{{{}}}", build_required_arguments(types, &types[name]["inputFields"])),
        (_, "Boolean") => "true".into(),
        (_, "Int" | "Long") => "1".into(),
        (_, "DateTime") => r#""2027-01-01T00:00:00Z""#.into(),
        _ => r#""1""#.into(),
    }
}

fn build_required_arguments(types: &BTreeMap<&str, &Value>, inputs: &Value) -> String {
    let required = inputs.as_array().unwrap().iter().filter(|input| input["type"]["kind"] == "NON_NULL");
    required
        .map(|input| format!("{}: {} ", input["name"].as_str().unwrap(), build_literal(types, &input["type"])))
        .collect()
}

fn build_selection(types: &BTreeMap<&str, &Value>, field: &Value) -> String {
    let arguments = Some(build_required_arguments(types, &field["args"]))
        .filter(|text| !text.is_empty())
        .map(|text| format!("({text})"));
    let innermost = std::iter::successors(Some(&field["type"]), |type_ref| {
        Some(&type_ref["ofType"]).filter(|type_ref| !type_ref.is_null())
    })
    .last()
    .unwrap();
    let selection = if innermost["kind"] == "OBJECT" { "{ __typename }" } else { "" };
    format!("{}{} {selection}", field["name"].as_str().unwrap(), arguments.unwrap_or_default())
}

/// Returns a client with every scope that does not include one of `needed`.
fn create_client_without(server: &Server, needed: &[&str]) -> Client {
    let is_needed =
        |scope: &str| needed.contains(&scope) || needed.contains(&scope.replace("_write", "_read").as_str());
    let scopes: Vec<_> = SCOPES.into_iter().filter(|scope| !is_needed(scope)).collect();
    if !scopes.is_empty() {
        return server.create_client("lacking", &scopes);
    }
    // A JWT can have no scope, but `token create` requires one.
    let client = server.create_client("scopeless", &["tables_read"]);
    let catalog = rusqlite::Connection::open(server.data_dir().join("catalog.db")).unwrap();
    let remove_scopes =
        "UPDATE tokens SET scopes = '[]' WHERE subject = 'scopeless'; UPDATE revisions SET tokens = tokens + 1";
    catalog.execute_batch(remove_scopes).unwrap();
    client
}

#[tokio::test]
async fn every_field_rejects_a_caller_without_its_scope() {
    let server = Server::start(Catalog::Sqlite).await;
    let schema = server.execute(&super::schema::build_introspection_query(), json!({})).await;
    let types: BTreeMap<_, _> = schema["types"]
        .as_array()
        .unwrap()
        .iter()
        .map(|type_ref| (type_ref["name"].as_str().unwrap(), type_ref))
        .collect();
    let mut operations = BTreeMap::new();
    for root in ["Query", "Mutation", "Subscription"] {
        for field in types[root]["fields"].as_array().unwrap() {
            operations.insert(
                field["name"].as_str().unwrap(),
                format!("{} {{ {} }}", root.to_lowercase(), build_selection(&types, field)),
            );
        }
    }
    for (needed, fields) in REQUIRED_SCOPES {
        let client = create_client_without(&server, needed);
        for field in fields.split_whitespace() {
            let operation = operations.remove(field).unwrap_or_else(|| panic!("there is no field {field}"));
            let error = client.subscribe_over_sse(&operation, json!({})).await.next_response().await.unwrap()["errors"]
                [0]
            .clone();
            assert_eq!(error["extensions"]["code"], "FORBIDDEN", "{operation}: {error}");
            assert!(error["message"].as_str().unwrap().contains(needed[0]), "{operation}: {error}");
        }
    }
    // The scope of `node` depends on its id: `nodes.rs` tests each type.
    assert_eq!(operations.into_keys().collect::<Vec<_>>(), ["node", "viewer"]);
}

#[tokio::test]
async fn routes_and_runs_reject_a_caller_without_their_scope() {
    let server = Server::start(Catalog::Sqlite).await;
    server.execute(r#"mutation { createIntegrationTable(input: {name: "t"}) { id } }"#, json!({})).await;
    assert_eq!(
        create_client_without(&server, &["tables_write"]).upload_records("t", "application/json", "[1]").await.0,
        403
    );
    assert_eq!(Client::new(&server.url, "").upload_records("t", "application/json", "[1]").await.0, 401);
    create_client_without(&server, &["data_structure_read"])
        .expect_error("FORBIDDEN", "{ dataStores { tables { name } } }", json!({}))
        .await;

    let from_tables = r#"mutation { createTransfer(input: {code: "A", description: "a", source: "Tables"}) { id } }"#;
    create_client_without(&server, &["tables_read"]).expect_error("FORBIDDEN", from_tables, json!({})).await;

    let test = r#"mutation { testIntegrationTableTransformSteps(tableName: "t", testTransformScope: ALL_RECORDS) { run { id } } }"#;
    let id = json!({ "id": server.execute(test, json!({})).await["run"]["id"] });
    let outsider = create_client_without(&server, &["tables_read"]);
    outsider.expect_error("FORBIDDEN", "query($id: ID!) { run(id: $id) { id } }", id.clone()).await;
    assert_eq!(outsider.execute("{ runs { totalCount } }", json!({})).await["totalCount"], 0);
    create_client_without(&server, &["tables_write"])
        .expect_error("FORBIDDEN", "mutation($id: ID!) { stopRun(id: $id) { id } }", id)
        .await;
}
