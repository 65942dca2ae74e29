use std::assert_matches;

use ferryline::connector::{Select, Table, TableName, WriteTarget};
use ferryline::data::{DataType, DecimalSize};
use ferryline::error::Error;

use super::store::{TestStore, build_full_select, build_full_target, expect_bad_rows, format_rows, parse_batch};
use crate::support::servers::connect_postgres;

const TYPES: &str = "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN price AS numeric(6,2) CHECK (VALUE > 0)";

fn list_native_types(table: &Table) -> Vec<&str> {
    table.columns.iter().map(|column| column.native_type.as_str()).collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn native_types_round_trip() {
    let (source, with_types, without_types) =
        (TestStore::postgres().await, TestStore::postgres().await, TestStore::postgres().await);
    with_types.execute(TYPES).await;
    let database = source.url.rsplit('/').next().unwrap();
    source
        .execute(&format!(
            "{TYPES}; ALTER DATABASE {database} SET DateStyle = German; ALTER DATABASE {database} SET IntervalStyle = iso_8601;
             CREATE TABLE t (a mood, b price, c text[], d interval, e tstzrange, f inet, g jsonb, h date, i bytea);
             INSERT INTO t VALUES ('glad', 1.5, ARRAY[E'x\\ty', NULL], '-1 day 2 hours', '[2026-03-04Z,)', '::1', '[1]',
                '0044-03-15 BC', '\\x00')"
        ))
        .await;
    let table = source.get_table("t").await;
    let row = "glad|1.50|{\"x\ty\",NULL}|-1 days +02:00:00|[\"2026-03-04 00:00:00+00\",)|::1|[1]|-0043-03-15|\\x00";
    assert_eq!(source.read_sorted_rows(&table).await, [row]);
    assert_eq!(source.select(&Select { limit: Some(1), ..build_full_select(&table) }).await, [row]);
    for store in [&with_types, &without_types] {
        let created = store.create_from_columns("t", &table.columns, 1).await;
        store.insert_rows(&created, &[row]).await.unwrap();
        let mut writer = store.begin_write().await.unwrap();
        writer
            .update(&build_full_target(&created), 1, parse_batch(&created.columns, &[row]).into_stream())
            .await
            .unwrap();
        writer.commit().await.unwrap();
        assert_eq!(store.read_sorted_rows(&created).await, [row]);
    }
    assert_eq!(list_native_types(&with_types.get_table("t").await), list_native_types(&table));
    assert_eq!(list_native_types(&without_types.get_table("t").await)[..3], ["text", "numeric(6,2)", "text[]"]);
    assert!(expect_bad_rows(source.insert_rows(&table, &[&row.replace("glad", "mad")]).await).contains("\"a\""));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_schema_has_base_types_defaults_and_an_ordered_key() {
    let store = TestStore::postgres().await;
    store
        .execute(&format!(
            "{TYPES}; CREATE DOMAIN dear AS price; CREATE TABLE t (gone int, a dear, b int DEFAULT 1, c serial,
                d int GENERATED ALWAYS AS (b + 1) STORED, e information_schema.cardinal_number,
                PRIMARY KEY (c, a) INCLUDE (b));
             ALTER TABLE t DROP gone"
        ))
        .await;
    let table = store.get_table("t").await;
    assert_eq!(table.primary_key, ["c", "a"]);
    let properties = table.columns.iter().map(|column| (column.data_type, column.has_default, column.computed));
    let (price, int) = (DataType::Decimal(Some(DecimalSize { precision: 6, scale: 2 })), DataType::Int32);
    let expected =
        [(price, false, false), (int, true, false), (int, true, false), (int, false, true), (int, false, false)];
    assert_eq!(properties.collect::<Vec<_>>(), expected);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn trigger_keys_are_returned_and_views_accept_inserts() {
    let store = TestStore::postgres().await;
    store
        .execute(
            "CREATE SCHEMA shop; CREATE TABLE shop.t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, doc jsonb);
             CREATE VIEW v AS TABLE shop.t;
             CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.id = -new.id; RETURN new; END';
             CREATE TRIGGER negate BEFORE INSERT ON shop.t FOR EACH ROW EXECUTE FUNCTION negate()",
        )
        .await;
    assert_eq!(store.list_table_names().await.unwrap(), ["shop.t", "v"]);
    let table = store.get_table("SHOP.T").await;
    let (key, target) = (&table.columns[..1], WriteTarget::new(&table, table.columns[1..].to_vec()));
    let mut writer = store.begin_write().await.unwrap();
    let keys = writer.insert_returning(&target, parse_batch(&target.columns, &["\"a\"", "~"]), key).await.unwrap();
    writer.commit().await.unwrap();
    assert_eq!(format_rows(&keys, key), ["-1", "-2"]);
    store.insert_rows(&store.get_table("v").await, &["7|{}"]).await.unwrap();
    assert_eq!(store.read_sorted_rows(&table).await, ["-1|\"a\"", "-2|~", "-7|{}"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lost_connection_is_unavailable_and_the_pool_recovers() {
    let store = TestStore::postgres().await;
    let table = store.create_names_table(&[]).await;
    let mut writer = store.begin_write().await.unwrap();
    store.read_sorted_rows(&table).await;
    let others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    store.execute(&format!("SELECT pg_terminate_backend(pid, 60000) FROM {others}")).await;
    let outcome = writer.insert(&build_full_target(&table), parse_batch(&table.columns, &["1|a"]).into_stream()).await;
    assert_matches!(outcome, Err(Error::Unavailable(_)));
    store.insert_rows(&table, &["1|a"]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn procedures_run_in_the_transaction_and_a_failed_one_cannot_commit() {
    let store = TestStore::postgres().await;
    let table = store.create_names_table(&[]).await;
    store.execute("CREATE PROCEDURE mark() LANGUAGE sql AS $$INSERT INTO names VALUES (1, 'called')$$").await;
    let mut writer = store.begin_write().await.unwrap();
    writer.call_procedure(&TableName::unqualified("mark")).await.unwrap();
    writer.call_procedure(&TableName::unqualified("mark")).await.unwrap_err();
    writer.commit().await.unwrap_err();
    assert!(store.select(&build_full_select(&table)).await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn open_transactions_are_those_that_may_write() {
    let store = TestStore::postgres().await;
    let (_reader, other) = (store.begin_read().await.unwrap(), connect_postgres(&store.url).await);
    other.batch_execute("BEGIN").await.unwrap();
    assert_eq!(store.list_open_transactions().await.unwrap().unwrap().len(), 1);
    other.batch_execute("COMMIT").await.unwrap();
    assert_eq!(store.list_open_transactions().await.unwrap(), Some(Vec::new()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_update_may_repeat_an_identity_but_not_change_it() {
    let store = TestStore::postgres().await;
    store.execute("CREATE TABLE t (code text PRIMARY KEY, id int GENERATED ALWAYS AS IDENTITY, n serial)").await;
    store.execute("INSERT INTO t VALUES ('a')").await;
    let table = store.get_table("t").await;
    let mut writer = store.begin_write().await.unwrap();
    writer.update(&build_full_target(&table), 1, parse_batch(&table.columns, &["a|1|50"]).into_stream()).await.unwrap();
    writer.set_savepoint().await.unwrap();
    expect_bad_rows(
        writer.update(&build_full_target(&table), 1, parse_batch(&table.columns, &["a|2|60"]).into_stream()).await,
    );
    writer.roll_back_to_savepoint().await.unwrap();
    writer.commit().await.unwrap();
    store.execute("INSERT INTO t VALUES ('b')").await;
    assert_eq!(store.read_sorted_rows(&table).await, ["a|1|50", "b|2|51"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_small_update_truncates_nothing_and_names_a_bad_field() {
    let store = TestStore::postgres().await;
    store.execute("CREATE TABLE t (code char(3) PRIMARY KEY, name varchar(9), doc jsonb)").await;
    store.execute("INSERT INTO t VALUES ('a'), ('b')").await;
    let table = store.get_table("t").await;
    store.execute("ALTER TABLE t ALTER name TYPE varchar(2)").await;
    let mut writer = store.begin_write().await.unwrap();
    writer.set_savepoint().await.unwrap();
    for (bad, cause) in [("b|\0|1", "\"name\""), ("b|x|\"\\u0000\"", "\"doc\""), ("b|long|1", "too long")] {
        let rows = parse_batch(&table.columns, &["a|x|1", bad]).into_stream();
        let message = expect_bad_rows(writer.update(&build_full_target(&table), 1, rows).await);
        assert!(message.contains(cause), "{message}");
        writer.roll_back_to_savepoint().await.unwrap();
    }
    writer
        .update(&build_full_target(&table), 1, parse_batch(&table.columns, &["a|x|[1.10]"]).into_stream())
        .await
        .unwrap();
    writer.commit().await.unwrap();
    assert_eq!(store.read_sorted_rows(&table).await, ["a|x|[1.10]", "b|~|~"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_type_altered_after_describe_is_neither_misread_nor_truncated() {
    let store = TestStore::postgres().await;
    store.execute("CREATE TABLE t (a numeric(3,1), b numeric(3,1), c varchar(1), d varchar(1), e timestamp(0))").await;
    store.execute("ALTER TABLE t ADD f json").await;
    let table = store.get_table("t").await;
    store
        .execute(
            "ALTER TABLE t ALTER a TYPE numeric(9,3), ALTER b TYPE float8, ALTER c TYPE varchar(5),
                ALTER d TYPE int USING 0, ALTER e TYPE timestamp(3), ALTER f TYPE jsonb;
             INSERT INTO t VALUES (1234.567, 0.25, 'wider', 4711, '2026-01-01 00:00:00.125', '[1.10]')",
        )
        .await;
    assert_eq!(store.read_sorted_rows(&table).await, ["1234.567|0.25|wider|4711|2026-01-01 00:00:00.125|[1.10]"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_user_tables_are_found_by_name() {
    let store = TestStore::postgres().await;
    store.execute("CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE \"T_PKEY\" (other int)").await;
    for name in ["t_id_seq", "pg_class", "information_schema.tables", "t\0", ""] {
        assert_eq!(store.describe_table(name).await.unwrap(), None, "{name}");
    }
    assert_eq!(store.get_table("t_pkey").await.name, TableName::unqualified("T_PKEY"));
}
