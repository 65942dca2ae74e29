//! Edge-case values and keys.

mod matrix;
mod money;
mod mysql;
mod normalization;
mod rounding;

use super::fixture::{Database, DatabaseKind, TransferFixture, merge_json};
use crate::support::{Value, json};

/// Creates `items` on both sides, with the key `id` and the given columns, and a transfer with `continueOnError`.
async fn set_up_items(
    fixture: &TransferFixture,
    source_columns: &str,
    rows: &str,
    destination_columns: &str,
    options: Value,
) {
    let create = |columns: &str| format!("CREATE TABLE items (id int PRIMARY KEY, {columns})");
    fixture.source.execute(&format!("{}; INSERT INTO items VALUES {rows}", create(source_columns))).await;
    if !destination_columns.is_empty() {
        fixture.destination.execute(&create(destination_columns)).await;
    }
    fixture.create_copy_transfer("items", merge_json(json!({ "continueOnError": true }), options)).await;
}

/// Creates and runs a transfer. `from` and `to` are pairs of data store and table. Returns the formatted counts.
async fn copy_table(
    fixture: &TransferFixture,
    code: &str,
    from: (&str, &str),
    to: (&str, &str),
    overrides: Value,
) -> String {
    let stores = json!({ "source": from.0, "sourceTable": from.1, "destination": to.0, "destinationTable": to.1 });
    fixture.create_copy_transfer(code, merge_json(stores, overrides)).await;
    fixture.run_transfer(code).await.expect_success()
}

