use diesel::backend::Backend as DieselBackend;
use diesel::migration::MigrationSource;
use diesel_async::{AsyncMigrationHarness, SimpleAsyncConnection};
use diesel_migrations::{EmbeddedMigrations, MigrationHarness, embed_migrations};

use super::connection::POSTGRES_SCHEMA;
use super::{Backend, CatalogLocation};
use crate::error::{Error, Result};

const SQLITE_MIGRATIONS: EmbeddedMigrations = embed_migrations!("migrations/sqlite");
const POSTGRES_MIGRATIONS: EmbeddedMigrations = embed_migrations!("migrations/postgres");

/// Diesel takes no lock, so this serializes the processes that start together.
pub(super) async fn run_migrations(location: &CatalogLocation) -> Result<()> {
    let _lock_file = match location {
        CatalogLocation::Sqlite(path) => {
            let file = std::fs::File::create(path.with_extension("migration-lock"))?;
            tokio::task::block_in_place(|| file.lock())?;
            Some(file)
        }
        CatalogLocation::Postgres(_) => None,
    };
    let mut backend = location.connect().await?;
    if let Backend::Postgres(conn) = &mut backend {
        // A migration may rewrite a large table, here or on the node that holds the lock.
        for setting in ["statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"] {
            conn.batch_execute(&format!("SET {setting} = '1h'")).await?;
        }
        // The lock ends with the connection.
        conn.batch_execute("SELECT pg_advisory_lock(hashtextextended('ferryline migrations', 0))").await?;
        backend.execute(&format!("CREATE SCHEMA IF NOT EXISTS {POSTGRES_SCHEMA}")).await?;
    }
    match backend {
        Backend::Sqlite(mut conn) => tokio::task::block_in_place(|| apply_pending(&mut conn, SQLITE_MIGRATIONS)),
        Backend::Postgres(conn) => apply_pending(&mut AsyncMigrationHarness::new(conn), POSTGRES_MIGRATIONS),
    }
}

fn apply_pending<DB: DieselBackend>(
    harness: &mut impl MigrationHarness<DB>,
    migrations: EmbeddedMigrations,
) -> Result<()> {
    let known = MigrationSource::<DB>::migrations(&migrations).map_err(Error::internal)?;
    let applied = harness.applied_migrations().map_err(Error::internal)?;
    if let Some(newer) =
        applied.iter().find(|version| !known.iter().any(|migration| migration.name().version() == **version))
    {
        return Err(Error::failed(format!(
            "The database was written by a newer version of Ferryline (migration {newer}). Upgrade this server."
        )));
    }
    harness.run_pending_migrations(migrations).map_err(Error::internal)?;
    Ok(())
}
