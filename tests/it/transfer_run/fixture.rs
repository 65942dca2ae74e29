//! A server with the data stores `source` and `destination`, which tests also access directly.

use mysql_async::prelude::Queryable;
use rusqlite::types::ValueRef;
use tokio_postgres::SimpleQueryMessage;

use crate::support::{Catalog, Server, Value, json, servers};

#[derive(Clone, Copy, PartialEq)]
pub enum DatabaseKind {
    Sqlite,
    Postgres,
    MySql,
}

pub struct Database {
    pub kind: DatabaseKind,
    /// For SQLite, the path of the file.
    pub url: String,
}

impl Database {
    pub async fn new(server: &Server, name: &str, kind: DatabaseKind) -> Self {
        let url = match kind {
            DatabaseKind::Sqlite => server.files_dir().join(format!("{name}.db")).display().to_string(),
            DatabaseKind::Postgres => servers::create_postgres_database().await,
            DatabaseKind::MySql => servers::create_mysql_database().await,
        };
        let store_url = if kind == DatabaseKind::Sqlite { format!("sqlite:{name}.db") } else { url.clone() };
        server.save_data_store(json!({ "name": name, "url": store_url })).await;
        Self { kind, url }
    }

    fn connect_sqlite(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(&self.url).unwrap();
        connection.busy_timeout(crate::support::TEST_TIMEOUT).unwrap();
        connection
    }

    /// Executes a script. `GENERATED_KEY` expands to the definition of an auto-increment primary key.
    pub async fn execute(&self, sql: &str) {
        let expand_key = |key| sql.replace("GENERATED_KEY", key);
        match self.kind {
            DatabaseKind::Sqlite => self.connect_sqlite().execute_batch(&expand_key("INTEGER PRIMARY KEY")).unwrap(),
            DatabaseKind::Postgres => {
                let sql = expand_key("int GENERATED ALWAYS AS IDENTITY PRIMARY KEY");
                servers::connect_postgres(&self.url).await.batch_execute(&sql).await.unwrap();
            }
            DatabaseKind::MySql => {
                let sql = format!(
                    "SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT'; {}",
                    expand_key("int AUTO_INCREMENT PRIMARY KEY")
                );
                let mut connection = servers::connect_mysql(&self.url).await;
                let mut results = connection.query_iter(sql).await.unwrap();
                while !results.is_empty() {
                    results.for_each(drop).await.unwrap();
                }
            }
        }
    }

    /// Returns the rows of `query`, sorted, each formatted as `1|text|~`, where `~` is NULL.
    pub async fn query_rows(&self, query: &str) -> Vec<String> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let rows: Vec<Vec<Option<String>>> = match self.kind {
            DatabaseKind::Sqlite => {
                let connection = self.connect_sqlite();
                let mut statement = connection.prepare(query).unwrap();
                let column_count = statement.column_count();
                let format_cell = |value: ValueRef<'_>| match value {
                    ValueRef::Null => None,
                    ValueRef::Integer(number) => Some(number.to_string()),
                    ValueRef::Real(number) => Some(number.to_string()),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(text(bytes)),
                };
                let rows = statement.query_map([], |row| {
                    Ok((0..column_count).map(|index| format_cell(row.get_ref_unwrap(index))).collect())
                });
                rows.unwrap().map(Result::unwrap).collect()
            }
            DatabaseKind::Postgres => {
                let messages = servers::connect_postgres(&self.url).await.simple_query(query).await.unwrap();
                let rows = messages
                    .iter()
                    .filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None });
                rows.map(|row| (0..row.len()).map(|index| row.get(index).map(Into::into)).collect()).collect()
            }
            DatabaseKind::MySql => {
                let mut connection = servers::connect_mysql(&self.url).await;
                connection.query_drop("SET sql_mode = 'ANSI_QUOTES'").await.unwrap();
                let rows: Vec<mysql_async::Row> = connection.query(query).await.unwrap();
                let format_cell =
                    |value| if let mysql_async::Value::Bytes(bytes) = value { Some(text(&bytes)) } else { None };
                rows.into_iter().map(|row| row.unwrap().into_iter().map(format_cell).collect()).collect()
            }
        };
        let format_row = |row: Vec<Option<String>>| {
            row.into_iter().map(|cell| cell.unwrap_or("~".into())).collect::<Vec<_>>().join("|")
        };
        let mut lines: Vec<_> = rows.into_iter().map(format_row).collect();
        lines.sort();
        lines
    }

    /// Like `query_text`, for all rows of the table `name`.
    pub async fn dump_table(&self, name: &str) -> String {
        self.query_rows(&format!("SELECT * FROM {name}")).await.join(" ")
    }

    /// Returns the result of `query_rows`, joined with spaces.
    pub async fn query_text(&self, query: &str) -> String {
        self.query_rows(query).await.join(" ")
    }
}

