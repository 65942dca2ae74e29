//! Integration tables: tables inside Ferryline that receive JSON records and run transform steps on them.
//!
//! A table has two parts, which commit separately: its definition in the catalog (`definition`, `queries`), and its
//! records in a SQL table of their own (`storage`, `record`). Every write of records goes through a `transaction`,
//! which runs the table's steps. This module does not know how steps work: `crate::transform` implements the traits in
//! `pipeline`.
//!
//! The entry points are [`IntegrationTables`] for definitions, [`RecordStore`] for records, and `TablesConnector` for
//! the built-in data store `tables`.

mod add_fields;
mod connector;
mod definition;
mod document;
mod field;
mod ingest_endpoints;
mod input;
pub(crate) mod maintenance;
mod patch;
mod pipeline;
pub(crate) mod queries;
pub(crate) mod record;
mod record_set;
mod record_store;
mod save;
mod select;
mod step_definition;
pub(crate) mod storage;
mod tables;
pub(crate) mod transaction;
mod upgrade;
mod validation;

pub(crate) use connector::TablesConnector;
pub use definition::{IntegrationTableInput, TableDefinition, TableSettings};
pub(crate) use definition::{TABLE_KIND, TestTable};
pub(crate) use document::{PreparedTables, export_tables};
pub use field::{Field, FieldType};
pub use ingest_endpoints::{IngestEndpoint, IngestEndpoints};
pub use input::RecordInput;
pub use patch::IntegrationTablePatch;
pub(crate) use pipeline::{PendingDefinitions, StepCompiler, StepPipeline, StepTarget, TransformedBatch};
pub use record::csv_origin::encode_csv_origin;
pub use record::inserted_state::RecordState;
pub use record::model::Record;
pub use record_set::RecordSet;
pub use record_store::{RecordStore, UploadOutcome};
pub(crate) use step_definition::list_target_names;
pub use step_definition::{PropertyMapping, TransformStep, TransformStepMethod};
pub use storage::IdempotencyKey;
pub use tables::IntegrationTables;
pub use transaction::write::InsertSummary;
pub(crate) use upgrade::upgrade_tables;
pub(crate) use validation::{check_decimal_size, validate_table_chains};
