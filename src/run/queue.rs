//! Graphile Worker's job queue, which has one job for each active top-level run, with the run id as its key.
//! On SQLite there is no queue, and these functions do nothing.

use diesel::sql_types::{Array, BigInt, Text};
use diesel_async::RunQueryDsl;

use crate::catalog::{Backend, Conn, Tx, with_timeout};
use crate::error::Result;

pub(super) const QUEUE_SCHEMA: &str = "ferryline_queue";

fn build_add_job_call(run_id_sql: &str) -> String {
    format!("{QUEUE_SCHEMA}.add_job('run', json_build_object('run_id', {run_id_sql}), job_key => {run_id_sql}::text)")
}

pub(super) async fn enqueue_run(tx: &mut Tx, run_id: i64) -> Result<()> {
    if let Backend::Postgres(conn) = tx.backend() {
        let statement = diesel::sql_query(format!("SELECT 1 FROM {}", build_add_job_call("$1")));
        with_timeout(statement.bind::<BigInt, _>(run_id).execute(conn)).await?;
    }
    Ok(())
}

pub(super) async fn remove_run(conn: &mut Conn, run_id: i64) -> Result<()> {
    if let Backend::Postgres(conn) = conn.backend() {
        let statement = diesel::sql_query(format!("SELECT {QUEUE_SCHEMA}.remove_job($1::text)"));
        with_timeout(statement.bind::<BigInt, _>(run_id).execute(conn)).await?;
    }
    Ok(())
}

/// Adds a job for each active run that no node would otherwise execute:
/// - Its job is gone. A node that resumes after a pause completes its job, even if another node has taken it over.
/// - Its job is locked by `worker_id`, but the run is not in `active_run_ids`: the reply to the fetch was lost.
pub(super) async fn requeue_lost_runs(conn: &mut Conn, worker_id: &str, active_run_ids: Vec<i64>) -> Result<()> {
    if let Backend::Postgres(conn) = conn.backend() {
        let statement = diesel::sql_query(format!(
            "SELECT {} FROM runs WHERE finished_at IS NULL AND parent_id IS NULL AND NOT EXISTS ( \
                SELECT FROM {QUEUE_SCHEMA}.jobs WHERE key = runs.id::text AND ( \
                    locked_by IS DISTINCT FROM $1 OR runs.id = ANY($2) OR locked_at > now() - interval '10 seconds'))",
            build_add_job_call("runs.id")
        ));
        let statement = statement.bind::<Text, _>(worker_id).bind::<Array<BigInt>, _>(active_run_ids);
        with_timeout(statement.execute(conn)).await?;
    }
    Ok(())
}
