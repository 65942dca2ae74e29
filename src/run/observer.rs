//! Lets a higher module store what happens to runs, in the transaction that causes it.

use async_trait::async_trait;

use super::model::{Run, RunKind};
use crate::catalog::Tx;
use crate::data::DateTime;
use crate::error::Result;

pub enum RunEvent<'a> {
    /// A run has ended, in any way. If it has `retry_at`, its outcome is not final: a later run follows it, or
    /// `RetryCancelled` does.
    Finished(&'a Run),
    /// The run's retry will not happen, and no other run replaces it.
    RetryCancelled(&'a Run),
    /// A schedule started no run, because the subject still has an active one.
    TickSkipped { kind: RunKind, subject: &'a str, subject_key: &'a str, tick: DateTime, active_run_id: i64 },
}

#[async_trait]
pub trait RunObserver: Send + Sync {
    /// An error rolls `tx` back, and the transaction is repeated until it succeeds. So return only the catalog's errors.
    async fn record_event(&self, tx: &mut Tx, event: RunEvent<'_>) -> Result<()>;
}
