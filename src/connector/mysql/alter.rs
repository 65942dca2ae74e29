//! Alters tables. `MODIFY COLUMN` replaces a column's whole definition, so the present one is edited, which keeps its
//! default, its collation and its comment.

use mysql_async::prelude::Queryable;

use super::create::use_native_json;
use super::dialect::DIALECT;
use super::driver::Connection;
use super::errors::map_driver_error;
use super::types::{CHARSET_CLAUSE, UTC_COMMENT};
use crate::connector::sql::{self, ColumnConstraint};
use crate::connector::{ColumnChange, TableAlteration};
use crate::data::Column;
use crate::error::{Error, Result};

/// Applies all changes in one statement, which commits implicitly.
pub async fn alter_table(connection: &mut Connection, alteration: &TableAlteration) -> Result<()> {
    if alteration.changes.is_empty() {
        return Ok(());
    }
    let table = sql::quote_table(DIALECT, &alteration.before.name);
    connection.conn.query_drop("SET sql_quote_show_create = 1").await.map_err(map_driver_error)?;
    let rows = connection.query::<(String, String)>(&format!("SHOW CREATE TABLE {table}")).await?;
    let create_table: String = rows.into_iter().map(|(_, statement)| statement).collect();
    let mut actions = Vec::new();
    for (before, after) in alteration.before.columns.iter().zip(&alteration.after.columns) {
        if before != after {
            actions.push(format!("MODIFY COLUMN {}", edit_definition(&create_table, before, after)?));
        }
    }
    for change in &alteration.changes {
        if let ColumnChange::Add(column) = change {
            let mut column = column.clone();
            use_native_json(connection, &mut column);
            let definition = sql::build_column_definition(DIALECT, &column, ColumnConstraint::Nullable)?;
            actions.push(format!("ADD COLUMN {definition}"));
        }
    }
    connection.conn.query_drop(format!("ALTER TABLE {table} {}", actions.join(", "))).await.map_err(map_driver_error)
}

/// Finds the definition of the column `before` in `create_table`, and gives it the type and the nullability of `after`.
fn edit_definition(create_table: &str, before: &Column, after: &Column) -> Result<String> {
    let describe_changed_column =
        || Error::failed(format!("The column \"{}\" has changed since it was described. Try again.", before.name));
    let name = sql::quote_identifier(DIALECT, &before.name);
    let prefix = format!("  {name} ");
    let line = create_table.lines().find_map(|line| line.strip_prefix(&prefix)).ok_or_else(describe_changed_column)?;
    let definition = line.strip_suffix(',').unwrap_or(line);
    // The labels of an enum may contain any text, so the attributes start after the type.
    let old_type = strip_attributes(&before.native_type);
    let (mut column_type, attributes) = match definition.strip_prefix(old_type) {
        Some(attributes) => (old_type, attributes),
        None if before.native_type == after.native_type => ("", definition),
        None => return Err(describe_changed_column()),
    };
    if before.native_type != after.native_type {
        column_type = strip_attributes(&after.native_type);
    }
    let allows_nulls = after.nullable && !before.nullable;
    let attributes = if allows_nulls { attributes.replacen(" NOT NULL", " NULL", 1) } else { attributes.into() };
    Ok(format!("{name} {column_type}{attributes}"))
}

fn strip_attributes(native_type: &str) -> &str {
    let native_type = native_type.strip_suffix(UTC_COMMENT).unwrap_or(native_type);
    native_type.rsplit_once(CHARSET_CLAUSE).map_or(native_type, |(column_type, _)| column_type)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::DataType;

    #[test]
    fn the_default_and_the_comment_are_kept() {
        let create_table =
            "CREATE TABLE `t` (\n  `at` datetime(3) NOT NULL DEFAULT '2020-01-01' COMMENT 'UTC',\n  `b` int\n)";
        let native_type = format!("datetime(3){UTC_COMMENT}");
        let before = Column { nullable: false, native_type, ..Column::new("at", DataType::Instant(3)) };
        let after = Column { native_type: format!("datetime(6){UTC_COMMENT}"), ..Column::new("at", DataType::INSTANT) };
        let definition = edit_definition(create_table, &before, &after).unwrap();
        assert_eq!(definition, "`at` datetime(6) NULL DEFAULT '2020-01-01' COMMENT 'UTC'");
    }
}
