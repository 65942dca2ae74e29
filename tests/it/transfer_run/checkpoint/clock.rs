//! A time cursor never exceeds the source's current time minus `cursorLookback`.

use chrono::{TimeDelta, Utc};
use mysql_async::prelude::Queryable;

use super::extracts::{self, count_extracted};
use super::*;
use crate::support::servers;

on_each_database!(a_future_timestamp_does_not_advance_the_cursor);

const TIMESTAMP_FORMAT: &str = "%F %T";

fn format_time(hours_from_now: i64, format: &str) -> String {
    (Utc::now() + TimeDelta::hours(hours_from_now)).format(format).to_string()
}

async fn a_future_timestamp_does_not_advance_the_cursor(fixture: TransferFixture) {
    let timestamp_type = if fixture.source.kind == DatabaseKind::Postgres { "timestamp" } else { "datetime" };
    let mut columns = vec![(timestamp_type, TIMESTAMP_FORMAT), ("date", "%F"), ("varchar(30)", "%FT%TZ")];
    match fixture.source.kind {
        DatabaseKind::Postgres => columns.push(("timestamptz", "%F %T+00")),
        DatabaseKind::Sqlite => columns.push(("", TIMESTAMP_FORMAT)),
        DatabaseKind::MySql => {}
    }
    for (index, (column_type, format)) in columns.into_iter().enumerate() {
        let table = format!("events{index}");
        let insert = |id: i32, hours| format!("INSERT INTO {table} VALUES ({id}, '{}');", format_time(hours, format));
        let create = format!("CREATE TABLE {table} (id int PRIMARY KEY, changed {column_type});");
        fixture.source.execute(&[create, insert(1, -200), insert(2, -100), insert(3, 45 * 365 * 24)].concat()).await;
        fixture.create_copy_transfer(&table, json!({ "cursorField": "changed", "disableDestLookup": true })).await;
        let has_advanced = async || {
            fixture.run_transfer(&table).await.expect_success();
            fixture.get_transfer_field(&table, "cursor").await.as_str().map(str::to_owned)
        };
        let cursor = crate::support::wait_until("the cursor to advance", has_advanced).await;
        assert!(cursor > format_time(-150, "%F") && cursor < format_time(-50, "%F"), "{column_type}: {cursor}");
        fixture.source.execute(&insert(4, -50)).await;
        assert_eq!(fixture.dry_run_then_run(&table).await, "1 inserted, 2 unchanged", "{column_type}");
    }
}

#[tokio::test]
async fn a_future_timestamp_in_a_file_does_not_advance_an_extract_cursor() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let rows = "id,changed\n1,2020-01-01 00:00:00\n2,2999-01-01 00:00:00\n";
    fixture.write_file("in.csv", rows);
    let query = json!({ "namespace": "files", "entity": "in.csv", "cursorField": "changed" });
    fixture.server.execute(extracts::CREATE, extracts::build_input(query)).await;
    assert_eq!(count_extracted(&fixture).await, 2);
    fixture.write_file("in.csv", format!("{rows}3,2021-01-01 00:00:00\n"));
    assert_eq!(count_extracted(&fixture).await, 1);
    assert_eq!(extracts::get_cursor(&fixture).await, "2021-01-01 00:00:00");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_timestamp_without_a_zone_is_limited_by_the_local_time_of_the_source() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let name = fixture.source.url.rsplit('/').next().unwrap();
    fixture.source.execute(&format!("ALTER DATABASE {name} SET TimeZone = 'America/Los_Angeles'")).await;
    let create = "CREATE TABLE events (id int PRIMARY KEY, changed timestamp);
        INSERT INTO events VALUES (1, '2020-01-01'), (2, localtimestamp + '3 hours')";
    fixture.source.execute(create).await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "changed" })).await;
    fixture.run_until_cursor("events", json!("2020-01-01 00:00:00")).await;
    fixture.source.execute("INSERT INTO events VALUES (3, localtimestamp)").await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
}

#[tokio::test]
async fn an_unbound_cursor_in_the_future_is_invalid() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let create =
        "CREATE TABLE events (id int PRIMARY KEY, changed DATETIME); INSERT INTO events VALUES (1, '2999-01-01')";
    fixture.source.execute(create).await;
    let appended = json!({ "code": "appended", "destinationTable": "appended", "disableDestLookup": true });
    for settings in [json!({ "code": "events" }), appended] {
        fixture.create_copy_transfer("events", merge_json(settings.clone(), json!({ "cursorField": "changed" }))).await;
        let code = settings["code"].as_str().unwrap();
        fixture.set_cursor(code, json!("2999-01-01")).await;
        assert_eq!(run_and_count(&fixture, code).await, (1, 0));
    }
    remove_bindings(&fixture);
    fixture.source.execute("INSERT INTO events VALUES (2, '2020-01-01')").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted, 1 unchanged");
    assert_eq!(fixture.get_transfer_field("events", "cursor").await, "2020-01-01 00:00:00");

    // No append-only run can tell which of the rows below the old cursor were delivered, so it repeats none of them.
    fixture.source.execute("INSERT INTO events VALUES (3, '2500-01-01')").await;
    let run = fixture.run_transfer("appended").await;
    assert_eq!(run.expect_success(), "3 unchanged");
    assert!(run.0["warnings"].to_string().contains("ahead of the source's clock"), "{}", run.0);
    fixture.source.execute("INSERT INTO events VALUES (4, '2021-01-01'), (5, '2400-01-01')").await;
    assert_eq!(fixture.dry_run_then_run("appended").await, "2 inserted, 3 unchanged");
    assert_eq!(fixture.destination.query_text("SELECT id FROM appended").await, "1 4 5");
}

