//! The history of all definitions. Whatever writes a definition calls [`lock_definitions`] first, and
//! [`record_change`] in the same transaction.
//!
//! A revision holds a definition as the JSON of its GraphQL input, so this module knows no kind's model.
//! `crate::definitions` restores revisions.

mod feed;
mod model;
pub(crate) mod queries;
mod record;

pub(crate) use feed::ChangeFeed;
pub(crate) use model::{Revision, RevisionAccess, RevisionContent, build_reused_name_error};
pub(crate) use record::{Change, DefinitionState, lock_definitions, record_change, record_changes};
