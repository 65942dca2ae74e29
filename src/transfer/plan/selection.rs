//! Expands `sourceTables` into a definition for each table, which the planner then treats like any other root.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::table_order::{Reference, sort_tables};
use super::table_patterns::{DEFAULT_TEMPLATE, ListedTable, TableIndex, expand_template, has_wildcard};
use crate::connector::{Connector, ForeignKey, Inheritance, Table};
use crate::data::{fold_case, is_same_name, matches_pattern};
use crate::error::{Error, Problem, Problems, Result};
use crate::transfer::{Definition, LookupSide, TableOverride, TableSelection, Transfer, Tree};

/// One table of `sourceTables`, with all that the planner would otherwise ask the stores for.
pub(super) struct SelectedTable {
    /// The main transfer, with the attributes that apply to this table.
    pub transfer: Arc<Transfer>,
    pub source_table: Table,
    /// None if it has yet to be created, or is a file.
    pub destination_table: Option<Table>,
    /// Those that `destination_table` declares.
    pub foreign_keys: Vec<ForeignKey>,
    pub problem_context: ProblemContext,
}

/// Relates the problems of one table to the main transfer.
pub(super) struct ProblemContext {
    table_name: String,
    override_index: Option<usize>,
}

impl ProblemContext {
    pub fn add_problems(&self, table_problems: Problems, selection: &TableSelection, problems: &mut Problems) {
        for Problem { field, message } in table_problems.0 {
            let field = field.unwrap_or_default();
            let field = match self.override_index {
                Some(index) if is_overridden(&selection.overrides[index], &field) => {
                    format!("sourceTables.overrides[{index}].{field}")
                }
                _ if matches!(field.as_str(), "" | "sourceTable") => "sourceTables".into(),
                _ => field,
            };
            problems.add(field, format!("Table \"{}\": {message}", self.table_name));
        }
    }
}

fn is_overridden(table: &TableOverride, path: &str) -> bool {
    match path.split(['[', '.']).next().unwrap_or(path) {
        "destinationTable" => table.destination_table.is_some(),
        "tableLinks" => table.table_links.is_some(),
        "fieldMappings" => table.field_mappings.is_some(),
        "sourceFilters" => table.source_filters.is_some(),
        "destinationFilters" => table.destination_filters.is_some(),
        "cursorField" => table.cursor_field.is_some(),
        _ => false,
    }
}

/// Adds the problems of `sourceTables` that can be found without the tables.
pub(super) fn validate_selection(root: &Tree, selection: &TableSelection, problems: &mut Problems) {
    let definition = root.transfer.definition();
    let unsupported_settings = [
        (definition.source_table.is_some(), "sourceTable", "sourceTable"),
        (definition.source_query.is_some(), "sourceQuery", "sourceQuery"),
        (root.list_active_children().next().is_some(), "sourceTables", "children"),
        (definition.actions, "actions", "actions"),
        (definition.r#move, "move", "move"),
        (definition.autogenerate_key, "autogenerateKey", "autogenerateKey"),
        (
            definition.disable_dest_lookup && definition.is_incremental(),
            "disableDestLookup",
            "both disableDestLookup and a cursor",
        ),
    ];
    for (_, field, setting) in unsupported_settings.into_iter().filter(|(is_set, ..)| *is_set) {
        problems.add(
            field,
            format!("A transfer with sourceTables cannot have {setting}. Use a separate transfer for that table."),
        );
    }
    if selection.include.is_empty() {
        problems.add("sourceTables.include", "include needs a name or a pattern. \"*\" matches all tables.");
    }
    for (list_name, patterns) in [("include", &selection.include), ("exclude", &selection.exclude.0)] {
        for (index, pattern) in patterns.iter().enumerate() {
            problems.require_non_blank(format!("sourceTables.{list_name}[{index}]"), pattern);
        }
    }
    for (index, table) in selection.overrides.iter().enumerate().filter(|(_, table)| has_wildcard(&table.table)) {
        let message = format!("An override names one table, so \"{}\" cannot have *.", table.table);
        problems.add(format!("sourceTables.overrides[{index}].table"), message);
    }
}

pub(super) struct TableSelector<'a> {
    pub source: &'a dyn Connector,
    pub destination: &'a dyn Connector,
    pub main: &'a Transfer,
    pub selection: &'a TableSelection,
    /// The source tables of earlier runs.
    pub known_tables: &'a BTreeSet<String>,
    pub problems: &'a mut Problems,
    pub warnings: &'a mut Vec<String>,
}

/// A selected table that has not been described yet.
struct TableNames<'a> {
    source: &'a ListedTable,
    destination: String,
    override_index: Option<usize>,
}

