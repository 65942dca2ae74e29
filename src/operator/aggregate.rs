//! Groups and aggregates rows for a source that cannot. The first groups are aggregated in a hash table as their rows
//! arrive. Once that exceeds the memory budget, the rows of further groups are sorted, and aggregated group by group.

use foldhash::HashMap;
use futures::TryStreamExt;

use super::DEFAULT_BUDGET_BYTES;
use super::accumulator::{Accumulator, Aggregate};
use super::sort::ExternalSorter;
use super::sort_key::write_identity_key;
use super::spool::Spool;
use crate::data::{BatchBuilder, BatchStream, Column, Row};
use crate::error::Result;

/// The estimated memory of a group's allocations and its slot in the hash table.
const GROUP_OVERHEAD_BYTES: usize = 200;

#[derive(Clone, Debug)]
pub struct Aggregation {
    /// The columns of the first cells of each input row.
    pub group_columns: Vec<Column>,
    /// Each with the index of its input cell, if it has an input column.
    pub aggregates: Vec<(Aggregate, Option<usize>)>,
    /// Whether an empty input without `group_columns` yields one row, as in SQL.
    pub emits_empty_total: bool,
}

/// Returns one row for each group, in no particular order: its group cells, then its aggregates.
pub async fn aggregate_rows(rows: BatchStream<'_>, aggregation: &Aggregation) -> Result<BatchStream<'static>> {
    aggregate_within_budget(rows, aggregation, DEFAULT_BUDGET_BYTES).await
}

async fn aggregate_within_budget(
    mut rows: BatchStream<'_>,
    aggregation: &Aggregation,
    budget_bytes: usize,
) -> Result<BatchStream<'static>> {
    let mut groups = GroupTable::new(aggregation);
    let mut overflow_rows = ExternalSorter::with_budget(budget_bytes);
    let mut key = Vec::new();
    if aggregation.group_columns.is_empty() && aggregation.emits_empty_total {
        groups.insert_group(&key, Row::new(&[]));
    }
    while let Some(batch) = rows.try_next().await? {
        for row in batch.rows() {
            aggregation.encode_group_key(row, &mut key);
            let group_index = match groups.find_group(&key) {
                Some(group_index) => group_index,
                None if groups.byte_count <= budget_bytes => groups.insert_group(&key, row),
                None => {
                    overflow_rows.push(&key, row);
                    continue;
                }
            };
            groups.accumulate_row(group_index, row)?;
        }
        overflow_rows.spill_if_over_budget().await?;
    }

    let mut output = Spool::default();
    let mut sorted_rows = overflow_rows.finish()?;
    while let Some(batch) = sorted_rows.try_next().await? {
        for row in batch.rows() {
            aggregation.encode_group_key(row, &mut key);
            let group_index = match groups.find_group(&key) {
                Some(group_index) => group_index,
                // The rows are sorted, so a new key means that all groups in the table are complete.
                None => {
                    groups.drain_into(&mut output)?;
                    groups.insert_group(&key, row)
                }
            };
            groups.accumulate_row(group_index, row)?;
        }
    }
    groups.drain_into(&mut output)?;
    output.stream()
}

impl Aggregation {
    /// Overwrites `key`.
    fn encode_group_key(&self, row: Row<'_>, key: &mut Vec<u8>) {
        key.clear();
        for (cell, column) in row.cells().zip(&self.group_columns) {
            write_identity_key(cell, column, key);
        }
    }
}

struct Group {
    /// An unfinished row that holds the group cells.
    output_row: BatchBuilder,
    /// One for each aggregate.
    accumulators: Vec<Accumulator>,
}

struct GroupTable<'a> {
    aggregation: &'a Aggregation,
    /// One for each aggregate.
    output_columns: Vec<Column>,
    indices_by_key: HashMap<Vec<u8>, usize>,
    groups: Vec<Group>,
    /// The estimated memory use.
    byte_count: usize,
}

impl<'a> GroupTable<'a> {
    fn new(aggregation: &'a Aggregation) -> Self {
        let output_columns =
            aggregation.aggregates.iter().map(|(aggregate, _)| aggregate.get_output_column()).collect();
        Self { aggregation, output_columns, indices_by_key: HashMap::default(), groups: Vec::new(), byte_count: 0 }
    }

    fn find_group(&self, key: &[u8]) -> Option<usize> {
        self.indices_by_key.get(key).copied()
    }

    /// Adds an empty group with the group cells of `row`, and returns its index.
    fn insert_group(&mut self, key: &[u8], row: Row<'_>) -> usize {
        let mut output_row = BatchBuilder::default();
        for cell in row.cells().take(self.aggregation.group_columns.len()) {
            output_row.push_cell(cell);
        }
        let accumulators = vec![Accumulator::default(); self.output_columns.len()];
        self.byte_count += GROUP_OVERHEAD_BYTES + 2 * row.bytes().len() + key.len() + size_of_val(&accumulators[..]);
        let group_index = self.groups.len();
        self.indices_by_key.insert(key.to_vec(), group_index);
        self.groups.push(Group { output_row, accumulators });
        group_index
    }

    fn accumulate_row(&mut self, group_index: usize, row: Row<'_>) -> Result<()> {
        let accumulators = self.groups[group_index].accumulators.iter_mut();
        for (accumulator, (aggregate, cell_index)) in accumulators.zip(&self.aggregation.aggregates) {
            match cell_index.zip(aggregate.column.as_ref()) {
                Some((cell_index, column)) => accumulator.add_cell(aggregate.function, row.cell(cell_index), column)?,
                None => accumulator.count_row(),
            }
        }
        Ok(())
    }

