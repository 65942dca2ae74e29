//! Binds a tree of definitions to its tables as they are now. A dry run and a real run follow the same plan.
//!
//! `validation` checks what needs no table. `planner` then visits each transfer, parents first: it resolves the
//! `source`, the `destination` with its `fields` and `keys`, and compiles the `mapping` from one to the other.

mod destination;
mod destination_lookup;
mod enum_filters;
mod exclusions;
mod expressions;
mod fields;
mod file_sources;
mod filter_pairs;
mod join;
mod keys;
mod mapping;
mod mapping_builder;
mod masks;
mod moves;
mod planner;
mod replacement;
mod row_versioning;
mod schema_context;
mod selected_roots;
mod selection;
mod source;
mod table_order;
mod table_patterns;
mod validation;
mod warnings;

use std::sync::Arc;

pub use destination_lookup::DestinationLookup;
pub use join::{InexactMatches, Join};
pub use mapping::{MappedField, MappingPlan, MappingStep, ScriptArgument};
pub use masks::{MaskedInputs, REDACTED_TEXT};
pub use replacement::{Replacement, ReplacementOutput, encode_match_key};
pub use row_versioning::RowVersioning;
pub use schema_context::SchemaContext;
pub use source::{describe_source, describe_table};

use self::planner::Planner;
use self::validation::{StoreCapabilities, ValidationErrors};
use super::{Definition, Transfer, TransferSnapshot, Tree};
use crate::auth::MaskKey;
use crate::connector::{Connector, ForeignKey, Select, Table, TableAlteration};
use crate::data::{Column, Condition};
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Problem, Problems, Result};
use crate::limits::API_SAMPLE_RECORDS;
use crate::script::{Script, WorkerPool};

pub struct Plan {
    pub source: Arc<dyn Connector>,
    pub destination: Arc<dyn Connector>,
    /// The main transfer, as it is saved.
    pub main: Arc<Transfer>,
    /// Every active transfer, parents first. With `sourceTables`, a copy of `main` for each table, with the attributes
    /// that apply to that table. A `transfer_index` is an index into this list.
    pub transfers: Vec<Arc<Transfer>>,
    /// One root, or with `sourceTables` one for each table, referenced tables first. Never empty. The index of a root is
    /// also its `transfer_index`.
    pub roots: Vec<PlanNode>,
    /// The changes that the run makes to destination tables. The nodes describe the tables after them.
    pub alterations: Vec<TableAlteration>,
    /// Whether any transfer of the tree has `move`.
    pub has_move: bool,
    /// Those of the table selection. See `list_warnings`.
    warnings: Vec<String>,
}

/// How an incremental run finds the changed rows.
pub enum IncrementalSource {
    /// A column of the root's source table.
    CursorField(Box<Column>),
    /// `select` returns the fields of `source_key`, then the counter, then the action.
    ActionTable { select: Box<Select>, source_key: Vec<Column> },
}

/// A transfer that writes a destination table: any but a gather.
pub struct PlanNode {
    pub transfer_index: usize,
    pub transfer: Arc<Transfer>,
    pub origin: Origin,
    /// With `sourceTables`, the name of its source table, which identifies the root across runs.
    pub selected_table: Option<String>,
    /// None for a child, and for a root that reads all rows in each run.
    pub incremental_source: Option<IncrementalSource>,
    pub mapping: MappingPlan,
    /// Maps only the key. `delete` uses it for the source rows that a run does not read, but must keep.
    pub key_mapping: Option<MappingPlan>,
    pub destination_table: Table,
    /// If false, `destination_table` is the table that the run creates.
    pub destination_exists: bool,
    /// The foreign keys that `destination_table` declares. Empty without `sourceTables`.
    pub destination_foreign_keys: Vec<ForeignKey>,
    /// With `row_versioning`, they include that the row is current.
    pub destination_filters: Vec<Condition>,
    pub row_versioning: Option<RowVersioning>,
    /// The destination columns that a run reads: the mapped fields, then those that children and filters need.
    pub destination_columns: Vec<Column>,
    /// Indices in `destination_columns` of the fields that are passed to children.
    pub child_input_indices: Vec<usize>,
    /// Indices in `destination_columns` of the fields whose values an insert must return.
    pub returned_indices: Vec<usize>,
    /// Whether the key matches at most one destination row.
    pub key_is_primary: bool,
    /// Whether no two source rows can map to the same key.
    pub keys_are_distinct: bool,
    /// Joins a destination row to its parent row, by `destinationLinks`.
    pub parent_scope: Option<Join>,
    /// The link storage of its generated keys.
    pub link_storage: Option<String>,
    /// Whether it reads some rows again without looking them up in the destination.
    pub needs_deduplication: bool,
    /// Its gathers at every depth, parents first.
    pub gathers: Vec<Gather>,
    pub children: Vec<PlanNode>,
    /// Set if its parent rows come from this gather of the parent node.
    pub parent_gather_index: Option<usize>,
}