#[tokio::test]
async fn a_lookback_reads_late_rows_and_repeats_none() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let insert =
        |id: i32, hours| format!("INSERT INTO events VALUES ({id}, '{}', 'new');", format_time(hours, "%F %T+00:00"));
    let create = "CREATE TABLE events (id int PRIMARY KEY, changed TIMESTAMPTZ, status text);";
    fixture.source.execute(&[create.into(), insert(1, -20), insert(2, -10), insert(3, -1)].concat()).await;
    let settings = json!({ "cursorField": "changed", "cursorLookback": { "count": 5, "unit": "HOURS" } });
    fixture.create_copy_transfer("events", merge_json(settings.clone(), json!({ "disableDestLookup": true }))).await;
    let invalid = json!({ "cursorField": "changed", "cursorLookback": { "count": 0, "unit": "HOURS" } });
    fixture.server.expect_error("BAD_USER_INPUT", extracts::CREATE, extracts::build_input(invalid)).await;
    fixture.server.execute(extracts::CREATE, extracts::build_input(settings)).await;
    assert_eq!((fixture.dry_run_then_run("events").await, count_extracted(&fixture).await), ("3 inserted".into(), 3));
    fixture.source.execute(&insert(4, -3)).await;
    assert_eq!(
        (fixture.dry_run_then_run("events").await, count_extracted(&fixture).await),
        ("1 inserted, 2 unchanged".into(), 1)
    );

    // An update that keeps the cursor value is not a new row version, unless that value is the highest one seen.
    fixture.source.execute("UPDATE events SET status = 'paid' WHERE id = 4").await;
    assert_eq!((fixture.dry_run_then_run("events").await, count_extracted(&fixture).await), ("3 unchanged".into(), 0));
    fixture.source.execute("UPDATE events SET status = 'paid' WHERE id = 3").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted, 2 unchanged");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn on_mariadb_a_row_with_a_timestamp_taken_before_the_run_is_copied() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Sqlite).await;
    let create = "CREATE TABLE events (id int PRIMARY KEY, changed timestamp(6) NOT NULL);
        INSERT INTO events VALUES (1, NOW(6) - INTERVAL 1 DAY)";
    fixture.source.execute(create).await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "changed", "disableDestLookup": true })).await;
    let mut late = servers::connect_mysql(&fixture.source.url).await;
    late.query_drop("BEGIN; SET @t = NOW(6)").await.unwrap();
    fixture.source.execute("INSERT INTO events VALUES (2, NOW(6))").await;
    let has_advanced = async || {
        fixture.run_transfer("events").await.expect_success();
        fixture.get_transfer_field("events", "cursor").await.is_string().then_some(())
    };
    crate::support::wait_until("the cursor to advance", has_advanced).await;
    late.query_drop("INSERT INTO events VALUES (3, @t)").await.unwrap();
    late.query_drop("COMMIT").await.unwrap();
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
    assert_eq!(fixture.destination.query_text("SELECT id FROM events").await, "1 2 3");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn infinity_and_nan_do_not_advance_the_cursor() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let create = "CREATE TABLE events (id int PRIMARY KEY, version float8);
        INSERT INTO events VALUES (1, 1.5), (2, 'NaN'), (3, 'Infinity')";
    fixture.source.execute(create).await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "version" })).await;
    fixture.run_until_cursor("events", json!(1.5)).await;
    fixture.source.execute("INSERT INTO events VALUES (4, 2)").await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
}

#[tokio::test]
async fn a_future_epoch_number_does_not_advance_the_cursor() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    for (table, now) in [("seconds", Utc::now().timestamp()), ("millis", Utc::now().timestamp_millis())] {
        let rows = format!("INSERT INTO {table} VALUES (1, {}), (2, {})", now - 9_000, 2 * now);
        fixture.source.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, changed bigint); {rows}")).await;
        fixture.create_copy_transfer(table, json!({ "cursorField": "changed" })).await;
        assert_eq!(fixture.dry_run_then_run(table).await, "2 inserted");
        fixture.source.execute(&format!("INSERT INTO {table} VALUES (3, {now})")).await;
        assert_eq!(fixture.dry_run_then_run(table).await, "1 inserted, 2 unchanged");
    }
}