    /// Appends the row of each group to `output`, and empties the table.
    fn drain_into(&mut self, output: &mut Spool) -> Result<()> {
        for Group { mut output_row, accumulators } in self.groups.drain(..) {
            for (index, accumulator) in accumulators.into_iter().enumerate() {
                let (aggregate, _) = &self.aggregation.aggregates[index];
                let data_type = self.output_columns[index].data_type;
                let result = accumulator.finish(aggregate.function, data_type);
                output_row.push_value(&result.map_err(|error| error.to_row_error(&aggregate.name))?, data_type);
            }
            output.push_row(output_row.end_row())?;
        }
        // Clearing would keep the large table, and cost its capacity for each of the sorted groups.
        self.indices_by_key = HashMap::default();
        self.byte_count = 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Batch, DataType, TextParseOptions, Value};
    use crate::error::Error;
    use crate::operator::AggregateFunction::*;
    use crate::operator::test_rows::stream_pairs;

    /// Counts the rows, and applies each function to the cell that follows `group_columns`.
    fn build_aggregation(group_columns: Vec<Column>, input: &Column) -> Aggregation {
        let mut aggregates = vec![(Aggregate { function: Count, column: None, name: "rows".into() }, None)];
        for function in [Count, Sum, Min, Max, Avg] {
            let aggregate = Aggregate { function, column: Some(input.clone()), name: format!("{function:?}") };
            aggregates.push((aggregate, Some(group_columns.len())));
        }
        Aggregation { group_columns, aggregates, emits_empty_total: true }
    }

    /// Returns the output rows as sorted lines of comma-separated values.
    async fn run_aggregation(rows: BatchStream<'_>, aggregation: &Aggregation, budget: usize) -> Result<Vec<String>> {
        let mut columns = aggregation.group_columns.clone();
        columns.extend(aggregation.aggregates.iter().map(|(aggregate, _)| aggregate.get_output_column()));
        let batches: Vec<Batch> = aggregate_within_budget(rows, aggregation, budget).await?.try_collect().await?;
        let mut lines = Vec::new();
        for row in batches.iter().flat_map(Batch::rows) {
            let values = row.decode_values(columns.iter().map(|column| column.data_type));
            lines.push(values.map(|value| value.to_string()).collect::<Vec<_>>().join(","));
        }
        lines.sort();
        Ok(lines)
    }

    async fn compute_total(values: &[Value<'_>], column: &Column) -> Result<String> {
        let mut rows = BatchBuilder::default();
        for value in values {
            rows.push_value(value, column.data_type);
            rows.end_row();
        }
        let aggregation = build_aggregation(Vec::new(), column);
        Ok(run_aggregation(rows.finish().into_stream(), &aggregation, 0).await?.join("\n"))
    }

    #[tokio::test]
    async fn results_are_the_same_under_every_budget() {
        // The group `key` has the values key, key + 50, key + 100 and key + 150.
        let pairs: Vec<_> = (0..200).map(|number| (number % 50, number)).collect();
        let format_line = |key: i64| format!("{key},4,4,{},{key},{},{}.0000000000", 4 * key + 300, key + 150, key + 75);
        let mut expected: Vec<_> = (0..50).map(format_line).collect();
        expected.sort();
        let group_columns = vec![Column::new("key", DataType::Int64)];
        let aggregation = build_aggregation(group_columns, &Column::new("v", DataType::Int64));
        // With 0, one group is hashed, and the sort of the others spills often enough to merge its runs.
        for budget in [0, 4_000, DEFAULT_BUDGET_BYTES] {
            let actual = run_aggregation(stream_pairs(&pairs, 3), &aggregation, budget).await.unwrap();
            assert_eq!(actual, expected, "budget {budget}");
        }
    }

    #[tokio::test]
    async fn an_empty_input_yields_a_total_only_on_request() {
        let aggregation = build_aggregation(Vec::new(), &Column::new("v", DataType::Int64));
        assert_eq!(run_aggregation(stream_pairs(&[], 1), &aggregation, 0).await.unwrap(), ["0,0,,,,"]);
        let aggregation = Aggregation { emits_empty_total: false, ..aggregation };
        assert!(run_aggregation(stream_pairs(&[], 1), &aggregation, 0).await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn csv_cells_are_summed_exactly_and_floats_as_floats() {
        let csv_column = Column { text_options: Some(TextParseOptions::default()), ..Column::new("v", DataType::TEXT) };
        let cells = [Value::text("9.1"), Value::Null, Value::text("10.2")];
        assert_eq!(compute_total(&cells, &csv_column).await.unwrap(), "3,2,19.3,9.1,10.2,9.65000000000");
        let error = compute_total(&[Value::text("n/a")], &csv_column).await.unwrap_err();
        assert!(matches!(error, Error::BadRows { message, .. } if message.contains("\"v\" is not a number")));

        let floats = [Value::Float(0.1), Value::Float(0.2)];
        let total = compute_total(&floats, &Column::new("v", DataType::Float64)).await.unwrap();
        assert_eq!(total, "2,2,0.30000000000000004,0.1,0.2,0.15000000000000002");
    }
}
