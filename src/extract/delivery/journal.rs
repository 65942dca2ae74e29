//! Writes files for the D365 entity "General journal". A file has no batch number, so its lines become one journal.

use foldhash::HashMap;
use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_128;

use super::file_writer::FileWriter;
use super::splits::{SplitBatch, cut_at_splits};
use super::voucher::{JournalLine, validate_voucher};
use crate::data::{BatchBuilder, BatchStream, Column, ConversionError, DataType, Rounding, Row, TimeZone, Value};
use crate::error::{Error, Result};
use crate::extract::configuration::{D365Config, ResolvedConfiguration};
use crate::extract::plan::{JournalIndices, Plan, convert_to_local_date};
use crate::limits::MAX_JOURNAL_LINES;
use crate::operator::write_identity_key;

const DEFAULT_SEGMENT_DELIMITER: &str = "-";

pub fn get_journal_columns() -> Vec<Column> {
    JournalLine::HEADER.map(|name| Column::new(name, DataType::TEXT)).to_vec()
}

/// Writes `rows`, which are sorted by split value, journal name and voucher. A file has one journal name and only
/// whole vouchers.
pub async fn write_journal(
    writer: &mut FileWriter<'_>,
    configuration: &ResolvedConfiguration,
    plan: &Plan,
    rows: BatchStream<'_>,
) -> Result<()> {
    let mapper = LineMapper::new(configuration, plan)?;
    let max_lines = configuration.get_chunk_size().min(MAX_JOURNAL_LINES);
    let mut voucher = VoucherBuffer { mapper: &mapper, max_lines, rows: BatchBuilder::default(), first_error: None };
    let mut current_key = VoucherKey::default();
    let mut split_number = 0;
    let mut split_numbers_by_voucher = HashMap::default();
    let mut batches = cut_at_splits(rows, plan);
    while let Some(SplitBatch { new_split_value, rows }) = batches.try_next().await? {
        if let Some(value) = new_split_value {
            voucher.flush(writer).await?;
            writer.start_split(&value).await?;
            split_number += 1;
        }
        for row in rows.rows() {
            let key = mapper.get_voucher_key(row);
            if key != current_key {
                voucher.flush(writer).await?;
            }
            if key.journal_name_hash != current_key.journal_name_hash {
                writer.close_file().await?;
            }
            current_key = key;
            if plan.split_index.is_some()
                && *split_numbers_by_voucher.entry(key).or_insert(split_number) != split_number
            {
                return Err(Error::failed(
                    "A voucher has lines in two groups of splitBy, but must stay in one file. Change splitBy.",
                ));
            }
            voucher.push_row(row)?;
        }
    }
    voucher.flush(writer).await?;
    voucher.first_error.map_or(Ok(()), Err)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct VoucherKey {
    journal_name_hash: Option<u128>,
    voucher_hash: u128,
}

/// Collects the rows of one voucher, so that they can be written to one file.
struct VoucherBuffer<'a> {
    mapper: &'a LineMapper<'a>,
    /// The limit of one file.
    max_lines: usize,
    rows: BatchBuilder,
    /// The error of the first invalid voucher. It is reported after all rows, since a voucher that `splitBy` divides
    /// is also unbalanced, and the error about `splitBy` is more useful.
    first_error: Option<Error>,
}

impl VoucherBuffer<'_> {
    fn push_row(&mut self, row: Row<'_>) -> Result<()> {
        if self.rows.len() == self.max_lines {
            return Err(Error::LimitExceeded(format!(
                "A voucher has more than the {} lines that one file can hold.",
                self.max_lines
            )));
        }
        self.rows.push_row(row);
        Ok(())
    }

    async fn flush(&mut self, writer: &mut FileWriter<'_>) -> Result<()> {
        let Some(rows) = self.rows.finish_if_not_empty() else { return Ok(()) };
        if writer.count_rows_in_open_file() + rows.len() > self.max_lines {
            writer.close_file().await?;
        }
        let mut lines = Vec::new();
        for (row, line_number) in rows.rows().zip(writer.count_rows_in_open_file() + 1..) {
            lines.push(self.mapper.map_row(row, line_number)?);
        }
        if self.first_error.is_none() {
            self.first_error = validate_voucher(&lines).err();
        }
        let mut batch = BatchBuilder::default();
        for line in &lines {
            for text in line.to_fields() {
                batch.push_value(&Value::text(text), DataType::TEXT);
            }
            batch.end_row();
        }
        writer.write_batch(batch.finish()).await
    }
}

/// Maps result rows to journal lines.
struct LineMapper<'a> {
    config: &'a D365Config,
    indices: &'a JournalIndices,
    columns: &'a [Column],
    time_zone: TimeZone,
}

