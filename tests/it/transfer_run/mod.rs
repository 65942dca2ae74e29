//! End-to-end tests of transfer runs, with the real binary and real databases.

/// Generates the tests `name::sqlite`, `name::postgres` and `name::mariadb` from
/// `async fn name(fixture: TransferFixture)`. The PostgreSQL test also uses a PostgreSQL catalog.
macro_rules! on_each_database {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

            #[tokio::test]
            async fn sqlite() {
                super::$name(TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                let catalog = crate::support::Catalog::Postgres;
                let kind = DatabaseKind::Postgres;
                super::$name(TransferFixture::with_catalog(catalog, kind, kind).await).await;
            }

            #[tokio::test]
            #[ignore = "needs MariaDB"]
            async fn mariadb() {
                super::$name(TransferFixture::new(DatabaseKind::MySql, DatabaseKind::MySql).await).await;
            }
        }
    )+};
}

mod api;
mod checkpoint;
mod connections;
mod crashes;
mod delete_guards;
mod expressions;
mod file_formats;
mod file_sets;
mod file_sources;
mod file_values;
pub mod fixture;
mod flags;
mod foreign_keys;
pub mod helpers;
mod incremental;
mod incremental_cascades;
mod key_case;
mod mappings;
mod model;
mod move_crashes;
mod moves;
mod new_files;
mod rejected_rows;
mod scale;
mod skipped_writes;
mod trees;
mod unique_keys;
mod validation;
mod values;