/// Where the source rows of a node come from.
pub enum Origin {
    Root,
    /// The rows of its source table that join a parent row.
    SubTransfer(Join),
    /// The items that the script returns for each parent row.
    Scatter(Script),
}

/// Source rows that are aggregated into fields of a node's row.
pub struct Gather {
    pub transfer_index: usize,
    pub transfer: Arc<Transfer>,
    pub select: Select,
    /// The number of selected columns, without a file's line number.
    pub table_column_count: usize,
    pub join: Join,
    /// Indices of the columns by which the rows of one parent are sorted.
    pub sort_indices: Vec<usize>,
    /// Set if its parent rows come from another gather of the same node.
    pub parent_gather_index: Option<usize>,
}

impl Plan {
    /// Parents first.
    pub fn list_nodes(&self) -> Vec<&PlanNode> {
        self.roots.iter().flat_map(PlanNode::list_subtree).collect()
    }

    /// Whether the main transfer has `sourceTables`.
    pub fn selects_tables(&self) -> bool {
        self.main.definition().source_tables.is_some()
    }

    /// The index in `roots` of the root of `transfers[transfer_index]`.
    pub fn get_root_index(&self, transfer_index: usize) -> usize {
        if self.roots.len() > 1 { transfer_index } else { 0 }
    }

    /// Whether any root has a cursor or an action table.
    pub fn is_incremental(&self) -> bool {
        self.roots.iter().any(|root| root.incremental_source.is_some())
    }

    /// Whether a source row that the run misses would be deleted from the destination, or passed by a cursor.
    pub fn needs_every_row(&self) -> bool {
        let deletes_rows =
            |node: &PlanNode| node.destination_exists && (node.definition().delete || node.definition().delete_all);
        self.is_incremental()
            || self.destination.capabilities().replaces_tables
            || self.list_nodes().into_iter().any(deletes_rows)
    }

    /// The transfers of `root` and its descendants, parents first.
    pub fn get_transfers_of(&self, root: &PlanNode) -> &[Arc<Transfer>] {
        if self.selects_tables() { &self.transfers[root.transfer_index..=root.transfer_index] } else { &self.transfers }
    }

    /// The tables of the transfers, gathers, look-ups and actions. A reader locks them before it takes its snapshot.
    pub fn list_source_tables(&self) -> Vec<&Table> {
        let mut tables = Vec::new();
        for node in self.list_nodes() {
            if !node.is_scatter() {
                tables.push(&node.mapping.select.table);
            }
            tables.extend(node.gathers.iter().map(|gather| &gather.select.table));
            for step in &node.mapping.steps {
                if let MappingStep::Lookup { select, .. } = step {
                    tables.push(&select.table);
                }
            }
            if let Some(IncrementalSource::ActionTable { select, .. }) = &node.incremental_source {
                tables.push(&select.table);
            }
        }
        remove_duplicate_tables(tables)
    }

    pub fn list_existing_destination_tables(&self) -> Vec<&Table> {
        let nodes = self.list_nodes().into_iter().filter(|node| node.destination_exists);
        let written_tables = nodes.map(|node| &node.destination_table);
        remove_duplicate_tables(written_tables.chain(self.list_read_only_destination_tables()).collect())
    }
}

/// Keeps both of two different descriptions of one table, so that the reader detects the schema change.
fn remove_duplicate_tables(mut tables: Vec<&Table>) -> Vec<&Table> {
    tables.sort_by_cached_key(|table| table.name.to_string());
    tables.dedup();
    tables
}

impl PlanNode {
    pub fn definition(&self) -> &Definition {
        self.transfer.definition()
    }

    /// This node and its descendants, parents first.
    pub fn list_subtree(&self) -> Vec<&PlanNode> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::list_subtree)).collect()
    }

    pub fn is_scatter(&self) -> bool {
        matches!(self.origin, Origin::Scatter(_))
    }

    pub fn get_key_columns(&self) -> Vec<Column> {
        self.mapping.key.indices().map(|index| self.destination_columns[index].clone()).collect()
    }

    /// Whether the run creates its destination table, or deletes all rows of it first.
    pub fn starts_empty(&self) -> bool {
        !self.destination_exists || (self.definition().delete_all && self.destination_filters.is_empty())
    }

    pub fn keeps_history(&self) -> bool {
        self.row_versioning.as_ref().is_some_and(RowVersioning::keeps_history)
    }

    /// With `history`, the condition that excludes earlier versions.
    pub fn build_current_version_condition(&self) -> Option<Condition> {
        let versioning = self.row_versioning.as_ref().filter(|versioning| versioning.keeps_history())?;
        Some(Condition::is_null(&versioning.end_column))
    }

    pub fn deletes_missing_rows(&self) -> bool {
        self.definition().delete && !self.definition().delete_all
    }
}

