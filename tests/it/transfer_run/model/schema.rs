//! Random table schemas, and their SQL.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::rows::{Line, Parent, Rows};
use crate::transfer_run::fixture::{Database, DatabaseKind};

pub const PARENT_COLUMNS: &str = "id, region, code, name, amount, manager, version";
const LINE_COLUMNS: &str = "id, parent_id, region, line_position, quantity";

/// How destination rows are found, which determines the destination's primary key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Keyed,
    GeneratedKey,
    Append,
    Move,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UniqueKey {
    None,
    Code,
    RegionAndCode,
}

/// The constraints are the destination's. The source has only primary keys, and its edits satisfy the rest.
#[derive(Clone, Debug)]
pub struct Schema {
    /// Makes the table names and the transfer's code unique.
    pub number: u64,
    pub mode: Mode,
    pub has_composite_key: bool,
    pub unique_key: UniqueKey,
    pub is_code_nullable: bool,
    pub has_self_reference: bool,
    pub has_lines: bool,
    /// Otherwise the key of a line is its parent and its position.
    pub has_line_id_key: bool,
    pub has_unique_positions: bool,
    pub cascades_deletes: bool,
    pub defers_foreign_keys: bool,
}

impl Schema {
    pub fn generate(number: u64, rng: &mut StdRng) -> Self {
        use Mode::*;
        let mode = *[Keyed, Keyed, Keyed, Keyed, GeneratedKey, GeneratedKey, Append, Move].choose(rng).unwrap();
        let is_sync = matches!(mode, Keyed | GeneratedKey);
        let has_composite_key = rng.random_bool(0.4);
        let unique_key = *[UniqueKey::None, UniqueKey::Code, UniqueKey::RegionAndCode].choose(rng).unwrap();
        // A link storage maps one field.
        let can_reference_itself = is_sync && !(mode == GeneratedKey && has_composite_key);
        Self {
            number,
            mode,
            has_composite_key,
            unique_key: if mode == Append { UniqueKey::None } else { unique_key },
            is_code_nullable: rng.random(),
            has_self_reference: can_reference_itself && rng.random_bool(0.4),
            has_lines: is_sync && rng.random_bool(0.6),
            has_line_id_key: rng.random_bool(0.6),
            has_unique_positions: rng.random(),
            cascades_deletes: rng.random_bool(0.3),
            defers_foreign_keys: rng.random_bool(0.25),
        }
    }

    pub fn get_parent_table(&self) -> String {
        format!("parents_{}", self.number)
    }

    pub fn get_line_table(&self) -> String {
        format!("lines_{}", self.number)
    }

    /// Names a key that starts with `column`.
    fn format_key(&self, column: &str) -> String {
        if self.has_composite_key { format!("{column}, region") } else { column.into() }
    }

    fn format_create_tables(&self, parent_constraints: &[String], line_constraints: &[String]) -> String {
        let code = if self.is_code_nullable { "code int" } else { "code int NOT NULL" };
        let join = |constraints: &[String]| constraints.iter().map(|item| format!(", {item}")).collect::<String>();
        format!(
            "CREATE TABLE {} (id int NOT NULL, region varchar(10) NOT NULL, {code}, name varchar(40), \
                amount decimal(10,2) NOT NULL, manager int, version bigint NOT NULL{});
             CREATE TABLE {} (id int NOT NULL, parent_id int NOT NULL, region varchar(10) NOT NULL, \
                line_position int NOT NULL, quantity int NOT NULL{});",
            self.get_parent_table(),
            join(parent_constraints),
            self.get_line_table(),
            join(line_constraints)
        )
    }

    fn format_line_key(&self, parent_columns: &str) -> String {
        let columns = if self.has_line_id_key { "id".into() } else { format!("{parent_columns}, line_position") };
        format!("PRIMARY KEY ({columns})")
    }

    pub fn format_create_source(&self) -> String {
        let parent_key = format!("PRIMARY KEY ({})", self.format_key("id"));
        self.format_create_tables(&[parent_key], &[self.format_line_key(&self.format_key("parent_id"))])
    }

