//! Reads and writes configurations and named resources on behalf of a caller, with the checks of scopes and versions.

mod configurations;
mod document;
mod edit;
mod lock;
mod resources;
mod save;

pub(crate) use configurations::delete_configurations;
pub use configurations::{ConfigurationKey, ConfigurationService};
pub use document::{ExtractDocument, apply_document, export_document};
pub use resources::ResourceService;
pub(crate) use resources::delete_resources;
