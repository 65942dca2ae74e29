//! Sorts updates so that each comes after the update that releases the unique value which it takes.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::connector::Constraints;
use crate::data::{Cell, Row};
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool, sort_rows};
use crate::transfer::execute::layout::UpdateRow;
use crate::transfer::execute::write::constraints::list_unique_key_indices;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{for_each_row, get_cell};

/// Sorting takes about 100 bytes of memory for each row and unique key.
const MAX_SORTED_ROWS: u64 = 200_000;

/// Values are matched by their bytes. Where a collation or an expression matches more, later rounds make up for it.
pub async fn sort_updates(node: &PlanNode, constraints: &Constraints, mut updates: Spool) -> Result<Spool> {
    if !(2..=MAX_SORTED_ROWS).contains(&updates.len()) {
        return Ok(updates);
    }
    let indices_by_key: Vec<_> = constraints.unique_keys.iter().map(|key| list_unique_key_indices(node, key)).collect();
    let mut holders = HashMap::default();
    let mut taken_values = Vec::new();
    for_each_row(&mut updates, |row| {
        let old_row = UpdateRow::new(row).old_row();
        let mut taken = Vec::new();
        for (seed, field_indices) in (0..).zip(&indices_by_key) {
            let old_value = hash_fields(old_row, old_row, field_indices, seed);
            let new_value = hash_fields(row, old_row, field_indices, seed);
            if old_value != new_value {
                holders.insert(old_value, taken_values.len());
                taken.push(new_value);
            }
        }
        taken_values.push(taken);
        Ok(())
    })?;
    let ranks = rank_rows(taken_values, &holders);
    let mut row_index = 0;
    let write_rank = move |_: Row<'_>, out: &mut Vec<u8>| {
        out.extend_from_slice(&ranks[row_index].to_be_bytes());
        row_index += 1;
    };
    collect_into_spool(sort_rows(updates.stream()?, write_rank).await?).await
}

/// Ranks each row after the rows that hold one of its `taken_values`, by a depth-first search. `holders` maps a value
/// to the index of the row that releases it. A cycle is cut where the search enters it.
fn rank_rows(mut taken_values: Vec<Vec<u64>>, holders: &HashMap<u64, usize>) -> Vec<u64> {
    let mut ranks = vec![0; taken_values.len()];
    let mut is_visited = vec![false; taken_values.len()];
    let mut next_rank = 0;
    for start in 0..taken_values.len() {
        if std::mem::replace(&mut is_visited[start], true) {
            continue;
        }
        let mut path = vec![start];
        while let Some(&index) = path.last() {
            let Some(value) = taken_values[index].pop() else {
                ranks[index] = next_rank;
                next_rank += 1;
                path.pop();
                continue;
            };
            if let Some(&holder) = holders.get(&value)
                && !std::mem::replace(&mut is_visited[holder], true)
            {
                path.push(holder);
            }
        }
    }
    ranks
}

/// An absent cell of `row` stands for that of `old_row`.
fn hash_fields(row: Row<'_>, old_row: Row<'_>, field_indices: &[usize], seed: u64) -> u64 {
    let mut bytes = Vec::new();
    for &index in field_indices {
        match get_cell(row, index) {
            Cell::Absent => get_cell(old_row, index).write(&mut bytes),
            cell => cell.write(&mut bytes),
        }
    }
    xxh3_64_with_seed(&bytes, seed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Row `i` releases the value `i`, and takes the value at `i` of `new_values`.
    fn rank_updates(new_values: &[u64]) -> Vec<u64> {
        let holders = (0..new_values.len()).map(|index| (index as u64, index)).collect();
        rank_rows(new_values.iter().map(|value| vec![*value]).collect(), &holders)
    }

    #[test]
    fn chain_starts_at_the_free_value() {
        assert_eq!(rank_updates(&[2, 9, 1]), [2, 0, 1]);
    }

    #[test]
    fn cycle_gets_distinct_ranks() {
        assert_eq!(rank_updates(&[1, 2, 0]), [2, 1, 0]);
    }
}