impl TableSelector<'_> {
    /// Returns the tables in write order, or none after adding problems.
    pub async fn select_tables(&mut self) -> Result<Vec<SelectedTable>> {
        let Some(index) = self
            .problems
            .collect_errors("sourceTables", TableIndex::load(self.source, &self.selection.include).await)?
        else {
            return Ok(Vec::new());
        };
        let selected_indices = self.match_patterns(&index).await?;
        let overrides = self.match_overrides(&index, &selected_indices);
        let mut names = Vec::new();
        for table_index in selected_indices {
            let source = &index.tables[table_index];
            let override_index = overrides.get(&table_index).copied();
            let Some(destination) = self.build_destination_name(source, override_index)? else { return Ok(Vec::new()) };
            names.push(TableNames { source, destination, override_index });
        }
        self.validate_destination_names(&names);
        if !self.problems.is_empty() {
            return Ok(Vec::new());
        }
        let mut tables = self.describe_tables(names).await?;
        self.validate_shared_exclusions(&tables);
        self.warn_of_inherited_rows(&tables);
        self.add_foreign_keys(&mut tables).await?;
        let mut tables = sort_by_references(tables);
        // The procedures are called once for the whole run.
        if let Some(first) = tables.first_mut() {
            let triggers = self.main.definition().triggers.clone();
            let definition = Definition { triggers, ..first.transfer.definition().clone() };
            Arc::make_mut(&mut first.transfer).set_definition(definition);
        }
        Ok(tables)
    }

    async fn match_patterns(&mut self, index: &TableIndex) -> Result<BTreeSet<usize>> {
        let selection = self.selection;
        let mut selected_indices = BTreeSet::new();
        let mut unmatched_patterns = Vec::new();
        for (pattern_index, pattern) in selection.include.iter().enumerate() {
            let matches = index.find_matches(pattern);
            if matches.is_empty() {
                unmatched_patterns.push((pattern_index, pattern.as_str()));
            }
            selected_indices.extend(matches);
        }
        if !unmatched_patterns.is_empty() {
            self.report_unmatched_patterns(unmatched_patterns).await?;
        }
        for (pattern_index, pattern) in selection.exclude.iter().enumerate() {
            let matches = index.find_excluded(pattern);
            // The table may have been renamed, and would then be replicated under its new name.
            if matches.is_empty() && !has_wildcard(pattern) {
                let message =
                    format!("The source has no table \"{pattern}\" to exclude. Correct the name, or remove it.");
                self.problems.add(format!("sourceTables.exclude[{pattern_index}]"), message);
            }
            for table_index in matches {
                selected_indices.remove(&table_index);
            }
        }
        if selected_indices.is_empty() && self.problems.is_empty() {
            self.problems.add("sourceTables", "include and exclude select no table of the source.");
        }
        Ok(selected_indices)
    }

    /// A pattern that matches nothing is a mistake, unless it once matched a table: one that a run has read, or that has a
    /// copy in the destination.
    async fn report_unmatched_patterns(&mut self, patterns: Vec<(usize, &str)>) -> Result<()> {
        let copies = self.problems.collect_errors("destination", TableIndex::load(self.destination, &[]).await)?;
        let template = self.destination.complete_table_template(self.get_template());
        for (pattern_index, pattern) in patterns {
            let (schema, table) = pattern.split_once('.').unwrap_or(("*", pattern));
            let copy_pattern = expand_template(&template, Some(schema), table).ok();
            let has_copy =
                copies.as_ref().zip(copy_pattern).is_some_and(|(copies, name)| !copies.find_matches(&name).is_empty());
            let message = format!("\"{pattern}\" matches no table of the source.");
            let folded_pattern = fold_case(pattern);
            if has_copy || self.known_tables.iter().any(|name| matches_pattern(&folded_pattern, &fold_case(name))) {
                self.warnings.push(format!("sourceTables: {message} Its copy in the destination is left alone."));
            } else {
                self.problems.add(format!("sourceTables.include[{pattern_index}]"), message);
            }
        }
        Ok(())
    }

    /// Returns the index of each table's override. An override without a table is always a problem: if the table was
    /// renamed, it would be replicated without its masks and filters.
    fn match_overrides(&mut self, index: &TableIndex, selected_indices: &BTreeSet<usize>) -> BTreeMap<usize, usize> {
        let selection = self.selection;
        let mut overrides = BTreeMap::new();
        for (override_index, TableOverride { table, .. }) in selection.overrides.iter().enumerate() {
            let mut matches = index.find_matches(table);
            matches.retain(|table_index| selected_indices.contains(table_index));
            let message = match matches[..] {
                [] => format!("\"{table}\" is not among the source tables that include and exclude select."),
                [table_index] => match overrides.insert(table_index, override_index) {
                    None => continue,
                    Some(_) => format!("The table \"{table}\" has another override."),
                },
                _ => format!("\"{table}\" names several tables. Write it in its exact case, or with its extension."),
            };
            self.problems.add(format!("sourceTables.overrides[{override_index}].table"), message);
        }
        overrides
    }

    fn get_template(&self) -> &str {
        self.main.definition().destination_table.as_deref().unwrap_or(DEFAULT_TEMPLATE)
    }

    /// Returns None after adding a problem.
    fn build_destination_name(
        &mut self,
        source: &ListedTable,
        override_index: Option<usize>,
    ) -> Result<Option<String>> {
        let overridden = override_index
            .and_then(|index| Some((index, self.selection.overrides[index].destination_table.as_deref()?)));
        let (path, template) = match overridden {
            Some((index, template)) => (format!("sourceTables.overrides[{index}].destinationTable"), template),
            None => ("destinationTable".into(), self.get_template()),
        };
        let template = self.destination.complete_table_template(template);
        let schema = source.listing.schema.as_deref().map(|schema| self.destination.escape_name_part(schema));
        let name =
            expand_template(&template, schema.as_deref(), &self.destination.escape_name_part(&source.short_name));
        self.problems.collect_errors(&path, name)
    }

    fn validate_destination_names(&mut self, names: &[TableNames<'_>]) {
        let is_same_store = std::ptr::addr_eq(self.source, self.destination);
        let mut sources_by_destination = HashMap::default();
        for TableNames { source, destination, .. } in names {
            let source_name = &source.listing.name;
            let folded_name = fold_case(destination);
            let is_matched =
                |patterns: &[String]| patterns.iter().any(|pattern| matches_pattern(&fold_case(pattern), &folded_name));
            if is_same_store && is_matched(&self.selection.include) && !is_matched(&self.selection.exclude) {
                let message = format!(
                    "The destination table \"{destination}\" would itself be replicated. Add a pattern for the copies to exclude."
                );
                return self.problems.add("sourceTables", message);
            }
            if let Some(other_name) = sources_by_destination.insert(folded_name, source_name) {
                self.problems.add("destinationTable", describe_collision(other_name, source_name, destination));
            }
        }
    }

    async fn describe_tables(&mut self, names: Vec<TableNames<'_>>) -> Result<Vec<SelectedTable>> {
        let source_names: Vec<_> = names.iter().map(|names| names.source.listing.name.to_string()).collect();
        let destination_names: Vec<_> = names.iter().map(|names| names.destination.clone()).collect();
        let source_tables =
            self.problems.collect_errors("sourceTables", self.source.describe_tables(&source_names).await)?;
        let destination_tables = if self.destination.capabilities().supports_row_writes {
            self.problems
                .collect_errors("destinationTable", self.destination.describe_tables(&destination_names).await)?
        } else {
            Some(vec![None; names.len()])
        };
        let Some((source_tables, destination_tables)) = source_tables.zip(destination_tables) else {
            return Ok(Vec::new());
        };

        let base_transfer = self.build_base_transfer();
        let mut tables = Vec::new();
        let descriptions = source_tables.into_iter().zip(destination_tables);
        for ((names, table_name), (source_table, destination_table)) in
            names.into_iter().zip(source_names).zip(descriptions)
        {
            let source_table = source_table.ok_or_else(|| Error::TableChanged(table_name.clone()))?;
            let mut definition = Definition {
                source_table: Some(table_name.clone()),
                destination_table: Some(names.destination),
                ..base_transfer.definition().clone()
            };
            if let Some(index) = names.override_index {
                let table_override = &self.selection.overrides[index];
                for (field_index, name) in table_override.exclude_fields.iter().flatten().enumerate() {
                    let path = format!("sourceTables.overrides[{index}].excludeFields[{field_index}]");
                    self.problems.collect_errors(&path, source_table.get_column(name))?;
                }
                apply_override(&mut definition, table_override.clone());
            }
            let mut transfer = base_transfer.clone();
            transfer.set_definition(definition);
            tables.push(SelectedTable {
                transfer: Arc::new(transfer),
                source_table: source_table.without_inherited_rows(),
                destination_table: destination_table.map(Table::without_inherited_rows),
                foreign_keys: Vec::new(),
                problem_context: ProblemContext { table_name, override_index: names.override_index },
            });
        }
        Ok(tables)
    }

    /// What all tables have in common. `source_tables` stays set, but empty, to mark the definition as one of many.
    fn build_base_transfer(&self) -> Transfer {
        let marker = TableSelection { include: Vec::new(), exclude: Default::default(), overrides: Default::default() };
        let mut transfer = self.main.clone();
        transfer.set_definition(Definition {
            source_tables: Some(Box::new(marker)),
            all_fields: true,
            triggers: Vec::new(),
            ..self.main.definition().clone()
        });
        transfer
    }

    /// The transfer's own `excludeFields` apply to the tables that have them, but one that none has is a mistake.
    fn validate_shared_exclusions(&mut self, tables: &[SelectedTable]) {
        for (index, name) in self.main.definition().exclude_fields.iter().enumerate() {
            if !tables.is_empty() && tables.iter().all(|table| table.source_table.get_column(name).is_err()) {
                self.problems
                    .add(format!("excludeFields[{index}]"), format!("No selected table has a field \"{name}\"."));
            }
        }
    }

    /// A table's description does not name its children, so only `*` is known to select them.
    fn warn_of_inherited_rows(&mut self, tables: &[SelectedTable]) {
        if self.selection.include.iter().any(|pattern| pattern == "*") {
            return;
        }
        for table in tables.iter().filter(|table| table.source_table.inheritance != Inheritance::NoChildren) {
            self.warnings.push(format!(
                "Other tables inherit from \"{}\". Their rows are copied only if those tables are selected too.",
                table.source_table.name
            ));
        }
    }

    async fn add_foreign_keys(&mut self, tables: &mut [SelectedTable]) -> Result<()> {
        let mut indices_by_name = HashMap::default();
        for (index, table) in tables.iter().enumerate() {
            let Some(Table { name, .. }) = &table.destination_table else { continue };
            // Two different names, such as `orders` and `public.orders`, can lead to one table.
            if let Some(other_index) = indices_by_name.insert(name.clone(), index) {
                let message =
                    describe_collision(&tables[other_index].source_table.name, &table.source_table.name, name);
                self.problems.add("destinationTable", message);
            }
        }
        if indices_by_name.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = indices_by_name.keys().cloned().collect();
        for foreign_key in self.destination.list_foreign_keys(&names).await? {
            if let Some(index) = indices_by_name.get(&foreign_key.table) {
                tables[*index].foreign_keys.push(foreign_key);
            }
        }
        Ok(())
    }
}

