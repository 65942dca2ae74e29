//! Recognizes the rows that an append-only transfer, an action table or an extract reads for a second time.

mod format_1;
mod layout;

use std::sync::Arc;

use async_stream::try_stream;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

pub use self::layout::DigestLayout;
use self::layout::is_below;
use super::cursor::Cursor;
use super::encoded_value::EncodedValue;
use super::pending::PendingCheckpoint;
use super::store::CheckpointStore;
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Column, DataType, Row, Value};
use crate::error::Result;
use crate::operator::{HashJoinBuilder, JoinPartition, Spool, collect_into_spool, write_identity_key};

/// Batches, each with a flag for every row that says whether an earlier run delivered it.
type FlaggedBatches<'a> = BoxStream<'a, Result<(Batch, Vec<bool>)>>;

/// A multiset of digests of the rows that have been delivered and will be read again.
///
/// Each entry stands for one row, so equal rows of a table without a key are all delivered. A run reads every row of
/// the saved set, and so builds the next set from the rows that it reads. Only after an edit of the filters does it
/// also retain the entries of rows that it has not read.
pub struct DeduplicationSet {
    name: String,
    layout: DigestLayout,
    /// Rows of `Entry`, like the next two.
    saved_entries: Spool,
    next_entries: Spool,
    retained_entries: Arc<Mutex<Spool>>,
    /// The indices of the fields that the saved digests cover, if the table has changed since.
    saved_projection: Option<Vec<usize>>,
    /// Whether the saved digests cover `money` as text.
    has_format_1_money: bool,
    has_new_filters: bool,
    scratch: BatchBuilder,
}

/// A stored row of a set. The last two cells may be missing.
#[derive(Clone, Copy)]
struct Entry<'a> {
    digest: Cell<'a>,
    /// A cell of `DataType::Any`.
    cursor_value: Cell<'a>,
    /// The key of the row's root row, by which `move` removes the entry.
    tag: Cell<'a>,
    /// Whether the entry must outlast runs that do not read its row.
    is_retained: bool,
    /// The digest of the row's `VersionKey`, or null.
    version_digest: Cell<'a>,
}

impl<'a> Entry<'a> {
    fn from_row(row: Row<'a>) -> Self {
        let mut cells = row.cells();
        let [digest, cursor_value, tag, retained, version_digest] =
            std::array::from_fn(|_| cells.next().unwrap_or(Cell::Null));
        Self { digest, cursor_value, tag, is_retained: retained != Cell::Null, version_digest }
    }

    fn push_to(self, entries: &mut Spool, scratch: &mut BatchBuilder) -> Result<()> {
        scratch.clear();
        scratch.push_cell(self.digest);
        scratch.push_cell(self.cursor_value);
        scratch.push_cell(self.tag);
        if self.is_retained || self.version_digest != Cell::Null {
            scratch.push_cell(if self.is_retained { Cell::Bytes(&[]) } else { Cell::Null });
            scratch.push_cell(self.version_digest);
        }
        entries.push_row(scratch.end_row())
    }
}

impl DeduplicationSet {
    /// Loads the row set `name`. Fails if its digests cannot be computed from the fields of `layout`.
    pub async fn load(checkpoint_store: &CheckpointStore, name: &str, mut layout: DigestLayout) -> Result<Self> {
        let saved_entries = checkpoint_store.load_row_set(name).await?;
        let saved_layout = checkpoint_store.get_applicable_data()?.digest_layouts.remove(name);
        if layout.version_key.is_some() {
            layout.highest_cursor_value = saved_layout.as_ref().and_then(|saved| saved.highest_cursor_value.clone());
        }
        let saved_projection =
            if saved_entries.is_empty() { None } else { layout.find_saved_projection(saved_layout.as_ref())? };
        Ok(Self {
            name: name.into(),
            has_format_1_money: saved_layout.is_none()
                && layout.columns.iter().any(|column| format_1::get_money_scale(column).is_some()),
            has_new_filters: saved_layout.is_some_and(|saved| saved.filter_digest != layout.filter_digest),
            layout,
            saved_entries,
            next_entries: Spool::default(),
            retained_entries: Arc::default(),
            saved_projection,
            scratch: BatchBuilder::default(),
        })
    }

