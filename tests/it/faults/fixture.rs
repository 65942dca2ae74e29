//! One workload of each kind that is not idempotent, and assertions on their results.

use std::collections::BTreeSet;
use std::path::Path;

use tempfile::TempDir;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    /// Headers and lines into generated keys, with deletes.
    Tree,
    /// `disableDestLookup` under a cursor.
    Append,
    Move,
    Group,
    /// An incremental extract to a directory.
    Extract,
    Test,
    Rerun,
    Upload,
}

pub const ALL_WORKLOADS: [Workload; 8] = [
    Workload::Tree,
    Workload::Append,
    Workload::Move,
    Workload::Group,
    Workload::Extract,
    Workload::Test,
    Workload::Rerun,
    Workload::Upload,
];
const ROWS_PER_ROUND: i64 = 300;

pub struct FaultFixture {
    pub source_url: String,
    pub destination_url: String,
    pub source: tokio_postgres::Client,
    pub destination: tokio_postgres::Client,
    pub output_directory: TempDir,
    round_count: i64,
    /// For each upload, whether the server acknowledged it.
    upload_acknowledgements: parking_lot::Mutex<Vec<bool>>,
}

impl FaultFixture {
    pub async fn new() -> Self {
        let (source_url, destination_url) =
            (servers::create_postgres_database().await, servers::create_postgres_database().await);
        let source = servers::connect_postgres(&source_url).await;
        let destination = servers::connect_postgres(&destination_url).await;
        let tables = "CREATE TABLE headers (id bigint PRIMARY KEY, note text);
            CREATE TABLE lines (id bigint PRIMARY KEY, header_id bigint, amount numeric(12,2));
            CREATE TABLE events (id bigint PRIMARY KEY, note text);
            CREATE TABLE queue (id bigint PRIMARY KEY, note text)";
        source.batch_execute(tables).await.unwrap();
        let tables = "CREATE TABLE headers (key serial PRIMARY KEY, source_id bigint, note text);
            CREATE TABLE lines (key serial PRIMARY KEY, header_key int NOT NULL REFERENCES headers, source_id bigint, amount numeric(12,2));
            CREATE INDEX ON lines (header_key);
            CREATE TABLE events (id bigint, note text);
            CREATE TABLE queue (id bigint, note text)";
        destination.batch_execute(tables).await.unwrap();
        let outbox = TempDir::new().unwrap();
        Self {
            source_url,
            destination_url,
            source,
            destination,
            output_directory: outbox,
            round_count: 0,
            upload_acknowledgements: Default::default(),
        }
    }

    pub async fn create_server_builder(&self, catalog: Catalog) -> ServerBuilder {
        ServerBuilder::new(catalog).await.args(["--allow-path", self.output_directory.path().to_str().unwrap()])
    }

