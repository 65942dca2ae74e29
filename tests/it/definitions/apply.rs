//! `ferryline apply` with a directory of YAML, variables and `--prune`.

use tempfile::TempDir;

use super::{WEBHOOK_SECRET, export_definitions, list_revisions, mutate};
use crate::support::*;

const STORES: &str = "\
dataStores:
  - name: shop
    url: ${SHOP_URL}
  - name: remote
    url: postgres://app@127.0.0.1:9/$${literal}
    secrets:
      password: ${PASSWORD}
";
const ITEMS: &str = "\
transfers:
  - code: ITEMS
    description: NO
    status: LIVE
    source: shop
    sourceTable: items
    destination: files
    destinationTable: items.csv
    allFields: true
";
/// Its source is created by the same document.
const EVENTS: &str = "\
integrationTables:
  - name: events
    fields: [{ name: n, type: INTEGER }]
---
transfers:
  - code: 007
    description: Events as a file
    status: LIVE
    source: tables
    sourceTable: events
    destination: files
    destinationTable: events.csv
    fieldMappings: [{ destination: n, source: n }]
";
const STAGING: [(&str, &str); 2] = [("SHOP_URL", "sqlite:staging.db"), ("PASSWORD", "hunter2")];

on_both_catalogs!(a_directory_is_applied_completely_or_not_at_all);

/// A directory of definitions, and the server to apply it to.
struct Repository<'a> {
    server: &'a Server,
    directory: TempDir,
}

impl<'a> Repository<'a> {
    fn new(server: &'a Server) -> Self {
        Self { server, directory: TempDir::new().unwrap() }
    }

    fn write_file(&self, name: &str, text: &str) {
        let path = self.directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// Returns whether `ferryline apply .` succeeded, and its standard output followed by its standard error.
    fn run_apply(&self, variables: &[(&str, &str)], flags: &[&str]) -> (bool, String) {
        let mut command = self.server.builder.build_command();
        command.args(["apply", ".", "--url", &self.server.url, "--token", &self.server.token]).args(flags);
        let output = command.current_dir(self.directory.path()).envs(variables.iter().copied()).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.contains("hunter2"), "{text}");
        (output.status.success(), text)
    }

    #[track_caller]
    fn apply(&self, variables: &[(&str, &str)], flags: &[&str]) -> String {
        let (is_success, text) = self.run_apply(variables, flags);
        assert!(is_success, "{text}");
        text
    }

    /// Asserts that `apply --prune` fails with `expected`, and changes nothing.
    async fn expect_failure(&self, variables: &[(&str, &str)], expected: &str) {
        let read_state = async || {
            (
                export_definitions(self.server).await,
                self.server.execute("{ revisions { totalCount } }", json!({})).await,
            )
        };
        let before = read_state().await;
        let (is_success, text) = self.run_apply(variables, &["--prune"]);
        assert!(!is_success && text.contains(expected), "no {expected:?} in:\n{text}");
        assert_eq!(read_state().await, before);
    }
}

fn create_database(server: &Server, name: &str, sql: &str) {
    rusqlite::Connection::open(server.files_dir().join(name)).unwrap().execute_batch(sql).unwrap();
}