pub struct TransferFixture {
    pub server: Server,
    pub source: Database,
    pub destination: Database,
}

/// A finished run, with its counts, data errors and dry-run changes.
pub struct FinishedRun(pub Value);

/// Returns the object `base` with the top-level keys of `overrides` added or replaced.
pub fn merge_json(mut base: Value, overrides: Value) -> Value {
    base.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    base
}

/// Returns a transfer with the code `table` that copies all fields between the two tables named `table`.
pub fn build_copy_transfer(table: &str, overrides: Value) -> Value {
    merge_json(
        json!({ "code": table, "description": "A test", "sourceTable": table, "destinationTable": table, "allFields": true }),
        overrides,
    )
}

/// Returns a sub-transfer of `table`, whose `field` references the parent's `id` on both sides.
pub fn build_sub_transfer(table: &str, field: &str, overrides: Value) -> Value {
    let links = build_parent_link(field, "id");
    build_copy_transfer(table, merge_json(json!({ "sourceLinks": links, "destinationLinks": links }), overrides))
}

/// Returns a value for `sourceLinks` or `destinationLinks`.
pub fn build_parent_link(field: &str, parent_field: &str) -> Value {
    json!([{ "field": field, "parentField": parent_field }])
}

impl TransferFixture {
    pub async fn new(source: DatabaseKind, destination: DatabaseKind) -> Self {
        Self::with_catalog(Catalog::Sqlite, source, destination).await
    }

    pub async fn with_catalog(catalog: Catalog, source: DatabaseKind, destination: DatabaseKind) -> Self {
        let server = Server::start(catalog).await;
        let source = Database::new(&server, "source", source).await;
        let destination = Database::new(&server, "destination", destination).await;
        Self { server, source, destination }
    }

    pub async fn execute_on_both(&self, sql: &str) {
        self.source.execute(sql).await;
        self.destination.execute(sql).await;
    }

    /// Creates a root transfer. Its data stores default to `source` and `destination`.
    pub async fn create_transfer(&self, transfer: Value) {
        let input = merge_json(json!({ "source": "source", "destination": "destination" }), transfer);
        self.server
            .execute(
                "mutation($input: TransferInput!) { createTransfer(input: $input) { id } }",
                json!({ "input": input }),
            )
            .await;
    }

    /// Creates the root transfer `build_copy_transfer(table, overrides)`.
    pub async fn create_copy_transfer(&self, table: &str, overrides: Value) {
        self.create_transfer(build_copy_transfer(table, overrides)).await;
    }

    pub async fn update_transfer(&self, code: &str, patch: Value) {
        let query =
            "mutation($code: String!, $patch: TransferPatch!) { updateTransfer(code: $code, input: $patch) { id } }";
        self.server.execute(query, json!({ "code": code, "patch": patch })).await;
    }

    pub async fn get_transfer_field(&self, code: &str, selection: &str) -> Value {
        let query = format!("query($code: String!) {{ transfer(code: $code) {{ it: {selection} }} }}");
        self.server.execute(&query, json!({ "code": code })).await["it"].clone()
    }

    pub async fn start_run(&self, code: &str, is_dry_run: bool) -> Value {
        let query = "mutation($code: String!, $dry: Boolean!) { runTransfer(code: $code, dryRun: $dry) { id } }";
        self.server.execute(query, json!({ "code": code, "dry": is_dry_run })).await["id"].clone()
    }

