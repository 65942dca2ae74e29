//! The session on the destination.

use async_trait::async_trait;

use crate::connector::{Reader, Select, Writer};
use crate::data::BatchStream;
use crate::error::Result;
use crate::transfer::plan::Plan;
use crate::transfer::rows::empty_stream;
use crate::transfer::schema::begin_preview_read;

pub enum Destination {
    /// A dry run holds nothing that could write.
    DryRun(Box<dyn Reader>),
    Transaction(Box<dyn Writer>),
}

impl Destination {
    pub async fn open(plan: &Plan, is_dry_run: bool) -> Result<Self> {
        let store = &plan.destination;
        if is_dry_run {
            let tables = plan.list_existing_destination_tables();
            if tables.is_empty() {
                return Ok(Self::DryRun(Box::new(EmptyReader)));
            }
            return Ok(Self::DryRun(begin_preview_read(plan, &tables).await?));
        }
        let has_procedures = plan.transfers.iter().any(|transfer| !transfer.definition().triggers.is_empty());
        let writer =
            if has_procedures { store.begin_write_with_procedures().await? } else { store.begin_write().await? };
        Ok(Self::Transaction(writer))
    }

    pub fn as_reader(&mut self) -> &mut dyn Reader {
        match self {
            Self::DryRun(reader) => &mut **reader,
            Self::Transaction(writer) => &mut **writer,
        }
    }

    /// Returns None in a dry run.
    pub fn as_writer(&mut self) -> Option<&mut dyn Writer> {
        match self {
            Self::DryRun(_) => None,
            Self::Transaction(writer) => Some(&mut **writer),
        }
    }

    pub async fn begin_subtransaction(&mut self) -> Result<()> {
        match self {
            Self::DryRun(_) => Ok(()),
            Self::Transaction(writer) => writer.begin_subtransaction().await,
        }
    }

    pub async fn end_subtransaction(&mut self, keeps_changes: bool) -> Result<()> {
        match self {
            Self::DryRun(_) => Ok(()),
            Self::Transaction(writer) => writer.end_subtransaction(keeps_changes).await,
        }
    }

    /// Rolls back.
    pub async fn close(self) {
        match self {
            Self::DryRun(reader) => reader.close().await,
            Self::Transaction(writer) => writer.close().await,
        }
    }
}

/// Replaces a destination that has none of the plan's tables yet, and whose database file may not exist.
struct EmptyReader;

#[async_trait]
impl Reader for EmptyReader {
    async fn select<'a>(&'a mut self, _: &Select) -> Result<BatchStream<'a>> {
        Ok(empty_stream())
    }

    async fn estimate_row_count(&mut self, _: &Select) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    async fn close(self: Box<Self>) {}
}