impl<'a> LineMapper<'a> {
    fn new(configuration: &'a ResolvedConfiguration, plan: &'a Plan) -> Result<Self> {
        let (Some(config), Some(indices)) = (&configuration.d365_config, &plan.journal) else {
            return Err(Error::internal("the plan has no journal"));
        };
        Ok(Self { config, indices, columns: &plan.columns, time_zone: configuration.get_time_zone() })
    }

    fn get_voucher_key(&self, row: Row<'_>) -> VoucherKey {
        let hash_cell = |index: usize| {
            let mut key = Vec::new();
            write_identity_key(row.cell(index), &self.columns[index], &mut key);
            xxh3_128(&key)
        };
        VoucherKey {
            journal_name_hash: self.indices.journal_name.map(hash_cell),
            voucher_hash: hash_cell(self.indices.voucher),
        }
    }

    fn map_row(&self, row: Row<'_>, line_number: usize) -> Result<JournalLine> {
        let journal_name = match self.indices.journal_name {
            Some(index) => self.format_required(row, index)?,
            None => self.config.journal_name.clone().ok_or_else(|| Error::internal("no journal name is configured"))?,
        };
        let amount = self.format_amount(row)?;
        let (debit, credit) = match amount.strip_prefix('-') {
            Some(credit) => ("0".to_owned(), credit.to_owned()),
            None => (amount, "0".to_owned()),
        };
        Ok(JournalLine {
            line_number: line_number.to_string(),
            journal_name,
            voucher: self.format_required(row, self.indices.voucher)?,
            currency: self.format_required(row, self.indices.currency)?,
            date: self.format_date(row)?,
            account: self.format_account(row)?,
            debit,
            credit,
        })
    }

    /// Fails if the cell at `index` is null.
    fn decode_required<'r>(&self, row: Row<'r>, index: usize) -> Result<Value<'r>> {
        let column = &self.columns[index];
        let value = row.cell(index).decode(column.data_type);
        if value.is_null() {
            return Err(ConversionError::new("is missing, and a journal line needs it").to_row_error(&column.name));
        }
        Ok(value)
    }

    fn convert_required<'r>(&self, row: Row<'r>, index: usize, data_type: DataType) -> Result<Value<'r>> {
        let column = &self.columns[index];
        let value = self.decode_required(row, index)?;
        let converted = value.convert_with_options(data_type, Rounding::Never, column.text_options.unwrap_or_default());
        converted.map_err(|error| error.to_row_error(&column.name))
    }

    fn format_required(&self, row: Row<'_>, index: usize) -> Result<String> {
        Ok(self.convert_required(row, index, DataType::Any)?.to_string())
    }

    fn format_amount(&self, row: Row<'_>) -> Result<String> {
        let index = self.indices.amount;
        let amount = self.convert_required(row, index, DataType::DECIMAL)?;
        if !amount.to_decimal().is_some_and(|decimal| decimal.is_finite()) {
            return Err(ConversionError::new("is not a finite number").to_row_error(&self.columns[index].name));
        }
        Ok(amount.to_string())
    }

    /// A timestamp with a time zone is posted on its date in the scheduler's time zone.
    fn format_date(&self, row: Row<'_>) -> Result<String> {
        let index = self.indices.date;
        Ok(convert_to_local_date(self.decode_required(row, index)?, &self.columns[index], &self.time_zone)?.to_string())
    }

    /// Only the first segment, the main account, is required.
    fn format_account(&self, row: Row<'_>) -> Result<String> {
        let mut segments = Vec::new();
        for column_index in &self.indices.account_segments {
            let segment = match *column_index {
                None => String::new(),
                Some(index) if segments.is_empty() => self.format_required(row, index)?,
                Some(index) => {
                    let column = &self.columns[index];
                    row.cell(index).decode(column.data_type).require_valid(&column.name)?.to_string()
                }
            };
            segments.push(segment);
        }
        Ok(join_segments(&segments, self.config.delimiter.as_deref().unwrap_or(DEFAULT_SEGMENT_DELIMITER)))
    }
}

/// Escapes the delimiter and the backslash with a backslash. A single segment is a complete display value, and is not
/// escaped.
fn join_segments(segments: &[String], delimiter: &str) -> String {
    if let [display_value] = segments {
        return display_value.clone();
    }
    let escape = |segment: &String| segment.replace('\\', r"\\").replace(delimiter, &format!(r"\{delimiter}"));
    segments.iter().map(escape).collect::<Vec<_>>().join(delimiter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_are_escaped_unless_there_is_only_one() {
        assert_eq!(join_segments(&["1000".into(), r"N-1\2".into(), String::new()], "-"), r"1000-N\-1\\2-");
        assert_eq!(join_segments(&["1000-N".into()], "-"), "1000-N");
    }
}
