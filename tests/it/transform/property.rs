//! A rerun stores exactly what the tests of the same steps showed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;
use crate::support::{Catalog, Server};

on_both_catalogs!(a_rerun_stores_what_the_test_showed);

const FIELDS: &str = "b:BOOLEAN i:INTEGER f:FLOAT d:DECIMAL s:TEXT bytes:BINARY day:DATE at:TIME ts:TIMESTAMP j:JSON";
const NAMES: [&str; 16] =
    ["b", "i", "f", "d", "d", "s", "s", "bytes", "day", "at", "ts", "j", "j", "loose", "loose", "other"];

fn generate_json_value() -> impl Strategy<Value = String> {
    let edge_cases = [
        "null",
        "true",
        "1.50",
        "-0.0",
        "1e300",
        "9007199254740993",
        "123456789012345678901234567890.5",
        r#""007""#,
        r#""""#,
        r#""2026-03-29""#,
        r#""02:30:00.5""#,
        r#""0001-01-01T00:00:00+01:00""#,
        r#""NaN""#,
        r#""\u0000""#,
        r#"{"a":[1.0,{}]}"#,
    ];
    prop_oneof![
        4 => select(edge_cases.to_vec()).prop_map(String::from),
        1 => any::<i32>().prop_map(|number| number.to_string()),
        1 => any::<f64>().prop_map(|number| json!(number).to_string()),
        1 => ".{0,8}".prop_map(|text| json!(text).to_string()),
    ]
}

fn generate_step() -> impl Strategy<Value = Value> {
    let (name, key) = (|| select(NAMES.to_vec()), || select(vec!["x", "y"]));
    let statement = (name(), name(), key(), 0..6).prop_map(|(name, other, key, statement_kind)| match statement_kind {
        0 => format!("record.{name} = record.{other}"),
        1 => format!("record.loose = [record.loose, record.{other}]"),
        2 => format!("console.log(record.{name}); delete record.{other}"),
        _ => format!("record.{name} = record.source_payload.{key}"),
    });
    prop_oneof![
        3 => vec(statement, 1..3).prop_map(|statements| build_script_step(&statements.join(";\n"))),
        2 => (name(), key()).prop_map(|(name, key)| build_mapping_step("JSON_TO_TABLE_FIELDS", &[&format!("source_payload.{key} {name}")])),
        1 => (name(), key()).prop_map(|(name, key)| build_mapping_step("TABLE_FIELDS_TO_JSON", &[&format!("j.{key}[last] {name}")])),
    ]
}

async fn a_rerun_stores_what_the_test_showed(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let mut runner = TestRunner::deterministic();
    create_table(&server, "t", FIELDS, json!([])).await;
    let pairs = vec((generate_json_value(), generate_json_value()), 40).new_tree(&mut runner).unwrap().current();
    let lines: String = pairs.iter().map(|(x, y)| format!("{{\"x\":{x},\"y\":{y}}}\n")).collect();
    assert_eq!(server.upload_records("t", "application/jsonl", lines).await.1["inserted"], 40);
    let mut updated = 0;
    let mut rejected = 0;
    for round in 0..15 {
        let steps = Value::from(vec(generate_step(), 1..4).new_tree(&mut runner).unwrap().current());
        alter_table(&server, "t", json!({ "transformSteps": steps, "logTransformOverwrites": round % 2 == 0 })).await;
        let selection = json!({ "table": "t", "scope": "SPECIFIC_RECORDS", "ids": (1..=40).collect::<Value>() });
        let tested_records = pluck(&server.execute(&build_test_query(), selection).await["records"], "/after");
        server.wait_for_run(&start_table_test(&server, "t", json!(null)).await).await;
        let in_test_table =
            describe_table(&server, "t", &format!("testTable {{ records {{ nodes {{ {RECORD_SELECTION} }} }} }}"))
                .await;
        let counts = rerun_steps(&server, "t", json!(null)).await["counts"].take();
        let records = list_records(&server, "t").await;
        for index in 0..40 {
            assert_eq!(records[index], tested_records[index], "{steps}");
            assert_eq!(records[index], in_test_table["testTable"]["records"]["nodes"][index], "{steps}");
        }
        updated += counts["updated"].as_i64().unwrap();
        rejected += counts["rejected"].as_i64().unwrap();
    }
    assert!(
        updated > 200 && (50..550).contains(&rejected),
        "too few records were updated or rejected: {updated}, {rejected}"
    );
}
