use ferryline::connector::sqlite::SqliteConnector;
use ferryline::connector::{AllowedPaths, Connector, Endpoint, WriteTarget};
use ferryline::data::DataType;

use super::store::{
    TestStore, build_columns, build_decimal_type, build_full_select, build_full_target, expect_bad_rows, parse_batch,
};

fn open_connection(store: &TestStore) -> rusqlite::Connection {
    rusqlite::Connection::open(store.directory.path().join("test.db")).unwrap()
}

#[tokio::test]
async fn cells_are_read_unchanged_or_are_invalid() {
    let store = TestStore::sqlite();
    store
        .execute(
            "CREATE TABLE t (whole INTEGER, price NUMERIC(10,2), name VARCHAR(2), at DATETIME, loose);
             INSERT INTO t VALUES (1, 1.005, 'long', '2021-01-01T10:00', 1.5), ('abc', 'x', x'ff', 'soon', x'01')",
        )
        .await;
    let table = store.get_table("t").await;
    assert_eq!(table.columns[4].data_type, DataType::Any);
    assert_eq!(
        store.read_sorted_rows(&table).await,
        ["!abc|!x|!\\xff|!soon|\\x01", "1|1.005|long|2021-01-01 10:00:00|1.5"]
    );
}

#[tokio::test]
async fn values_are_stored_in_conventional_representations() {
    let store = TestStore::sqlite();
    let table = store
        .create_from_columns(
            "t",
            &build_columns(&[("price", build_decimal_type(10, 2)), ("at", DataType::TIMESTAMP)]),
            0,
        )
        .await;
    store.insert_rows(&table, &["0.99|2021-01-01"]).await.unwrap();
    let stored =
        open_connection(&store).query_row("SELECT * FROM t", [], |row| <(f64, String)>::try_from(row)).unwrap();
    assert_eq!(stored, (0.99, "2021-01-01 00:00:00".into()));
}

#[tokio::test]
async fn values_that_a_column_would_change_are_rejected() {
    let store = TestStore::sqlite();
    store.execute("CREATE TABLE t (id INTEGER PRIMARY KEY ON CONFLICT REPLACE, sum NUMERIC, code STRING)").await;
    let table = store.get_table("t").await;
    store.insert_rows(&table, &["1|9007199254740993|a"]).await.unwrap();
    for bad in ["2|0.12345678901234567891|a", "2|18446744073709551615|a", "2|1|007", "~|1|a", "1|1|b"] {
        expect_bad_rows(store.insert_rows(&table, &[bad]).await);
    }
    assert_eq!(store.read_sorted_rows(&table).await, ["1|9007199254740993|a"]);
}

#[tokio::test]
async fn keys_are_found_by_value_and_not_by_collation() {
    let store = TestStore::sqlite();
    store
        .execute(
            "CREATE TABLE t (name TEXT COLLATE NOCASE, at DATETIME, n INT);
             INSERT INTO t VALUES ('a', '2021-01-01T10:00', 1), ('A', '2021-01-01 10:00:00', 2), ('b', '2021-01-02', 3)",
        )
        .await;
    let table = store.get_table("t").await;
    let keys = WriteTarget::new(&table, table.columns[..2].to_vec());
    let mut writer = store.begin_write().await.unwrap();
    writer
        .update(&build_full_target(&table), 2, parse_batch(&table.columns, &["a|2021-01-01 10:00|7"]).into_stream())
        .await
        .unwrap();
    assert_eq!(writer.delete(&keys, parse_batch(&keys.columns, &["b|2021-01-02"]).into_stream()).await.unwrap(), 1);
    writer.commit().await.unwrap();
    assert_eq!(store.read_sorted_rows(&table).await, ["A|2021-01-01 10:00:00|2", "a|2021-01-01 10:00:00|7"]);
}