    /// Whether `mark_duplicates`, which consumes the saved rows, can flag any row.
    pub fn has_saved_rows(&self) -> bool {
        !self.saved_entries.is_empty()
    }

    /// The index and the column of each field that the saved digests cover.
    fn list_saved_fields(&self) -> Vec<(usize, Column)> {
        let columns = &self.layout.columns;
        let indices = self.saved_projection.clone().unwrap_or_else(|| (0..columns.len()).collect());
        indices.into_iter().map(|index| (index, columns[index].clone())).collect()
    }

    /// Flags the rows that an earlier run delivered. `get_content` returns a row of the layout's fields, as bytes.
    /// The caller passes each row to `add_row` once it is in the destination.
    pub fn mark_duplicates<'a, F>(&mut self, rows: BatchStream<'a>, get_content: F) -> FlaggedBatches<'a>
    where
        F: for<'r> Fn(Row<'r>) -> &'r [u8] + Send + Sync + 'a,
    {
        let has_format_1_money = self.has_format_1_money;
        let saved_fields = (self.saved_projection.is_some() || has_format_1_money).then(|| self.list_saved_fields());
        let versions = self.layout.version_key.clone().zip(self.layout.highest_cursor_value.clone());
        let mut projected = BatchBuilder::default();
        let compute_saved_digest = move |row: Row<'_>| {
            let content = Row::new(get_content(row));
            if let Some((version_key, highest_value)) = &versions
                && version_key.is_row_below(content, &highest_value.0)
            {
                return version_key.compute_digest(content);
            }
            let Some(saved_fields) = &saved_fields else { return xxh3_128(content.bytes()) };
            projected.clear();
            for (index, column) in saved_fields {
                let cell = content.cell(*index);
                match has_format_1_money.then(|| format_1::find_money_text(cell, column)).flatten() {
                    Some(text) => projected.push_cell(Cell::Bytes(text.as_bytes())),
                    None => projected.push_cell(cell),
                }
            }
            xxh3_128(projected.end_row().bytes())
        };
        self.flag_saved_rows(rows, Box::new(compute_saved_digest))
    }

    /// Drops the rows that an earlier run delivered, keeps the order of the others, and adds all to the next set.
    /// The cells of each row are the layout's fields.
    pub fn filter_new_rows<'a>(
        &'a mut self,
        rows: BatchStream<'a>,
        cursor: &'a Cursor,
        cursor_index: usize,
    ) -> BatchStream<'a> {
        let flagged = self.mark_duplicates(rows, |row| row.bytes());
        self.drop_flagged_rows(flagged, cursor, cursor_index, |row, out| out.extend_from_slice(row.bytes()))
    }

    /// As `filter_new_rows`, for rows that have the layout's fields at `field_indices`. They are compared by value.
    pub fn filter_new_rows_by<'a>(
        &'a mut self,
        rows: BatchStream<'a>,
        cursor: &'a Cursor,
        cursor_index: usize,
        field_indices: &[usize],
    ) -> BatchStream<'a> {
        let fields: Vec<(usize, Column)> = field_indices.iter().copied().zip(self.layout.columns.clone()).collect();
        let saved_fields: Vec<_> =
            self.list_saved_fields().into_iter().map(|(index, column)| (field_indices[index], column)).collect();
        let has_format_1_money = self.has_format_1_money;
        let text_column = Column::new("", DataType::TEXT);
        let mut content = Vec::new();
        let compute_saved_digest = move |row: Row<'_>| {
            content.clear();
            for (index, column) in &saved_fields {
                let cell = row.cell(*index);
                match has_format_1_money.then(|| format_1::find_money_text(cell, column)).flatten() {
                    Some(text) => write_identity_key(Cell::Bytes(text.as_bytes()), &text_column, &mut content),
                    None => write_identity_key(cell, column, &mut content),
                }
            }
            xxh3_128(&content)
        };
        let flagged = self.flag_saved_rows(rows, Box::new(compute_saved_digest));
        self.drop_flagged_rows(flagged, cursor, cursor_index, move |row, out| {
            for (index, column) in &fields {
                write_identity_key(row.cell(*index), column, out);
            }
        })
    }

    fn drop_flagged_rows<'a>(
        &'a mut self,
        mut flagged: FlaggedBatches<'a>,
        cursor: &'a Cursor,
        cursor_index: usize,
        write_content: impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync + 'a,
    ) -> BatchStream<'a> {
        Box::pin(try_stream! {
            let mut content = Vec::new();
            while let Some((batch, flags)) = flagged.try_next().await? {
                let mut new_rows = BatchBuilder::default();
                for (row, is_duplicate) in batch.rows().zip(flags) {
                    let cursor_value = cursor.decode_value(row.cell(cursor_index));
                    if cursor.will_read_again(&cursor_value) {
                        content.clear();
                        write_content(row, &mut content);
                        self.add_row(&content, &cursor_value, &[])?;
                    }
                    if !is_duplicate && !cursor.has_passed(row.cell(cursor_index)) {
                        new_rows.push_row(row);
                    }
                }
                if let Some(new_rows) = new_rows.finish_if_not_empty() {
                    yield new_rows;
                }
            }
        })
    }

    fn flag_saved_rows<'a>(&mut self, mut rows: BatchStream<'a>, compute_digest: DigestFn<'a>) -> FlaggedBatches<'a> {
        let saved_entries = std::mem::take(&mut self.saved_entries);
        let retained_entries = self.retained_entries.clone();
        let has_new_filters = self.has_new_filters;
        let mut scratch = BatchBuilder::default();
        let retain_unread = move |entry: Entry<'_>| {
            if !has_new_filters && !entry.is_retained {
                return Ok(());
            }
            Entry { is_retained: true, ..entry }.push_to(&mut retained_entries.lock(), &mut scratch)
        };
        Box::pin(try_stream! {
            let mut duplicates = RowBitmap::default();
            if !saved_entries.is_empty() {
                let mut buffered_rows = collect_into_spool(rows).await?;
                duplicates = find_duplicates(saved_entries, buffered_rows.stream()?, compute_digest, retain_unread).await?;
                rows = buffered_rows.stream()?;
            }
            let mut row_count = 0;
            while let Some(batch) = rows.try_next().await? {
                let flags = (row_count..row_count + batch.len()).map(|index| duplicates.contains(index)).collect();
                row_count += batch.len();
                yield (batch, flags);
            }
        })
    }

    /// Adds a row to the next set, whether this run or an earlier one delivered it.
    pub fn add_row(&mut self, content: &[u8], cursor_value: &Value<'_>, tag: &[u8]) -> Result<()> {
        // The cells of an `Entry`.
        self.scratch.clear();
        self.scratch.push_cell(Cell::Bytes(&xxh3_128(content).to_be_bytes()));
        self.scratch.push_value(cursor_value, DataType::Any);
        self.scratch.push_cell(Cell::Bytes(tag));
        if let Some(version_key) = &self.layout.version_key {
            self.scratch.push_cell(Cell::Null);
            self.scratch.push_cell(Cell::Bytes(&version_key.compute_digest(Row::new(content)).to_be_bytes()));
            let highest_value = &mut self.layout.highest_cursor_value;
            let is_highest = highest_value.as_ref().is_none_or(|highest| is_below(&highest.0, cursor_value));
            if is_highest && cursor_value.data_type().is_some() {
                *highest_value = Some(EncodedValue(cursor_value.clone().into_owned()));
            }
        }
        self.next_entries.push_row(self.scratch.end_row())
    }

    /// Copies the saved set `name` to `checkpoint`, except for the entries whose tag is a key of `removed_tags`.
    pub async fn save_without_tags(
        checkpoint_store: &CheckpointStore,
        name: &str,
        removed_tags: HashJoinBuilder,
        checkpoint: &mut PendingCheckpoint,
    ) -> Result<()> {
        let write_tag = |row: Row<'_>, out: &mut Vec<u8>| write_cell_bytes(Entry::from_row(row).tag, out);
        let entries = removed_tags.anti_join(checkpoint_store.load_row_set(name).await?.stream()?, write_tag);
        checkpoint.add_row_set(name, collect_into_spool(entries).await?);
        Ok(())
    }

    /// Adds the next set to `checkpoint`, except for the rows that `cursor` will not read again.
    pub fn save_to(mut self, checkpoint: &mut PendingCheckpoint, cursor: Option<&Cursor>) -> Result<()> {
        let mut entries = Spool::default();
        let retained_entries = self.retained_entries.lock().read()?;
        for batch in self.next_entries.read()?.chain(retained_entries) {
            for mut entry in batch?.rows().map(Entry::from_row) {
                let cursor_value = entry.cursor_value.decode(DataType::Any);
                if cursor.is_some_and(|cursor| !cursor.will_read_again(&cursor_value)) {
                    continue;
                }
                let highest_value = self.layout.highest_cursor_value.as_ref();
                if entry.version_digest != Cell::Null
                    && highest_value.is_some_and(|highest| is_below(&cursor_value, &highest.0))
                {
                    entry.digest = entry.version_digest;
                }
                entry.push_to(&mut entries, &mut self.scratch)?;
            }
        }
        checkpoint.add_row_set(&self.name, entries);
        checkpoint.data.digest_layouts.insert(self.name, self.layout);
        Ok(())
    }
}

