//! Streams batches to and from COPY.

use std::pin::pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::{SinkExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use tokio_postgres::Client;

use super::dialect::write_input_text;
use super::errors::map_driver_error;
use super::relation::Relation;
use super::{money, types};
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Column, Row, Subtype, Value};
use crate::error::{Error, Result};

const HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xFF\xFF";
const JSONB_VERSION: u8 = 1;

/// The backend allocates 1 kB for each cell of a row that it sends. Above 128 kB, glibc returns that memory to the
/// system after every row, unless the process has once freed a block of that size. Allocating such a block makes COPY
/// of 200 columns two to three times as fast.
pub async fn raise_backend_malloc_threshold(client: &Client, column_count: usize) -> Result<()> {
    const MIN_COLUMN_COUNT: usize = 100;
    if column_count < MIN_COLUMN_COUNT {
        return Ok(());
    }
    let block_bytes = column_count * 2048;
    client.batch_execute(&format!("SELECT repeat(' ', {block_bytes}) IS NULL")).await.map_err(map_driver_error)
}

pub fn copy_out(client: &Client, query: String) -> impl Stream<Item = Result<Batch>> + Send {
    start_copy_out(client, query).try_flatten_stream()
}

/// Returns once the server has started to send rows.
pub async fn start_copy_out(client: &Client, query: String) -> Result<BatchStream<'static>> {
    let messages =
        client.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await.map_err(map_driver_error)?;
    let mut messages = Box::pin(messages);
    let mut batch = BatchBuilder::default();
    let mut header_bytes = HEADER.len();
    let mut has_ended = false;
    let poll_next_batch = move |cx: &mut Context<'_>| {
        // The protocol sends each row as one message, the first with the header before it.
        while !has_ended {
            // Matched by reference: moving a message that was just written causes a store-forwarding stall.
            match messages.as_mut().poll_next(cx) {
                Poll::Ready(Some(Ok(ref message))) => match message.get(std::mem::take(&mut header_bytes)..) {
                    None | Some([] | TRAILER) => {}
                    Some(row) => batch.push_row(Row::new(row)),
                },
                Poll::Ready(Some(Err(error))) => {
                    batch = BatchBuilder::default();
                    has_ended = true;
                    return Poll::Ready(Some(Err(map_driver_error(error))));
                }
                Poll::Ready(None) => has_ended = true,
                Poll::Pending => return Poll::Pending,
            }
            if let Some(full) = batch.finish_if_full() {
                return Poll::Ready(Some(Ok(full)));
            }
        }
        Poll::Ready(batch.finish_if_not_empty().map(Ok))
    };
    Ok(futures::stream::poll_fn(poll_next_batch).boxed())
}

enum Encoding {
    /// A batch is already in PostgreSQL's binary format.
    Binary,
    /// The same, except that the flagged columns are `jsonb`, whose values need a version byte.
    BinaryWithJsonb(Vec<bool>),
    /// For types that only the server can parse, such as arrays and ranges.
    Text,
}

impl Encoding {
    fn choose(relation: &Relation, columns: &[Column]) -> Result<Self> {
        let mut is_jsonb = Vec::new();
        for column in columns {
            let base_type = &relation.get_attribute(column)?.base_type;
            let has_same_encoding = types::parse_type(base_type)
                .is_some_and(|stored| std::mem::discriminant(&stored) == std::mem::discriminant(&column.data_type));
            if !has_same_encoding {
                return Ok(Self::Text);
            }
            is_jsonb.push(base_type == "jsonb");
        }
        Ok(if is_jsonb.contains(&true) { Self::BinaryWithJsonb(is_jsonb) } else { Self::Binary })
    }
}

/// Copies `rows` into `insert_target`, a table with a column list, and returns their number. `columns` are the
/// corresponding columns of `relation`.
pub async fn copy_in(
    client: &Client,
    insert_target: &str,
    relation: &Relation,
    columns: &[Column],
    rows: BatchStream<'_>,
) -> Result<u64> {
    copy_in_with_options(client, insert_target, "", relation, columns, rows).await
}

/// As `copy_in`. Each of the COPY statement's further `options` ends with a comma.
pub async fn copy_in_with_options(
    client: &Client,
    insert_target: &str,
    options: &str,
    relation: &Relation,
    columns: &[Column],
    mut rows: BatchStream<'_>,
) -> Result<u64> {
    let encoding = Encoding::choose(relation, columns)?;
    let (format, header, trailer) = match encoding {
        Encoding::Text => ("text", &[][..], &[][..]),
        _ => ("binary", HEADER, TRAILER),
    };
    let copy = format!("COPY {insert_target} FROM STDIN ({options}FORMAT {format})");
    let mut sink = pin!(client.copy_in::<_, Bytes>(&copy).await.map_err(map_driver_error)?);
    sink.feed(Bytes::from_static(header)).await.map_err(map_driver_error)?;
    while let Some(batch) = rows.try_next().await? {
        let bytes = match &encoding {
            Encoding::Binary => batch.bytes().clone(),
            Encoding::BinaryWithJsonb(is_jsonb) => add_jsonb_versions(&batch, is_jsonb),
            Encoding::Text => encode_as_text(&batch, columns)?,
        };
        sink.feed(bytes).await.map_err(map_driver_error)?;
    }
    sink.feed(Bytes::from_static(trailer)).await.map_err(map_driver_error)?;
    sink.finish().await.map_err(map_driver_error)
}

fn add_jsonb_versions(batch: &Batch, is_jsonb: &[bool]) -> Bytes {
    let mut out = Vec::with_capacity(batch.bytes().len() + batch.len() * is_jsonb.len());
    for row in batch.rows() {
        out.extend_from_slice(&row.bytes()[..2]);
        for (cell, is_jsonb) in row.cells().zip(is_jsonb) {
            match cell {
                Cell::Bytes(json) if *is_jsonb => {
                    out.extend_from_slice(&(json.len() as i32 + 1).to_be_bytes());
                    out.push(JSONB_VERSION);
                    out.extend_from_slice(json);
                }
                other => other.write(&mut out),
            }
        }
    }
    out.into()
}

fn encode_as_text(batch: &Batch, columns: &[Column]) -> Result<Bytes> {
    let mut out = Vec::with_capacity(batch.bytes().len());
    let mut text = Vec::new();
    for row in batch.rows() {
        for (cell, column) in row.cells().zip(columns) {
            text.clear();
            match cell.decode(column.data_type) {
                Value::Null => out.extend_from_slice(b"\\N"),
                Value::Absent | Value::Invalid(_) => {
                    return Err(Error::internal("an absent or invalid cell was passed to a writer"));
                }
                Value::Decimal(amount) if let Some(Subtype::Money { decimal_point, .. }) = &column.subtype => {
                    text.extend_from_slice(amount.to_string().replace('.', decimal_point).as_bytes());
                }
                Value::Text(literal)
                    if let Some(Subtype::Money { decimal_point, .. }) = types::find_money_subtype(column) =>
                {
                    money::write_array_literal(&literal, decimal_point, &mut text);
                }
                value => write_input_text(&value, &mut text),
            }
            for byte in &text {
                match byte {
                    b'\\' => out.extend_from_slice(b"\\\\"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    0 => out.extend_from_slice(b"\\000"),
                    _ => out.push(*byte),
                }
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    Ok(out.into())
}
