//! Defers the parsing of stored definitions. Parsing all of them would double the time and memory of a start-up.

use std::sync::OnceLock;

use super::attributes::{Definition, DefinitionPatch};
use crate::catalog::{Corruption, LenientParse};

/// A definition's JSON from the catalog, and the result of parsing it once it is needed.
#[derive(Clone, Debug)]
pub(super) struct StoredDefinition {
    json: Box<str>,
    parsed: OnceLock<Box<ParsedDefinition>>,
}

#[derive(Clone, Debug)]
pub(super) struct ParsedDefinition {
    pub definition: Definition,
    /// The fields that could not be parsed. They hold their defaults, and the transfer must not run.
    pub corruption: Option<Corruption>,
}

impl LenientParse for DefinitionPatch {
    fn make_placeholder() -> Self {
        Self::default()
    }
}

impl StoredDefinition {
    pub fn from_json(json: String) -> Self {
        Self { json: json.into(), parsed: OnceLock::new() }
    }

    /// Holds only what differs from the defaults, so changing a default needs a migration.
    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(&DefinitionPatch::from(self.get_or_parse().definition.clone()))
    }

    #[inline]
    pub fn get_or_parse(&self) -> &ParsedDefinition {
        self.parsed.get_or_init(|| self.parse())
    }

    #[cold]
    fn parse(&self) -> Box<ParsedDefinition> {
        let (patch, corruption) = DefinitionPatch::parse_leniently(&self.json);
        Box::new(ParsedDefinition { definition: patch.apply(Definition::default()), corruption })
    }
}

impl From<Definition> for StoredDefinition {
    fn from(definition: Definition) -> Self {
        Self { json: Box::default(), parsed: Box::new(ParsedDefinition { definition, corruption: None }).into() }
    }
}
