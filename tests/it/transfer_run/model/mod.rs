//! A seeded, model-based test of transfers: random schemas, with random source edits, definition edits and
//! truncations between runs. After each run the destination equals what a plain model expects, or the run has failed
//! for a reason that the model knows and has changed nothing.
//!
//! `MODEL_RUNS` sets the number of runs for each pair of databases, and `MODEL_SEED` the seed of the first scenario.

mod definition;
mod rows;
mod schema;
mod schema_changes;
mod source;

use definition::Definition;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rows::{Parent, Rows};
use schema::{Mode, PARENT_COLUMNS, Schema};
use source::Source;

use super::fixture::{DatabaseKind, TransferFixture, build_copy_transfer};
use crate::support::{Catalog, get_env_u64, json};

const RUNS_PER_SCENARIO: u64 = 10;
/// One seed in this many also gets a scenario of schema changes.
const SCHEMA_SCENARIO_INTERVAL: u64 = 4;

struct Scenario<'a> {
    fixture: &'a TransferFixture,
    rng: StdRng,
    schema: Schema,
    definition: Definition,
    source: Source,
    /// The current rows of the destination.
    destination: Rows,
    /// With `Mode::Append`, the source rows that have been delivered.
    appended: Vec<Parent>,
    /// Whether a table has been truncated or recreated since the last successful run that found source rows.
    is_checkpoint_stale: bool,
    /// Whether the last run failed, and its error was resolved. The next one follows without edits, since a cursor that
    /// a user sets describes the tables as they are then.
    is_resuming: bool,
    /// The steps so far, for the message of a failed assertion.
    history: Vec<String>,
}

impl<'a> Scenario<'a> {
    async fn create(fixture: &'a TransferFixture, seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let schema = Schema::generate(seed, &mut rng);
        let definition = Definition::generate(&schema, &mut rng);
        fixture.source.execute(&schema.format_create_source()).await;
        fixture.destination.execute(&schema.format_create_destination(fixture.destination.kind)).await;
        let mut input = build_copy_transfer(&schema.get_parent_table(), definition.to_main_input(&schema));
        if schema.has_lines {
            input["subTransfers"] =
                json!([build_copy_transfer(&schema.get_line_table(), definition.to_line_input(&schema))]);
        }
        fixture.create_transfer(input).await;
        let history = vec![format!("MODEL_SEED={seed} {schema:?}"), format!("{definition:?}")];
        let (source, destination) = (Source::new(), Rows::default());
        Self {
            fixture,
            rng,
            schema,
            definition,
            source,
            destination,
            appended: Vec::new(),
            is_checkpoint_stale: false,
            is_resuming: false,
            history,
        }
    }

    /// The statements that empty the tables of `kind`, in one of two ways.
    fn choose_truncation(&mut self, kind: DatabaseKind, create_tables: &str) -> String {
        self.is_checkpoint_stale = true;
        if self.rng.random() { self.schema.format_truncate(kind) } else { self.schema.format_drop() + create_tables }
    }

    async fn edit_source(&mut self) {
        if self.rng.random_bool(0.06) {
            let sql = self.choose_truncation(self.fixture.source.kind, &self.schema.format_create_source());
            self.fixture.source.execute(&sql).await;
            self.history.push(format!("source: {}", &sql[..20]));
            self.source.truncate();
        }
        let before = self.source.rows.clone();
        let max_edit_count = if before.parents.is_empty() { 25 } else { 8 };
        for _ in 0..self.rng.random_range(0..=max_edit_count) {
            self.source.edit(&self.schema, &mut self.rng);
        }
        self.fixture.source.execute(&self.schema.format_changes(&before, &self.source.rows)).await;
    }

    async fn edit_definition(&mut self) {
        self.definition.edit(&self.schema, &mut self.rng);
        self.history.push(format!("{:?}", self.definition));
        self.fixture
            .update_transfer(&self.schema.get_parent_table(), self.definition.to_main_input(&self.schema))
            .await;
        if self.schema.has_lines {
            self.fixture
                .update_transfer(&self.schema.get_line_table(), self.definition.to_line_input(&self.schema))
                .await;
        }
    }

