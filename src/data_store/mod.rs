//! Data stores: their definitions and encrypted secrets in the catalog, and the clients that connect to them.

mod address;
mod client;
mod definition;
mod input;
mod inspection;
mod registry;

pub(crate) use address::is_credential_scope_setting;
pub use client::StoreClient;
pub use definition::DataStore;
pub use input::DataStoreInput;
pub(crate) use input::has_password;
pub use inspection::preview_rows;
pub use registry::{DataStoreRegistry, TABLES_STORE_NAME, is_tables_store};
