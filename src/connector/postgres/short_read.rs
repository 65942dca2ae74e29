//! Reads a few rows with a plain query. The cells are the same as those of COPY, which needs one more round trip.

use futures::Stream;
use tokio_postgres::Client;
use tokio_postgres::types::{FromSql, Type};

use super::errors::map_driver_error;
use crate::data::{Batch, BatchBuilder, Cell};
use crate::error::Result;

/// With more rows, the round trip is negligible, and the library does more work for each row than with COPY.
pub const MAX_ROWS: u64 = 200;

pub fn stream_rows(client: &Client, query: String) -> impl Stream<Item = Result<Batch>> + Send {
    async_stream::try_stream! {
        let mut batch = BatchBuilder::default();
        for await row in client.query_typed_raw(&query, std::iter::empty::<(bool, Type)>()).await.map_err(map_driver_error)? {
            let row = row.map_err(map_driver_error)?;
            for index in 0..row.len() {
                let cell: Option<RawCell<'_>> = row.try_get(index).map_err(map_driver_error)?;
                batch.push_cell(cell.map_or(Cell::Null, |cell| Cell::Bytes(cell.0)));
            }
            batch.end_row();
            if let Some(full) = batch.finish_if_full() {
                yield full;
            }
        }
        if let Some(rest) = batch.finish_if_not_empty() {
            yield rest;
        }
    }
}

struct RawCell<'a>(&'a [u8]);

impl<'a> FromSql<'a> for RawCell<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
