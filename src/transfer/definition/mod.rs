//! The definitions of transfers: their model, how they are edited and stored, and the in-memory index of all of them.

mod attributes;
pub mod comments;
mod copy;
mod editor;
pub mod groups;
mod input;
mod listing;
mod mapping;
mod model;
mod preview;
mod queries;
mod replace;
mod repository;
mod revisions;
mod scopes;
mod selection;
mod snapshot;
mod sorting;
mod stored;
mod tree;

pub use attributes::{Definition, DefinitionPatch, SchemaChangePolicy, TransferStatus};
pub use editor::Editor;
pub(super) use editor::{ParentRelation, build_count_error, build_depth_error};
pub use input::{TransferInput, TransferPatch};
pub use listing::{TransferFilter, TreeMember};
pub use mapping::{ActionTable, Conversion, FieldMapping, Lookup, LookupSide, Mask, ParentLink, TriggerPoint};
pub(super) use model::get_checkpoint_owner;
pub use model::{Transfer, TransferType};
pub use preview::PendingEdit;
pub use repository::Transfers;
pub use selection::{TableOverride, TableSelection};
pub use snapshot::TransferSnapshot;
pub use sorting::{SortDirection, TransferOrder, TransferOrderField, TransferSorter};
pub use tree::Tree;
