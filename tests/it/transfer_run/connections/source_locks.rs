//! A run sees a table that is being reloaded with its old rows or its new ones, and never empty.

use std::time::Duration;

use ferryline::connector::postgres::PostgresConnector;
use ferryline::connector::{Connector, Endpoint, Select};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use super::{CREATE_EXTRACT, ITEMS, Session, build_extract_input, start_extract, wait_until_waiting};
use crate::support::{TEST_TIMEOUT, json, servers, wait_until};
use crate::transfer_run::fixture::{Database, DatabaseKind, TransferFixture, build_copy_transfer, build_parent_link};
use crate::transfer_run::helpers::connect_as_new_role;

const ORDERS: &str =
    "CREATE TABLE orders (id int PRIMARY KEY, country varchar(9)); INSERT INTO orders VALUES (1, 'cl');
    CREATE TABLE countries (code varchar(9), name text); INSERT INTO countries VALUES ('cl', 'Chile');
    CREATE TABLE payments (id int PRIMARY KEY, order_id int, amount int); INSERT INTO payments VALUES (1, 1, 7)";
const PARTS: &str = "CREATE TABLE parts (id int PRIMARY KEY, order_id int)";
const FILL_PARTS: &str = "INSERT INTO parts VALUES (1, 1), (2, 1)";

/// Orders with a look-up, a gather and a child with `delete`, loaded once. `parts_table` is the child's source.
async fn create_and_load_orders(fixture: &TransferFixture, parts_table: &str) {
    fixture
        .destination
        .execute(&format!("CREATE TABLE orders (id int PRIMARY KEY, country text, paid int); {PARTS}"))
        .await;
    let lookup = json!({ "table": "countries", "keyField": "code", "resultField": "name" });
    let sum = "rows.reduce((sum, row) => sum + row.amount, 0)";
    let child = json!({
        "sourceTable": parts_table, "tableLinks": [{ "source": "id", "destination": "id" }], "delete": true,
        "sourceLinks": build_parent_link("order_id", "id"), "destinationLinks": build_parent_link("order_id", "id"),
    });
    let tree = json!({
        "fieldMappings": [{ "destination": "country", "source": "country", "lookup": lookup }],
        "gathers": [{
            "code": "payments", "description": "A test", "sourceTable": "payments", "sourceLinks": build_parent_link("order_id", "id"),
            "fieldMappings": [{ "destination": "paid", "expression": sum }],
        }],
        "subTransfers": [build_copy_transfer("parts", child)],
    });
    fixture.create_copy_transfer("orders", tree).await;
    assert_eq!(fixture.run_transfer("orders").await.expect_success(), "3 inserted");
    assert_eq!(fixture.destination.dump_table("orders").await, "1|Chile|7");
}

/// Returns once `count` sessions wait for a lock in the PostgreSQL `database`.
async fn wait_for_lock_waits(database: &Database, count: usize) {
    let query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    wait_until("sessions to wait for locks", async || {
        (database.query_text(query).await == count.to_string()).then_some(())
    })
    .await;
}