    pub fn format_create_destination(&self, kind: DatabaseKind) -> String {
        let is_generated = self.mode == Mode::GeneratedKey;
        let format_key = |column: &str| if is_generated { column.to_owned() } else { self.format_key(column) };
        let key = format_key(if is_generated { "row_key" } else { "id" });
        let deferred =
            if self.defers_foreign_keys && kind != DatabaseKind::MySql { "DEFERRABLE INITIALLY DEFERRED" } else { "" };
        let references = format!("REFERENCES {} ({key})", self.get_parent_table());

        let mut parents = match self.mode {
            Mode::Append => Vec::new(),
            Mode::GeneratedKey => vec!["row_key GENERATED_KEY".into()],
            Mode::Keyed | Mode::Move => vec![format!("PRIMARY KEY ({key})")],
        };
        match self.unique_key {
            UniqueKey::None => {}
            UniqueKey::Code => parents.push("UNIQUE (code)".into()),
            UniqueKey::RegionAndCode => parents.push("UNIQUE (region, code)".into()),
        }
        if self.has_self_reference {
            parents.push(format!("FOREIGN KEY ({}) {references} {deferred}", format_key("manager")));
        }
        let mut lines = Vec::new();
        if self.has_lines {
            let parent_columns = format_key("parent_id");
            let action = if self.cascades_deletes { "ON DELETE CASCADE" } else { "" };
            lines.push(self.format_line_key(&parent_columns));
            lines.push(format!("FOREIGN KEY ({parent_columns}) {references} {action} {deferred}"));
            if self.has_unique_positions && self.has_line_id_key {
                lines.push(format!("UNIQUE ({parent_columns}, line_position)"));
            }
        }
        self.format_create_tables(&parents, &lines)
    }

    /// Generated keys start again at 1 afterwards.
    pub fn format_truncate(&self, kind: DatabaseKind) -> String {
        let (parents, lines) = (self.get_parent_table(), self.get_line_table());
        match kind {
            DatabaseKind::Sqlite => format!("DELETE FROM {lines}; DELETE FROM {parents};"),
            DatabaseKind::Postgres => format!("TRUNCATE {lines}, {parents} RESTART IDENTITY;"),
            DatabaseKind::MySql => format!("SET foreign_key_checks = 0; TRUNCATE {lines}; TRUNCATE {parents};"),
        }
    }

    pub fn format_drop(&self) -> String {
        format!("DROP TABLE {}; DROP TABLE {};", self.get_line_table(), self.get_parent_table())
    }

    /// The statements that turn the source's rows `before` into `after`.
    pub fn format_changes(&self, before: &Rows, after: &Rows) -> String {
        let (parents, lines) = (self.get_parent_table(), self.get_line_table());
        let mut statements = vec!["BEGIN".to_owned()];
        for Parent { id, region, .. } in before.parents.iter().filter(|parent| !after.parents.contains(parent)) {
            statements.push(format!("DELETE FROM {parents} WHERE id = {id} AND region = '{region}'"));
        }
        for line in before.lines.iter().filter(|line| !after.lines.contains(line)) {
            statements.push(format!("DELETE FROM {lines} WHERE id = {}", line.id));
        }
        for parent in after.parents.iter().filter(|parent| !before.parents.contains(parent)) {
            statements.push(format!("INSERT INTO {parents} ({PARENT_COLUMNS}) VALUES {}", parent.to_sql()));
        }
        for line in after.lines.iter().filter(|line| !before.lines.contains(line)) {
            statements.push(format!("INSERT INTO {lines} ({LINE_COLUMNS}) VALUES {}", line.to_sql()));
        }
        statements.join("; ") + "; COMMIT;"
    }

    /// With `has_generated_keys`, references are translated back to the source's ids.
    pub async fn read_rows(&self, database: &Database, has_generated_keys: bool) -> Rows {
        let (parents, lines) = (self.get_parent_table(), self.get_line_table());
        let format_reference = |column: &str| match has_generated_keys {
            true => format!("(SELECT referenced.id FROM {parents} referenced WHERE referenced.row_key = t.{column})"),
            false => column.to_owned(),
        };
        let (manager, parent_id) = (format_reference("manager"), format_reference("parent_id"));
        let query = format!("SELECT id, region, code, name, round(amount * 100), {manager}, version FROM {parents} t");
        let mut rows = Rows::default();
        rows.parents.extend(database.query_rows(&query).await.iter().map(|row| Parent::parse(row)));
        if self.has_lines {
            let query = format!("SELECT id, {parent_id}, region, line_position, quantity FROM {lines} t");
            rows.lines.extend(database.query_rows(&query).await.iter().map(|row| Line::parse(row)));
        }
        rows.sorted()
    }
}
