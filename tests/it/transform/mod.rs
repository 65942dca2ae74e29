//! Integration tables and their steps, through the real binary.

mod commits;
mod connector;
mod contention;
mod csv_uploads;
mod definitions;
mod partial_records;
mod property;
mod records;
mod reruns;
mod runs;
mod special_values;
mod steps;
mod transfers;

use crate::support::{Client, Value, json, pluck};

const RECORD_SELECTION: &str = "recordId createTs sourcePayloadText fields error log { kind step message field }";
const CREATE_TABLE: &str = "mutation($input: IntegrationTableInput!) { createIntegrationTable(input: $input) { id } }";
const INSERT_RECORDS: &str = "mutation($table: String!, $records: [RecordInput!]!) {
    insertRecords(tableName: $table, records: $records) { ids errorCount } }";
const ALTER_TABLE: &str = "mutation($table: String!, $input: IntegrationTablePatch!, $version: Long) {
    alterIntegrationTable(name: $table, input: $input, expectedVersion: $version) { version } }";
const RERUN_STEPS: &str = "mutation($table: String!, $ids: [Long!]) {
    rerunIntegrationTableTransformSteps(tableName: $table, ids: $ids) { id } }";
const DELETE_TABLE: &str = "mutation($table: String!) { deleteIntegrationTable(name: $table) }";

fn build_test_query() -> String {
    format!(
        "mutation($table: String!, $scope: TestTransformScope!, $steps: [TransformStepInput!], $ids: [Long!], $log: Boolean) {{
            testIntegrationTableTransformSteps(
                tableName: $table, testTransformScope: $scope, transformSteps: $steps, ids: $ids, logTransformOverwrites: $log
            ) {{
                run {{ id status }}
                records {{
                    before: recordBeforeBeingTransformed {{ {RECORD_SELECTION} }}
                    after: recordAfterBeingTransformed {{ {RECORD_SELECTION} }}
                    changes {{ field before after }}
                }}
            }}
        }}"
    )
}

/// Each of `lines` is `path field` or `path field format`.
fn build_mapping_step(method: &str, lines: &[&str]) -> Value {
    let parse_mapping = |line: &&str| {
        let mut parts = line.splitn(3, ' ');
        json!({ "recordPath": parts.next(), "fieldName": parts.next(), "format": parts.next() })
    };
    json!({ "transformStepMethod": method, "mapOfPropertiesToFields": lines.iter().map(parse_mapping).collect::<Value>() })
}

fn build_derive_step(table: &str, lines: &[&str]) -> Value {
    let mut step = build_mapping_step("JSON_TO_DIFFERENT_TABLE_FIELDS", lines);
    step["targetTableName"] = table.into();
    step
}

fn build_script_step(code: &str) -> Value {
    json!({ "transformStepMethod": "JAVASCRIPT", "code": code })
}

/// `list` is such as `"name:TYPE other:TYPE"`.
fn build_fields(list: &str) -> Value {
    let pairs = list.split_whitespace().map(|field| field.split_once(':').unwrap());
    pairs.map(|(name, field_type)| json!({ "name": name, "type": field_type })).collect()
}

async fn create_table(client: &Client, name: &str, field_list: &str, steps: Value) {
    client
        .execute(
            CREATE_TABLE,
            json!({ "input": { "name": name, "fields": build_fields(field_list), "transformSteps": steps } }),
        )
        .await;
}

async fn insert_payloads(client: &Client, table: &str, payloads: Value) -> Value {
    let records: Value =
        payloads.as_array().unwrap().iter().map(|payload| json!({ "sourcePayload": payload })).collect();
    client.execute(INSERT_RECORDS, json!({ "table": table, "records": records })).await
}

async fn describe_table(client: &Client, table: &str, selection: &str) -> Value {
    let query = format!("query($name: String!) {{ describeIntegrationTables(names: [$name]) {{ {selection} }} }}");
    client.execute(&query, json!({ "name": table })).await[0].take()
}

async fn list_records(client: &Client, table: &str) -> Value {
    describe_table(client, table, &format!("records(first: 1000) {{ nodes {{ {RECORD_SELECTION} }} }}")).await["records"]["nodes"].take()
}

async fn list_record_fields(client: &Client, table: &str) -> Value {
    pluck(&list_records(client, table).await, "/fields")
}

async fn alter_table(client: &Client, table: &str, input: Value) {
    client.execute(ALTER_TABLE, json!({ "table": table, "input": input })).await;
}

/// Asserts that the rerun succeeds, and returns it.
async fn rerun_steps(client: &Client, table: &str, ids: Value) -> Value {
    let run =
        client.wait_for_run(&client.execute(RERUN_STEPS, json!({ "table": table, "ids": ids })).await["id"]).await;
    assert_eq!(run["status"], "SUCCEEDED", "{run}");
    run
}

/// Returns the id of the run.
async fn start_table_test(client: &Client, table: &str, steps: Value) -> Value {
    client.execute(&build_test_query(), json!({ "table": table, "scope": "ALL_RECORDS", "steps": steps })).await["run"]
        ["id"]
        .take()
}

/// Counts the records of the table, or of its test table, that match `filter`.
async fn count_records(client: &Client, table: &str, is_test_table: bool, filter: &str) -> Value {
    let records = format!("records(filters: [{filter}]) {{ totalCount }}");
    match is_test_table {
        true => describe_table(client, table, &format!("testTable {{ {records} }}")).await["testTable"]["records"]["totalCount"]
            .take(),
        false => describe_table(client, table, &records).await["records"]["totalCount"].take(),
    }
}

#[track_caller]
fn assert_contains(message: &Value, expected_text: &str) {
    assert!(
        message.as_str().is_some_and(|message| message.contains(expected_text)),
        "{message} lacks {expected_text:?}"
    );
}
