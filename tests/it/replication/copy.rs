//! `ferryline copy`, and the replication of a small music store from start to finish.

use std::path::Path;
use std::process::Command;

use crate::support::{Catalog, Server, get_binary_path, json, servers};
use crate::transfer_run::fixture::{Database, DatabaseKind, TransferFixture};

/// A self-reference, a chain of foreign keys and a composite key, valid on all three databases.
const STORE_SCHEMA: &str = "
    CREATE TABLE employee (id int PRIMARY KEY, name varchar(20) NOT NULL, manager_id int REFERENCES employee (id));
    CREATE TABLE customer (id int PRIMARY KEY, email varchar(80) NOT NULL, fax varchar(24), support_id int REFERENCES employee (id));
    CREATE TABLE invoice (id int PRIMARY KEY, customer_id int NOT NULL REFERENCES customer (id), issued_at timestamp, total numeric(10,2));
    CREATE TABLE invoice_line (invoice_id int NOT NULL REFERENCES invoice (id), line int NOT NULL, track varchar(40), PRIMARY KEY (invoice_id, line));";
const STORE_ROWS: &str = "
    INSERT INTO employee VALUES (3, 'Adams', NULL), (2, 'Peacock', 3), (1, 'Park', 2);
    INSERT INTO customer VALUES (1, 'luis@example.com', '+55 12', 1), (2, 'bjorn@example.com', NULL, 2);
    INSERT INTO invoice VALUES (1, 1, '2021-01-01 10:30:00', 1.98), (2, 2, NULL, 13.86);
    INSERT INTO invoice_line VALUES (1, 1, 'Água de Beber'), (1, 2, ''), (2, 1, NULL);";
const STORE_TABLES: [&str; 4] = ["customer", "employee", "invoice", "invoice_line"];

