//! The command line as a client.

use std::process::Output;

use crate::support::*;

on_both_catalogs!(export_and_apply_round_trip_every_definition, apply_is_atomic);

/// Returns the exit status, and standard output followed by standard error.
fn parse_output(output: Output) -> (i32, String) {
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn run_apply(server: &Server, document: &Value, flags: &[&str]) -> (i32, String) {
    let file = server.data_dir().join("definitions.json");
    std::fs::write(&file, format!("\u{feff}{document}")).unwrap();
    parse_output(server.run_cli(&[&["apply", file.to_str().unwrap()], flags].concat()))
}

fn run_export(server: &Server) -> Value {
    serde_json::from_slice(&server.run_cli(&["export"]).stdout).unwrap()
}

fn build_document() -> Value {
    json!({
        "dataStores": [{ "name": "db", "url": "sqlite:db.sqlite" }, { "name": "pg", "url": "postgres://app:hunter2@127.0.0.1/x" }],
        "codePackages": [{ "name": "double", "code": "record.b = 2 * record.source_payload" }],
        "integrationTables": [{
            "name": "numbers", "fields": [{ "name": "b", "type": "INTEGER" }],
            "transformSteps": [{ "transformStepMethod": "JAVASCRIPT", "codeName": "double" }],
        }],
        "transfers": [{
            "code": "A", "description": "a", "group": "g", "source": "db", "sourceTable": "a", "destination": "db", "destinationTable": "b",
            "allFields": true, "sourceFilters": [{ "field": "id", "operator": "IN", "value": [1, 2.0] }],
            "scatters": [{ "code": "B", "description": "b", "enabled": false }],
        }],
        "dimensionSets": [{ "name": "set", "dimensions": ["b"] }],
        "extractConfigurations": [{
            "extractConfigurationName": "numbers", "startDate": "2026-01-01T00:00:00Z", "extractType": "CSV", "uploadSpace": "DOWNLOAD",
            "query": { "entity": "numbers", "fields": ["b"] },
        }],
    })
}

async fn export_and_apply_round_trip_every_definition(catalog: Catalog) {
    let (first, second) = tokio::join!(Server::start(catalog), Server::start(Catalog::Sqlite));
    let empty = run_export(&first);
    let (status, text) = run_apply(&first, &build_document(), &["--dry-run"]);
    assert!(status == 0 && text.contains("created transfer \"B\"") && text.contains("8 changed"), "{text}");
    assert_eq!(run_export(&first), empty);

    assert_eq!(run_apply(&first, &build_document(), &[]).0, 0);
    let mut exported = run_export(&first);
    assert!(!exported.to_string().contains("hunter2"));
    assert_eq!(exported["transfers"], build_document()["transfers"]);
    assert_eq!(run_apply(&first, &exported, &[]), (0, "0 changed, 8 unchanged.\n".into()));
    assert_eq!(run_apply(&second, &exported, &[]).0, 0);
    assert_eq!(run_export(&second), exported);

    exported["transfers"][0]["scatters"] = json!([]);
    exported["transfers"][0]["group"] = Value::Null;
    assert_eq!(
        run_apply(&first, &exported, &[]).1,
        "updated transfer \"A\"\n  group: \"g\" -> (unset)\ndeleted transfer \"B\"\n2 changed, 6 unchanged.\n"
    );
}

async fn apply_is_atomic(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let empty = run_export(&server);
    let mut invalid = build_document();
    invalid["extractConfigurations"][0]["query"]["fields"] = json!(["missing"]);
    let (status, text) = run_apply(&server, &invalid, &[]);
    assert!(status == 1 && text.contains("extractConfigurations[0].query.fields"), "{text}");
    assert_eq!(run_export(&server), empty);
    assert_eq!(server.upload_records("numbers", "application/json", "[1]").await.0, 404);
    assert_eq!(run_apply(&server, &build_document(), &[]).0, 0);
}

#[tokio::test]
async fn apply_rejects_duplicate_names_in_every_list() {
    let server = Server::start(Catalog::Sqlite).await;
    let empty = run_export(&server);
    let mut duplicated = build_document();
    let lists = [
        ("dataStores", "name"),
        ("codePackages", "name"),
        ("integrationTables", "name"),
        ("dimensionSets", "name"),
        ("extractConfigurations", "extractConfigurationName"),
    ];
    for (list, name_field) in lists {
        let mut duplicate = duplicated[list][0].clone();
        duplicate[name_field] = duplicate[name_field].as_str().unwrap().to_uppercase().into();
        duplicated[list].as_array_mut().unwrap().insert(1, duplicate);
    }
    let (status, text) = run_apply(&server, &duplicated, &[]);
    assert_eq!((status, text.lines().count()), (1, lists.len()), "{text}");
    for (list, name_field) in lists {
        assert!(text.contains(&format!("{list}[1].{name_field}: ")), "{text}");
    }
    assert_eq!(run_export(&server), empty);
}

#[tokio::test]
async fn the_exit_status_of_run_reflects_the_result() {
    let server = Server::start(Catalog::Sqlite).await;
    let database = rusqlite::Connection::open(server.files_dir().join("db.sqlite")).unwrap();
    database.execute_batch("CREATE TABLE a (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO a VALUES (1, 10)").unwrap();
    run_apply(&server, &build_document(), &[]);
    let run_command = |args: &[&str]| parse_output(server.run_cli(&[&["run"], args].concat()));

    assert_eq!(
        run_command(&["transfer", "A", "--dry-run"]),
        (0, "insert A [1]\nDry run 1 of A succeeded: 1 read, 1 inserted.\n".into())
    );
    let (status, text) = run_command(&["group", "g", "--dry-run"]);
    assert!(status == 1 && text.contains("A group has no dry run"), "{text}");
    assert_eq!(run_command(&["group", "g"]), (0, "Run 2 of g succeeded: 1 read, 1 inserted.\n".into()));
    database.execute_batch("INSERT INTO a VALUES (2, 'abc')").unwrap();
    let (status, text) = run_command(&["transfer", "A"]);
    assert!(status == 1 && text.contains("failed") && text.contains("\"n\""), "{text}");
    server.execute(r#"mutation { updateTransfer(code: "A", input: {continueOnError: true}) { id } }"#, json!({})).await;
    let (status, text) = run_command(&["transfer", "A"]);
    assert!(status == 3 && text.contains("rejected A") && !text.contains('\\'), "{text}");
    assert_eq!(run_command(&["transfer", "missing"]), (1, "error: There is no transfer \"missing\".\n".into()));
    assert_eq!(run_command(&["transfer", "A", "--token", "wrong"]).0, 1);
    assert_eq!(run_command(&["nothing"]).0, 2);

    server.upload_records("numbers", "application/json", "[21]").await;
    let output_directory = tempfile::tempdir().unwrap();
    let (status, text) = run_command(&["extract", "numbers", "--output", output_directory.path().to_str().unwrap()]);
    assert!(status == 0 && text.contains(".csv (1 record)"), "{text}");
    let mut files = std::fs::read_dir(output_directory.path()).unwrap().map(|entry| entry.unwrap().path());
    let csv = files.find(|path| path.extension().unwrap() == "csv").unwrap();
    assert_eq!(std::fs::read_to_string(csv).unwrap(), "\u{feff}b\r\n42\r\n");
}
