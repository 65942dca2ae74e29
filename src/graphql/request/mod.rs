//! Parses a request and checks it against the limits, before any resolver runs.

mod analysis;
mod json;
mod persisted;
mod query;
mod size_limits;
mod variables;

pub(crate) use json::{RawRequest, RequestText};
pub(super) use persisted::PersistedQueries;
pub(super) use query::{ParsedQuery, add_boolean_defaults, require_one_root_field, require_variables};
pub(super) use variables::{MeasuredVariables, parse_value};
