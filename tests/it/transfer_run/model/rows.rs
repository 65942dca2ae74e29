//! The contents of a source or a destination: a parent table and its lines.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::schema::{Schema, UniqueKey};

pub type ParentKey = (i64, String);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parent {
    pub id: i64,
    pub region: String,
    pub code: Option<i64>,
    pub name: Option<String>,
    pub cents: i64,
    /// The `id` of another parent in the same region.
    pub manager: Option<i64>,
    /// The cursor field.
    pub version: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub id: i64,
    pub parent: ParentKey,
    pub position: i64,
    pub quantity: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub parents: Vec<Parent>,
    pub lines: Vec<Line>,
}

fn format_literal(value: Option<impl Display>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

impl Parent {
    pub fn key(&self) -> ParentKey {
        (self.id, self.region.clone())
    }

    pub fn manager_key(&self) -> Option<ParentKey> {
        self.manager.map(|id| (id, self.region.clone()))
    }

    pub fn to_sql(&self) -> String {
        let Self { id, region, cents, version, .. } = self;
        let name = format_literal(self.name.as_ref().map(|name| format!("'{}'", name.replace('\'', "''"))));
        let (code, manager) = (format_literal(self.code), format_literal(self.manager));
        format!("({id}, '{region}', {code}, {name}, {}.{:02}, {manager}, {version})", cents / 100, cents % 100)
    }

    /// Parses a row of `Database::query_rows`.
    pub fn parse(row: &str) -> Self {
        let cells: Vec<_> = row.split('|').map(|cell| Some(cell).filter(|cell| *cell != "~")).collect();
        let parse_number = |index: usize| cells[index].map(|cell| cell.parse().unwrap());
        Self {
            id: parse_number(0).unwrap(),
            region: cells[1].unwrap().into(),
            code: parse_number(2),
            name: cells[3].map(Into::into),
            cents: parse_number(4).unwrap(),
            manager: parse_number(5),
            version: parse_number(6).unwrap(),
        }
    }
}

impl Line {
    pub fn key(&self, schema: &Schema) -> (Option<ParentKey>, i64) {
        if schema.has_line_id_key { (None, self.id) } else { (Some(self.parent.clone()), self.position) }
    }

    pub fn to_sql(&self) -> String {
        let Self { id, parent: (parent_id, region), position, quantity } = self;
        format!("({id}, {parent_id}, '{region}', {position}, {quantity})")
    }

    /// Parses a row of `Database::query_rows`.
    pub fn parse(row: &str) -> Self {
        let cells: Vec<_> = row.split('|').collect();
        let parse_number = |index: usize| cells[index].parse().unwrap_or_else(|_| panic!("invalid line {row}"));
        let parent = (parse_number(1), cells[2].into());
        Self { id: parse_number(0), parent, position: parse_number(3), quantity: parse_number(4) }
    }
}

fn has_duplicates<T: Ord>(mut values: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    values.any(|value| !seen.insert(value))
}

impl Rows {
    pub fn sorted(mut self) -> Self {
        self.parents.sort();
        self.lines.sort();
        self
    }

    pub fn has_parent(&self, key: &ParentKey) -> bool {
        self.parents.iter().any(|parent| parent.key() == *key)
    }

    /// Whether a destination with this schema can hold the rows.
    pub fn satisfy_constraints(&self, schema: &Schema) -> bool {
        let codes = self.parents.iter().filter_map(|parent| match schema.unique_key {
            UniqueKey::None => None,
            UniqueKey::Code => Some((parent.code?, "")),
            UniqueKey::RegionAndCode => Some((parent.code?, parent.region.as_str())),
        });
        let positions = self.lines.iter().map(|line| (&line.parent, line.position));
        !has_duplicates(codes)
            && !(schema.has_unique_positions && has_duplicates(positions))
            && self.parents.iter().filter_map(Parent::manager_key).all(|key| self.has_parent(&key))
            && self.lines.iter().all(|line| self.has_parent(&line.parent))
    }
}
