//! Self links: fields that are translated through the transfer's own link storage, such as an employee's manager.
//!
//! The row that such a field refers to may get its key only in this run. Until then the field holds an unresolved
//! link (see `Sentinel`), which `write::reorder` resolves.

use crate::checkpoint::links::is_moved;
use crate::connector::{Reader, Select};
use crate::data::{BatchBuilder, BatchStream, Column, DataType, Row, fold_case};
use crate::error::Result;
use crate::operator::{HashJoinBuilder, Spool, collect_into_spool};
use crate::transfer::execute::layout::Sentinel;
use crate::transfer::execute::link_storages::{LinkStorages, get_linked_value};
use crate::transfer::plan::{MappingStep, PlanNode};
use crate::transfer::rows::{Key, for_each_row, read_by_keys, write_row};

/// Returns the index of the field that `step` fills, if that field is a self link.
pub fn find_self_link_index(node: &PlanNode, step: &MappingStep) -> Option<usize> {
    let MappingStep::TranslateKey { storage, field_name, .. } = step else { return None };
    let fills_field = |step: &&MappingStep| matches!(step, MappingStep::TranslateKey { field_name: other, .. } if other == field_name);
    // A field with a second step is also part of the row's own source key, which must be known at once.
    let is_self_link = fold_case(storage) == fold_case(node.link_storage.as_ref()?)
        && node.mapping.key.len() == 1
        && node.mapping.steps.iter().filter(fills_field).count() == 1;
    if !is_self_link {
        return None;
    }
    node.mapping.fields.iter().position(|field| field.column.name == *field_name)
}

pub fn list_self_link_indices(node: &PlanNode) -> Vec<usize> {
    node.mapping.steps.iter().filter_map(|step| find_self_link_index(node, step)).collect()
}

/// Appends the destination key that is linked to `value_key`, or an unresolved link if there is no such link or its
/// destination row no longer exists.
pub async fn append_self_link<'a>(
    node: &PlanNode,
    rows: &mut Spool,
    destination: &mut dyn Reader,
    links: &mut LinkStorages<'_>,
    value_key: &'a Key,
    field_name: &str,
) -> Result<BatchStream<'a>> {
    let storage = node.transfer.get_link_storage();
    let mut index = links.index_by_source_key(storage, Some(&mut *rows), value_key).await?;
    if node.definition().r#move {
        add_source_keys(node, rows, &mut index)?;
    }
    let mut appended_index = 0;
    let translated = index.join(rows.stream()?, value_key.to_writer(), |row, matches, out| {
        appended_index = row.cells().count();
        let is_in_source = matches.clone().any(is_source_key_entry);
        // A new row under the key of a moved one gets its own link in this run.
        let link = matches
            .filter(|entry| !is_source_key_entry(*entry))
            .last()
            .filter(|link| !(is_in_source && is_moved(*link)));
        match value_key.find_null_or_invalid_cell(row).or_else(|| get_linked_value(link, storage, field_name).ok()) {
            Some(cell) => {
                write_row(row.cells().chain([cell]), out);
            }
            None => write_unresolved_link(row, appended_index, value_key, out),
        }
        Ok(())
    });
    let mut translated = collect_into_spool(translated).await?;
    if node.starts_empty() {
        return translated.stream();
    }

    let select = Select::new(&node.destination_table, node.get_key_columns());
    let untyped_column = Column::new("", DataType::Any);
    let (linked_key, destination_key) =
        Key::pair(vec![(appended_index, &untyped_column)], vec![(0, &select.columns[0])]);
    let existing_keys = read_by_keys(destination, &select, &select.columns, &mut translated, &linked_key).await?;
    let existing_keys = destination_key.build_index(existing_keys).await?;
    Ok(existing_keys.join(translated.stream()?, linked_key.to_writer(), move |row, mut matches, out| {
        if matches.next().is_none() && linked_key.is_non_null_and_valid(row) {
            write_unresolved_link(row, appended_index, value_key, out);
        } else {
            out.push_row(row);
        }
        Ok(())
    }))
}

/// Adds an empty entry to `index` under the source key of each of `rows`.
fn add_source_keys(node: &PlanNode, rows: &mut Spool, index: &mut HashJoinBuilder) -> Result<()> {
    let mut key_buffer = Vec::new();
    for step in &node.mapping.steps {
        if let MappingStep::FindLink { source_key, .. } = step {
            for_each_row(rows, |row| index.push(source_key.encode(row, &mut key_buffer), Row::new(&[])))?;
        }
    }
    Ok(())
}

fn is_source_key_entry(entry: Row<'_>) -> bool {
    entry.bytes().is_empty()
}

/// Writes the cells of `row` before `link_index`, and then an unresolved link.
fn write_unresolved_link(row: Row<'_>, link_index: usize, value_key: &Key, out: &mut BatchBuilder) {
    let link = Sentinel::from_unresolved_link(value_key.encode(row, &mut Vec::new()));
    write_row(row.cells().take(link_index).chain([link.as_cell()]), out);
}
