//! Every source type by every destination type. `matrix/` has the edge values, and compares them with what the
//! databases' own clients and pyarrow read.

use crate::support::{Catalog, Server, servers};

async fn check_matrix(source: &str) {
    let server = Server::start(Catalog::Sqlite).await;
    let output = tokio::process::Command::new(servers::get_required_env("TEST_PYTHON"))
        .args(["-B", "-X", "utf8", "tests/it/transfer_run/values/matrix/main.py", source, &server.url])
        .arg(server.files_dir())
        .args([servers::create_postgres_database().await, servers::create_mysql_database().await])
        .env("FERRYLINE_TOKEN", &server.token)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

macro_rules! from_each_source {
    ($($name:ident: $source:literal),+ $(,)?) => {$(
        #[tokio::test]
        #[ignore = "needs PostgreSQL, MariaDB and pyarrow"]
        async fn $name() {
            check_matrix($source).await;
        }
    )+};
}

from_each_source!(
    from_postgres: "postgres",
    from_mariadb: "mysql",
    from_sqlite: "sqlite",
    from_integration_tables: "tables",
    from_csv: "csv",
    from_json_lines: "jsonl",
    from_parquet: "parquet",
);
