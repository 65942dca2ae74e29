//! The destination side of a transfer: its table, its mapped fields and its key.

use super::destination_lookup::LookupDestination;
use super::enum_filters::validate_enum_ranges;
use super::fields::{DestinationLink, MappingInput, MappingResolver, ResolvedMapping};
use super::join::{Join, KeyColumns};
use super::keys::KeySettings;
use super::mapping::MappingPlan;
use super::masks::validate_masked_mappings;
use super::planner::{ChildPlans, ParentContext, Planner};
use super::replacement::{add_conversions, bind_replacements};
use super::row_versioning::{RowVersioning, add_timestamp_columns, bind_row_versioning};
use super::source::Source;
use crate::connector::{Capabilities, Connector, NewTable, Table};
use crate::data::{Column, Condition, DataType, Filter, MISSING_HEADER_HINT};
use crate::error::{Error, Problems, Result};
use crate::transfer::rows::ParentRow;
use crate::transfer::{Definition, Transfer, TransferType};

pub(super) struct Destination {
    pub table: Table,
    pub exists: bool,
    pub mappings: Vec<ResolvedMapping>,
    /// The names of the key's fields.
    pub key: Vec<String>,
    pub filters: Vec<Condition>,
    pub row_versioning: Option<RowVersioning>,
    pub links: Vec<DestinationLink>,
    pub generated_key: Option<GeneratedKey>,
}

/// How a source row finds the key that the destination has generated for it.
pub(super) struct GeneratedKey {
    /// None if old links are of no use, because the run empties the table first.
    pub link_storage: Option<String>,
    /// The source key of a link, if the source has no primary key.
    pub source_key_mappings: Vec<ResolvedMapping>,
    /// The fields that find the destination row of a source row without a link.
    pub natural_key: Vec<String>,
}

/// A file is replaced as a whole, so its present columns do not matter, and it counts as missing.
pub(super) async fn find_existing_table(store: &dyn Connector, definition: &Definition) -> Result<Option<Table>> {
    match &definition.destination_table {
        Some(name) if store.capabilities().supports_row_writes => store.describe_table(name).await,
        _ => Ok(None),
    }
}

