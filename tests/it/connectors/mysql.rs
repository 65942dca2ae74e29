use std::assert_matches;

use ferryline::connector::{TableName, WriteTarget};
use ferryline::error::Error;
use mysql_async::prelude::Queryable;

use super::store::{TestStore, build_full_target, expect_bad_rows, format_rows, parse_batch};
use crate::support::servers::connect_mysql;
use crate::support::wait_until;

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn native_types_are_read_exactly() {
    let store = TestStore::mysql().await;
    store
        .execute(
            "SET sql_mode = ''; CREATE TABLE t (a date, b bigint unsigned, c tinyint(1), d timestamp NULL, e time, f bit(9),
                g varchar(3) CHARSET latin1, h enum('x', 'y'), i year);
             INSERT INTO t VALUES ('0000-00-00', 18446744073709551615, 7, '2026-01-01 09:00', '30:00', 257, 'é', 'y', 2026)",
        )
        .await;
    let table = store.get_table("t").await;
    let row = "!0000-00-00|18446744073709551615|7|2026-01-01T00:00:00Z|30:00:00|257|é|y|2026";
    assert_eq!(store.read_sorted_rows(&table).await, [row]);

    let (copy, row) = (
        store.create_from_columns("copy", &table.columns, 0).await,
        row.replace("!0000-00-00", "~").replace("|30:", "|03:"),
    );
    store.insert_rows(&copy, &[&row]).await.unwrap();
    assert_eq!(store.read_sorted_rows(&copy).await, [row]);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn values_that_mysql_would_change_are_rejected() {
    let store = TestStore::mysql().await;
    store.execute("CREATE TABLE t (a binary(2), b enum('red'), c year, d tinyint, e tinytext CHARSET latin1)").await;
    let table = store.get_table("t").await;
    for bad in ["\\x01|~|~|~|~", "~|RED|~|~|~", "~|~|26|~|~", "~|~|~|300|~", "~|~|~|~|😀"] {
        expect_bad_rows(store.insert_rows(&table, &[bad]).await);
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn keys_that_differ_in_case_never_overwrite() {
    let store = TestStore::mysql().await;
    store.execute("CREATE TABLE t (code varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n int)").await;
    let table = store.get_table("t").await;
    store.insert_rows(&table, &["a|1"]).await.unwrap();
    expect_bad_rows(store.insert_rows(&table, &["A|2"]).await);
    let mut writer = store.begin_write().await.unwrap();
    writer.update(&build_full_target(&table), 1, parse_batch(&table.columns, &["A|2"]).into_stream()).await.unwrap();
    writer.commit().await.unwrap();
    assert_eq!(store.read_sorted_rows(&table).await, ["a|1"]);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_procedure_cannot_commit_implicitly() {
    let store = TestStore::mysql().await;
    let table = store.create_names_table(&[]).await;
    store.execute("CREATE TABLE old (n int) ENGINE = MyISAM; CREATE PROCEDURE wipe() TRUNCATE old").await;
    store.execute("CREATE PROCEDURE mark() INSERT INTO names VALUES (1, 'called')").await;
    assert!(!store.get_table("old").await.can_roll_back && store.get_table("names").await.can_roll_back);
    let mut writer = store.begin_write_with_procedures().await.unwrap();
    writer.call_procedure(&TableName::unqualified("mark")).await.unwrap();
    writer.call_procedure(&TableName::unqualified("wipe")).await.unwrap_err();
    writer.close().await;
    assert!(store.read_sorted_rows(&table).await.is_empty());
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn keys_from_a_default_are_returned() {
    let store = TestStore::mysql().await;
    store.execute("CREATE TABLE t (id char(36) DEFAULT (uuid()) PRIMARY KEY, n int)").await;
    let table = store.get_table("t").await;
    let (key, target) = (&table.columns[..1], WriteTarget::new(&table, table.columns[1..].to_vec()));
    let mut writer = store.begin_write().await.unwrap();
    let keys = writer.insert_returning(&target, parse_batch(&target.columns, &["1"]), key).await;
    // Only MariaDB has INSERT ... RETURNING.
    if std::env::var_os("TEST_MYSQL_SERVER").is_some() {
        return assert_matches!(keys, Err(Error::Failed(message)) if message.contains("AUTO_INCREMENT"));
    }
    let keys = keys.unwrap();
    writer.commit().await.unwrap();
    assert_eq!(store.read_sorted_rows(&table).await, [format!("{}|1", format_rows(&keys, key)[0])]);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_lost_connection_is_unavailable_and_the_pool_recovers() {
    let store = TestStore::mysql().await;
    let table = store.create_names_table(&[]).await;
    let mut writer = store.begin_write().await.unwrap();
    store.read_sorted_rows(&table).await;
    let mut other = connect_mysql(&store.url).await;
    let ours = "SELECT id FROM information_schema.processlist WHERE db = database() AND id <> connection_id()";
    for id in other.query::<u64, _>(ours).await.unwrap() {
        // The connection that set the table up may have closed since the list was read.
        let killed = other.query_drop(format!("KILL {id}")).await;
        assert_matches!(killed, Ok(()) | Err(mysql_async::Error::Server(mysql_async::ServerError { code: 1094, .. })));
    }
    let outcome = writer.insert(&build_full_target(&table), parse_batch(&table.columns, &["1|a"]).into_stream()).await;
    assert_matches!(outcome, Err(Error::Unavailable(_)));
    store.insert_rows(&table, &["1|a"]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn an_open_transaction_is_listed_until_it_ends() {
    let store = TestStore::mysql().await;
    store.create_names_table(&[]).await;
    let mut other = connect_mysql(&store.url).await;
    let id = format!("{} ", other.id());
    for (statement, expected) in [("BEGIN; INSERT INTO names VALUES (1, 'a')", true), ("COMMIT", false)] {
        other.query_drop(statement).await.unwrap();
        let open = wait_until("a fresh list", async || store.list_open_transactions().await.unwrap()).await;
        assert_eq!(open.iter().any(|open| open.starts_with(&id)), expected);
    }
}