fn describe_collision(
    first: impl std::fmt::Display,
    second: impl std::fmt::Display,
    destination: impl std::fmt::Display,
) -> String {
    format!(
        "The source tables \"{first}\" and \"{second}\" would both be written to \"{destination}\". Use {{schema}} and \
         {{table}} in destinationTable, or give one of them an override."
    )
}

fn apply_override(definition: &mut Definition, table: TableOverride) {
    if let Some(table_links) = table.table_links {
        definition.table_links = table_links;
    }
    if let Some(mut mappings) = table.field_mappings {
        let mut shared_mappings = std::mem::take(&mut definition.field_mappings);
        shared_mappings
            .retain(|shared| !mappings.iter().any(|mapping| is_same_name(&mapping.destination, &shared.destination)));
        mappings.append(&mut shared_mappings);
        definition.field_mappings = mappings;
    }
    definition.exclude_fields.extend(table.exclude_fields.into_iter().flatten());
    if let Some(filters) = table.source_filters {
        definition.source_filters = filters;
    }
    if let Some(filters) = table.destination_filters {
        definition.destination_filters = filters;
    }
    if table.cursor_field.is_some() {
        definition.cursor_field = table.cursor_field;
    }
}

/// Sorts by the destination's foreign keys, and by the look-ups in the destination.
fn sort_by_references(tables: Vec<SelectedTable>) -> Vec<SelectedTable> {
    let mut indices_by_name = HashMap::default();
    let mut indices_by_folded_name = HashMap::default();
    for (index, table) in tables.iter().enumerate() {
        indices_by_name.extend(table.destination_table.as_ref().map(|existing| (&existing.name, index)));
        indices_by_folded_name
            .extend(table.transfer.definition().destination_table.as_deref().map(|name| (fold_case(name), index)));
    }
    let list_references = |table: &SelectedTable| {
        let is_nullable = |name: &String| {
            table
                .destination_table
                .as_ref()
                .is_some_and(|existing| existing.get_column(name).is_ok_and(|column| column.nullable))
        };
        let mut references = Vec::new();
        for foreign_key in &table.foreign_keys {
            if let Some(&target) = indices_by_name.get(&foreign_key.referenced_table) {
                let can_be_postponed = foreign_key.is_deferrable || foreign_key.columns.iter().any(is_nullable);
                references.push(Reference { target, can_be_postponed });
            }
        }
        for lookup in table.transfer.definition().list_mappings().filter_map(|mapping| mapping.lookup.as_ref()) {
            if lookup.side == Some(LookupSide::Destination)
                && let Some(&target) = indices_by_folded_name.get(&fold_case(&lookup.table))
            {
                references.push(Reference { target, can_be_postponed: false });
            }
        }
        references
    };
    let order = sort_tables(&tables.iter().map(list_references).collect::<Vec<_>>());
    let mut unsorted: Vec<_> = tables.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| unsorted[index].take()).collect()
}