/// Fails with the problems of `tree` that can be found without connecting to a data store.
pub async fn validate_definition(stores: &DataStoreRegistry, tree: &Tree) -> Result<()> {
    let mut errors = ValidationErrors::default();
    open_and_validate(stores, tree, &mut errors).await?;
    errors.into_result(tree)
}

/// Fails with all problems of `tree`, if it has any.
pub async fn build_plan(
    stores: &DataStoreRegistry,
    workers: &WorkerPool,
    tree: &Tree,
    schema_context: &SchemaContext,
) -> Result<Plan> {
    let mut errors = ValidationErrors::default();
    let connectors = open_and_validate(stores, tree, &mut errors).await?;
    let plan = Planner::build_plan(connectors, workers, tree, schema_context, &mut errors).await?;
    errors.into_result(tree)?;
    plan.ok_or_else(|| Error::internal("the planner returned neither a plan nor a problem"))
}

/// Returns the problems of `transfer` and its descendants. Tables are looked up in `sourceLayout` and
/// `destinationLayout`, if those are set.
pub async fn list_problems(
    stores: &DataStoreRegistry,
    workers: &WorkerPool,
    snapshot: &TransferSnapshot,
    transfer: &Arc<Transfer>,
    schema_context: &SchemaContext,
) -> Result<Vec<Problem>> {
    let inactive_child =
        snapshot.list_ancestors_and_self(transfer).find(|member| member.parent_id.is_some() && !member.is_active());
    if let Some(inactive) = inactive_child {
        let message =
            format!("This transfer is left out of runs, because \"{}\" is disabled or archived.", inactive.code);
        return Ok(vec![Problem { field: Some("enabled".into()), message }]);
    }
    let tree = snapshot.build_runnable_tree(snapshot.get_root(transfer))?;
    let mut errors = ValidationErrors::default();
    let mut connectors = open_and_validate(stores, &tree, &mut errors).await?;
    let Definition { source_layout, destination_layout, .. } = tree.transfer.definition();
    let root_problems = errors.get_mut(&tree.transfer);
    if source_layout.is_some() {
        connectors.source = open_connector(stores, "sourceLayout", source_layout, root_problems).await?;
    }
    if destination_layout.is_some() {
        connectors.destination = open_connector(stores, "destinationLayout", destination_layout, root_problems).await?;
    }
    connectors.source = connectors.source.map(|source| source.to_sampler(API_SAMPLE_RECORDS).unwrap_or(source));
    Planner::build_plan(connectors, workers, &tree, schema_context, &mut errors).await?;
    let mut problems = errors.collect_subtree(&snapshot.build_tree(transfer)).0;
    if problems.is_empty() && !errors.is_empty() {
        let message = format!("Another part of \"{}\" has problems, and a tree runs as a whole.", tree.transfer.code);
        problems.push(Problem { field: None, message });
    }
    Ok(problems)
}

/// A connector is None if its data store is not named, or cannot be opened.
struct Connectors {
    source: Option<Arc<dyn Connector>>,
    destination: Option<Arc<dyn Connector>>,
    mask_key: MaskKey,
}

async fn open_and_validate(
    stores: &DataStoreRegistry,
    tree: &Tree,
    errors: &mut ValidationErrors,
) -> Result<Connectors> {
    let definition = tree.transfer.definition();
    let problems = errors.get_mut(&tree.transfer);
    let source = open_connector(stores, "source", &definition.source, problems).await?;
    let destination = open_connector(stores, "destination", &definition.destination, problems).await?;
    let capabilities = StoreCapabilities {
        source: source.as_ref().map(|store| store.capabilities()),
        destination: destination.as_ref().map(|store| store.capabilities()),
    };
    validation::validate_tree(tree, capabilities, errors);
    file_sources::validate_new_files(tree, capabilities, errors);
    if let Some(selection) = &definition.source_tables {
        selection::validate_selection(tree, selection, errors.get_mut(&tree.transfer));
    }
    Ok(Connectors { source, destination, mask_key: stores.get_mask_key() })
}

async fn open_connector(
    stores: &DataStoreRegistry,
    field: &str,
    store_name: &Option<String>,
    problems: &mut Problems,
) -> Result<Option<Arc<dyn Connector>>> {
    let Some(store_name) = store_name else { return Ok(None) };
    problems.collect_errors(field, stores.open_connector(store_name).await)
}
