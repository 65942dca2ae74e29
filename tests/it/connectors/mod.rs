//! One suite that every connector must pass, and then what is particular to each database.

mod enums;
mod fencing;
mod many_tables;
mod mysql;
mod parallel_scan;
mod postgres;
mod queries;
mod random;
mod sqlite;
mod store;
mod tables;
mod tls;
mod values;
mod writes;

/// Makes a test of each `async fn name(store: TestStore)` for each database.
macro_rules! on_databases {
    ($($name:ident),+ $(,)?) => {
        super::on_store!(sqlite, TestStore::sqlite(), [], $($name),+);
        super::on_store!(postgres, TestStore::postgres().await, [ignore = "needs PostgreSQL"], $($name),+);
        super::on_store!(mariadb, TestStore::mysql().await, [ignore = "needs MariaDB"], $($name),+);
    };
}

/// The same for the data store `tables`, on both catalogs. The catalog needs a multi-threaded runtime.
macro_rules! on_integration_tables {
    ($($name:ident),+ $(,)?) => {
        mod integration_tables {
            use crate::connectors::store::TestStore;
            use crate::support::Catalog;
            $(async fn $name(catalog: Catalog) {
                super::$name(TestStore::open_integration_tables(catalog).await).await;
            })+
            on_both_catalogs!($($name),+);
        }
    };
}

/// Both of these, and for Parquet files on disk and in S3.
macro_rules! on_all_stores {
    ($($name:ident),+ $(,)?) => {
        super::on_databases!($($name),+);
        super::on_integration_tables!($($name),+);
        super::on_store!(disk, TestStore::disk(), [], $($name),+);
        super::on_store!(s3, TestStore::s3(), [ignore = "needs S3"], $($name),+);
    };
}

macro_rules! on_store {
    ($module:ident, $store:expr, $ignored:tt, $($name:ident),+) => {
        mod $module {
            use crate::connectors::store::TestStore;
            $(crate::connectors::on_store!(@test $name, $store, $ignored);)+
        }
    };
    (@test $name:ident, $store:expr, [$($ignored:meta)?]) => {
        #[tokio::test]
        $(#[$ignored])?
        async fn $name() {
            super::$name($store).await;
        }
    };
}

use {on_all_stores, on_databases, on_integration_tables, on_store};
