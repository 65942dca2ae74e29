//! The columns of a record's row: the built-in columns, followed by the declared fields.

use async_graphql::InputType;
use smallvec::SmallVec;

use crate::data::{Cell, Column, Condition, DataType, FilterOperator, Row, Value, fold_case, is_same_name};
use crate::error::{Error, Result};
use crate::integration_table::field::{Field, FieldType};
pub(crate) use crate::script::record_layout::{
    CREATE_TS, ERROR, FIRST_FIELD, ID, INSERTED, LOG, ORIGIN, PAYLOAD, UNDECLARED, UPDATE_TS,
};

pub const RESERVED_PREFIX: &str = "_ferryline";
pub const PAYLOAD_NAME: &str = "source_payload";
pub const UPDATE_TS_NAME: &str = "update_ts";
pub const FALSE_CELL: Cell<'static> = Cell::Bytes(&[0]);
pub const TRUE_CELL: Cell<'static> = Cell::Bytes(&[1]);

const BUILT_IN_COLUMNS: [(&str, DataType); FIRST_FIELD] = [
    ("id", DataType::Int64),
    ("create_ts", DataType::INSTANT),
    (PAYLOAD_NAME, DataType::Json),
    ("error", DataType::Boolean),
    ("log", DataType::Json),
    // `build_columns` renames it to `UPDATE_TS_NAME`, unless a user's field has that name.
    ("_ferryline_update_ts", DataType::INSTANT),
    ("_ferryline_undeclared", DataType::Json),
    ("_ferryline_origin", DataType::TEXT),
    ("_ferryline_inserted", DataType::BINARY),
];

/// The cells of one record.
pub type Cells<'a> = SmallVec<Cell<'a>, 32>;

pub fn build_columns(fields: &[Field], has_update_ts_field: bool) -> Vec<Column> {
    let mut columns = Vec::with_capacity(FIRST_FIELD + fields.len());
    for (index, (name, data_type)) in BUILT_IN_COLUMNS.into_iter().enumerate() {
        let name = if index == UPDATE_TS && !has_update_ts_field { UPDATE_TS_NAME } else { name };
        let nullable = !matches!(index, ID | CREATE_TS | ERROR | UPDATE_TS);
        columns.push(Column { nullable, ..Column::new(name, data_type) });
    }
    columns.extend(fields.iter().map(Field::to_column));
    columns
}

/// `index` must be below `FIRST_FIELD` and not `UPDATE_TS`, so that the column is the same in every table.
pub fn get_built_in_column(index: usize) -> Column {
    build_columns(&[], false).swap_remove(index)
}

/// Returns a column that the SQL table has beside those of the row. During an update it holds the new cells of a record
/// as a nested row, until they have been applied. Otherwise it is null.
pub fn get_pending_column() -> Column {
    Column::new("_ferryline_pending", DataType::BINARY)
}

/// Converts the columns of a row to those that users see: without the internal columns, and with one of `DataType::Any`
/// for each undeclared field. A column that cannot be written is `computed`.
pub fn to_visible_columns(mut columns: Vec<Column>, undeclared_names: &[String]) -> Vec<Column> {
    for (index, column) in columns.iter_mut().enumerate() {
        column.computed = index <= UPDATE_TS && index != PAYLOAD;
        column.has_default = column.computed;
        column.native_type = FieldType::from_data_type(column.data_type).to_value().to_string();
    }
    columns.drain(UNDECLARED..FIRST_FIELD);
    let stored_column_count = columns.len();
    for name in undeclared_names {
        if !is_reserved_name(name) && !columns[..stored_column_count].iter().any(|column| column.name == *name) {
            columns.push(Column { computed: true, ..Column::new(name, DataType::Any) });
        }
    }
    columns
}

/// `column` is one of `to_visible_columns`.
pub fn is_undeclared_column(column: &Column) -> bool {
    column.data_type == DataType::Any
}

pub fn reads_undeclared_field(condition: &Condition) -> bool {
    condition.list_columns().into_iter().any(is_undeclared_column)
}

/// Whether `name` is reserved in every table.
pub fn is_reserved_name(name: &str) -> bool {
    name.starts_with(RESERVED_PREFIX) || BUILT_IN_COLUMNS.iter().any(|(built_in_name, _)| *built_in_name == name)
}

/// Whether `name` is reserved in the table of `columns`. This includes `update_ts`, unless that is a user's field.
pub fn is_reserved_in(columns: &[Column], name: &str) -> bool {
    is_reserved_name(name) || columns[UPDATE_TS].name == name
}

pub fn is_update_ts(name: &str) -> bool {
    fold_case(name) == UPDATE_TS_NAME
}

/// Returns the name of the declared field that matches `name` ignoring case, or else `name`.
pub fn resolve_field_name(columns: &[Column], name: &str) -> String {
    let declared = columns[FIRST_FIELD..].iter().find(|column| is_same_name(&column.name, name));
    declared.map_or(name, |column| &column.name).into()
}

/// `row` may be any row that starts with the id.
pub fn get_record_id(row: Row<'_>) -> Result<i64> {
    match row.cell(ID).decode(DataType::Int64) {
        Value::Int(id) => Ok(id),
        _ => Err(Error::internal("a record has no id")),
    }
}

pub fn has_error(row: Row<'_>) -> bool {
    row.cell(ERROR) == TRUE_CELL
}

pub fn build_id_condition(operator: FilterOperator, id: i64) -> Condition {
    Condition::compare(&get_built_in_column(ID), operator, Value::Int(id))
}

pub fn build_id_list_condition(id_column: &Column, ids: &[i64]) -> Condition {
    let values = ids.iter().copied().map(Value::Int).collect();
    Condition::Compare { column: id_column.clone(), operator: FilterOperator::In, values }
}

pub fn build_not_null_condition(column: &Column) -> Condition {
    Condition::Compare { column: column.clone(), operator: FilterOperator::IsNotNull, values: Vec::new() }
}
