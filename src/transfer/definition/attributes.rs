//! The attributes that say what a transfer does.

#![allow(dead_code, reason = "`SimpleObject` generates a getter for each field, and calls none of them")]

use async_graphql::Enum;
use serde::{Deserialize, Serialize};

use super::mapping::{ActionTable, Conversion, FieldMapping, History, ParentLink, Trigger};
use super::selection::{TableOverride, TableSelection};
use crate::data::{Filter, patchable};
use crate::schedule::{Period, RetryPolicy, RunSettings, Scheduler};

/// The stage of a transfer's life cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
pub enum TransferStatus {
    /// Under construction. Can be run manually.
    Implementing,
    /// Under test. Can be run manually.
    Testing,
    /// Ready to go live. Can be run manually.
    Ready,
    /// In production. The only status in which `scheduler` fires.
    Live,
    /// Kept for reference. Cannot be run.
    Archived,
}

/// What a run does when the columns of its source have changed since the last successful run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SchemaChangePolicy {
    /// Add and widen columns of the destination table. Nothing is dropped or narrowed.
    Evolve,
    /// Fail the run.
    Fail,
}

patchable! {
    /// The attributes of a transfer.
    pub struct Definition / DefinitionPatch {
        /// The stage of the transfer's life cycle. `IMPLEMENTING` by default.
        pub status: TransferStatus = TransferStatus::Implementing,
        /// The name by which `runTransferGroup` runs this main transfer with others. Null if it is in no group.
        pub group: Option<String> = None,
        /// The name of the data store to read. Null in a child, which uses its parent's.
        pub source: Option<String> = None,
        /// The data store in which `problems` looks up the source tables. Null means `source`.
        pub source_layout: Option<String> = None,
        /// The table to read: `name` or `schema.name`, or a file, a directory or a pattern of files. Null in a scatter.
        pub source_table: Option<String> = None,
        /// The name of the data store to write. Null in a child, which uses its parent's.
        pub destination: Option<String> = None,
        /// The data store in which `problems` looks up the destination tables. Null means `destination`.
        pub destination_layout: Option<String> = None,
        /// The table to write, which is created if it is missing. Null in a gather.
        pub destination_table: Option<String> = None,
        /// The link storage in which `autogenerateKey` maps source keys to destination keys. Null means the
        /// transfer's code.
        pub link_storage: Option<String> = None,
        /// Whether the transfer may run. A disabled child is skipped, with its descendants. True by default.
        pub enabled: bool = true,
        /// Update destination rows whose mapped values differ. True by default.
        pub update: bool = true,
        /// Insert source rows that the destination lacks. True by default.
        pub add: bool = true,
        /// Delete destination rows, within `destinationFilters`, whose key the source no longer has. False by default.
        pub delete: bool = false,
        /// Read only the rows that the change log `actionTable` lists. False by default.
        pub actions: bool = false,
        /// After the destination has committed, delete the source rows that were written and have not changed since.
        /// False by default.
        pub r#move: bool = false,
        /// Delete all destination rows within `destinationFilters` first, in the run's transaction. False by default.
        pub delete_all: bool = false,
        /// Let the destination generate its primary key, and record it in `linkStorage`. False by default.
        pub autogenerate_key: bool = false,
        /// Append only: insert every row without looking it up in the destination. False by default.
        pub disable_dest_lookup: bool = false,
        /// Also map the fields that have the same name in both tables, ignoring case. False by default.
        pub all_fields: bool = false,
        /// Report rejected rows and commit the others. With false, the default, a rejected row rolls the run back.
        pub continue_on_error: bool = false,
        /// The key by which a source row is matched to a destination row. If empty, the destination's primary key, or
        /// else the source's.
        pub table_links: Vec<FieldMapping> = Vec::new(),
        /// The mappings of the destination fields outside the key.
        pub field_mappings: Vec<FieldMapping> = Vec::new(),
        /// Conditions that a source row must meet to be read. If empty, all rows are read.
        pub source_filters: Vec<Filter> = Vec::new(),
        /// Conditions that a destination row must meet to be deleted. They do not restrict updates.
        pub destination_filters: Vec<Filter> = Vec::new(),
        /// In a child: the join condition between its source rows and the parent's source row.
        pub source_links: Vec<ParentLink> = Vec::new(),
        /// In a child: the destination fields that are copied from the parent's destination row, such as a foreign key.
        pub destination_links: Vec<ParentLink> = Vec::new(),
        /// In a scatter: JavaScript that returns an array for the parent's source row. Null in other transfers.
        pub scatter_expression: Option<String> = None,
        /// A source field that increases with every change, which makes runs incremental. Null reads all rows each time.
        pub cursor_field: Option<String> = None,
        /// Declares that every change to a child row also changes the `cursorField` of its main row, or logs an action
        /// for it. False by default.
        pub cursor_covers_children: bool = false,
        /// How far a time cursor stays behind the source's clock, so that rows which commit late are read. Rows that
        /// are read twice are written once. Null means 5 minutes on MySQL and MariaDB, and none elsewhere.
        pub cursor_lookback: Option<Period> = None,
        /// Lets a run delete although the source is empty, and lifts `maxDeletePercent`. False by default.
        pub allow_empty_source: bool = false,
        /// A run fails if the table would lose more than 100 rows and more than this percentage of the rows in its
        /// scope, net of inserts, by `delete` or `deleteAll`. From 0 to 100; 50 by default.
        pub max_delete_percent: i32 = 50,
        /// Round a copied decimal to the scale of its destination field. With false, the default, a row that would
        /// lose digits is rejected. Keys are never rounded.
        pub allow_rounding: bool = false,
        /// The change log that `actions` reads. May be null without `actions`.
        pub action_table: Option<Box<ActionTable>> = None,
        /// The stored procedures to call before and after a run.
        pub triggers: Vec<Trigger> = Vec::new(),
        /// When a `LIVE` main transfer runs automatically. Null if it only runs on request.
        pub scheduler: Option<Box<Scheduler>> = None,
        /// In a main transfer: a run that takes longer is rolled back and fails. Null means no limit.
        pub timeout: Option<Period> = None,
        /// In a main transfer: how a run is retried after an outage. Null means 3 attempts for a scheduled run, and no
        /// retry for a manual one.
        pub retry: Option<RetryPolicy> = None,
        /// Replicates many tables in place of `sourceTable`, with `allFields`. `destinationTable` is then a template with
        /// `{schema}` and `{table}`, by default `{table}`. Null for a transfer of one table.
        pub source_tables: Option<Box<TableSelection>> = None,
        /// One SELECT statement to read in place of `sourceTable`. Only the scope `admin` may set or change it. Null
        /// reads a table.
        pub source_query: Option<String> = None,
        /// Source fields that `allFields` leaves out, and that are not read.
        pub exclude_fields: Vec<String> = Vec::new(),
        /// What a run does when the source's columns have changed. Null means `EVOLVE` for a table that Ferryline has
        /// created; any other table is never altered.
        pub schema_changes: Option<SchemaChangePolicy> = None,
        /// Replacements of listed values of destination fields. Other values are unchanged.
        pub conversions: Vec<Conversion> = Vec::new(),
        /// A destination timestamp that `delete` sets in place of deleting the row, and that is cleared if the row
        /// returns. Null deletes rows.
        pub soft_delete_field: Option<String> = None,
        /// Keeps a destination row for each version of a source row. Null updates rows in place.
        pub history: Option<Box<History>> = None,
        /// Load each file of `sourceTable` once, identified by its name and content, and not before it has been
        /// unchanged for 5 seconds. False by default.
        pub new_files_only: bool = false,
        /// With `newFilesOnly`: the directory of the source data store to which loaded files are moved after the commit.
        /// Null leaves them in place.
        pub archive_directory: Option<String> = None,
    }
}