/// Runs `copy` in `directory`, and asserts that it leaves no temporary file. Returns its exit status and its output.
pub(super) fn run_copy_with_env(directory: &Path, args: &[&str], env: &[(&str, &str)]) -> (i32, String) {
    let temp_directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(get_binary_path());
    command.arg("copy").args(args).current_dir(directory).env("TMPDIR", temp_directory.path());
    let output = command.env_remove("MYSQL_PWD").envs(env.iter().copied()).output().unwrap();
    assert_eq!(temp_directory.path().read_dir().unwrap().count(), 0);
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub(super) fn assert_copy(directory: &Path, args: &[&str], expected_status: i32, expected_text: &str) {
    let (status, text) = run_copy_with_env(directory, args, &[]);
    assert!(status == expected_status && text.contains(expected_text), "{args:?} exited with {status}:\n{text}");
}

pub(super) fn open_sqlite(directory: &Path, name: &str) -> Database {
    Database { kind: DatabaseKind::Sqlite, url: directory.join(name).display().to_string() }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn a_database_round_trips_through_every_kind_of_store() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let original = open_sqlite(directory, "store.db");
    original.execute(&[STORE_SCHEMA, STORE_ROWS].concat()).await;
    let postgres_url = servers::create_postgres_database().await;
    let mysql_url = servers::create_mysql_database().await;

    let locations = ["sqlite:store.db", &postgres_url, &mysql_url, "parquet", "result.db"];
    for pair in locations.windows(2) {
        assert_copy(directory, pair, 0, "Copy succeeded: 10 read, 10 inserted.");
        if pair[1] != "parquet" {
            assert_copy(directory, pair, 0, "Copy succeeded: 10 read, 10 unchanged.");
        }
    }
    let result = open_sqlite(directory, "result.db");
    for table in STORE_TABLES {
        assert!(directory.join(format!("parquet/{table}.parquet")).exists());
        assert_eq!(result.dump_table(table).await, original.dump_table(table).await);
    }
}

#[tokio::test]
async fn flags_select_tables_and_the_exit_status_reflects_the_result() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let source = open_sqlite(directory, "store.db");
    source.execute(&[STORE_SCHEMA, STORE_ROWS].concat()).await;
    let args = ["store.db", "sqlite:out.db", "--table", "inv*", "--exclude", "*_line", "--to", "raw_{table}"];
    let with_flag = |flag: &'static str| [&args[..], &[flag]].concat();

    assert_copy(directory, &with_flag("--dry-run"), 0, "invoice: 2 read, 2 inserted\nDry run succeeded");
    assert!(!directory.join("out.db").exists());
    assert_copy(directory, &args, 0, "invoice: 2 read, 2 inserted\nCopy succeeded");
    source.execute("DELETE FROM invoice_line; DELETE FROM invoice WHERE id = 1").await;
    assert_copy(directory, &args, 0, "1 read, 1 unchanged.");
    assert_copy(directory, &with_flag("--delete"), 0, "1 unchanged, 1 deleted.");

    source.execute("INSERT INTO invoice VALUES (3, 1, NULL, 'text'), (4, 1, NULL, 4)").await;
    let destination = open_sqlite(directory, "out.db");
    assert_copy(directory, &args, 1, "Copy failed");
    assert_eq!(destination.query_text("SELECT id FROM raw_invoice").await, "2");
    assert_copy(directory, &with_flag("--continue-on-error"), 3, "1 rejected.");
    assert_eq!(destination.query_text("SELECT id FROM raw_invoice").await, "2 4");

    assert_copy(directory, &["store.db", "employees.csv", "--table", "employee"], 0, "3 inserted.");
    assert_copy(directory, &["employees.csv", "out.db", "--to", "staff"], 0, "3 inserted.");
    assert_copy(directory, &["employees.csv", "out.db", "--to", "staff"], 0, "3 read, 3 unchanged.");
    assert_eq!(destination.dump_table("staff").await, source.dump_table("employee").await);

    assert_copy(directory, &["store.db", "out.db", "--table", "typo"], 1, "--table[0]: \"typo\" matches no table");
    assert_copy(directory, &["store.db", "./store.db"], 1, "would itself be replicated");
    assert_copy(directory, &["store.db", "all.csv"], 1, "would both be written");
    assert_copy(directory, &["missing.csv", "out.db"], 1, "Cannot open the source \"missing.csv\"");
    assert_copy(directory, &["store.db", "out.doc"], 1, "is unsupported");
    assert_copy(directory, &["store.db", "out.xlsx#Sales", "--table", "customer"], 0, "2 inserted");
    assert_copy(directory, &["out.xlsx#Sales", "out.csv.gz"], 0, "2 inserted");
    assert_copy(directory, &["out.xlsx#Costs", "out.csv.gz"], 1, "no sheet \"Costs\"");
    assert_copy(directory, &["store.db"], 2, "DESTINATION");
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn the_password_comes_from_the_environment_unless_the_url_has_one() {
    let directory = tempfile::tempdir().unwrap();
    let source = Database { kind: DatabaseKind::MySql, url: servers::create_mysql_database().await };
    let user = &servers::generate_unique_name()[..16];
    let mut url = url::Url::parse(&source.url).unwrap();
    let database = url.path().trim_start_matches('/').to_owned();
    let mut setup = "CREATE TABLE items (id int PRIMARY KEY);".to_owned();
    // An anonymous account on localhost would take precedence over one for any host.
    for host in ["%", "localhost"] {
        setup += &format!("CREATE USER '{user}'@'{host}' IDENTIFIED BY 'hunter2';");
        setup += &format!("GRANT ALL ON \"{database}\".* TO '{user}'@'{host}';");
    }
    source.execute(&setup).await;

    url.set_username(user).unwrap();
    for (url_password, env_password, expected_status) in
        [(None, "hunter2", 0), (None, "hunter3", 1), (Some("hunter2"), "hunter3", 0)]
    {
        url.set_password(url_password).unwrap();
        let (status, text) =
            run_copy_with_env(directory.path(), &[url.as_str(), "out.db"], &[("MYSQL_PWD", env_password)]);
        assert!(status == expected_status && !text.contains("hunter"), "{status}: {text}");
    }
}

/// Returns a fixture whose transfer `store` replicates all tables, with e-mail addresses hashed.
async fn start_store_replication(destination_schema: &str) -> TransferFixture {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    fixture.source.execute(&[STORE_SCHEMA, STORE_ROWS].concat()).await;
    fixture.destination.execute(destination_schema).await;
    let mappings = json!([{ "destination": "email", "source": "email", "mask": "HASH" }]);
    let tables = json!({ "include": ["*"], "overrides": [{ "table": "customer", "fieldMappings": mappings }] });
    fixture
        .create_transfer(json!({ "code": "store", "description": "d", "sourceTables": tables, "delete": true }))
        .await;
    assert_eq!(fixture.dry_run_then_run("store").await, "10 inserted");
    fixture
}

async fn assert_equal_and_masked(fixture: &TransferFixture, queries: &[&str]) {
    for query in queries {
        assert_eq!(fixture.destination.query_text(query).await, fixture.source.query_text(query).await, "{query}");
    }
    let unmasked = "SELECT count(*) FROM customer WHERE email !~ '^[0-9a-f]{64}$'";
    assert_eq!(fixture.destination.query_text(unmasked).await, "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_scheduled_transfer_follows_deletes_under_foreign_keys() {
    let fixture = start_store_replication(STORE_SCHEMA).await;
    let changes = "DELETE FROM invoice_line WHERE invoice_id = 1; DELETE FROM invoice WHERE customer_id = 1;
        DELETE FROM customer WHERE id = 1; INSERT INTO employee VALUES (4, 'King', 3);
        UPDATE employee SET manager_id = 4 WHERE id = 1; UPDATE customer SET support_id = 4; DELETE FROM employee WHERE id = 2";
    fixture.source.execute(changes).await;
    fixture.update_transfer("store", json!({ "status": "LIVE", "scheduler": { "cron": "* * * * * *" } })).await;
    let find_scheduled_run = async || {
        let query = "{ runs { nodes { status error startedBy finishedAt } } }";
        let runs = fixture.server.execute(query, json!({})).await;
        let mut oldest_first = runs["nodes"].as_array().unwrap().iter().rev();
        oldest_first.find(|run| run["startedBy"] == "schedule" && !run["finishedAt"].is_null()).cloned()
    };
    let run = crate::support::wait_until("a scheduled run", find_scheduled_run).await;
    assert_eq!(run["status"], "SUCCEEDED", "{run}");
    let queries = ["TABLE employee", "TABLE invoice", "TABLE invoice_line", "SELECT id, fax, support_id FROM customer"];
    assert_equal_and_masked(&fixture, &queries).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn created_tables_follow_the_source_schema_and_a_renamed_masked_column_fails() {
    let fixture = start_store_replication("").await;
    let changes = "ALTER TABLE employee ADD title text; UPDATE employee SET title = 'Agent ' || id;
        ALTER TABLE invoice ALTER total TYPE numeric(12,4); UPDATE invoice SET total = 1.2549 WHERE id = 1;
        ALTER TABLE customer DROP fax; CREATE TABLE genre (id int PRIMARY KEY); INSERT INTO genre VALUES (1)";
    fixture.source.execute(changes).await;
    let run_command = |flags: &[&str]| {
        let output = fixture.server.run_cli(&[&["run", "transfer", "store"], flags].concat());
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for flags in [&["--dry-run"][..], &[]] {
        let (is_success, text) = run_command(flags);
        assert!(is_success, "{text}");
        for expected in [
            "column added: employee.title",
            "column changed: invoice.total",
            "column removed: customer.fax",
            "table added: genre",
            "genre: 1 read, 1 inserted",
        ] {
            assert!(text.contains(expected), "no {expected:?} in\n{text}");
        }
    }
    let queries = ["TABLE employee", "TABLE invoice", "TABLE genre", "SELECT id, support_id FROM customer"];
    assert_equal_and_masked(&fixture, &queries).await;

    fixture.source.execute("ALTER TABLE customer RENAME email TO contact").await;
    let (is_success, text) = run_command(&[]);
    assert!(!is_success && text.contains("email"), "{text}");
    for text in [text, fixture.destination.dump_table("customer").await, fixture.server.read_log()] {
        assert!(!text.contains("@example.com"), "{text}");
    }
}

#[tokio::test]
async fn only_admin_may_set_change_copy_or_redirect_a_source_query() {
    let server = Server::start(Catalog::Sqlite).await;
    let create = r#"mutation {
        a: createTransfer(input: {code: "A", description: "d", source: "one", sourceQuery: "SELECT 1"}) { id }
        b: createTransfer(input: {code: "B", description: "d", source: "one",
            subTransfers: [{code: "B1", description: "d", sourceQuery: "SELECT 2"}]}) { id }
        c: createTransfer(input: {code: "C", description: "d", source: "two"}) { id } }"#;
    assert_eq!(server.execute_raw(create, json!({})).await.get("errors"), None);
    let editor = server.create_client("editor", &["transfers_write", "tables_write"]);
    for field in [
        r#"createTransfer(input: {code: "D", description: "d", sourceQuery: "SELECT 1"})"#,
        r#"updateTransfer(code: "A", input: {sourceQuery: "SELECT 3"})"#,
        r#"updateTransfer(code: "A", input: {sourceQuery: null})"#,
        r#"updateTransfer(code: "B", input: {source: "two"})"#,
        r#"updateTransfer(code: "B1", input: {parentCode: "C"})"#,
        r#"copyTransfer(code: "B", newCode: "D")"#,
        r#"importTransfers(document: "[{\"code\": \"C\", \"source_query\": \"SELECT 1\"}]")"#,
    ] {
        let error = editor.expect_error("FORBIDDEN", &format!("mutation {{ {field} {{ id }} }}"), json!({})).await;
        assert!(error["message"].as_str().unwrap().contains("scope admin"), "{field}: {error}");
    }
    editor.execute(r#"mutation { updateTransfer(code: "A", input: {description: "e"}) { id } }"#, json!({})).await;
    editor.execute(r#"mutation { deleteTransfer(code: "B1") }"#, json!({})).await;
}
