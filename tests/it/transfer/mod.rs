//! Transfer definitions.

mod documents;
mod editing;
mod listing;
mod selections;
mod sorting;

use crate::support::*;

const CREATE: &str = "mutation($input: TransferInput!) { createTransfer(input: $input) { id version } }";

fn build_transfer(code: &str) -> Value {
    json!({ "code": code, "description": format!("About {code}") })
}

fn merge_fields(mut input: Value, fields: Value) -> Value {
    input.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    input
}

/// `CODE` with the sub-transfer `CODE_LINES`, which has the gather `CODE_NOTES`, and the scatter `CODE_TAGS`.
fn build_tree(code: &str) -> Value {
    let lines = merge_fields(
        build_transfer(&format!("{code}_LINES")),
        json!({ "gathers": [build_transfer(&format!("{code}_NOTES"))] }),
    );
    merge_fields(
        build_transfer(code),
        json!({ "subTransfers": [lines], "scatters": [build_transfer(&format!("{code}_TAGS"))] }),
    )
}

async fn create_transfer(server: &Client, input: Value) -> Value {
    server.execute(CREATE, json!({ "input": input })).await
}

async fn read_transfer(server: &Client, code: &str, fields: &str) -> Value {
    server
        .execute(&format!("query($code: String) {{ transfer(code: $code) {{ {fields} }} }}"), json!({ "code": code }))
        .await
}

async fn list_flattened(server: &Client, fields: &str) -> Value {
    server.execute(&format!("{{ flattenedTransfers(first: 1000) {{ nodes {{ {fields} }} }} }}"), json!({})).await["nodes"]
        .clone()
}
