//! Directories on disk or in S3, whose files are tables. `crate::format` parses and encodes them.

mod connector;
mod file_moves;
mod file_name;
mod file_set;
mod file_set_reader;
mod file_store;
mod group_commit;
mod pattern;
mod pending_file;
mod reader;
mod storage;
mod table_names;
mod writer;

pub use file_moves::add_name_suffix;
pub use file_set::{FileSet, NULL_PARTITION, format_file_names};
pub use file_store::FileStore;
pub use pattern::FilePattern;
pub use pending_file::{PendingFile, WrittenFile};
pub use storage::{FileDownload, ListedFile, MoveOutcome};