#[tokio::test]
async fn a_copy_within_one_file_can_exceed_the_page_cache() {
    let store = TestStore::sqlite();
    store
        .execute(
            "CREATE TABLE source (data BLOB); CREATE TABLE copy (data BLOB);
             WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up LIMIT 24)
             INSERT INTO source SELECT zeroblob(1000000) FROM up",
        )
        .await;
    let (source, copy) = (store.get_table("source").await, store.get_table("copy").await);
    let (mut reader, mut writer) = (store.begin_read().await.unwrap(), store.begin_write().await.unwrap());
    writer.insert(&build_full_target(&copy), reader.select(&build_full_select(&source)).await.unwrap()).await.unwrap();
    reader.close().await;
    writer.commit().await.unwrap();
    assert_eq!(store.read_batches(&build_full_select(&copy)).await.len(), 24);
}

#[tokio::test]
async fn only_a_write_creates_a_file_and_only_internal_files_use_wal() {
    let store = TestStore::sqlite();
    let get_journal_mode =
        || open_connection(&store).query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0)).unwrap();
    assert_eq!(store.describe_table("t").await.unwrap(), None);
    assert!(store.begin_read().await.err().unwrap().to_string().contains("no SQLite file"));
    assert_eq!(std::fs::read_dir(store.directory.path()).unwrap().count(), 0);
    store.create_names_table(&[]).await;
    assert_eq!(get_journal_mode(), "delete");
    SqliteConnector::new_internal(store.directory.path().join("test.db"))
        .begin_write()
        .await
        .unwrap()
        .commit()
        .await
        .unwrap();
    assert_eq!(get_journal_mode(), "wal");
}

#[test]
fn urls_must_name_an_allowed_file() {
    let directory = tempfile::tempdir().unwrap();
    let allowed = AllowedPaths::new(directory.path(), &[]).unwrap();
    for url in ["sqlite:", "sqlite::memory:", "sqlite:../a.db", "sqlite:%2e%2e/a.db", "sqlite:a.db?mode=ro"] {
        assert!(SqliteConnector::new(&Endpoint::from_url(url), &allowed).is_err(), "{url}");
    }
}

#[tokio::test]
async fn a_row_may_precede_the_row_that_it_references() {
    let store = TestStore::sqlite();
    store.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES t)").await;
    let table = store.get_table("t").await;
    store.insert_rows(&table, &["1|2", "2|~"]).await.unwrap();
    expect_bad_rows(store.insert_rows(&table, &["3|4"]).await);
    assert_eq!(store.read_sorted_rows(&table).await, ["1|2", "2|~"]);
}

#[tokio::test]
async fn noncanonical_values_are_read_exactly_or_are_invalid() {
    let store = TestStore::sqlite();
    store
        .execute(
            "CREATE TABLE t (price NUMERIC(20,2), at DATETIME);
             INSERT INTO t VALUES (0.1 + 0.2, '2021-02-30 00:00:00'), (-0.5, '2021-01-01 00:60:00'),
                (12345678901234.56, '2021-01-01 00:00:00.1234567'), (3, '2021-01-01 01:00:00.25+01:00')",
        )
        .await;
    let expected = [
        "-0.50|!2021-01-01 00:60:00",
        "0.30000000000000004|!2021-02-30 00:00:00",
        "12345678901234.56|!2021-01-01 00:00:00.1234567",
        "3.00|2021-01-01 00:00:00.25",
    ];
    assert_eq!(store.read_sorted_rows(&store.get_table("t").await).await, expected);
}

#[tokio::test]
async fn a_collation_of_another_application_is_treated_as_exact() {
    let store = TestStore::sqlite();
    let connection = &mut open_connection(&store);
    connection.create_collation("reversed", |left: &str, right: &str| right.cmp(left)).unwrap();
    connection.execute_batch("CREATE TABLE t (custom TEXT COLLATE reversed, folded TEXT COLLATE NOCASE)").unwrap();
    let table = store.get_table("t").await;
    let mut reader = store.begin_read().await.unwrap();
    assert_eq!(reader.read_collation(&table.name, &table.columns[0]).await.unwrap(), None);
    assert!(reader.is_case_insensitive(&table.name, &table.columns[1]).await.unwrap());
}