    pub async fn create_definitions(&self, server: &Client) {
        let outbox = format!("file:{}", self.output_directory.path().display());
        for (name, url) in [("source", &self.source_url), ("destination", &self.destination_url), ("outbox", &outbox)] {
            server.save_data_store(json!({ "name": name, "url": url })).await;
        }
        let definitions = r#"mutation {
            tree: createTransfer(input: {
                code: "TREE", description: "d", group: "all", source: "source", sourceTable: "headers",
                destination: "destination", destinationTable: "headers", autogenerateKey: true, delete: true,
                fieldMappings: [{destination: "source_id", source: "id"}, {destination: "note", expression: "row.note"}],
                subTransfers: [{
                    code: "LINES", description: "d", sourceTable: "lines", destinationTable: "lines", autogenerateKey: true, delete: true,
                    sourceLinks: [{field: "header_id", parentField: "id"}], destinationLinks: [{field: "header_key", parentField: "key"}],
                    fieldMappings: [{destination: "source_id", source: "id"}, {destination: "amount", source: "amount"}]
                }]
            }) { id }
            append: createTransfer(input: {
                code: "APPEND", description: "d", group: "all", source: "source", sourceTable: "events",
                destination: "destination", destinationTable: "events", allFields: true, disableDestLookup: true, cursorField: "id"
            }) { id }
            move: createTransfer(input: {
                code: "MOVE", description: "d", source: "source", sourceTable: "queue",
                destination: "destination", destinationTable: "queue", allFields: true, disableDestLookup: true, move: true
            }) { id }
            createExtractConfiguration(input: {
                extractConfigurationName: "events", startDate: "2020-01-01T00:00:00Z", extractType: JSONL, uploadSpace: STORAGE,
                targetName: "outbox", incremental: true, chunkSize: 100, query: {namespace: "source", entity: "events", cursorField: "id"}
            }) { id }
            createIntegrationTable(input: {
                name: "uploads", fields: [{name: "upload", type: INTEGER}, {name: "twice", type: INTEGER}],
                transformSteps: [{transformStepMethod: JAVASCRIPT, code: "record.upload = record.source_payload.upload; record.twice = 2 * record.source_payload.n"}]
            }) { id }
        }"#;
        server.execute(definitions, json!({})).await;
    }

    /// Adds rows to every source table, and changes and deletes some of the tree's.
    pub async fn change_sources(&mut self) {
        let new_ids = format!(
            "generate_series({}, {}) id",
            self.round_count * ROWS_PER_ROUND + 1,
            (self.round_count + 1) * ROWS_PER_ROUND
        );
        let round = self.round_count;
        let max_deleted_id = (round - 3) * ROWS_PER_ROUND;
        self.round_count += 1;
        let changes = format!(
            "DELETE FROM lines WHERE header_id <= {max_deleted_id}; DELETE FROM headers WHERE id <= {max_deleted_id};
             UPDATE headers SET note = 'round {round}' WHERE id % 7 = {round} % 7;
             INSERT INTO headers SELECT id, 'header ' || id FROM {new_ids};
             INSERT INTO lines SELECT id * 3 + n, id, id / 100.0 FROM {new_ids}, generate_series(0, 2) n;
             INSERT INTO events SELECT id, 'event ' || id FROM {new_ids};
             INSERT INTO queue SELECT id, 'item ' || id FROM {new_ids}"
        );
        self.source.batch_execute(&changes).await.unwrap();
    }

    /// Returns the run id, or None for an upload or if the server did not respond with a run.
    pub async fn start_workload(&self, server: &Client, workload: Workload) -> Option<Value> {
        let field = match workload {
            Workload::Tree => r#"runTransfer(code: "TREE") { id }"#,
            Workload::Append => r#"runTransfer(code: "APPEND") { id }"#,
            Workload::Move => r#"runTransfer(code: "MOVE") { id }"#,
            Workload::Group => r#"runTransferGroup(group: "all") { id }"#,
            Workload::Extract => r#"runExtract(name: "events") { id }"#,
            Workload::Test => {
                r#"testIntegrationTableTransformSteps(tableName: "uploads", testTransformScope: ALL_RECORDS) { run { id } }"#
            }
            Workload::Rerun => r#"rerunIntegrationTableTransformSteps(tableName: "uploads") { id }"#,
            Workload::Upload => {
                self.upload_records(server).await;
                return None;
            }
        };
        let request = server
            .build_request(reqwest::Method::POST, "/graphql")
            .json(&json!({ "query": format!("mutation {{ it: {field} }}") }));
        let response: Value = request.send().await.ok()?.json().await.ok()?;
        response.pointer("/data/it/id").or(response.pointer("/data/it/run/id")).cloned()
    }

    async fn upload_records(&self, server: &Client) {
        let upload_index = {
            let mut uploads = self.upload_acknowledgements.lock();
            uploads.push(false);
            uploads.len() - 1
        };
        let body: String =
            (0..ROWS_PER_ROUND).map(|n| format!("{}\n", json!({ "upload": upload_index, "n": n }))).collect();
        let request = server
            .build_request(reqwest::Method::POST, "/tables/uploads/records")
            .header("content-type", "application/x-ndjson");
        let is_stored = request.body(body).send().await.is_ok_and(|response| response.status().is_success());
        self.upload_acknowledgements.lock()[upload_index] = is_stored;
    }

    pub async fn run_successfully(&self, server: &Client, workload: Workload) {
        if let Some(id) = self.start_workload(server, workload).await {
            let run = server.wait_for_run(&id).await;
            assert_eq!(run["status"], "SUCCEEDED", "{run:#}");
        } else {
            assert_eq!((workload, self.upload_acknowledgements.lock().last()), (Workload::Upload, Some(&true)));
        }
    }

    /// An invariant at all times: no destination table contains part of a run, or a duplicate row.
    pub async fn assert_no_partial_runs(&self) {
        let count_violations = format!(
            "SELECT (SELECT count(*) FROM headers WHERE (SELECT count(*) FROM lines WHERE header_key = headers.key) <> 3),
                    (SELECT count(*) - count(DISTINCT source_id) + count(*) % {ROWS_PER_ROUND} FROM headers),
                    (SELECT count(*) - count(DISTINCT id) + count(*) % {ROWS_PER_ROUND} FROM events),
                    (SELECT count(*) - count(DISTINCT id) + count(*) % {ROWS_PER_ROUND} FROM queue)"
        );
        let row = self.destination.query_one(&count_violations, &[]).await.unwrap();
        assert_eq!([0, 1, 2, 3].map(|index| row.get::<_, i64>(index)), [0; 4], "lines, headers, events, queue");
    }

    /// Runs every workload once more without faults, and compares every row with its source.
    pub async fn assert_converges(&self, server: &Client) {
        wait_until_idle(server).await;
        for workload in ALL_WORKLOADS {
            self.run_successfully(server, workload).await;
        }
        let aggregate_rows = async |database: &tokio_postgres::Client, select: &str| {
            let query = format!("SELECT string_agg(r::text, '' ORDER BY r::text) FROM ({select}) r");
            database.query_one(&query, &[]).await.unwrap().get::<_, Option<String>>(0)
        };
        let last_id = self.round_count * ROWS_PER_ROUND;
        for (source_query, destination_query) in [
            ("SELECT id, note FROM headers", "SELECT source_id, note FROM headers"),
            (
                "SELECT id, header_id, amount FROM lines",
                "SELECT lines.source_id, headers.source_id AS header, amount FROM lines JOIN headers ON header_key = headers.key",
            ),
            ("TABLE events", "TABLE events"),
            (&format!("SELECT id, 'item ' || id FROM generate_series(1, {last_id}) id"), "TABLE queue"),
            ("TABLE queue", "SELECT WHERE false"),
        ] {
            assert!(
                aggregate_rows(&self.source, source_query).await
                    == aggregate_rows(&self.destination, destination_query).await,
                "{source_query}"
            );
        }
        let expected: Vec<_> = (1..=last_id).map(|id| json!({ "id": id, "note": format!("event {id}") })).collect();
        let delivered = read_delivered_records(self.output_directory.path());
        assert!(delivered == expected, "{} records were extracted of {last_id}", delivered.len());
        self.assert_uploads_are_atomic(server).await;
    }

    async fn assert_uploads_are_atomic(&self, server: &Client) {
        let count_records = async |filters: Value| {
            let query = r#"query($filters: [FilterInput!]) {
                describeIntegrationTables(names: ["uploads"]) { records(filters: $filters) { totalCount } }
            }"#;
            server.execute(query, json!({ "filters": filters })).await[0]["records"]["totalCount"].as_i64().unwrap()
        };
        let uploads = self.upload_acknowledgements.lock().clone();
        let mut total = 0;
        for (upload_index, is_acknowledged) in uploads.into_iter().enumerate() {
            let stored_count =
                count_records(json!([{ "field": "upload", "operator": "EQ", "value": upload_index }])).await;
            assert!(
                stored_count == ROWS_PER_ROUND || stored_count == 0 && !is_acknowledged,
                "upload {upload_index} has {stored_count} records"
            );
            total += stored_count;
        }
        assert_eq!(count_records(json!([])).await, total);
        assert_eq!(count_records(json!([{ "field": "error", "operator": "EQ", "value": true }])).await, 0);
    }
}

