//! A source key that has changed only its case, in a destination column that ignores case.
//!
//! The engine compares keys by bytes, so it takes such a row for a new one, and the destination rejects the insert as a
//! duplicate. Looking for this in every run would cost a scan of the table. So only after a rejected insert does the run
//! check, and repeat its transaction as a full compare, which shows whether the source still has the old key. If not,
//! the destination row gets the new key and is updated like any other.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::statement::try_update_columns;
use crate::connector::{Reader, Writer};
use crate::data::{BatchBuilder, DataType, Row, Value};
use crate::error::Result;
use crate::operator::{GroupRows, HashJoinBuilder, Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::diff::{Changes, RetainedKeys};
use crate::transfer::execute::layout::UpdateRow;
use crate::transfer::execute::outcomes::RejectedRows;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{
    Key, append_rows, count_batch_rows, for_each_row, index_keys, read_rows, write_scratch_row,
};

/// The key of a table, compared as the destination's unique key compares it.
struct CaseInsensitiveKey<'a> {
    key: &'a Key,
    /// For each part of `key`.
    ignores_case: Vec<bool>,
}

impl<'a> CaseInsensitiveKey<'a> {
    /// Returns None unless the destination admits only one of two keys that differ in case.
    async fn load(table: TableContext<'a>, destination: &mut dyn Reader) -> Result<Option<Self>> {
        if !table.supports_key_case_update() {
            return Ok(None);
        }
        let key_columns = table.node.get_key_columns();
        let mut ignores_case = Vec::new();
        for column in &key_columns {
            let is_text = matches!(column.data_type, DataType::Text { .. });
            ignores_case
                .push(is_text && destination.is_case_insensitive(&table.node.destination_table.name, column).await?);
        }
        if !ignores_case.contains(&true) {
            return Ok(None);
        }
        let constraints = table.get_constraints(destination).await?;
        let is_key_column = |name: &String| key_columns.iter().any(|column| column.name == *name);
        let is_unique = constraints.unique_keys.iter().any(|unique_key| unique_key.columns.iter().all(is_key_column));
        Ok(is_unique.then_some(Self { key: &table.node.mapping.key, ignores_case }))
    }

    /// Only ASCII letters are folded, since SQLite's `NOCASE` keeps `é` and `É` distinct.
    fn write_folded(&self, row: Row<'_>, out: &mut Vec<u8>) {
        for (value, &ignores_case) in self.key.values(row).zip(&self.ignores_case) {
            match value {
                Value::Text(text) if ignores_case => Value::text(text.to_ascii_lowercase()).write_canonical_key(out),
                value => value.write_canonical_key(out),
            }
        }
    }

    async fn build_index(&self, rows: &mut Spool) -> Result<HashJoinBuilder> {
        HashJoinBuilder::from_stream(rows.stream()?, |row, out| self.write_folded(row, out)).await
    }

    /// Returns the first of `matches`, which have the folded key of `row`, whose key is not exactly that of `row`.
    fn find_case_variant<'r>(&self, row: Row<'_>, mut matches: GroupRows<'r>) -> Option<Row<'r>> {
        matches.find(|other| self.key.encode(*other, &mut Vec::new()) != self.key.encode(row, &mut Vec::new()))
    }
}

/// Whether one of `inserts` is among `rejected_rows`, and the destination has its key in another case.
pub fn has_case_variants<'a>(
    table: TableContext<'a>,
    destination: &'a mut dyn Reader,
    inserts: &'a mut Spool,
    rejected_rows: &'a mut RejectedRows,
) -> BoxFuture<'a, Result<bool>> {
    async move {
        let exact_key = &table.node.mapping.key;
        let rejected_keys = index_keys(&mut rejected_rows.rows, exact_key.to_writer())?;
        let mut inserts = collect_into_spool(rejected_keys.semi_join(inserts.stream()?, exact_key.to_writer())).await?;
        if inserts.is_empty() {
            return Ok(false);
        }
        let Some(key) = CaseInsensitiveKey::load(table, destination).await? else { return Ok(false) };
        let index = key.build_index(&mut inserts).await?;
        let rows = read_rows(destination, &table.select_destination_rows());
        let variants = index.join(
            rows,
            |row, out| key.write_folded(row, out),
            |row, inserts, out| {
                if key.find_case_variant(row, inserts).is_some() {
                    out.push_row(row);
                }
                Ok(())
            },
        );
        Ok(count_batch_rows(variants).await? > 0)
    }
    .boxed()
}

