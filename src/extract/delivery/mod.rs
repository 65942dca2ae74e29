//! Writes result rows to files, Kafka or D365, and tracks each delivery in the catalog.
//!
//! A delivery is inserted as `Writing` before its first file exists. The change to `Complete` is fenced by the run's
//! attempt, and is the commit point. After it come the import into D365 or the `custom_names`, the manifest and the checkpoint's commit, in
//! this order and after a crash too, and then the delivery is `Done`. Without it, the delivery is `Abandoned` and its
//! files are deleted.

mod coordinator;
mod custom_names;
mod d365;
mod download_url;
mod file_writer;
mod journal;
mod kafka;
mod manifest;
mod model;
mod naming;
pub mod queries;
mod sent_rows;
mod service;
mod splits;
mod storage;
mod voucher;

pub use coordinator::DeliveryCoordinator;
pub use custom_names::CustomNames;
pub use d365::D365Importer;
pub use download_url::{DownloadSignature, build_download_url, encode_file_name};
pub use file_writer::FileWriter;
pub use journal::{get_journal_columns, write_journal};
pub use kafka::{KafkaTarget, list_recent_delivery_ids, send_to_kafka};
pub use manifest::{build_manifest_header, is_real_manifest_of};
pub use model::{Delivery, DeliveryDetails, DeliveryFile, DeliveryStatus, DeliveryTarget};
pub use naming::{FileNaming, MANIFEST_DIRECTORY, RunStamp};
pub use service::{DeliveryService, RunFile};
pub use storage::{DeliveryStorage, DownloadLocation};