pub async fn wait_until_idle(server: &Client) {
    let unfinished = "{ queued: runs(status: QUEUED) { totalCount } running: runs(status: RUNNING) { totalCount } }";
    let idle = json!({ "queued": { "totalCount": 0 }, "running": { "totalCount": 0 } });
    wait_until("all runs to end", async || {
        (server.execute_raw(unfinished, json!({})).await["data"] == idle).then_some(())
    })
    .await;
}

/// Returns the records of all files in `directory`, sorted by id. Asserts that the manifests list exactly those files.
fn read_delivered_records(directory: &Path) -> Vec<Value> {
    let read_file = |name: &String| std::fs::read_to_string(directory.join(name)).unwrap();
    let names = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let (manifests, files): (BTreeSet<_>, BTreeSet<_>) = names.partition(|name| name.ends_with("manifest.json"));
    let listed = manifests.iter().flat_map(|name| {
        let manifest: Value = serde_json::from_str(&read_file(name)).unwrap();
        serde_json::from_value::<Vec<String>>(pluck(&manifest["files"], "/name")).unwrap()
    });
    assert_eq!(listed.collect::<BTreeSet<_>>(), files);
    let text: String = files.iter().map(read_file).collect();
    let mut records: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    records.sort_by_key(|record| record["id"].as_i64());
    records
}