    pub async fn wait_for_run(&self, id: &Value) -> FinishedRun {
        let query = "query($id: ID!) { run(id: $id) {
            countsByTransfer { code counts { read inserted updated unchanged deleted rejected } }
            dataErrors { totalCount nodes { transferCode message row } }
            changes { transferCode kind key changes { field before after } } } }";
        let run = self.server.wait_for_run(id).await;
        FinishedRun(merge_json(run, self.server.execute(query, json!({ "id": id })).await))
    }

    pub async fn run_transfer(&self, code: &str) -> FinishedRun {
        self.wait_for_run(&self.start_run(code, false).await).await
    }

    pub async fn dry_run(&self, code: &str) -> FinishedRun {
        self.wait_for_run(&self.start_run(code, true).await).await
    }

    /// Asserts that a dry run and then a real run succeed with equal counts. Returns the formatted counts.
    pub async fn dry_run_then_run(&self, code: &str) -> String {
        let dry_run = self.dry_run(code).await;
        let real_run = self.run_transfer(code).await;
        assert_eq!(dry_run.expect_success(), real_run.expect_success(), "the counts of the dry run differ");
        assert_eq!(dry_run.0["countsByTransfer"], real_run.0["countsByTransfer"]);
        real_run.expect_success()
    }

    /// Returns the new cursor.
    pub async fn set_cursor(&self, code: &str, value: Value) -> Value {
        let query =
            "mutation($code: String!, $value: JSON) { setTransferCursor(code: $code, value: $value) { cursor } }";
        self.server.execute(query, json!({ "code": code, "value": value })).await["cursor"].take()
    }

    /// Repeats the run, because open transactions of other tests on the shared server can delay the cursor.
    pub async fn run_until_cursor(&self, code: &str, expected: Value) {
        let has_advanced = async || {
            self.run_transfer(code).await.expect_success();
            (self.get_transfer_field(code, "cursor").await == expected).then_some(())
        };
        crate::support::wait_until("the cursor to advance", has_advanced).await;
    }

    /// Returns each link as its source key followed by its destination key, such as `[10][1]`.
    pub async fn list_links(&self, storage: &str) -> Vec<String> {
        let query = "query($code: String!) { linkStorage(code: $code) { links(first: 1000) { nodes { sourceKey destinationKey } } } }";
        let storage = self.server.execute(query, json!({ "code": storage })).await;
        let links = storage["links"]["nodes"].as_array().unwrap().iter();
        links.map(|link| format!("{}{}", link["sourceKey"], link["destinationKey"])).collect()
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.server.files_dir().join(name), content).unwrap();
    }

    /// Writes a file that `newFilesOnly` loads at once.
    pub fn drop_file(&self, name: &str, content: impl AsRef<[u8]>) {
        write_settled_file(&self.server.files_dir().join(name), content);
    }

    pub fn read_file(&self, name: &str) -> String {
        std::fs::read_to_string(self.server.files_dir().join(name)).unwrap().replace("\r\n", "\n")
    }
}

/// Creates the directory of `path`. Every such file has the same old modification time.
pub fn write_settled_file(path: &std::path::Path, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
    let modified_at = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000);
    std::fs::File::open(path).unwrap().set_modified(modified_at).unwrap();
}

fn format_counts(counts: &Value) -> String {
    let counts = counts.as_object().unwrap().iter().filter(|(name, count)| *name != "read" && **count != 0);
    counts.map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

impl FinishedRun {
    /// Asserts that the run succeeded. Returns its non-zero counts except `read`, such as `2 inserted, 1 unchanged`.
    #[track_caller]
    pub fn expect_success(&self) -> String {
        assert_eq!(self.0["status"], "SUCCEEDED", "{:#}", self.0);
        format_counts(&self.0["counts"])
    }

    /// Like `expect_success`, but returns the counts of the transfer `code` alone.
    #[track_caller]
    pub fn get_transfer_counts(&self, code: &str) -> String {
        self.expect_success();
        format_counts(
            &self.0["countsByTransfer"].as_array().unwrap().iter().find(|entry| entry["code"] == code).unwrap()["counts"],
        )
    }

    /// Asserts that the run failed with an error that contains `expected_text`.
    #[track_caller]
    pub fn expect_failure(&self, expected_text: &str) -> &Self {
        assert!(
            self.0["status"] == "FAILED" && self.0["error"].as_str().unwrap().contains(expected_text),
            "{:#}",
            self.0
        );
        self
    }

    /// Asserts that the run succeeded with a warning that contains `expected_text`.
    #[track_caller]
    pub fn expect_warning(&self, expected_text: &str) -> &Self {
        self.expect_success();
        let mut warnings = self.0["warnings"].as_array().unwrap().iter();
        assert!(warnings.any(|warning| warning.as_str().unwrap().contains(expected_text)), "{:#}", self.0);
        self
    }

    /// Returns the source row of the first data error whose message contains `expected_text`.
    #[track_caller]
    pub fn find_rejected_row(&self, expected_text: &str) -> &Value {
        let errors = self.0["dataErrors"]["nodes"].as_array().unwrap();
        let found = errors.iter().find(|error| error["message"].as_str().unwrap().contains(expected_text));
        &found.unwrap_or_else(|| panic!("no data error contains {expected_text:?}: {errors:#?}"))["row"]
    }
}
