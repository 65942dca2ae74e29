//! Random changes of the source's columns between runs, into a table that the transfer has created. After each run,
//! every source column equals the destination's, and a dropped column keeps the values of the rows that it had.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::RUNS_PER_SCENARIO;
use crate::support::json;
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

/// Each type is wider than the one before it. With it comes a value that only it and later types can store.
const TYPE_FAMILIES: [[(&str, &str); 3]; 3] = [
    [("smallint", "7"), ("int", "70000"), ("bigint", "7000000000")],
    [("varchar(2)", "'ab'"), ("varchar(6)", "'abcdef'"), ("text", "'abcdefghij'")],
    [("decimal(4,1)", "1.5"), ("decimal(8,2)", "12345.25"), ("decimal(12,4)", "1.2549")],
];
const DECIMAL_FAMILY: usize = 2;

struct ModelColumn {
    name: String,
    family: usize,
    width: usize,
}

impl ModelColumn {
    fn get_type_and_value(&self) -> (&'static str, &'static str) {
        TYPE_FAMILIES[self.family][self.width]
    }

    /// Prints the same text in every database.
    fn format_expression(&self) -> String {
        if self.family == DECIMAL_FAMILY { format!("round({} * 10000)", self.name) } else { self.name.clone() }
    }
}

struct SchemaScenario<'a> {
    fixture: &'a TransferFixture,
    rng: StdRng,
    table: String,
    columns: Vec<ModelColumn>,
    /// The destination's non-null values of each dropped column, by the column's expression.
    dropped_values: BTreeMap<String, String>,
    /// Numbers rows, versions and columns.
    counter: u64,
    history: Vec<String>,
}

impl SchemaScenario<'_> {
    async fn execute_in_source(&mut self, sql: String) {
        self.fixture.source.execute(&sql).await;
        self.history.push(sql);
    }

    /// The values change without a new version, so a run under a cursor finds them only by a full compare.
    async fn change_schema(&mut self) {
        self.counter += 1;
        let table = self.table.clone();
        let index = self.rng.random_range(0..=self.columns.len());
        let source_kind = self.fixture.source.kind;
        let sql = match self.columns.get_mut(index) {
            Some(column) if column.width < 2 && source_kind != DatabaseKind::Sqlite && self.rng.random_bool(0.7) => {
                column.width += 1;
                let (new_type, _) = column.get_type_and_value();
                let name = &column.name;
                match source_kind {
                    DatabaseKind::MySql => format!("ALTER TABLE {table} MODIFY {name} {new_type}"),
                    _ => format!("ALTER TABLE {table} ALTER {name} TYPE {new_type}"),
                }
            }
            Some(_) => {
                let column = self.columns.remove(index);
                let values = self.read_destination_values(&column.format_expression()).await;
                self.dropped_values.insert(column.format_expression(), values);
                format!("ALTER TABLE {table} DROP {}", column.name)
            }
            None => {
                let family = self.rng.random_range(0..TYPE_FAMILIES.len());
                let column = ModelColumn { name: format!("c{}", self.counter), family, width: 0 };
                let (new_type, value) = column.get_type_and_value();
                let name = &column.name;
                let sql = format!("ALTER TABLE {table} ADD {name} {new_type}; UPDATE {table} SET {name} = {value}");
                self.columns.push(column);
                sql
            }
        };
        self.execute_in_source(sql).await;
    }

    /// Inserts a row and updates an older one, with values that need the current types.
    async fn edit_rows(&mut self) {
        self.counter += 1;
        let Self { table, counter, columns, .. } = &*self;
        let assignments: String =
            columns.iter().map(|column| format!(", {} = {}", column.name, column.get_type_and_value().1)).collect();
        let sql = format!(
            "INSERT INTO {table} (id, version) VALUES ({counter}, {counter}); \
             UPDATE {table} SET version = {counter}{assignments} WHERE id IN (0, {counter})"
        );
        self.execute_in_source(sql).await;
    }

    async fn read_destination_values(&self, expression: &str) -> String {
        let query = format!("SELECT id, {expression} FROM {} WHERE {expression} IS NOT NULL", self.table);
        self.fixture.destination.query_text(&query).await
    }

    async fn run_and_check(&self) {
        let history = self.history.join("\n");
        let run = self.fixture.server.wait_for_run(&self.fixture.start_run(&self.table, false).await).await;
        assert_eq!(run["status"], "SUCCEEDED", "{history}\n{run}");
        let expressions: String =
            self.columns.iter().map(|column| format!(", {}", column.format_expression())).collect();
        let query = format!("SELECT id, version{expressions} FROM {}", self.table);
        let expected = self.fixture.source.query_text(&query).await;
        assert_eq!(self.fixture.destination.query_text(&query).await, expected, "{history}");
        for (expression, values) in &self.dropped_values {
            assert_eq!(self.read_destination_values(expression).await, *values, "{history}");
        }
    }
}

pub async fn check_schema_changes(fixture: &TransferFixture, seed: u64) {
    let mut scenario = SchemaScenario {
        fixture,
        rng: StdRng::seed_from_u64(seed),
        table: format!("evolving_{seed}"),
        columns: Vec::new(),
        dropped_values: BTreeMap::new(),
        counter: 0,
        history: vec![format!("MODEL_SEED={seed}")],
    };
    let table = scenario.table.clone();
    let create = format!(
        "CREATE TABLE {table} (id int PRIMARY KEY, version bigint NOT NULL); INSERT INTO {table} VALUES (0, 0)"
    );
    scenario.execute_in_source(create).await;
    let cursor_field = scenario.rng.random_bool(0.7).then_some("version");
    fixture.create_copy_transfer(&table, json!({ "cursorField": cursor_field })).await;
    scenario.run_and_check().await;
    for _ in 1..RUNS_PER_SCENARIO {
        scenario.change_schema().await;
        scenario.edit_rows().await;
        scenario.run_and_check().await;
    }
}
