//! Turns an action table, which is a change log that the source maintains, into `TableInput::Changes`.
//!
//! The latest action for each key says whether the row was deleted. If not, the row is synced as the source has it
//! now, so that an action which is read twice, or late, does no harm.

use std::cmp::Ordering;

use futures::TryStreamExt;

use super::TableInput;
use crate::checkpoint::{Cursor, DeduplicationSet};
use crate::connector::{Reader, Select};
use crate::data::{BatchBuilder, Cell, Column, Converter, Rounding, Row};
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::execute::layout::{RowError, Sentinel};
use crate::transfer::execute::reporter::{Rejection, RunReporter};
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{Key, RootTag, filter_rows, get_cell, read_by_keys, read_rows, write_row};

pub struct ActionReader<'a> {
    pub root: &'a PlanNode,
    /// Selects `ActionRow`s.
    pub select: &'a Select,
    /// The columns of the root's source table that the action table lists.
    pub source_key: &'a [Column],
    pub cursor: &'a Cursor,
    pub reporter: &'a RunReporter<'a>,
}

/// A row of the action table: `[key cells..., counter, action]`.
#[derive(Clone, Copy)]
struct ActionRow<'a> {
    row: Row<'a>,
    columns: &'a [Column],
}

#[derive(PartialEq)]
enum Action {
    Upsert,
    Delete,
}

impl<'a> ActionRow<'a> {
    fn counter(self) -> Cell<'a> {
        get_cell(self.row, self.columns.len() - 2)
    }

    /// Returns None for an unknown action.
    fn parse_action(self) -> Option<Action> {
        let index = self.columns.len() - 1;
        let text = get_cell(self.row, index).decode(self.columns[index].data_type).to_string();
        match text.trim().to_lowercase().as_str() {
            "add" | "update" | "updateadd" => Some(Action::Upsert),
            "delete" => Some(Action::Delete),
            _ => None,
        }
    }
}

impl ActionReader<'_> {
    /// Reads the actions past the cursor that are not in `seen_actions`, and the source rows that they name.
    pub async fn read_changes(
        &self,
        source: &mut dyn Reader,
        seen_actions: &mut DeduplicationSet,
    ) -> Result<TableInput> {
        let mut actions = self.read_latest_actions(source, seen_actions).await?;
        let source_select = &self.root.mapping.select;
        let mut source_columns = Vec::new();
        for column in self.source_key {
            source_columns.push((Column::find_index(&source_select.columns, &column.name)?, column));
        }
        let (action_key, source_key) = Key::pair(self.list_key_columns(), source_columns);
        let source_rows = read_by_keys(source, source_select, self.source_key, &mut actions, &action_key).await?;
        let source_rows = source_key.build_index(source_rows).await?;

        let key_converters = self.build_key_converters();
        let mut deleted_keys = Spool::default();
        let mut scratch = BatchBuilder::default();
        let rows = source_rows.join(actions.stream()?, action_key.to_writer(), |row, source_rows, out| {
            let action = ActionRow { row, columns: &self.select.columns };
            if action.parse_action() == Some(Action::Upsert) && source_rows.clone().next().is_some() {
                for source_row in source_rows {
                    write_row(source_row.cells().chain([action.counter()]), out);
                }
            } else if let Some(converters) = &key_converters {
                deleted_keys.push_row(write_deleted_key(row, converters, &mut scratch))?;
            }
            Ok(())
        });
        let rows = collect_into_spool(rows).await?;
        Ok(TableInput::Changes { rows, deleted_keys })
    }

    fn list_key_columns(&self) -> Vec<(usize, &Column)> {
        self.select.columns.iter().enumerate().take(self.source_key.len()).collect()
    }

    /// Returns, for each column that the key mapping reads, its index in an action and a converter from there, or None
    /// if the action table lacks it. There is no key mapping without `delete`.
    fn build_key_converters(&self) -> Option<Vec<Option<(usize, Converter)>>> {
        let build_converter = |column: &Column| {
            let index = self.source_key.iter().position(|key_column| key_column.name == column.name)?;
            Some((index, Converter::new(&self.select.columns[index], column, Rounding::Never)))
        };
        Some(self.root.key_mapping.as_ref()?.select.columns.iter().map(build_converter).collect())
    }

    /// Returns the `ActionRow` with the highest counter for each key.
    async fn read_latest_actions(&self, source: &mut dyn Reader, seen_actions: &mut DeduplicationSet) -> Result<Spool> {
        let key = Key::new(self.list_key_columns());
        let select = self.select.clone().filter(self.cursor.build_condition());
        let counter_index = self.source_key.len();
        let actions = seen_actions.filter_new_rows(read_rows(source, &select), self.cursor, counter_index);
        let index = key.build_index(filter_rows(actions, |row| self.check_action(row, &key))).await?;

        let mut latest_actions = Spool::default();
        let mut partitions = index.into_partitions();
        while let Some(actions) = partitions.try_next().await? {
            for group in 0..actions.group_count() {
                if let Some(latest) =
                    actions.get_group_rows(group).max_by(|left, right| self.compare_counters(*left, *right))
                {
                    latest_actions.push_row(latest)?;
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(latest_actions)
    }

    fn compare_counters(&self, left: Row<'_>, right: Row<'_>) -> Ordering {
        let columns = &self.select.columns;
        let left = self.cursor.decode_value(ActionRow { row: left, columns }.counter());
        let right = self.cursor.decode_value(ActionRow { row: right, columns }.counter());
        left.compare(&right).unwrap_or(Ordering::Equal)
    }

    /// Returns whether the action in `row` can be applied, and rejects it if not.
    fn check_action(&self, row: Row<'_>, key: &Key) -> Result<bool> {
        let action = ActionRow { row, columns: &self.select.columns };
        let message = if !key.is_non_null_and_valid(row) {
            "The action's key is null or cannot be read."
        } else if action.parse_action().is_none() {
            "The action is not add, update, updateadd or delete."
        } else {
            return Ok(true);
        };
        let mut scratch = BatchBuilder::default();
        let tag = Some(RootTag::build(action.counter(), None, &mut scratch));
        let rejection = Rejection::new(RowError::new(message), row.to_api_json(&self.select.columns));
        self.reporter.reject_row(self.root.transfer_index, Rejection { tag, ..rejection })?;
        Ok(false)
    }
}

/// Returns the work row of the key mapping for a deleted row. The action has only the source key, so a destination key
/// that needs another column is unknown.
fn write_deleted_key<'a>(
    action: Row<'_>,
    converters: &[Option<(usize, Converter)>],
    scratch: &'a mut BatchBuilder,
) -> Row<'a> {
    scratch.clear();
    for converter in converters {
        let is_converted = match converter {
            Some((index, converter)) => converter.convert_into(get_cell(action, *index), scratch).is_ok(),
            None => false,
        };
        if !is_converted {
            scratch.push_cell(Sentinel::UNKNOWN);
        }
    }
    scratch.end_row()
}
