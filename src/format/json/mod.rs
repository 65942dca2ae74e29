//! JSON Lines and JSON arrays. Both are split into records as text, so that numbers keep every digit and only one
//! record is in memory.

mod array;
mod encoder;
mod lines;
mod syntax;
mod table;

pub use array::JsonArray;
pub use lines::JsonLines;
pub use table::visit_properties;