impl Planner<'_> {
    /// `existing_table` is the result of `find_existing_table`. Returns None if a problem prevents further planning.
    pub async fn resolve_destination(
        &mut self,
        transfer: &Transfer,
        existing_table: Result<Option<Table>>,
        source: &Source,
        parent: Option<ParentContext<'_>>,
        children: &ChildPlans<'_>,
    ) -> Result<Option<Destination>> {
        let definition = transfer.definition();
        let store = self.destination_store;
        let Some(table_name) = &definition.destination_table else { return Ok(None) };
        let problems = self.errors.get_mut(transfer);
        let Some(existing_table) = problems.collect_errors("destinationTable", existing_table)? else {
            return Ok(None);
        };
        let mut resolver = MappingResolver {
            source_store: self.source_store,
            lookup_destination: LookupDestination { store, created_tables: &self.created_tables },
            workers: self.workers,
            source,
            destination_table: existing_table.as_ref(),
            mappings: Vec::new(),
        };

        let links = match parent {
            Some(parent) => resolver.add_destination_links(
                &definition.destination_links,
                parent.fields,
                parent.destination_table,
                problems,
            )?,
            None => Vec::new(),
        };
        let table_link_fields = resolver.add_mappings("tableLinks", &definition.table_links, None, problems).await?;
        let mapped_fields = resolver.add_mappings("fieldMappings", &definition.field_mappings, None, problems).await?;
        for (index, gather) in children.gathers.iter().enumerate() {
            let mappings = &gather.transfer.definition().field_mappings;
            resolver
                .add_mappings("fieldMappings", mappings, Some(index), self.errors.get_mut(&gather.transfer))
                .await?;
        }
        let problems = self.errors.get_mut(transfer);
        let is_scatter = transfer.transfer_type == TransferType::ScatterTransfer;
        if definition.all_fields {
            let result = if is_scatter { resolver.add_item_properties() } else { resolver.add_all_fields() };
            problems.collect_errors("allFields", result)?;
        }

        let parent_link_fields: Vec<_> = links.iter().map(|link| link.field_name.clone()).collect();
        let settings =
            KeySettings { table_link_fields: &table_link_fields, parent_link_fields: &parent_link_fields, is_scatter };
        let (key, generated_key) = if definition.autogenerate_key {
            resolve_generated_key(transfer, &mut resolver, &settings, &mapped_fields, problems)?
        } else {
            (problems.collect_errors("tableLinks", resolver.choose_key(&settings))?.unwrap_or_default(), None)
        };
        remove_computed_fields(definition, &mut resolver, &key);
        add_conversions(&definition.conversions, &mut resolver.mappings, problems);
        let explicit_fields = [&table_link_fields[..], &mapped_fields].concat();
        validate_masked_mappings(
            definition,
            &resolver,
            &explicit_fields,
            &[&key[..], &table_link_fields].concat(),
            problems,
        );
        validate_mappings(definition, &resolver, &key, store.capabilities(), problems);
        if resolver.mappings.is_empty() || key.iter().any(|name| resolver.find_mapping(name).is_none()) {
            return Ok(None);
        }

        let mut mappings = resolver.mappings;
        let exists = existing_table.is_some();
        let table = match existing_table {
            Some(table) => Ok(table),
            None => plan_new_table(store, table_name, &mappings, &key, definition).await,
        };
        let Some(table) = problems.collect_errors("destinationTable", table)? else { return Ok(None) };
        bind_replacements(&mut mappings, &table, problems);
        if !exists {
            self.created_tables.push((table_name.clone(), table.clone()));
        }
        validate_enum_ranges(definition, &mappings, &source.table, &table, problems);
        let filters = Filter::bind_to_columns(&definition.destination_filters, &table.columns);
        let mut filters = problems.collect_errors("destinationFilters", filters)?.unwrap_or_default();
        let row_versioning = bind_row_versioning(definition, &table, &mappings, &key, problems)?;
        if let Some(versioning) = &row_versioning {
            filters.push(Condition::is_null(&versioning.end_column));
        }
        let mut destination =
            Destination { table, exists, mappings, key, filters, row_versioning, links, generated_key };
        if store.capabilities().transforms_rows {
            destination.declare_column_usage(definition);
        }
        Ok(Some(destination))
    }
}

fn resolve_generated_key(
    transfer: &Transfer,
    resolver: &mut MappingResolver<'_>,
    settings: &KeySettings<'_>,
    mapped_fields: &[String],
    problems: &mut Problems,
) -> Result<(Vec<String>, Option<GeneratedKey>)> {
    let definition = transfer.definition();
    let explicit_key =
        if settings.table_link_fields.is_empty() { Vec::new() } else { resolver.get_explicit_key(settings) };
    let mut source_key_mappings = Vec::new();
    if resolver.source.table.primary_key.is_empty() {
        source_key_mappings.extend(explicit_key.iter().filter_map(|name| resolver.find_mapping(name).cloned()));
        if source_key_mappings.is_empty() {
            problems.add(
                "autogenerateKey",
                "The source has no primary key to link the new key to. Name its key in tableLinks.",
            );
        }
    }
    let explicit_fields = [mapped_fields, settings.table_link_fields, settings.parent_link_fields].concat();
    let key = resolver.map_generated_key(&explicit_fields, settings.is_scatter);
    let Some(key) = problems.collect_errors("autogenerateKey", key)? else { return Ok((Vec::new(), None)) };
    let is_emptied = definition.delete_all && definition.destination_filters.is_empty();
    let can_match_existing_rows = resolver.destination_table.is_some()
        && !definition.delete_all
        && !definition.disable_dest_lookup
        && !explicit_key.iter().any(|name| key.contains(name));
    let generated_key = GeneratedKey {
        link_storage: (!is_emptied).then(|| transfer.get_link_storage().into()),
        source_key_mappings,
        natural_key: if can_match_existing_rows { explicit_key } else { Vec::new() },
    };
    Ok((key, Some(generated_key)))
}

