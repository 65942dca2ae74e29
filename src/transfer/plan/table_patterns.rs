//! Matches the patterns of `sourceTables` against the tables of a source, and names their destination tables.

use foldhash::HashMap;

use crate::connector::files::FilePattern;
use crate::connector::{Connector, TableKind, TableListing, TableName};
use crate::data::{fold_case, matches_pattern};
use crate::error::{Error, Result};

pub(super) const DEFAULT_TEMPLATE: &str = "{table}";

pub(super) fn has_wildcard(pattern: &str) -> bool {
    pattern.contains('*')
}

pub(super) struct ListedTable {
    pub listing: TableListing,
    /// The value of `{table}`: the name without its schema, or a file's name without its extension.
    pub short_name: String,
    /// The names by which users may refer to it, case-folded.
    folded_names: Vec<String>,
    /// `schema.table`, also for a table in the default schema.
    folded_qualified_name: Option<String>,
}

/// The tables and views of a data store.
pub(super) struct TableIndex {
    pub tables: Vec<ListedTable>,
    indices_by_folded_name: HashMap<String, Vec<usize>>,
}

impl TableIndex {
    /// In a store of files, each of `patterns` that names a directory, or files in one, is itself a table.
    pub async fn load(store: &dyn Connector, patterns: &[String]) -> Result<Self> {
        let mut listings = store.list_tables().await?;
        for pattern in patterns.iter().filter(|_| store.capabilities().supports_file_sets) {
            if pattern.contains('/') && FilePattern::is_explicit(pattern) {
                // As a view, it is matched by no other pattern.
                listings.push(TableListing {
                    name: TableName::unqualified(pattern),
                    schema: None,
                    kind: TableKind::View,
                });
            }
        }
        let mut tables = Vec::new();
        let mut indices_by_folded_name = HashMap::<_, Vec<_>>::default();
        for (index, listing) in listings.into_iter().enumerate() {
            let logical_name = store.to_logical_name(&listing.name);
            let mut folded_names = vec![fold_case(&listing.name.to_string()), fold_case(&logical_name.to_string())];
            folded_names.dedup();
            let folded_qualified_name =
                listing.schema.as_ref().map(|schema| fold_case(&format!("{schema}.{}", listing.name.name)));
            for name in folded_names.iter().chain(&folded_qualified_name) {
                let indices = indices_by_folded_name.entry(name.clone()).or_default();
                if !indices.contains(&index) {
                    indices.push(index);
                }
            }
            tables.push(ListedTable { listing, short_name: logical_name.name, folded_names, folded_qualified_name });
        }
        Ok(Self { tables, indices_by_folded_name })
    }

    /// The indices of the tables that `pattern` matches. A name also matches a view, and prefers its exact case.
    pub fn find_matches(&self, pattern: &str) -> Vec<usize> {
        let folded_pattern = fold_case(pattern);
        let is_file_set = pattern.contains('/') && self.indices_by_folded_name.contains_key(&folded_pattern);
        if !has_wildcard(pattern) || is_file_set {
            let indices = self.indices_by_folded_name.get(&folded_pattern).cloned().unwrap_or_default();
            let exact_index = indices.iter().find(|index| self.tables[**index].listing.name.to_string() == pattern);
            return exact_index.map(|index| vec![*index]).unwrap_or(indices);
        }
        let is_match = |table: &ListedTable| {
            // Otherwise `p*` would match every table of the schema `public`.
            let qualified_name = table.folded_qualified_name.iter().filter(|_| pattern.contains('.'));
            matches!(table.listing.kind, TableKind::Table)
                && table.folded_names.iter().chain(qualified_name).any(|name| matches_pattern(&folded_pattern, name))
        };
        (0..self.tables.len()).filter(|index| is_match(&self.tables[*index])).collect()
    }

    /// Like `find_matches`, but a `pattern` without a schema applies in every schema, so that no table is missed.
    pub fn find_excluded(&self, pattern: &str) -> Vec<usize> {
        let folded_pattern = fold_case(pattern);
        let mut indices = self.find_matches(pattern);
        for (index, table) in self.tables.iter().enumerate() {
            if table.listing.name.schema.is_some() && matches_pattern(&folded_pattern, &fold_case(&table.short_name)) {
                indices.push(index);
            }
        }
        indices
    }
}

/// Replaces `{schema}` and `{table}` in `template`. `schema` is None for a source without schemas.
pub(super) fn expand_template(template: &str, schema: Option<&str>, table: &str) -> Result<String> {
    let mut name = String::new();
    let mut rest = template;
    while let Some((literal, after_brace)) = rest.split_once('{') {
        let (value, after_placeholder) = match (after_brace.split_once('}'), schema) {
            (Some(("table", after)), _) => (table, after),
            (Some(("schema", after)), Some(schema)) => (schema, after),
            (Some(("schema", _)), None) => {
                return Err(Error::invalid_input(format!(
                    "\"{template}\" has {{schema}}, but the source has no schemas."
                )));
            }
            _ => {
                return Err(Error::invalid_input(format!(
                    "\"{template}\" has a placeholder other than {{schema}} and {{table}}."
                )));
            }
        };
        name.extend([literal, value]);
        rest = after_placeholder;
    }
    Ok(name + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_replaced_once() {
        assert_eq!(expand_template("raw.{schema}_{table}", Some("{table}"), "t").unwrap(), "raw.{table}_t");
        assert!(expand_template("{schema}", None, "t").is_err());
        assert!(expand_template("{name}", None, "t").is_err());
    }
}
