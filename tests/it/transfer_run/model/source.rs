//! Random edits of the source's rows, which always satisfy the destination's constraints.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::rows::{Line, Parent, ParentKey, Rows};
use super::schema::{Mode, Schema};

const NAMES: [&str; 6] = ["Ada", "ada", "O'Neil", "Luís", "trailing ", ""];
/// Small ranges, so that keys and unique values are often used again.
pub const MAX_ID: i64 = 30;
const MAX_CODE: i64 = 40;
const MAX_POSITION: i64 = 4;
/// More than one scenario uses between two restarts.
const VERSIONS_PER_SEQUENCE: i64 = 10_000;

pub struct Source {
    pub rows: Rows,
    /// The last value of the sequence that fills `version` and the ids of lines.
    last_version: i64,
}

impl Source {
    pub fn new() -> Self {
        Self { rows: Rows::default(), last_version: 100 * VERSIONS_PER_SEQUENCE }
    }

    /// Empties the tables, and restarts the sequence below all its earlier values.
    pub fn truncate(&mut self) {
        self.rows = Rows::default();
        self.last_version = (self.last_version / VERSIONS_PER_SEQUENCE - 1) * VERSIONS_PER_SEQUENCE;
    }

    pub fn get_next_version(&self) -> i64 {
        self.last_version + 1
    }

    fn take_version(&mut self) -> i64 {
        self.last_version += 1;
        self.last_version
    }

    /// Applies one edit, unless it would violate a constraint. A changed line also raises its parent's version.
    pub fn edit(&mut self, schema: &Schema, rng: &mut StdRng) {
        let before = self.rows.clone();
        let is_insert = schema.mode == Mode::Append || before.parents.len() < 3 || rng.random_bool(0.2);
        if is_insert {
            self.insert_parent(schema, rng);
        } else if schema.has_lines && rng.random_bool(0.45) {
            self.edit_lines(rng);
        } else {
            self.edit_parents(schema, rng);
        }
        let lines = &self.rows.lines;
        let mut positions: Vec<_> = lines.iter().map(|line| (&line.parent, line.position)).collect();
        positions.sort();
        positions.dedup();
        if positions.len() < lines.len() || !self.rows.satisfy_constraints(schema) {
            self.rows = before;
            return;
        }
        let get_lines = |rows: &Rows, key: &ParentKey| -> Vec<Line> {
            rows.lines.iter().filter(|line| line.parent == *key).cloned().collect()
        };
        for index in 0..self.rows.parents.len() {
            let parent = &self.rows.parents[index];
            let key = parent.key();
            if !before.parents.contains(parent) || get_lines(&before, &key) != get_lines(&self.rows, &key) {
                self.rows.parents[index].version = self.take_version();
            }
        }
    }

    fn generate_code(schema: &Schema, rng: &mut StdRng) -> Option<i64> {
        let is_null = schema.is_code_nullable && rng.random_bool(0.2);
        (!is_null).then(|| rng.random_range(1..=MAX_CODE))
    }

    fn generate_name(rng: &mut StdRng) -> Option<String> {
        NAMES.get(rng.random_range(0..=NAMES.len())).map(|name| name.to_string())
    }

    /// Any parent of the region, so that a row may refer to a later row, to itself or round a cycle.
    fn choose_manager(&self, schema: &Schema, region: &str, rng: &mut StdRng) -> Option<i64> {
        let candidates = self.rows.parents.iter().filter(|parent| parent.region == region);
        candidates.choose(rng).filter(|_| schema.has_self_reference && rng.random_bool(0.7)).map(|row| row.id)
    }

    fn insert_parent(&mut self, schema: &Schema, rng: &mut StdRng) -> Option<&mut Parent> {
        let region = if schema.has_composite_key && rng.random() { "south" } else { "north" };
        let id = rng.random_range(1..=MAX_ID);
        if self.rows.has_parent(&(id, region.into())) {
            return None;
        }
        let parent = Parent {
            id,
            region: region.into(),
            code: Self::generate_code(schema, rng),
            name: Self::generate_name(rng),
            cents: rng.random_range(0..1_000_000),
            manager: self.choose_manager(schema, region, rng),
            version: 0,
        };
        self.rows.parents.push(parent);
        self.rows.parents.last_mut()
    }

    /// Deletes the parent with its lines and all the parents below it.
    fn delete_branch(&mut self, key: &ParentKey) {
        self.rows.parents.retain(|parent| parent.key() != *key);
        self.rows.lines.retain(|line| line.parent != *key);
        while let Some(child) = self.rows.parents.iter().find(|parent| parent.manager_key().as_ref() == Some(key)) {
            self.delete_branch(&child.key());
        }
    }

    fn edit_parents(&mut self, schema: &Schema, rng: &mut StdRng) {
        let index = rng.random_range(0..self.rows.parents.len());
        let chosen = self.rows.parents[index].clone();
        match rng.random_range(0..9) {
            0 => self.rows.parents[index].name = Self::generate_name(rng),
            1 => self.rows.parents[index].cents += 1,
            2 => self.rows.parents[index].code = Self::generate_code(schema, rng),
            3 => self.rows.parents[index].manager = self.choose_manager(schema, &chosen.region, rng),
            4 => self.delete_branch(&chosen.key()),
            // The row is recreated under another key, and its lines and references follow it.
            5 => {
                let id = rng.random_range(1..=MAX_ID);
                if !self.rows.has_parent(&(id, chosen.region.clone())) {
                    self.rows.parents[index].id = id;
                    for line in self.rows.lines.iter_mut().filter(|line| line.parent == chosen.key()) {
                        line.parent.0 = id;
                    }
                    for parent in &mut self.rows.parents {
                        if parent.manager_key() == Some(chosen.key()) {
                            parent.manager = Some(id);
                        }
                    }
                }
            }
            // A new row takes over the unique value.
            6 => {
                if let Some(inserted) = self.insert_parent(schema, rng) {
                    inserted.code = chosen.code;
                    self.rows.parents[index].code = Self::generate_code(schema, rng);
                }
            }
            // Two or three rows rotate their unique values.
            7 => {
                for _ in 0..rng.random_range(1..=2) {
                    let other = rng.random_range(0..self.rows.parents.len());
                    let code = self.rows.parents[other].code;
                    self.rows.parents[other].code = std::mem::replace(&mut self.rows.parents[index].code, code);
                }
            }
            _ => {
                for parent in self.rows.parents.iter_mut().filter(|parent| parent.code >= chosen.code) {
                    parent.code = parent.code.map(|code| code + 1);
                }
            }
        }
    }

    fn edit_lines(&mut self, rng: &mut StdRng) {
        let parent = self.rows.parents.choose(rng).unwrap().key();
        let position = rng.random_range(1..=MAX_POSITION);
        if self.rows.lines.len() < 4 || rng.random_bool(0.4) {
            let line = Line { id: self.take_version(), parent, position, quantity: 1 };
            self.rows.lines.push(line);
            return;
        }
        let index = rng.random_range(0..self.rows.lines.len());
        match rng.random_range(0..4) {
            0 => self.rows.lines[index].quantity += 1,
            1 => drop(self.rows.lines.remove(index)),
            2 => self.rows.lines[index].parent = parent,
            // The lines of one parent reverse their order.
            _ => {
                let parent = self.rows.lines[index].parent.clone();
                for line in self.rows.lines.iter_mut().filter(|line| line.parent == parent) {
                    line.position = MAX_POSITION + 1 - line.position;
                }
            }
        }
    }
}
