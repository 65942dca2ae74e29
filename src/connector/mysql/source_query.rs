//! Describes a user's query from the metadata of its prepared statement.

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;

use super::driver::Connection;
use super::errors::{map_driver_error, map_select_error};
use super::{catalog, types};
use crate::connector::{Table, TableName, sql};
use crate::data::{Column, DataType, DatabaseKind};
use crate::error::Result;

const BINARY_CHARSET_ID: u16 = 63;

/// See `Connector::describe_query`.
pub async fn describe_query(connection: &mut Connection, name: &str, query: &str) -> Result<Table> {
    let (parameter_count, result_columns) = prepare_statement(connection, query).await?;
    let column_names: Vec<_> = result_columns.iter().map(|column| column.name_str().into_owned()).collect();
    sql::check_distinct_names(&column_names)?;
    let (_, wrapped_columns) = prepare_statement(connection, &sql::build_wrapped_query(query)).await?;

    let origins: Vec<_> = result_columns.iter().map(find_origin_table).collect();
    let origin_names: Vec<_> = origins.iter().flatten().cloned().collect();
    let origin_tables = catalog::read_tables(connection, &origin_names).await?;
    let mut columns = Vec::new();
    for ((wrapped_column, result_column), origin) in wrapped_columns.iter().zip(&result_columns).zip(&origins) {
        let origin_table = origin.as_ref().and_then(|name| origin_tables.get(name));
        let origin_column = origin_table.and_then(|table| table.get_column(&result_column.org_name_str()).ok());
        columns.push(describe_column(wrapped_column, origin_column));
    }
    sql::build_query_table(name, query, parameter_count, columns)
}

/// Returns the number of parameters and the result columns. The statement is closed, so that no cache keeps them.
async fn prepare_statement(connection: &mut Connection, query: &str) -> Result<(usize, Vec<mysql_async::Column>)> {
    // The library would replace each `:name` with a parameter, which also counts as one here.
    let statement = connection.conn.prep(query).await.map_err(|error| sql::map_query_error(map_select_error(error)))?;
    let description = (usize::from(statement.num_params()), statement.columns().to_vec());
    connection.conn.close(statement).await.map_err(map_driver_error)?;
    Ok(description)
}

fn find_origin_table(column: &mysql_async::Column) -> Option<TableName> {
    let name = TableName { schema: Some(column.schema_str().into_owned()), name: column.org_table_str().into_owned() };
    (!column.schema_ref().is_empty() && !name.name.is_empty()).then_some(name)
}

/// The protocol omits enum labels, and the comments that mark instants and JSON. `origin` has them, for a column that
/// the query passes through.
fn describe_column(column: &mysql_async::Column, origin: Option<&Column>) -> Column {
    let name = column.name_str().into_owned();
    let native_type = format_native_type(column);
    let data_type = types::parse_type(&native_type);
    let matching_origin = origin.filter(|origin| match (origin.data_type, data_type) {
        (DataType::Instant(origin_precision), DataType::Timestamp(precision)) => origin_precision == precision,
        (DataType::Json | DataType::Uuid | DataType::Text { .. }, DataType::Text { .. }) => true,
        (origin_type, _) => origin_type == data_type,
    });
    match matching_origin {
        Some(origin) => Column { name, nullable: true, computed: false, has_default: false, ..origin.clone() },
        None => Column {
            subtype: types::parse_subtype(&native_type),
            native_type,
            dialect: Some(DatabaseKind::MySql),
            ..Column::new(name, data_type)
        },
    }
}

/// A native type that stores every value of `column`.
fn format_native_type(column: &mysql_async::Column) -> String {
    use ColumnType::*;
    let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let time_precision = column.decimals().min(6);
    match column.column_type() {
        MYSQL_TYPE_LONGLONG if is_unsigned => "bigint unsigned".into(),
        MYSQL_TYPE_LONG if !is_unsigned => "int".into(),
        MYSQL_TYPE_LONGLONG | MYSQL_TYPE_LONG => "bigint".into(),
        MYSQL_TYPE_SHORT if is_unsigned => "int".into(),
        MYSQL_TYPE_INT24 => "int".into(),
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT => "smallint".into(),
        MYSQL_TYPE_YEAR => "year".into(),
        MYSQL_TYPE_BIT => format!("bit({})", column.column_length()),
        MYSQL_TYPE_FLOAT => "float".into(),
        MYSQL_TYPE_DOUBLE => "double".into(),
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            let scale = u32::from(column.decimals());
            // The length includes the decimal point and the sign.
            let precision = column.column_length().saturating_sub(u32::from(scale > 0) + u32::from(!is_unsigned));
            if scale > u32::from(types::WIDEST_DECIMAL.scale) || precision > u32::from(types::WIDEST_DECIMAL.precision)
            {
                types::format_type(DataType::DECIMAL)
            } else {
                format!("decimal({},{scale})", precision.max(scale).max(1))
            }
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date".into(),
        MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => format!("time({time_precision})"),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => format!("datetime({time_precision})"),
        MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => types::format_type(DataType::Instant(time_precision)),
        MYSQL_TYPE_JSON => "json".into(),
        MYSQL_TYPE_NULL => "longtext".into(),
        _ if column.character_set() == BINARY_CHARSET_ID => "longblob".into(),
        _ => "longtext".into(),
    }
}