const RANDOM_ROWS: &str = "SELECT setseed(0.5);
    CREATE FUNCTION any_up_to(size float8) RETURNS float8 RETURN (random() - 0.5) * 2 * size;
    CREATE TABLE original AS SELECT n AS id, n % 3 = 0 AS flag, any_up_to(32e3)::int2 AS tiny, any_up_to(9e18)::int8 - n AS huge,
        any_up_to(10 ^ any_up_to(35))::float4 AS single, any_up_to(10 ^ any_up_to(290)) AS double,
        any_up_to(1e7)::numeric(10,2) AS money, (random()::numeric / 3)::numeric(38,18) AS fine, round(any_up_to(1e9)::numeric / 3, n % 20) AS free,
        (ARRAY['', 'NULL', '\\N', E'a,\"b\"\\n', ' 007 '])[n % 5 + 1] || repeat(chr(32 + (random() * 50000)::int), n % 3) AS words,
        n::text::char(6) AS padded, decode(md5(random()::text), 'hex') AS bytes, date '2000-01-01' + any_up_to(7e5)::int AS day,
        time '12:00' + any_up_to(43e3) * interval '1 second' AS clock, timestamp '2026-03-29 02:30' + n / 2 * any_up_to(1e7) * interval '1 second' AS wall,
        timestamptz '2026-01-01Z' + any_up_to(1e9) * interval '1 second' AS instant, md5(n::text)::uuid AS token,
        jsonb_build_object('big', 9007199254740993, 'list', ARRAY[random()]) AS document, ARRAY['a b', NULL, n::text] AS list,
        n * interval '1 day 1 second' AS span, int8range(n, n * 2 + 1) AS range
    FROM generate_series(1, 200) AS n;
    INSERT INTO original (id) VALUES (0);
    ALTER TABLE original ADD PRIMARY KEY (id)";

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn random_values_of_every_type_survive_a_round_trip_through_every_store() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    Database::new(&fixture.server, "sqlite", DatabaseKind::Sqlite).await;
    Database::new(&fixture.server, "mariadb", DatabaseKind::MySql).await;
    fixture.source.execute(RANDOM_ROWS).await;
    let files = ["away.csv", "away.jsonl", "away.parquet"].map(|name| ("files", name));
    for (index, intermediate) in
        ["destination", "sqlite", "mariadb"].map(|store| (store, "away")).into_iter().chain(files).enumerate()
    {
        let (outbound, inbound) = (format!("out{index}"), format!("back{index}"));
        fixture.source.execute(&format!("CREATE TABLE {inbound} (LIKE original INCLUDING ALL)")).await;
        assert_eq!(
            copy_table(&fixture, &outbound, ("source", "original"), intermediate, json!({})).await,
            "201 inserted",
            "{intermediate:?}"
        );
        assert_eq!(
            copy_table(&fixture, &inbound, intermediate, ("source", &inbound), json!({})).await,
            "201 inserted",
            "{intermediate:?}"
        );
        assert_eq!(
            fixture.source.query_text(&format!("SELECT id FROM (TABLE original EXCEPT TABLE {inbound}) AS lost")).await,
            "",
            "{intermediate:?}"
        );
        assert_eq!(fixture.run_transfer(&inbound).await.expect_success(), "201 unchanged", "{intermediate:?}");
        if intermediate.0 != "files" {
            assert_eq!(fixture.run_transfer(&outbound).await.expect_success(), "201 unchanged", "{intermediate:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn large_and_high_precision_numbers_keep_their_digits() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture.source.execute("CREATE TABLE numbers (id bigint PRIMARY KEY, fine numeric(38,18)); INSERT INTO numbers VALUES (9007199254740993, 1e-18)").await;
    let scripted = json!({ "fieldMappings": [{ "destination": "next", "expression": "row.id + 2n" }] });
    copy_table(&fixture, "lines", ("source", "numbers"), ("files", "out.jsonl"), scripted).await;
    assert_eq!(
        fixture.read_file("out.jsonl"),
        "{\"id\":9007199254740993,\"fine\":0.000000000000000001,\"next\":9007199254740995}\n"
    );
    fixture.create_copy_transfer("numbers", json!({})).await;
    let change = &fixture.dry_run("numbers").await.0["changes"][0];
    assert_eq!(
        (&change["key"], &change["changes"][1]["after"]),
        (&json!(["9007199254740993"]), &json!("0.000000000000000001"))
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn values_that_postgres_cannot_store_are_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let rows = "('1', 'a', 1, 1.005), ('2', 'a' || char(0) || 'b', 1, 1), ('3', 'a', 'abc', 1), ('4.5', 'a', 1, 1), ('5', 'too long', 1, 1)";
    fixture.source.execute(&format!("CREATE TABLE items (id text PRIMARY KEY, name text, size INTEGER, price REAL); INSERT INTO items VALUES {rows}")).await;
    let columns = "id numeric(5,0) PRIMARY KEY, name varchar(3), size int, price numeric(5,2), double int GENERATED ALWAYS AS (size * 2) STORED";
    fixture.destination.execute(&format!("CREATE TABLE items ({columns})")).await;
    fixture
        .create_copy_transfer(
            "items",
            json!({ "continueOnError": true, "fieldMappings": [{ "destination": "double", "source": "size" }] }),
        )
        .await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "1 inserted, 4 rejected");
    assert_eq!([&run.find_rejected_row("\"size\"")["size"], &run.find_rejected_row("\"id\"")["id"]], ["abc", "4.5"]);
    assert_eq!(fixture.destination.dump_table("items").await, "1|a|1|1.01|2");
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 unchanged, 4 rejected");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn mariadb_edge_values_are_copied_or_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Postgres).await;
    let rows = "(1, 18446744073709551615, 7, '2026-01-01'), (2, 0, 0, '0000-00-00')";
    fixture.source.execute(&format!("CREATE TABLE odd (id int PRIMARY KEY, huge bigint unsigned, flag tinyint(1), day date); INSERT INTO odd VALUES {rows}")).await;
    fixture.create_copy_transfer("odd", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("odd").await.find_rejected_row("\"day\"")["id"], 2);
    assert_eq!(fixture.destination.dump_table("odd").await, "1|18446744073709551615|7|2026-01-01");

    let rows = "(1, 'infinity', 1), (2, '2026-01-01', 'NaN'), (3, '2026-01-01', 1)";
    fixture
        .destination
        .execute(&format!(
            "CREATE TABLE far (id int PRIMARY KEY, day date, size float8); INSERT INTO far VALUES {rows}"
        ))
        .await;
    let overrides = json!({ "continueOnError": true });
    assert_eq!(
        copy_table(&fixture, "away", ("destination", "far"), ("source", "far"), overrides).await,
        "1 inserted, 2 rejected"
    );
    copy_table(&fixture, "kept", ("destination", "far"), ("destination", "kept"), json!({})).await;
    assert_eq!(fixture.destination.dump_table("kept").await, fixture.destination.dump_table("far").await);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn keys_that_differ_in_case_never_overwrite_each_other() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    fixture
        .source
        .execute("CREATE TABLE items (code text PRIMARY KEY, size int); INSERT INTO items VALUES ('a', 1), ('A', 2)")
        .await;
    fixture.destination.execute("CREATE TABLE items (code varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, size int); INSERT INTO items VALUES ('a', 1)").await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 unchanged, 1 rejected");
    assert_eq!(fixture.destination.dump_table("items").await, "a|1");
    assert_eq!(
        copy_table(&fixture, "new", ("source", "items"), ("destination", "exact"), json!({})).await,
        "2 inserted"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_keeps_its_own_types_keys_and_names() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    fixture
        .execute_on_both("CREATE TYPE mood AS ENUM ('calm', 'wild'); CREATE DOMAIN small AS int CHECK (VALUE < 9)")
        .await;
    let rows = "(md5('1')::uuid, 'calm', 1, '{1,2}'), (md5('2')::uuid, 'calm', 2, '{}')";
    fixture.source.execute(&format!("CREATE TABLE seas (id uuid PRIMARY KEY, mood mood, size small, depths int[]); INSERT INTO seas VALUES {rows}")).await;
    fixture.create_copy_transfer("seas", json!({ "delete": true })).await;
    assert_eq!(fixture.dry_run_then_run("seas").await, "2 inserted");
    fixture
        .source
        .execute("UPDATE seas SET mood = 'wild' WHERE size = 1; UPDATE seas SET id = md5('3')::uuid WHERE size = 2")
        .await;
    assert_eq!(fixture.dry_run_then_run("seas").await, "1 inserted, 1 updated, 1 deleted");
    let typed = "SELECT *, pg_typeof(mood), pg_typeof(size), pg_typeof(depths) FROM seas";
    assert_eq!(fixture.destination.query_text(typed).await, fixture.source.query_text(typed).await);

    fixture.execute_on_both("CREATE TABLE counted (id serial PRIMARY KEY)").await;
    fixture.source.execute("INSERT INTO counted VALUES (1), (2)").await;
    copy_table(&fixture, "counted", ("source", "counted"), ("destination", "counted"), json!({})).await;
    assert_eq!(fixture.destination.query_text("INSERT INTO counted DEFAULT VALUES RETURNING id").await, "3");

    let longest = "x".repeat(63);
    copy_table(&fixture, "long", ("source", "counted"), ("destination", &longest), json!({})).await;
    fixture
        .create_copy_transfer("longer", json!({ "sourceTable": "seas", "destinationTable": format!("{longest}y") }))
        .await;
    fixture.run_transfer("longer").await.expect_failure("destinationTable");
    assert_eq!(fixture.destination.dump_table(&longest).await, "1 2");
}
