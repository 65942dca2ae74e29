//! Sources whose open transactions are not visible, and transactions that delay a cursor.

use mysql_async::prelude::Queryable;

use super::*;
use crate::support::servers;

fn join_warnings(run: &crate::transfer_run::fixture::FinishedRun) -> String {
    run.expect_success();
    run.0["warnings"].to_string()
}

/// Defines an append-only transfer of `table`, with a cursor on `changed`.
async fn create_append_only_transfer(fixture: &TransferFixture, table: &str) {
    fixture.create_copy_transfer(table, json!({ "cursorField": "changed", "disableDestLookup": true })).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_late_commit_is_copied_through_foreign_tables_and_materialized_views() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let (remote_url, columns) = (servers::create_postgres_database().await, "(id int, changed timestamptz)");
    let (late, early) = (servers::connect_postgres(&remote_url).await, servers::connect_postgres(&remote_url).await);
    early.batch_execute(&format!("CREATE TABLE events {columns}")).await.unwrap();
    let remote = url::Url::parse(&remote_url).unwrap();
    let create = format!(
        "CREATE EXTENSION postgres_fdw;
        CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{}', port '{}', dbname '{}', sslmode 'disable');
        CREATE USER MAPPING FOR CURRENT_USER SERVER remote OPTIONS (user '{}');
        CREATE TABLE partitioned {columns} PARTITION BY RANGE (id);
        CREATE FOREIGN TABLE events PARTITION OF partitioned DEFAULT SERVER remote;
        CREATE MATERIALIZED VIEW materialized AS TABLE events;
        CREATE VIEW layered AS TABLE materialized",
        remote.host_str().unwrap(),
        remote.port().unwrap(),
        &remote.path()[1..],
        remote.username()
    );
    fixture.source.execute(&create).await;
    let tables = ["events", "partitioned", "materialized", "layered"];
    late.batch_execute("BEGIN; INSERT INTO events VALUES (1, '2020-01-01 00:00Z')").await.unwrap();
    early.batch_execute("INSERT INTO events VALUES (2, '2020-01-01 00:01Z')").await.unwrap();
    fixture.source.execute("REFRESH MATERIALIZED VIEW materialized").await;
    for table in tables {
        create_append_only_transfer(&fixture, table).await;
        assert!(join_warnings(&fixture.run_transfer(table).await).contains("cursorLookback"), "{table}");
        assert_eq!(fixture.get_transfer_field(table, "cursor").await, Value::Null);
    }
    fixture.update_transfer("layered", json!({ "cursorLookback": { "count": 5, "unit": "MINUTES" } })).await;
    assert_eq!(join_warnings(&fixture.run_transfer("layered").await), "[]");
    assert_eq!(fixture.get_transfer_field("layered", "cursor").await, "2019-12-31T23:56:00Z");

    late.batch_execute("COMMIT").await.unwrap();
    fixture.source.execute("REFRESH MATERIALIZED VIEW materialized").await;
    for table in tables {
        assert_eq!(fixture.dry_run_then_run(table).await, "1 inserted, 1 unchanged", "{table}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_logical_subscriber_lacks_transaction_visibility() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let create = "CREATE TABLE events (id int PRIMARY KEY, changed int)";
    let publisher_url = servers::create_postgres_database().await;
    let publisher = servers::connect_postgres(&publisher_url).await;
    publisher.batch_execute(&format!("{create}; CREATE PUBLICATION changes FOR TABLE events")).await.unwrap();
    // Without a slot it needs no logical WAL. The insert simulates the apply worker.
    let subscribe = format!(
        "CREATE SUBSCRIPTION changes CONNECTION '{publisher_url}?sslmode=disable' PUBLICATION changes
        WITH (create_slot = false, slot_name = NONE, enabled = false, copy_data = false)"
    );
    fixture.source.execute(&format!("{create}; INSERT INTO events VALUES (2, 2)")).await;
    fixture.source.execute(&subscribe).await;
    create_append_only_transfer(&fixture, "events").await;
    assert!(join_warnings(&fixture.run_transfer("events").await).contains("logically replicated"));
    fixture.source.execute("INSERT INTO events VALUES (1, 1)").await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));

    // A counter advances once its value is as old as the lookback.
    fixture.update_transfer("events", json!({ "cursorLookback": { "count": 1, "unit": "SECONDS" } })).await;
    fixture.run_transfer("events").await.expect_success();
    assert_eq!(fixture.get_transfer_field("events", "cursor").await, Value::Null);
    fixture.run_until_cursor("events", json!(2)).await;
    fixture.source.execute("DROP SUBSCRIPTION changes").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_transaction_is_named_in_a_warning() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute("CREATE TABLE events (id int PRIMARY KEY, changed int); INSERT INTO events VALUES (1, 1)")
        .await;
    create_append_only_transfer(&fixture, "events").await;
    let idle = servers::connect_postgres(&format!("{}?application_name=forgotten", fixture.source.url)).await;
    idle.batch_execute("BEGIN").await.unwrap();
    let process_id: i32 = idle.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
    let warnings = join_warnings(&fixture.run_transfer("events").await);
    assert!(warnings.contains(&format!("process {process_id} ")) && warnings.contains("forgotten"), "{warnings}");
    idle.batch_execute("COMMIT").await.unwrap();
    fixture.run_until_cursor("events", json!(1)).await;
    assert_eq!(join_warnings(&fixture.run_transfer("events").await), "[]");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn on_mariadb_an_idle_transaction_is_named_in_a_warning() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute("CREATE TABLE events (id int PRIMARY KEY, changed int); INSERT INTO events VALUES (1, 1)")
        .await;
    create_append_only_transfer(&fixture, "events").await;
    let mut idle = servers::connect_mysql(&fixture.source.url).await;
    idle.query_drop("BEGIN").await.unwrap();
    idle.query_drop("INSERT INTO events VALUES (2, 2)").await.unwrap();
    let expected = format!("connection {} ", idle.id());
    let has_warning = async || join_warnings(&fixture.run_transfer("events").await).contains(&expected).then_some(());
    crate::support::wait_until("the warning", has_warning).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn on_mariadb_a_writable_replica_lacks_transaction_visibility() {
    let replica = crate::support::private_mysql::PrivateMySql::start(&["--server-id=2"]).await;
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.server.save_data_store(json!({ "name": "source", "url": replica.url })).await;
    let source = Database { kind: DatabaseKind::MySql, url: replica.url.clone() };
    // Replication is configured but never started, and the second insert simulates the applier.
    let port = url::Url::parse(&replica.url).unwrap().port().unwrap();
    let configure = match replica.is_mariadb {
        true => format!("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}"),
        false => format!("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}"),
    };
    let create = "CREATE TABLE events (id int PRIMARY KEY, changed int); INSERT INTO events VALUES (2, 2)";
    source.execute(&format!("{create}; {configure}")).await;
    create_append_only_transfer(&fixture, "events").await;
    assert!(join_warnings(&fixture.run_transfer("events").await).contains("is a replica"));
    source.execute("INSERT INTO events VALUES (1, 1)").await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
}