type DigestFn<'a> = Box<dyn FnMut(Row<'_>) -> u128 + Send + 'a>;

/// A set of row indices.
#[derive(Default)]
struct RowBitmap(Vec<u64>);

impl RowBitmap {
    fn with_row_count(row_count: usize) -> Self {
        Self(vec![0; row_count.div_ceil(64)])
    }

    fn insert(&mut self, index: usize) {
        self.0[index / 64] |= 1 << (index % 64);
    }

    fn contains(&self, index: usize) -> bool {
        self.0.get(index / 64).is_some_and(|bits| bits >> (index % 64) & 1 == 1)
    }
}

fn write_cell_bytes(cell: Cell<'_>, out: &mut Vec<u8>) {
    if let Cell::Bytes(bytes) = cell {
        out.extend_from_slice(bytes);
    }
}

/// Pairs each of `rows` with at most one of `saved_entries`, and returns the indices of the paired rows. Calls
/// `on_unread` for each entry that is left over.
async fn find_duplicates(
    mut saved_entries: Spool,
    mut rows: BatchStream<'_>,
    mut compute_digest: DigestFn<'_>,
    mut on_unread: impl FnMut(Entry<'_>) -> Result<()>,
) -> Result<RowBitmap> {
    // Rows of a digest and a row index. Like an entry, they start with the digest.
    let mut digests = Spool::default();
    let mut scratch = BatchBuilder::default();
    while let Some(batch) = rows.try_next().await? {
        for row in batch.rows() {
            scratch.clear();
            scratch.push_cell(Cell::Bytes(&compute_digest(row).to_be_bytes()));
            scratch.push_value(&Value::Int(digests.len() as i64), DataType::Int64);
            digests.push_row(scratch.end_row())?;
        }
    }
    let write_digest = |row: Row<'_>, out: &mut Vec<u8>| write_cell_bytes(row.cell(0), out);
    let mut duplicates = RowBitmap::with_row_count(digests.len() as usize);
    let saved_entries = HashJoinBuilder::from_stream(saved_entries.stream()?, write_digest).await?;
    let mut partitions = saved_entries.partition_probe_rows(digests.stream()?, write_digest);
    while let Some(JoinPartition { build_rows: entries, mut probe_rows }) = partitions.try_next().await? {
        let mut unpaired_counts: Vec<_> =
            (0..entries.group_count()).map(|group| entries.get_group_rows(group).count()).collect();
        while let Some(batch) = probe_rows.try_next().await? {
            for row in batch.rows() {
                if let Value::Int(row_index) = row.cell(1).decode(DataType::Int64)
                    && let Some(group) = entries.find_group(row.bytes_at(0))
                    && unpaired_counts[group] > 0
                {
                    unpaired_counts[group] -= 1;
                    duplicates.insert(row_index as usize);
                }
            }
        }
        for (group, unpaired_count) in unpaired_counts.into_iter().enumerate() {
            for row in entries.get_group_rows(group).take(unpaired_count) {
                on_unread(Entry::from_row(row))?;
            }
        }
    }
    Ok(duplicates)
}