/// Gives each missing row the key of the insert that differs from it only in case, and turns that insert into an update.
/// Returns those destination rows as they were. Changes nothing if the destination rejects one of the new keys.
pub fn update_key_case<'a>(
    table: TableContext<'a>,
    writer: &'a mut dyn Writer,
    changes: &'a mut Changes,
    rejected_rows: &'a mut RejectedRows,
) -> BoxFuture<'a, Result<Spool>> {
    async move {
        let Some(missing_rows) = &mut changes.missing_rows else { return Ok(Spool::default()) };
        let Some(folded_key) = CaseInsensitiveKey::load(table, writer).await? else { return Ok(Spool::default()) };
        let key = folded_key.key;
        // The source still has the key of a rejected row, and any key if that cannot be read.
        let mut rejected_keys = RetainedKeys::default();
        for_each_row(&mut rejected_rows.rows, |row| rejected_keys.add(row, key))?;
        if rejected_keys.has_invalid_key || table.attempt.get_delete_suppression_cause().is_some() {
            return Ok(Spool::default());
        }
        let candidates = rejected_keys.index.anti_join(missing_rows.stream()?, key.to_writer());
        let index = folded_key.build_index(&mut changes.writes.inserts).await?;
        let updates = index.join(
            candidates,
            |row, out| folded_key.write_folded(row, out),
            |old_row, inserts, out| {
                if let Some(new_row) = folded_key.find_case_variant(old_row, inserts) {
                    UpdateRow::write(new_row, old_row, out);
                }
                Ok(())
            },
        );
        let mut updates = collect_into_spool(updates).await?;

        let mut old_rows = Spool::default();
        let mut key_pairs = Spool::default();
        let mut scratch = BatchBuilder::default();
        for_each_row(&mut updates, |row| {
            let old_row = UpdateRow::new(row).old_row();
            old_rows.push_row(old_row)?;
            key_pairs.push_row(write_scratch_row(key.cells(old_row).chain(key.cells(row)), &mut scratch))
        })?;
        if updates.is_empty()
            || !try_update_columns(writer, table.node, &table.node.get_key_columns(), &mut key_pairs).await?
        {
            return Ok(Spool::default());
        }
        *missing_rows = remove_by_key(key, missing_rows, &mut old_rows).await?;
        changes.writes.inserts = remove_by_key(key, &mut changes.writes.inserts, &mut updates).await?;
        append_rows(&mut changes.writes.updates, &mut updates)?;
        Ok(old_rows)
    }
    .boxed()
}

async fn remove_by_key(key: &Key, rows: &mut Spool, removed_rows: &mut Spool) -> Result<Spool> {
    collect_into_spool(index_keys(removed_rows, key.to_writer())?.anti_join(rows.stream()?, key.to_writer())).await
}

/// Call it once `table`, which has rekeyed rows, and its descendants are written. A rejected row may be a rekeyed one or
/// its child, which must stay as it was. So the transaction is then repeated with no key changed.
pub fn require_no_rejected_rows(table: TableContext<'_>) -> Result<()> {
    let has_rejected_rows = |node: &&PlanNode| table.reporter().get_counts(node.transfer_index).rejected.0 > 0;
    if table.node.list_subtree().iter().any(has_rejected_rows) {
        return Err(table.attempt.retry.abandon_key_case_update(&table.node.destination_table.name));
    }
    Ok(())
}
