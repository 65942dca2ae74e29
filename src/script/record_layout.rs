//! The index of each cell in the row of an integration table's record. Workers read such rows undecoded.

pub const ID: usize = 0;
pub const CREATE_TS: usize = 1;
pub const PAYLOAD: usize = 2;
pub const ERROR: usize = 3;
pub const LOG: usize = 4;
pub const UPDATE_TS: usize = 5;
/// A JSON object of the fields that the table does not declare, or null.
pub const UNDECLARED: usize = 6;
/// The step and the record that this record was derived from, or the parse options of a CSV upload, or null.
pub const ORIGIN: usize = 7;
/// The record's fields before its steps ran.
pub const INSERTED: usize = 8;
/// The declared fields follow the built-in columns.
pub const FIRST_FIELD: usize = 9;