/// Starts a run while `reload` is uncommitted in `database`. It must find nothing to change.
async fn assert_run_waits_for_reload(fixture: &TransferFixture, database: &Database, reload: &str, is_dry: bool) {
    let mut session = Session::open(database).await;
    session.execute(&format!("BEGIN; {reload}")).await;
    let run_id = fixture.start_run("orders", is_dry).await;
    wait_until_waiting(fixture, &run_id, "a lock on the table").await;
    session.execute("COMMIT").await;
    assert_eq!(fixture.wait_for_run(&run_id).await.expect_success(), "3 unchanged", "{reload}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_tables_are_locked_before_the_snapshot() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let partitions = "PARTITION BY RANGE (id); CREATE TABLE all_parts PARTITION OF parts DEFAULT";
    fixture.source.execute(&format!("{ORDERS}; {PARTS} {partitions}; {FILL_PARTS}")).await;
    create_and_load_orders(&fixture, "parts").await;
    for reload in [
        "TRUNCATE orders; INSERT INTO orders VALUES (1, 'cl')",
        &format!("TRUNCATE all_parts; {FILL_PARTS}"),
        "TRUNCATE payments; INSERT INTO payments VALUES (1, 1, 7)",
        "TRUNCATE countries; INSERT INTO countries VALUES ('cl', 'Chile')",
        "ALTER TABLE payments ALTER amount TYPE smallint",
        &format!("DROP TABLE parts; {PARTS}; {FILL_PARTS}"),
        &format!("ALTER TABLE parts RENAME TO old_parts; CREATE TABLE parts (LIKE old_parts); {FILL_PARTS}"),
    ] {
        assert_run_waits_for_reload(&fixture, &fixture.source, reload, false).await;
    }
    for is_dry in [true, false] {
        assert_run_waits_for_reload(&fixture, &fixture.destination, &format!("TRUNCATE parts; {FILL_PARTS}"), is_dry)
            .await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_locks_views_and_needs_only_column_privileges() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let role = servers::generate_unique_name();
    let setup = format!(
        "{ORDERS}; {PARTS}; {FILL_PARTS}; CREATE VIEW parts_view AS SELECT * FROM parts;
         ALTER TABLE countries RENAME TO raw; CREATE MATERIALIZED VIEW countries AS SELECT * FROM raw;
         CREATE ROLE {role} LOGIN; GRANT SELECT ON orders, countries, parts_view TO {role};
         GRANT SELECT (id, order_id, amount) ON payments TO {role}"
    );
    fixture.source.execute(&setup).await;
    let url = fixture.source.url.replace("postgres@", &format!("{role}@"));
    fixture.server.save_data_store(json!({ "name": "source", "url": url })).await;
    create_and_load_orders(&fixture, "parts_view").await;
    for reload in [
        &format!("TRUNCATE parts; {FILL_PARTS}"),
        "TRUNCATE payments; INSERT INTO payments VALUES (1, 1, 7)",
        "REFRESH MATERIALIZED VIEW countries",
    ] {
        assert_run_waits_for_reload(&fixture, &fixture.source, reload, false).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_run_fails_where_no_lock_can_protect_its_snapshot() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let setup = format!(
        "{ORDERS}; {PARTS}; {FILL_PARTS}; CREATE VIEW parts_view AS SELECT * FROM parts;
         CREATE FUNCTION list_parts() RETURNS SETOF parts STABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN QUERY SELECT * FROM parts; END $$;
         CREATE OR REPLACE VIEW parts_view AS SELECT * FROM list_parts()"
    );
    fixture.source.execute(&setup).await;
    create_and_load_orders(&fixture, "parts_view").await;
    let swap_schemas = format!(
        "ALTER SCHEMA public RENAME TO old; CREATE SCHEMA public; {ORDERS};
        CREATE VIEW parts_view AS TABLE old.parts"
    );
    for change in [format!("TRUNCATE parts; {FILL_PARTS}"), swap_schemas] {
        // The run stops after its snapshot, when it reads the destination.
        let blocker = Session::lock_table(&fixture.destination, "orders").await;
        let run_id = fixture.start_run("orders", false).await;
        wait_for_lock_waits(&fixture.destination, 1).await;
        fixture.source.execute(&change).await;
        drop(blocker);
        fixture.wait_for_run(&run_id).await.expect_failure("\"source\" is unavailable");
        assert_eq!(fixture.destination.dump_table("orders").await, "1|Chile|7");
        assert_eq!(fixture.destination.dump_table("parts").await, "1|1 2|1");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_that_changes_after_planning_is_planned_again() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture.source.execute(ITEMS).await;
    fixture.create_copy_transfer("items", json!({})).await;
    fixture.server.execute(CREATE_EXTRACT, build_extract_input("items")).await;
    let mut session = Session::open(&fixture.source).await;
    session.execute("BEGIN; ALTER TABLE items DROP name; TRUNCATE items; INSERT INTO items VALUES (3), (4), (5)").await;
    let run_ids = [fixture.start_run("items", false).await, start_extract(&fixture, "items").await];
    for run_id in &run_ids {
        wait_until_waiting(&fixture, run_id, "a lock on the table \"items\" in the data store \"source\"").await;
    }
    session.execute("COMMIT").await;
    for run_id in &run_ids {
        let run = fixture.server.wait_for_run(run_id).await;
        assert_eq!((&run["status"], &run["counts"]["read"]), (&json!("SUCCEEDED"), &json!(3)), "{run}");
    }
    assert_eq!(fixture.destination.query_text("SELECT id FROM items").await, "3 4 5");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_action_table_is_locked_before_the_snapshot() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture.source.execute(&format!("{ITEMS}; CREATE TABLE log (counter int PRIMARY KEY, action text, id int)")).await;
    let log = json!({ "table": "log", "counterField": "counter", "actionField": "action" });
    fixture.create_copy_transfer("items", json!({ "actions": true, "actionTable": log })).await;
    let mut session = Session::open(&fixture.source).await;
    session.execute("BEGIN; TRUNCATE log; INSERT INTO log VALUES (1, 'add', 1), (2, 'add', 2)").await;
    let run_id = fixture.start_run("items", false).await;
    wait_until_waiting(&fixture, &run_id, "\"source\"").await;
    session.execute("COMMIT").await;
    assert_eq!(fixture.wait_for_run(&run_id).await.expect_success(), "2 inserted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn mariadb_tables_are_not_swapped_during_a_run() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Postgres).await;
    fixture
        .source
        .execute(&format!("{ORDERS}; {PARTS}; {FILL_PARTS}; CREATE VIEW parts_view AS SELECT * FROM parts"))
        .await;
    create_and_load_orders(&fixture, "parts_view").await;
    let blocker = Session::lock_table(&fixture.destination, "orders").await;
    let run_id = fixture.start_run("orders", false).await;
    wait_for_lock_waits(&fixture.destination, 1).await;
    let swap = "CREATE TABLE new_parts LIKE parts; INSERT INTO new_parts SELECT * FROM parts;
        RENAME TABLE parts TO old_parts, new_parts TO parts";
    let release = async {
        let count_waiting = "SELECT count(*) FROM information_schema.processlist
            WHERE db = database() AND state LIKE '%metadata lock%'";
        wait_until("both to wait", async || (fixture.source.query_text(count_waiting).await == "2").then_some(()))
            .await;
        drop(blocker);
    };
    tokio::join!(fixture.source.execute(swap), fixture.source.execute("TRUNCATE payments"), release);
    assert_eq!(fixture.wait_for_run(&run_id).await.expect_success(), "3 unchanged");
}

async fn run_during_continuous_reloads(kind: DatabaseKind, reloads: &[&str]) {
    let fixture = TransferFixture::new(kind, DatabaseKind::Sqlite).await;
    fixture.source.execute(&format!("{ORDERS}; {PARTS}; {FILL_PARTS}")).await;
    create_and_load_orders(&fixture, "parts").await;
    let (mut session, finished) = (Session::open(&fixture.source).await, CancellationToken::new());
    let reload = async {
        for reload in reloads.iter().cycle().take_while(|_| !finished.is_cancelled()) {
            session.execute(reload).await;
        }
    };
    let run = async {
        for _ in 0..10 {
            assert_eq!(fixture.run_transfer("orders").await.expect_success(), "3 unchanged");
        }
        finished.cancel();
    };
    tokio::join!(reload, run);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_runs_succeed_during_continuous_reloads() {
    let truncate = format!("BEGIN; TRUNCATE parts; SELECT pg_sleep(0.02); {FILL_PARTS}; COMMIT");
    // It locks the tables in the opposite order to the run, and must not become the victim of a deadlock.
    let both = format!(
        "BEGIN; TRUNCATE parts; SELECT pg_sleep(0.02); TRUNCATE countries; INSERT INTO countries VALUES ('cl', 'Chile');
         {FILL_PARTS}; COMMIT"
    );
    let replace = format!("BEGIN; DROP TABLE parts; {PARTS}; {FILL_PARTS}; COMMIT");
    run_during_continuous_reloads(DatabaseKind::Postgres, &[&truncate, &both, &replace]).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_runs_succeed_during_continuous_swaps() {
    let swap = "CREATE TABLE new_parts LIKE parts; INSERT INTO new_parts SELECT * FROM parts;
        RENAME TABLE parts TO old_parts, new_parts TO parts; DROP TABLE old_parts";
    run_during_continuous_reloads(DatabaseKind::MySql, &[swap]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_run_within_one_database_does_not_wait_for_its_own_locks() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture.source.execute(&format!("{ITEMS}; CREATE PROCEDURE clear() LANGUAGE sql AS $$ TRUNCATE items $$")).await;
    let triggers = json!([{ "at": "DESTINATION_AFTER", "procedure": "clear" }]);
    let options =
        json!({ "destination": "source", "destinationTable": "copies", "deleteAll": true, "triggers": triggers });
    fixture.create_copy_transfer("items", options).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted");
    assert_eq!([fixture.source.dump_table("items").await, fixture.source.dump_table("copies").await], ["", "1|a 2|b"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_run_that_waits_for_the_destination_lock_holds_no_source_lock() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let setup = "CREATE TABLE copies (LIKE items INCLUDING ALL); CREATE TABLE gate ();
        CREATE PROCEDURE clear() LANGUAGE plpgsql AS $$ BEGIN LOCK gate; TRUNCATE items; END $$";
    fixture.source.execute(&format!("{ITEMS}; {setup}")).await;
    let (gate, mut run_ids) = (Session::lock_table(&fixture.source, "gate").await, Vec::new());
    for (code, triggers) in
        [("first", json!([{ "at": "DESTINATION_AFTER", "procedure": "clear" }])), ("second", json!([]))]
    {
        let options =
            json!({ "code": code, "destination": "source", "destinationTable": "copies", "triggers": triggers });
        fixture.create_copy_transfer("items", options).await;
        run_ids.push(fixture.start_run(code, false).await);
        wait_for_lock_waits(&fixture.source, run_ids.len()).await;
    }
    drop(gate);
    assert_eq!(fixture.wait_for_run(&run_ids[0]).await.expect_success(), "2 inserted");
    assert_eq!(fixture.wait_for_run(&run_ids[1]).await.expect_success(), "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_foreign_table_that_is_being_reloaded_is_not_read_as_empty() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let url = url::Url::parse(&fixture.source.url).unwrap();
    let (port, database_name) = (url.port().unwrap(), &url.path()[1..]);
    let setup = format!(
        "{ORDERS}; {PARTS}; {FILL_PARTS}; CREATE EXTENSION postgres_fdw;
         CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port '{port}', dbname '{database_name}');
         CREATE USER MAPPING FOR CURRENT_USER SERVER remote OPTIONS (user 'postgres');
         CREATE FOREIGN TABLE remote_parts (id int, order_id int) SERVER remote OPTIONS (table_name 'parts');
         CREATE VIEW parts_view AS TABLE remote_parts"
    );
    fixture.source.execute(&setup).await;
    create_and_load_orders(&fixture, "remote_parts").await;
    for table in ["remote_parts", "parts_view"] {
        fixture.update_transfer("parts", json!({ "sourceTable": table })).await;
        let mut session = Session::open(&fixture.source).await;
        session.execute(&format!("BEGIN; TRUNCATE parts; {FILL_PARTS}")).await;
        let run_id = fixture.start_run("orders", false).await;
        wait_for_lock_waits(&fixture.source, 1).await;
        session.execute("COMMIT").await;
        assert_eq!(fixture.wait_for_run(&run_id).await.expect_success(), "3 unchanged", "{table}");
    }
    fixture.source.execute("TRUNCATE parts").await;
    assert_eq!(fixture.run_transfer("orders").await.expect_success(), "1 unchanged, 2 deleted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_parallel_scan_does_not_queue_behind_a_truncate() {
    let database = Database { kind: DatabaseKind::Postgres, url: servers::create_postgres_database().await };
    let fill = "CREATE TABLE large (id int, filler text) WITH (fillfactor = 10);
        INSERT INTO large SELECT n, repeat('x', 900) FROM generate_series(1, 3000) AS n";
    database.execute(fill).await;
    let store = PostgresConnector::new(&Endpoint::from_url(&database.url)).unwrap();
    let table = store.describe_table("large").await.unwrap().unwrap();
    let mut reader = store.begin_locked_read(&[&table]).await.unwrap();
    let read = async {
        let count_waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'large'::regclass AND NOT granted";
        wait_until("TRUNCATE to wait", async || (database.query_text(count_waiting).await == "1").then_some(())).await;
        let rows = reader.select(&Select::new(&table, table.columns.clone()).with_parallel_scan()).await.unwrap();
        let batches: Vec<_> = tokio::time::timeout(Duration::from_secs(20), rows.try_collect()).await.unwrap().unwrap();
        assert_eq!(batches.iter().map(|batch| batch.len()).sum::<usize>(), 3000);
        reader.close().await;
    };
    tokio::time::timeout(TEST_TIMEOUT, async { tokio::join!(database.execute("TRUNCATE large"), read) }).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_reloaded_foreign_table_among_several_is_not_read_as_empty() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let url = url::Url::parse(&fixture.source.url).unwrap();
    let port = url.port().unwrap();
    let database_name = &url.path()[1..];
    let setup = format!(
        "CREATE TABLE east (id int); INSERT INTO east VALUES (1); CREATE TABLE west (id int); INSERT INTO west VALUES (2);
         CREATE TABLE items (); CREATE EXTENSION postgres_fdw;
         CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port '{port}', dbname '{database_name}');
         CREATE USER MAPPING FOR CURRENT_USER SERVER remote OPTIONS (user 'postgres');
         CREATE FOREIGN TABLE remote_east (id int) SERVER remote OPTIONS (table_name 'east');
         CREATE FOREIGN TABLE remote_west (id int) SERVER remote OPTIONS (table_name 'west');
         CREATE VIEW regions AS TABLE remote_east UNION ALL TABLE remote_west; GRANT SELECT ON regions TO PUBLIC"
    );
    fixture.source.execute(&setup).await;
    let overrides = json!({ "tableLinks": [{ "source": "id", "destination": "id" }], "delete": true });
    fixture.create_copy_transfer("regions", overrides).await;
    assert_eq!(fixture.run_transfer("regions").await.expect_success(), "2 inserted");
    for is_view_owner in [true, false] {
        if !is_view_owner {
            connect_as_new_role(&fixture, "source", &fixture.source).await;
        }
        let mut session = Session::open(&fixture.source).await;
        session.execute("BEGIN; TRUNCATE west; INSERT INTO west VALUES (2)").await;
        let run_id = fixture.start_run("regions", false).await;
        wait_for_lock_waits(&fixture.source, 1).await;
        session.execute("COMMIT").await;
        assert_eq!(fixture.wait_for_run(&run_id).await.expect_success(), "2 unchanged", "{is_view_owner}");
    }
    fixture.source.execute("TRUNCATE west").await;
    assert_eq!(fixture.run_transfer("regions").await.expect_success(), "1 unchanged, 1 deleted");
}
