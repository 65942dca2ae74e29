//! Where the bytes of a `FileStore` are: on disk or in S3.

mod contract;
mod disk;
mod disk_moves;
mod named;
mod s3;
mod s3_error;
mod s3_http;

pub use contract::{FileDownload, ListedFile, MoveOutcome, OpenFile, StagedFile, Storage, file_changed_error};
pub use disk::DiskStorage;
pub use named::NamedStorage;
pub use s3::S3Storage;