    /// Afterwards an application may insert rows, which get the generated keys that the transfer's rows had.
    async fn truncate_destination(&mut self) {
        let kind = self.fixture.destination.kind;
        let mut sql = self.choose_truncation(kind, &self.schema.format_create_destination(kind));
        self.destination = Rows::default();
        let row_count = if self.schema.mode == Mode::GeneratedKey { self.rng.random_range(0..4) } else { 0 };
        self.history.push(format!("destination: {}, then {row_count} rows of an application", &sql[..30]));
        for id in -row_count..0 {
            let region = "north".into();
            let row = Parent { id, region, code: Some(id), name: None, cents: 1, manager: None, version: 1 };
            sql +=
                &format!("INSERT INTO {} ({PARENT_COLUMNS}) VALUES {};", self.schema.get_parent_table(), row.to_sql());
            self.destination.parents.push(row);
        }
        self.fixture.destination.execute(&sql).await;
    }

    async fn apply_random_edits(&mut self) {
        self.edit_source().await;
        if self.rng.random_bool(0.3) {
            self.edit_definition().await;
        }
        if self.rng.random_bool(0.08) {
            self.truncate_destination().await;
        }
    }

    /// The source rows that the next run is to deliver.
    fn get_pending_rows(&self) -> Rows {
        let mut rows = self.source.rows.clone();
        rows.parents.retain(|parent| !self.appended.contains(parent));
        rows
    }

    /// Runs the mutation that `error` recommends for a stale checkpoint. Returns false if it recommends none.
    async fn resolve_stale_checkpoint(&self, error: &str) -> bool {
        let code = self.schema.get_parent_table();
        let mutation = if self.schema.mode == Mode::GeneratedKey && error.contains("resetLinks") {
            let keep = self.destination.parents.iter().any(|parent| parent.id > 0);
            format!("resetLinks(linkStorage: \"{code}\", keep: {keep}) {{ __typename }}")
        } else if self.schema.mode == Mode::Append && error.contains("setTransferCursor") {
            let first_pending = self.get_pending_rows().parents.iter().map(|parent| parent.version).min();
            let value = first_pending.unwrap_or(self.source.get_next_version());
            format!("setTransferCursor(code: \"{code}\", value: {value}) {{ __typename }}")
        } else {
            return false;
        };
        self.fixture.server.execute(&format!("mutation {{ {mutation} }}"), json!({})).await;
        true
    }

    /// Runs the transfer and checks both databases. Returns whether it succeeded.
    async fn run_and_check(&mut self) -> bool {
        let Self { fixture, schema, definition, .. } = &*self;
        let (code, pending) = (schema.get_parent_table(), self.get_pending_rows());
        let expected = definition.compute_expected(schema, &pending, &self.destination);
        let run = fixture.server.wait_for_run(&fixture.start_run(&code, false).await).await;
        let actual = schema.read_rows(&fixture.destination, schema.mode == Mode::GeneratedKey).await;
        let error = run["error"].as_str().unwrap_or_default();
        let has_succeeded = run["status"] == "SUCCEEDED";
        let is_source_empty = !self.source.rows.parents.iter().any(|parent| definition.selects(parent));
        let guards_deletes = is_source_empty && !definition.allows_empty_source;

        let mut expected_source = self.source.rows.clone().sorted();
        let is_resuming = self.is_checkpoint_stale && self.resolve_stale_checkpoint(error).await;
        let is_correct = if has_succeeded {
            expected_source.parents.retain(|parent| schema.mode != Mode::Move || !definition.selects(parent));
            actual == expected && !(guards_deletes && actual.parents.len() < self.destination.parents.len())
        } else {
            let is_expected_failure = !expected.satisfy_constraints(schema)
                || (guards_deletes && error.contains("allowEmptySource"))
                || is_resuming;
            is_expected_failure && actual == self.destination && !error.contains("Internal")
        };
        assert!(
            is_correct,
            "{}\n{run}\nsource:\n{}\ndestination before:\n{}\nmissing:\n{}\nunexpected:\n{}",
            self.history.join("\n"),
            format_difference(&pending, &Rows::default()),
            format_difference(&self.destination, &Rows::default()),
            format_difference(&expected, &actual),
            format_difference(&actual, &expected),
        );
        if schema.mode == Mode::Move {
            assert_eq!(schema.read_rows(&fixture.source, false).await, expected_source, "{}", self.history.join("\n"));
            self.source.rows = expected_source;
        }
        if has_succeeded && self.schema.mode == Mode::Append {
            self.appended.extend(pending.parents);
        }
        self.history.push(format!("{} {} {error}", run["status"], run["counts"]));
        // An empty source has no value that shows whether its cursor field has restarted, so a later run detects that.
        self.is_checkpoint_stale &= !has_succeeded || is_source_empty;
        self.is_resuming = is_resuming;
        self.destination = actual;
        has_succeeded
    }
}

