//! One record: its row layout, and pure functions on such rows. Nothing here does I/O.

pub(crate) mod csv_origin;
pub(super) mod declared_values;
pub(crate) mod draft;
pub(crate) mod inserted_state;
pub(crate) mod layout;
pub(super) mod model;
pub(crate) mod undeclared;
pub(crate) mod validation;