/// A computed column cannot be written. It stays only as part of a generated key.
fn remove_computed_fields(definition: &Definition, resolver: &mut MappingResolver<'_>, key: &[String]) {
    let mut mappings = std::mem::take(&mut resolver.mappings);
    mappings.retain(|mapping| {
        !resolver.is_computed_field(mapping.name()) || (definition.autogenerate_key && key.contains(mapping.name()))
    });
    resolver.mappings = mappings;
}

fn validate_mappings(
    definition: &Definition,
    resolver: &MappingResolver<'_>,
    key: &[String],
    capabilities: &Capabilities,
    problems: &mut Problems,
) {
    if !definition.autogenerate_key
        && let Some(name) = key.iter().find(|name| resolver.is_computed_field(name))
    {
        let message =
            format!("The destination computes the key field \"{name}\". Use autogenerateKey, or other fields.");
        problems.add("tableLinks", message);
    }
    if let Some(table) = resolver.destination_table.filter(|table| !table.can_roll_back) {
        let message =
            format!("The table \"{}\" cannot roll back, so a failure would leave part of a run in it.", table.name);
        problems.add("destinationTable", message);
    }
    let source_table = &resolver.source.table;
    if resolver.mappings.is_empty() && source_table.columns.is_empty() {
        return problems.add("sourceTable", format!("\"{}\" is empty, so it names no fields.", source_table.name));
    }
    let is_csv_source = source_table.columns.iter().any(|column| column.text_options.is_some());
    if definition.all_fields && is_csv_source && !resolver.mappings.iter().any(may_read_source_row) {
        let message = format!(
            "No column of \"{}\" has the name of a destination field. {MISSING_HEADER_HINT}",
            source_table.name
        );
        return problems.add("allFields", message);
    }
    let needs_key = capabilities.supports_row_writes
        && !definition.delete_all
        && (definition.delete || !definition.disable_dest_lookup);
    // A table of `sourceTables` is compared as a multiset of rows, which takes all of them. A changed row is then an
    // insert and a delete, so `delete` must not apply without the other half.
    let writes_changed_rows = definition.add && definition.update && !definition.disable_dest_lookup;
    let can_compare_rows = definition.source_tables.is_some()
        && !definition.is_incremental()
        && (writes_changed_rows || !definition.delete);
    if needs_key && key.is_empty() && !definition.autogenerate_key && !can_compare_rows {
        problems.add(
            "tableLinks",
            "No primary key is mapped, so rows cannot be matched. Name the key's fields in tableLinks.",
        );
    }
    if resolver.mappings.iter().all(|mapping| definition.autogenerate_key && key.contains(mapping.name())) {
        problems.add("fieldMappings", "No field is mapped. Add fieldMappings, or set allFields.");
    }
}

/// Errs on the side of true: an expression counts if its text contains `row`.
fn may_read_source_row(mapping: &ResolvedMapping) -> bool {
    match &mapping.input {
        MappingInput::SourceColumn(_) => true,
        MappingInput::Expression(expression) => expression.contains("row"),
        MappingInput::ParentField(_) | MappingInput::GeneratedKey(_) => false,
    }
}

async fn plan_new_table(
    store: &dyn Connector,
    name: &str,
    mappings: &[ResolvedMapping],
    key: &[String],
    definition: &Definition,
) -> Result<Table> {
    // An append-only transfer may insert a key twice.
    let key = if definition.disable_dest_lookup && !definition.autogenerate_key { &[] } else { key };
    let build_column = |mapping: &ResolvedMapping| Column {
        nullable: mapping.output.nullable && !key.contains(mapping.name()),
        computed: false,
        has_default: false,
        ..mapping.output.clone()
    };
    let mut columns: Vec<_> = mappings.iter().map(build_column).collect();
    let mut key = key.to_vec();
    add_timestamp_columns(definition, &mut columns, &mut key);
    let table = if definition.source_tables.is_some() {
        store.plan_selected_table(&NewTable { name: name.into(), columns: columns.clone(), key }).await?
    } else {
        store.plan_table_schema(name, &columns, &key, definition.autogenerate_key).await?
    };
    if let Some(missing) = columns.iter().find(|column| table.get_column(&column.name).is_err()) {
        return Err(Error::invalid_input(format!(
            "The table \"{name}\" cannot have a field \"{}\". Map it to another name.",
            missing.name
        )));
    }
    Ok(table)
}