async fn a_directory_is_applied_completely_or_not_at_all(catalog: Catalog) {
    let server = Server::start(catalog).await;
    for name in ["staging.db", "production.db"] {
        create_database(&server, name, "CREATE TABLE items (id INTEGER PRIMARY KEY); INSERT INTO items VALUES (1)");
    }
    create_database(&server, "empty.db", "CREATE TABLE other (id INTEGER)");
    let repository = Repository::new(&server);
    repository.write_file("README.md", "Not a definition");
    repository.write_file(".github/ci.yml", "on: push");
    repository.expect_failure(&[], "has no .yaml, .yml or .json file").await;
    repository.write_file("stores.yaml", STORES);
    repository.write_file("transfers/events.yml", EVENTS);
    repository.write_file("transfers/items.yaml", ITEMS);
    let unset_error = "./stores.yaml:7: dataStores[1].secrets.password: The environment variable PASSWORD is not set.";
    repository.expect_failure(&STAGING[..1], unset_error).await;

    assert!(repository.apply(&STAGING, &["--dry-run"]).contains("5 changed"));
    assert_eq!(list_revisions(&server, "").await, json!([]));
    assert!(repository.apply(&STAGING, &[]).contains("created transfer \"007\"\n"));
    assert_eq!(repository.apply(&STAGING, &["--prune"]), "0 changed, 5 unchanged.\n");
    assert_eq!(export_definitions(&server).await["transfers"][1]["description"], "NO");
    let production = [("SHOP_URL", "sqlite:production.db"), ("PASSWORD", "hunter2!")];
    let expected = "updated data store \"shop\"\n  url: \"sqlite:staging.db\" -> \"sqlite:production.db\"\n\
                    updated data store \"remote\"\n  secrets.password: \"***\" -> \"***\"\n2 changed, 3 unchanged.\n";
    assert_eq!(repository.apply(&production, &[]), expected);

    // A LIVE transfer is planned on the document's own stores. Other statuses may be incomplete.
    let live_error = "./transfers/items.yaml:6: transfers[0].sourceTable: The LIVE transfer \"ITEMS\" cannot run.";
    repository.expect_failure(&[("SHOP_URL", "sqlite:empty.db"), STAGING[1]], live_error).await;
    let misspelled = ITEMS.replace("sourceTable: items", "sourceTable: itmes");
    repository.write_file("transfers/items.yaml", &misspelled);
    repository.expect_failure(&STAGING, live_error).await;
    repository.write_file("transfers/items.yaml", &misspelled.replace("LIVE", "READY"));
    repository.apply(&STAGING, &[]);

    // The store in use is found last, after the pruned transfer and the changed table have been written.
    repository.write_file("stores.yaml", "");
    repository.write_file(
        "transfers/events.yml",
        "integrationTables: [{ name: events, fields: [{ name: n, type: INTEGER }, { name: m, type: TEXT }] }]",
    );
    repository.expect_failure(&STAGING, "Cannot delete the data store \"shop\": the transfer \"ITEMS\" uses it.").await;
    repository.write_file("transfers/events.yml", "");
    repository.write_file("transfers/items.yaml", "transfers:\n");
    repository.expect_failure(&STAGING, "prune would delete 4 of 4 definitions").await;

    // A pruned transfer stops firing. Records and drafts stay.
    repository.write_file("stores.yaml", STORES);
    let scheduler = "    scheduler: { frequency: { count: 1, unit: SECONDS } }\n";
    repository.write_file("transfers/items.yaml", &format!("{ITEMS}{scheduler}"));
    repository.apply(&STAGING, &[]);
    let count_runs = async |subject: &str| {
        server.execute(&format!("{{ runs(subject: {subject:?}) {{ totalCount }} }}"), json!({})).await["totalCount"]
            .as_i64()
            .unwrap()
    };
    wait_until("the first tick", async || (count_runs("ITEMS").await > 0).then_some(())).await;
    server.upload_records("events", "application/json", "[1]").await;
    let alice = server.create_client("alice", &["extracts_write"]);
    let draft = r#"createExtractConfiguration(input: { extractConfigurationName: "draft", status: DRAFT, extractType: CSV,
        uploadSpace: DOWNLOAD, startDate: "2026-01-01T00:00:00Z" }) { id }"#;
    mutate(&alice, draft).await;
    repository.write_file("transfers/items.yaml", &format!("{}{scheduler}", ITEMS.replace("ITEMS", "CLOCK")));
    let text = wait_until("an apply between two runs", async || {
        let (is_success, text) = repository.run_apply(&STAGING, &["--prune"]);
        assert!(is_success || text.contains("still in progress"), "{text}");
        is_success.then_some(text)
    })
    .await;
    for expected in ["deleted transfer \"ITEMS\"", "deleted transfer \"007\"", "lacks the integration table \"events\""]
    {
        assert!(text.contains(expected), "{text}");
    }
    let run_count = count_runs("ITEMS").await;
    wait_until("two more ticks", async || (count_runs("CLOCK").await >= 2).then_some(())).await;
    assert_eq!(count_runs("ITEMS").await, run_count);
    let tables = server.execute("{ describeIntegrationTables { recordCount } }", json!({})).await;
    assert_eq!(tables, json!([{ "recordCount": 1 }]));
    assert_eq!(alice.execute("{ extractConfigurations { totalCount } }", json!({})).await["totalCount"], 1);
}

#[tokio::test]
async fn an_export_applies_unchanged_with_and_without_placeholders() {
    let server = Server::start(Catalog::Sqlite).await;
    let repository = Repository::new(&server);
    repository.write_file("a.yaml", STORES);
    repository
        .write_file("b.yaml", "webhooks: [{ name: ops, url: '${URL}', secret: '${SECRET}', events: RUN_FAILED }]");
    let url = "http://127.0.0.1:9/hunter2";
    repository.apply(&[STAGING[0], STAGING[1], ("URL", url), ("SECRET", WEBHOOK_SECRET)], &[]);

    let repository = Repository::new(&server);
    let export = |args: &[&str]| String::from_utf8(server.run_cli(args).stdout).unwrap();
    repository.write_file("all.json", &export(&["export"]));
    assert_eq!(repository.apply(&[], &["--prune"]), "0 changed, 3 unchanged.\n");
    let document = export(&["export", "--placeholders"]);
    assert!(!document.contains("127.0.0.1") && !document.contains("staging"), "{document}");
    repository.write_file("all.json", &document);
    let variables = [
        STAGING[0],
        ("REMOTE_URL", "postgres://app@127.0.0.1:9/${literal}"),
        ("REMOTE_PASSWORD", "hunter2"),
        ("OPS_WEBHOOK_URL", url),
        ("OPS_WEBHOOK_SECRET", WEBHOOK_SECRET),
    ];
    assert_eq!(repository.apply(&variables, &["--prune"]), "0 changed, 3 unchanged.\n");

    // A subdirectory of the right directory is a valid document too, also on a server with few definitions.
    let transfers: String = (0..4).map(|index| format!("- {{ code: T{index}, description: t }}\n")).collect();
    repository.write_file("transfers.yaml", &format!("transfers:\n{transfers}"));
    repository.apply(&variables, &[]);
    repository.write_file("transfers.yaml", "");
    repository.expect_failure(&variables, "prune would delete 4 of 7 definitions").await;

    let transfers: String = (0..20).map(|index| format!("- {{ code: T{index}, description: t }}\n")).collect();
    repository.write_file("transfers.yaml", &format!("transfers:\n{transfers}"));
    repository.apply(&variables, &[]);
    repository.write_file("transfers.yaml", "");
    repository.expect_failure(&variables, "prune would delete 20 of 23 definitions").await;
    assert!(repository.apply(&variables, &["--prune", "--allow-mass-delete"]).ends_with("20 changed, 3 unchanged.\n"));
}
