//! Random transfer definitions, and the destination that each one asks for.

use rand::RngExt;
use rand::rngs::StdRng;

use super::rows::{Parent, Rows};
use super::schema::{Mode, Schema};
use super::source::MAX_ID;
use crate::support::{Value, json};
use crate::transfer_run::fixture::build_parent_link;

#[derive(Clone, Debug)]
pub struct Definition {
    pub updates: bool,
    pub deletes: bool,
    pub deletes_lines: bool,
    pub deletes_all: bool,
    pub has_cursor: bool,
    pub allows_empty_source: bool,
    /// An expression maps `name` to its upper case.
    pub uppercases_name: bool,
    /// Names the source table in upper case, which changes nothing.
    pub uppercases_table: bool,
    /// A filter on both sides.
    pub max_id: Option<i64>,
}

impl Definition {
    pub fn generate(schema: &Schema, rng: &mut StdRng) -> Self {
        let mut definition = Self {
            updates: true,
            deletes: rng.random_bool(0.85),
            deletes_lines: rng.random_bool(0.85),
            deletes_all: false,
            has_cursor: rng.random(),
            allows_empty_source: rng.random(),
            uppercases_name: rng.random_bool(0.2),
            uppercases_table: false,
            max_id: None,
        };
        definition.remove_invalid_settings(schema);
        definition
    }

    pub fn edit(&mut self, schema: &Schema, rng: &mut StdRng) {
        match rng.random_range(0..9) {
            0 => self.updates = rng.random_bool(0.6),
            1 => self.deletes = rng.random_bool(0.7),
            2 => self.deletes_lines = rng.random_bool(0.7),
            3 => self.deletes_all ^= true,
            4 => self.has_cursor ^= true,
            5 => self.allows_empty_source ^= true,
            6 => self.uppercases_name ^= true,
            7 => self.uppercases_table ^= true,
            _ => self.max_id = rng.random_bool(0.5).then(|| rng.random_range(MAX_ID / 2..MAX_ID)),
        }
        self.remove_invalid_settings(schema);
    }

    fn remove_invalid_settings(&mut self, schema: &Schema) {
        self.deletes_all &= schema.mode == Mode::Keyed && !self.has_cursor && self.max_id.is_none();
        match schema.mode {
            Mode::Keyed | Mode::GeneratedKey => {}
            Mode::Append => (self.deletes, self.has_cursor, self.max_id) = (false, true, None),
            Mode::Move => (self.deletes, self.has_cursor, self.updates) = (false, false, true),
        }
    }

    /// The fields of the main transfer, for `createTransfer` and `updateTransfer`.
    pub fn to_main_input(&self, schema: &Schema) -> Value {
        let table = schema.get_parent_table();
        let mut mappings = Vec::new();
        if self.uppercases_name {
            mappings.push(json!({ "destination": "name", "expression": "row.name?.toUpperCase() ?? null" }));
        }
        if schema.mode == Mode::GeneratedKey && schema.has_self_reference {
            mappings.push(json!({ "destination": "manager", "source": "manager", "linkStorage": table }));
        }
        let filters: Vec<_> =
            self.max_id.iter().map(|id| json!({ "field": "id", "operator": "LTE", "value": id })).collect();
        json!({
            "sourceTable": if self.uppercases_table { table.to_uppercase() } else { table },
            "update": self.updates,
            "delete": self.deletes,
            "deleteAll": self.deletes_all,
            "autogenerateKey": schema.mode == Mode::GeneratedKey,
            "disableDestLookup": schema.mode == Mode::Append,
            "move": schema.mode == Mode::Move,
            "cursorField": self.has_cursor.then_some("version"),
            "cursorCoversChildren": self.has_cursor,
            "allowEmptySource": self.allows_empty_source,
            "fieldMappings": mappings,
            "sourceFilters": filters,
            "destinationFilters": filters,
        })
    }

    /// The fields of the sub-transfer of the lines.
    pub fn to_line_input(&self, schema: &Schema) -> Value {
        let mut source_links = vec![json!({ "field": "parent_id", "parentField": "id" })];
        if schema.has_composite_key {
            source_links.push(json!({ "field": "region", "parentField": "region" }));
        }
        let is_generated = schema.mode == Mode::GeneratedKey;
        json!({
            "delete": self.deletes_lines,
            "deleteAll": self.deletes_all,
            "destinationLinks": if is_generated { build_parent_link("parent_id", "row_key") } else { json!(source_links) },
            "sourceLinks": source_links,
        })
    }

    pub fn selects(&self, parent: &Parent) -> bool {
        self.max_id.is_none_or(|max_id| parent.id <= max_id)
    }

    /// The destination after a successful run. It knows nothing of cursors and links, and ignores constraints.
    /// With `Mode::Append`, `source` holds only the rows that have not been delivered.
    pub fn compute_expected(&self, schema: &Schema, source: &Rows, destination: &Rows) -> Rows {
        let mut expected = if self.deletes_all { Rows::default() } else { destination.clone() };
        let mut parents_in_run = Vec::new();
        for parent in source.parents.iter().filter(|parent| self.selects(parent)) {
            let mut mapped = parent.clone();
            if self.uppercases_name {
                mapped.name = mapped.name.map(|name| name.to_uppercase());
            }
            let found = expected.parents.iter_mut().find(|row| row.key() == parent.key());
            match found.filter(|_| schema.mode != Mode::Append) {
                Some(row) if self.updates => *row = mapped,
                Some(_) => {}
                None => expected.parents.push(mapped),
            }
            parents_in_run.push(parent.key());
        }
        let source_lines: Vec<_> = source.lines.iter().filter(|line| parents_in_run.contains(&line.parent)).collect();
        if self.deletes {
            // Negative ids mark an application's rows, which have no link.
            let is_deletable = |row: &Parent| self.selects(row) && (schema.mode != Mode::GeneratedKey || row.id > 0);
            let deleted = expected.parents.extract_if(.., |row| is_deletable(row) && !source.has_parent(&row.key()));
            parents_in_run.extend(deleted.map(|row| row.key()));
        }
        let is_in_source = |key| source_lines.iter().any(|line| line.key(schema) == key);
        let is_in_delete_scope = |parent| self.deletes_lines && parents_in_run.contains(&parent);
        expected.lines.retain(|line| !is_in_source(line.key(schema)) && !is_in_delete_scope(line.parent.clone()));
        expected.lines.extend(source_lines.iter().copied().cloned());
        if schema.cascades_deletes {
            let keys: Vec<_> = expected.parents.iter().map(Parent::key).collect();
            expected.lines.retain(|line| keys.contains(&line.parent));
        }
        expected.sorted()
    }
}
