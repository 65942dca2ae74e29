//! The plan of one run. There are two row layouts: source rows have `select`'s output columns, and result rows, which
//! follow the aggregation, have `columns`.

use super::period::SplitPeriod;
use crate::connector::Select;
use crate::data::Column;
use crate::operator::Aggregation;

pub struct Plan {
    pub select: Select,
    pub incremental: Option<IncrementalRead>,
    /// The aggregation that the server computes. None if there is none, or if it is part of `select`.
    pub local_aggregation: Option<Aggregation>,
    /// The result columns that the server sorts by. Empty if there is no order, or if it is part of `select`.
    pub local_sort_indices: Vec<usize>,
    /// The delivered columns, followed by those that are only needed to split, sort or identify rows.
    pub columns: Vec<Column>,
    pub delivered_column_count: usize,
    pub is_grouped: bool,
    /// The result column of `splitBy`.
    pub split_index: Option<usize>,
    /// With `splitBy.granularity`, computes that column, which is then the last, from the aggregated rows.
    pub split_period: Option<SplitPeriod>,
    /// With `hivePartitioning`, the name of that column.
    pub partition_key: Option<String>,
    /// The result columns of the Kafka message key.
    pub message_key_indices: Vec<usize>,
    pub journal: Option<JournalIndices>,
}

impl Plan {
    pub fn delivered_columns(&self) -> &[Column] {
        &self.columns[..self.delivered_column_count]
    }

    /// The result columns that files contain. Readers take a partition key from the directory's name, and fail if a
    /// file has that column with another type.
    pub fn list_file_indices(&self) -> Vec<usize> {
        let partition_index = self.split_index.filter(|_| self.partition_key.is_some());
        (0..self.delivered_column_count).filter(|index| Some(*index) != partition_index).collect()
    }
}

/// Indices into source rows.
pub struct IncrementalRead {
    pub cursor_index: usize,
    /// The columns that identify a row for deduplication. They do not depend on which fields are delivered.
    pub identity_indices: Vec<usize>,
}

/// The result columns of the fields of a `D365Config`.
pub struct JournalIndices {
    pub journal_name: Option<usize>,
    /// None for an excluded dimension, whose segment stays empty.
    pub account_segments: Vec<Option<usize>>,
    pub voucher: usize,
    pub date: usize,
    pub currency: usize,
    pub amount: usize,
}
