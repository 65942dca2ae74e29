//! The arguments of the commands that open the catalog.

use std::path::PathBuf;

use clap::Args;

use crate::app::StorageConfig;

#[derive(Args)]
pub(super) struct StorageArgs {
    /// The directory for the server's files and keys, and for its SQLite catalog unless --database-url is set
    #[arg(long, env = "FERRYLINE_DATA_DIR", default_value = "./ferryline-data", value_name = "DIR")]
    data_dir: PathBuf,
    /// Store the catalog in this PostgreSQL database: postgres://user:password@host/database
    #[arg(long, env = "FERRYLINE_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

impl From<StorageArgs> for StorageConfig {
    fn from(args: StorageArgs) -> Self {
        Self { data_dir: args.data_dir, database_url: args.database_url.filter(|url| !url.is_empty()) }
    }
}
