use std::assert_matches;

use ferryline::connector::mysql::MySqlConnector;
use ferryline::connector::postgres::PostgresConnector;
use ferryline::connector::{Connector, Endpoint};
use ferryline::error::Error;

use super::store::{StoreKind, TestStore, build_full_select, select_rows};
use crate::support::servers::get_required_env;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_follows_sslmode() {
    let store = TestStore::postgres().await;
    store.execute("CREATE VIEW encrypted AS SELECT ssl::int FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await;
    check_tls_modes(&store, PostgresConnector::new).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_follows_sslmode() {
    let store = TestStore::mysql().await;
    let is_mariadb = std::env::var_os("TEST_MYSQL_SERVER").is_none();
    let schema = if is_mariadb { "information_schema" } else { "performance_schema" };
    let status = format!("{schema}.session_status WHERE variable_name = 'Ssl_cipher'");
    store.execute(&format!("CREATE VIEW encrypted AS SELECT variable_value <> '' AS is_on FROM {status}")).await;
    check_tls_modes(&store, MySqlConnector::new).await;
}

/// The store's view `encrypted` returns whether the connection that reads it uses TLS.
async fn check_tls_modes<C: Connector>(store: &TestStore, open: fn(&Endpoint) -> Result<C, Error>) {
    let root = format!("sslrootcert={}", get_required_env("TEST_TLS_CERTIFICATE"));
    let select = build_full_select(&store.get_table("encrypted").await);
    for (host, query, expected) in [
        ("127.0.0.1", "sslmode=disable".into(), "0"),
        ("127.0.0.1", String::new(), "1"),
        ("127.0.0.1", "sslmode=require".into(), "1"),
        ("localhost", format!("sslmode=verify-ca&{root}"), "1"),
        (
            "127.0.0.1",
            format!("sslmode=verify-ca&{root}"),
            if store.kind == StoreKind::MySql { "rejected" } else { "1" },
        ),
        ("localhost", format!("sslmode=verify-full&{root}"), "1"),
        ("127.0.0.1", format!("sslmode=verify-full&{root}"), "rejected"),
        ("localhost", "sslmode=verify-full".into(), "rejected"),
    ] {
        let url = format!("{}?{query}", store.url.replace("127.0.0.1", host));
        match open(&Endpoint::from_url(&url)).unwrap().begin_read().await {
            Ok(mut reader) => assert_eq!(select_rows(&mut *reader, &select).await, [expected], "{url}"),
            Err(error) => {
                assert!(expected == "rejected" && error.to_string().contains("certificate"), "{url}: {error}")
            }
        }
    }
    for query in ["sslmode=always", "sslmode=verify-ca", "sslrootcert=missing.pem", "colour=red"] {
        let result = open(&Endpoint::from_url(format!("{}?{query}", store.url))).err();
        assert_matches!(result, Some(Error::InvalidInput(_)), "{query}");
    }
}