impl Definition {
    pub fn get_run_settings(&self) -> RunSettings {
        RunSettings { timeout: self.timeout, retry: self.retry }
    }

    pub fn is_incremental(&self) -> bool {
        self.cursor_field.is_some() || self.actions || self.list_overrides().any(|table| table.cursor_field.is_some())
    }

    pub fn list_overrides(&self) -> impl Iterator<Item = &TableOverride> {
        self.source_tables.iter().flat_map(|selection| selection.overrides.iter())
    }

    /// All entries of `tableLinks` and `fieldMappings`, including those of table overrides.
    pub fn list_mappings(&self) -> impl Iterator<Item = &FieldMapping> {
        let overridden = self.list_overrides().flat_map(|table| table.table_links.iter().chain(&table.field_mappings));
        self.table_links.iter().chain(&self.field_mappings).chain(overridden.flatten())
    }

    /// `action_table`, if `actions` is on.
    pub fn get_active_action_table(&self) -> Option<&ActionTable> {
        self.action_table.as_deref().filter(|_| self.actions)
    }

    /// The link storages that the mappings translate keys by.
    pub fn list_read_link_storages(&self) -> impl Iterator<Item = &str> {
        self.list_mappings().filter_map(|mapping| mapping.link_storage.as_deref())
    }
}
