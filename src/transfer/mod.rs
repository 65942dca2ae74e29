//! Transfers. Each module imports only those before it in this list:
//!
//! - `definition`: what users save, and the in-memory index of it. `document` imports and exports definitions.
//! - `rows`: keys, and reading rows by key.
//! - `plan`: binds a tree of definitions to its tables.
//! - `schema`: compares the tables of a plan with those of the last run, and alters destination tables.
//! - `commit`: verifies and saves the checkpoint around a run, and does what follows the destination's commit.
//! - `execute`: runs a plan.

mod commit;
mod definition;
pub(crate) mod document;
pub(crate) mod execute;
mod plan;
mod rows;
mod schema;

use commit::CommitCoordinator;
pub(crate) use definition::{
    ActionTable, Conversion, Definition, DefinitionPatch, Editor, FieldMapping, Lookup, LookupSide, Mask, ParentLink,
    PendingEdit, SchemaChangePolicy, SortDirection, TableOverride, TableSelection, Transfer, TransferFilter,
    TransferInput, TransferOrder, TransferOrderField, TransferPatch, TransferSnapshot, TransferSorter, TransferStatus,
    TransferType, Transfers, Tree, TreeMember, TriggerPoint, comments, groups,
};
