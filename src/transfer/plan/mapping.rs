//! The compiled mapping from a source row to a destination row.
//!
//! A *work row* starts as the selected source columns. With `actions` the action's counter follows, and in a child the
//! cells of the parent row. Each `MappingStep` appends cells. Finally each `MappedField` converts one cell.

use super::destination_lookup::DestinationLookup;
use super::replacement::Replacement;
use crate::connector::Select;
use crate::data::{Column, Converter};
use crate::script::Script;
use crate::transfer::rows::{Key, ParentRow};

/// Each `_index` is that of a cell in a work row.
pub struct MappingPlan {
    pub select: Select,
    /// The number of selected columns, without a file's line number.
    pub table_column_count: usize,
    /// For each of those columns, the field that copies it byte for byte. Empty if a mapped row keeps its whole
    /// source row.
    pub passthrough_field_indices: Vec<Option<usize>>,
    pub steps: Vec<MappingStep>,
    pub fields: Vec<MappedField>,
    /// Applies to mapped rows and to rows of `PlanNode::destination_columns`.
    pub key: Key,
    /// The line number in a source file.
    pub line_index: Option<usize>,
    /// The first cell of the parent row.
    pub parent_row_index: Option<usize>,
    /// The value of the cursor field, or the action's counter.
    pub cursor_index: Option<usize>,
    /// The primary key in a work row of the root, if the tree has `move`.
    pub root_key: Option<Key>,
    /// The row's source key in the link storage. The linked destination key follows it.
    pub link_source_key_index: Option<usize>,
    /// Whether source rows are valid mapped rows as they are, and need no context.
    pub is_identity_mapping: bool,
}

impl MappingPlan {
    /// Whether an expression reads the parent's source row.
    pub fn reads_parent(&self) -> bool {
        let Some(parent_row_index) = self.parent_row_index else { return false };
        let parent_source_row = ScriptArgument::Cell(parent_row_index + ParentRow::SOURCE_ROW_INDEX);
        self.steps.iter().any(
            |step| matches!(step, MappingStep::Evaluate { arguments, .. } if arguments.contains(&parent_source_row)),
        )
    }
}

pub struct MappedField {
    pub column: Column,
    /// The cell that `converter` reads.
    pub work_row_index: usize,
    pub converter: Converter,
    pub is_key: bool,
    pub is_generated: bool,
    pub insert_only: bool,
    /// Whether the value may come from a source row, and not only from constants or the clock.
    pub reads_source: bool,
    /// Also set for a field that `destinationLinks` fill from a masked field of the parent.
    pub is_masked: bool,
    /// Whether the value can be `Cell::Absent`, which leaves the destination's value or default.
    pub may_be_absent: bool,
    /// Set if a gather computes the field.
    pub gather_index: Option<usize>,
}

/// `value_key` reads a work row, and `table_key` a row of `select`. `field_name` is for error messages.
pub enum MappingStep {
    /// Appends the rows of the gather with this index, as one cell.
    Gather(usize),
    /// Appends a cell for each of `field_names`.
    Evaluate { script: Script, arguments: Vec<ScriptArgument>, field_names: Vec<String> },
    /// Appends the result field of the matching row of a look-up table.
    Lookup { select: Select, value_key: Key, table_key: Key, field_name: String },
    /// Like `Lookup`, in a table of the destination.
    DestinationLookup(Box<DestinationLookup>),
    /// Appends the value after its conversions and its mask.
    Replace(Box<Replacement>),
    /// Appends the destination key that `storage` links to the value.
    TranslateKey { storage: String, value_key: Key, field_name: String },
    /// Appends each field's value in the text form that the destination would return after storing it.
    Normalize(Vec<MappedField>),
    /// Appends the row's source key as one cell, then the `key_width` cells of the linked destination key.
    FindLink { storage: Option<String>, source_key: Key, key_width: usize },
    /// Appends the key at `linked_key_index` or, for a row without a link, the key of the matching destination row.
    MatchByNaturalKey { select: Select, value_key: Key, table_key: Key, linked_key_index: usize },
}

/// The value that a script gets for one of its inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum ScriptArgument {
    /// The first `MappingPlan::table_column_count` cells of the work row.
    SourceRow,
    Cell(usize),
}
