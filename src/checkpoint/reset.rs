//! Why a saved cursor stops applying, and what a run does then.

use std::fmt::Display;

use crate::error::{Error, Result};

/// Each message is a clause that follows "because".
#[derive(Clone, Debug, thiserror::Error)]
pub enum ResetCause {
    #[error("the definition has changed since the cursor was saved")]
    DefinitionChanged,
    #[error("the definition or the mapped fields have changed")]
    MappingChanged,
    #[error(
        "the saved cursor belongs to the field \"{saved_field}\" of \"{saved_table}\", not to \"{field}\" of \"{table}\""
    )]
    OtherCursorField { saved_field: String, saved_table: String, field: String, table: String },
    #[error("the saved cursor is ahead of the source's clock, and has passed rows that were never read")]
    AheadOfClock,
    #[error("the field \"{field}\" has a value that cannot be compared with the saved cursor")]
    UnorderedValues { field: String },
    #[error("the source table \"{table}\" was replaced or restored, or its values of \"{field}\" have restarted")]
    SourceReplaced { table: String, field: String },
    #[error("the source table \"{table}\" was moved, reloaded or redefined, or its newest rows have changed")]
    SourceChanged { table: String },
    #[error("the destination has no record of the last run, so it is another database or was restored")]
    MarkerMissing,
    #[error("the destination records another last run than the catalog, so one of them was restored")]
    MarkerDiffers,
    #[error("an earlier transfer with this code was deleted with its cursor, and the destination table has rows")]
    TransferRecreated,
    #[error("a destination table is missing or empty")]
    DestinationMissing,
    #[error("the last run did not write the destination table \"{table}\"")]
    OtherDestination { table: String },
    #[error("the destination table \"{table}\" was emptied, restored or changed by another program")]
    DestinationChanged { table: String },
    #[error("links were reset, or their rows are gone")]
    LinksRemoved,
    #[error("links in a link storage have changed")]
    LinksChanged,
    #[error("an entry of the look-up table \"{table}\" has changed")]
    LookupChanged { table: String },
    #[error("the last full compare rejected rows")]
    IncompleteFullCompare,
}

/// What a run does when its cursor does not describe its tables.
#[derive(Clone, Debug)]
pub enum MismatchPolicy {
    /// For runs that upsert, and so may read any row twice.
    CompareAll,
    /// For runs that would deliver such a row twice. Holds the name of the mutation that sets the cursor.
    Fail(&'static str),
}

impl MismatchPolicy {
    /// Returns the run's warning, or its error. `cause` is a clause that follows "because".
    pub fn apply(&self, cause: impl Display) -> Result<String> {
        match self {
            Self::CompareAll => Ok(format!("The run ignored the cursor and compared all rows, because {cause}.")),
            Self::Fail(mutation) => Err(Error::failed(format!(
                "The saved cursor no longer applies, because {cause}. Continuing could skip or repeat rows, so nothing \
                 was changed. Call {mutation} with the first value to deliver, or with null to deliver all rows."
            ))),
        }
    }
}