impl Destination {
    /// Sets `Table::lookup_key` and `Table::mapped_columns`, for a store that transforms the rows written to it.
    fn declare_column_usage(&mut self, definition: &Definition) {
        if !definition.disable_dest_lookup && !definition.delete_all {
            self.table.lookup_key = self.key.clone();
        }
        // The store evaluates keys and filters on stored values, so the run must read those too.
        let filtered_names: Vec<_> =
            self.filters.iter().flat_map(Condition::list_columns).map(|column| &column.name).collect();
        let mapped_names = self.mappings.iter().map(ResolvedMapping::name);
        self.table.mapped_columns =
            mapped_names.filter(|name| !self.key.contains(name) && !filtered_names.contains(name)).cloned().collect();
    }

    /// Whether the field `name` is used to find a destination row.
    pub fn is_matching_field(&self, name: &String) -> bool {
        self.key.contains(name)
            || self.generated_key.as_ref().is_some_and(|generated| generated.natural_key.contains(name))
    }

    /// The columns that the `destinationLinks` of `children` refer to.
    pub fn list_child_input_columns(&self, children: &ChildPlans<'_>) -> Vec<&Column> {
        let links = children.nodes.iter().flat_map(|child| &child.tree.transfer.definition().destination_links);
        links.filter_map(|link| self.table.get_column(&link.parent_field).ok()).collect()
    }

    /// Returns `PlanNode::destination_columns` and `PlanNode::child_input_indices`.
    pub fn list_read_columns(&self, mapping: &MappingPlan, children: &ChildPlans<'_>) -> (Vec<Column>, Vec<usize>) {
        let mut columns: Vec<_> = mapping.fields.iter().map(|field| field.column.clone()).collect();
        let mut find_or_append = |column: &Column| {
            columns.iter().position(|existing| existing.name == column.name).unwrap_or_else(|| {
                columns.push(column.clone());
                columns.len() - 1
            })
        };
        let mut child_input_indices: Vec<_> =
            self.list_child_input_columns(children).into_iter().map(&mut find_or_append).collect();
        child_input_indices.sort_unstable();
        child_input_indices.dedup();
        for column in self.filters.iter().flat_map(Condition::list_columns) {
            find_or_append(column);
        }
        (columns, child_input_indices)
    }

    /// Joins rows of `columns` to parent rows. None without `destinationLinks`.
    pub fn build_parent_scope(&self, columns: &[Column], parent: ParentContext<'_>) -> Option<Join> {
        let mut child_columns = KeyColumns::new();
        let mut parent_columns = KeyColumns::new();
        for link in &self.links {
            // A link to a computed or generated field is not mapped.
            if let Ok(index) = Column::find_index(columns, &link.field_name) {
                child_columns.push((index, &columns[index]));
                parent_columns.push((
                    ParentRow::FIRST_FIELD_INDEX + link.parent_field_index,
                    &parent.fields[link.parent_field_index],
                ));
            }
        }
        (!child_columns.is_empty()).then(|| Join::new(child_columns, parent_columns))
    }

    /// True if the key contains the source's primary key, converted so that distinct values stay distinct.
    pub fn has_distinct_keys(&self, source: &Source, mapping: &MappingPlan) -> bool {
        let stays_distinct = |index: usize| {
            let source_column = &source.table.columns[index];
            let source_type = source_column.data_type.to_unbounded();
            self.mappings.iter().zip(&mapping.fields).any(|(resolved, field)| {
                // `90 minutes` and `01:30:00` are one interval.
                let is_normalized = field.column.subtype.is_some() && field.column.subtype != source_column.subtype;
                let is_same_type = source_type != DataType::Any
                    && source_type == field.column.data_type.to_unbounded()
                    && !is_normalized;
                field.is_key
                    && resolved.get_copied_index() == Some(index)
                    && (is_same_type || source_type == DataType::Int64)
            })
        };
        let source_key = source.list_key_indices();
        source.rows_are_distinct
            && !source_key.is_empty()
            && (self.generated_key.is_some() || source_key.into_iter().all(stays_distinct))
    }
}