/// The rows of `rows` that `others` lacks.
fn format_difference(rows: &Rows, others: &Rows) -> String {
    let parents = rows.parents.iter().filter(|row| !others.parents.contains(row)).map(Parent::to_sql);
    let lines = rows.lines.iter().filter(|row| !others.lines.contains(row)).map(|line| line.to_sql());
    format!("  parents {}\n  lines {}", parents.collect::<String>(), lines.collect::<String>())
}

/// Each pair of databases gets its own scenarios, by `pair_index`.
async fn check_against_model(pair_index: u64, catalog: Catalog, source: DatabaseKind, destination: DatabaseKind) {
    let fixture = TransferFixture::with_catalog(catalog, source, destination).await;
    let scenario_count = get_env_u64("MODEL_RUNS", 20).div_ceil(RUNS_PER_SCENARIO);
    let first_seed = get_env_u64("MODEL_SEED", pair_index * 10_000);
    let mut success_count = 0;
    for seed in first_seed..first_seed + scenario_count {
        let mut scenario = Scenario::create(&fixture, seed).await;
        for _ in 0..RUNS_PER_SCENARIO {
            if !scenario.is_resuming {
                scenario.apply_random_edits().await;
            }
            success_count += u64::from(scenario.run_and_check().await);
        }
        if (seed - first_seed).is_multiple_of(SCHEMA_SCENARIO_INTERVAL) {
            schema_changes::check_schema_changes(&fixture, seed).await;
        }
    }
    let run_count = scenario_count * RUNS_PER_SCENARIO;
    println!("{run_count} runs, of which {success_count} succeeded");
    assert!(2 * success_count > run_count, "only {success_count} of {run_count} runs succeeded");
}

macro_rules! on_database_pairs {
    ($($(#[$attribute:meta])* $name:ident: $index:literal, $catalog:ident, $source:ident, $destination:ident;)+) => {$(
        #[tokio::test]
        $(#[$attribute])*
        async fn $name() {
            check_against_model($index, Catalog::$catalog, DatabaseKind::$source, DatabaseKind::$destination).await;
        }
    )+};
}

on_database_pairs! {
    sqlite_to_sqlite: 1, Sqlite, Sqlite, Sqlite;
    #[ignore = "needs PostgreSQL"]
    postgres_to_postgres: 2, Postgres, Postgres, Postgres;
    #[ignore = "needs MySQL"]
    mysql_to_mysql: 3, Sqlite, MySql, MySql;
    #[ignore = "needs PostgreSQL and MySQL"]
    mysql_to_postgres: 4, Sqlite, MySql, Postgres;
    #[ignore = "needs PostgreSQL"]
    postgres_to_sqlite: 5, Sqlite, Postgres, Sqlite;
    #[ignore = "needs MySQL"]
    sqlite_to_mysql: 6, Sqlite, Sqlite, MySql;
}
