//! Source rows of a child whose `sourceLinks` match a parent only by the source's collation.
//!
//! The engine joins by bytes, so it would miss such a row although the row has a parent. The row is rejected, and
//! nothing may be deleted or moved.

use futures::TryStreamExt;

use crate::connector::{Reader, Select};
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::transfer::execute::context::AttemptContext;
use crate::transfer::execute::layout::RowError;
use crate::transfer::execute::reporter::Rejection;
use crate::transfer::plan::Join;
use crate::transfer::rows::{Key, read_rows};

/// Rejects the rows of `child_select` that match one of `parents` by collation, but not exactly.
pub async fn reject_inexact_matches(
    attempt: &AttemptContext<'_>,
    transfer_index: usize,
    source: &mut dyn Reader,
    child_select: &Select,
    join: &Join,
    parents: &mut Spool,
    parent_key: &Key,
) -> Result<()> {
    let Some(matches) = join.find_inexact_matches(source, child_select, parents, parent_key).await? else {
        return Ok(());
    };
    let message = format!(
        "The link field \"{}\" matches a row of \"{}\" only by the source's collation: it differs in case, accents or \
         trailing spaces. Make the values identical in the source, or read a view that returns the parent's value.",
        matches.field_names.join("\" or \""),
        matches.parent_table
    );
    for mut select in matches.selects {
        if attempt.plan.has_move {
            // The delete of a moved parent also cascades to the rows outside `sourceFilters`.
            select.conditions.clear();
        }
        let mut batches = read_rows(source, &select);
        while let Some(batch) = batches.try_next().await? {
            for row in batch.rows() {
                let rejection = Rejection::new(RowError::new(&message), row.to_api_json(&child_select.columns));
                attempt.reporter.count_read(transfer_index, 1);
                attempt.reporter.reject_row(transfer_index, rejection)?;
            }
            if !batch.is_empty() {
                retry_all_root_rows(attempt, transfer_index, &message)?;
            }
        }
    }
    Ok(())
}

/// The root row of a rejected row is unknown, so with `continueOnError` the next run must process all of them again.
fn retry_all_root_rows(attempt: &AttemptContext<'_>, transfer_index: usize, message: &str) -> Result<()> {
    let cause = format!("{}: {message}", attempt.plan.transfers[transfer_index].code);
    if attempt.plan.has_move {
        return Err(Error::failed(format!("{cause} With move, continueOnError cannot skip it. Nothing was changed.")));
    }
    attempt.suppress_deletes(cause);
    attempt.reporter.freeze_cursor(transfer_index)
}
