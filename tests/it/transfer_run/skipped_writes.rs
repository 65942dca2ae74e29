//! Writes that the database accepts without applying them, and runs that write one table at the same time.

use mysql_async::prelude::Queryable;

use super::fixture::{DatabaseKind, TransferFixture, build_copy_transfer, build_parent_link};
use super::helpers::{connect_as_new_role, select_numbers};
use crate::support::{Catalog, json, servers, wait_until};

on_each_database!(concurrent_runs_are_serialized);

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, name varchar(20))";

/// `skip` must make the destination skip the insert of row 2, the update of row 4 and the delete of row 6.
async fn check_skipped_writes(fixture: &TransferFixture, skip: impl Future<Output = ()>) {
    fixture.execute_on_both(ITEMS).await;
    fixture.source.execute("INSERT INTO items VALUES (1, 'new'), (2, 'new'), (3, 'new'), (4, 'new')").await;
    fixture.destination.execute("INSERT INTO items VALUES (3, 'old'), (4, 'old'), (5, 'old'), (6, 'old')").await;
    skip.await;
    fixture.create_copy_transfer("items", json!({ "delete": true })).await;
    assert_eq!(
        fixture.run_transfer("items").await.expect_failure("a row-level security policy").find_rejected_row("policy")["id"],
        2
    );
    assert_eq!(fixture.destination.dump_table("items").await, "3|old 4|old 5|old 6|old");

    fixture.update_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "1 inserted, 1 updated, 1 deleted, 3 rejected");
    assert_eq!(run.find_rejected_row("was not updated")["id"], 4);
    assert_eq!(run.find_rejected_row("after its delete")["id"], 6);
    assert_eq!(fixture.destination.dump_table("items").await, "1|new 3|new 4|old 6|old");

    fixture.update_transfer("items", json!({ "delete": false, "move": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 unchanged, 2 rejected");
    assert_eq!(fixture.source.dump_table("items").await, "2|new 4|new");

    fixture.update_transfer("items", json!({ "move": false, "continueOnError": false, "deleteAll": true })).await;
    fixture.run_transfer("items").await.expect_failure("after its delete");
    assert_eq!(fixture.destination.dump_table("items").await, "1|new 3|new 4|old 6|old");
}

const SKIP_EVEN: &str = "CREATE FUNCTION skip_even() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN IF coalesce(NEW.id, OLD.id) % 2 = 0 THEN RETURN NULL; END IF; RETURN coalesce(NEW, OLD); END $$;
    CREATE TRIGGER skip_even BEFORE INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION skip_even()";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn write_skipped_by_trigger_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    check_skipped_writes(&fixture, fixture.destination.execute(SKIP_EVEN)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn write_skipped_by_rule_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let rules = "CREATE TABLE diverted (id int);
        CREATE RULE a AS ON INSERT TO items WHERE NEW.id = 2 DO INSTEAD INSERT INTO diverted VALUES (NEW.id);
        CREATE RULE b AS ON UPDATE TO items WHERE OLD.id = 4 DO INSTEAD NOTHING;
        CREATE RULE c AS ON DELETE TO items WHERE OLD.id = 6 DO INSTEAD NOTHING";
    check_skipped_writes(&fixture, fixture.destination.execute(rules)).await;
    assert_eq!(fixture.destination.dump_table("diverted").await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn write_skipped_by_row_level_security_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let policies = "ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY s ON items FOR SELECT USING (true);
        CREATE POLICY i ON items FOR INSERT WITH CHECK (id <> 2); CREATE POLICY u ON items FOR UPDATE USING (id <> 4);
        CREATE POLICY d ON items FOR DELETE USING (id <> 6)";
    let skip = async {
        fixture.destination.execute(policies).await;
        connect_as_new_role(&fixture, "destination", &fixture.destination).await;
    };
    check_skipped_writes(&fixture, skip).await;
}

#[tokio::test]
async fn write_skipped_by_raise_ignore_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let triggers = "CREATE TRIGGER a BEFORE INSERT ON items WHEN NEW.id = 2 BEGIN SELECT RAISE(IGNORE); END;
        CREATE TRIGGER b BEFORE UPDATE ON items WHEN OLD.id = 4 BEGIN SELECT RAISE(IGNORE); END;
        CREATE TRIGGER c BEFORE DELETE ON items WHEN OLD.id = 6 BEGIN SELECT RAISE(IGNORE); END";
    check_skipped_writes(&fixture, fixture.destination.execute(triggers)).await;
}

#[tokio::test]
async fn conflict_clause_neither_drops_nor_replaces_rows() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(ITEMS).await;
    fixture.create_copy_transfer("items", json!({ "move": true, "continueOnError": true })).await;
    for resolution in ["IGNORE", "REPLACE"] {
        fixture.source.execute("DELETE FROM items; INSERT INTO items VALUES (1, 'free'), (2, 'taken')").await;
        let table = format!(
            "DROP TABLE IF EXISTS items; CREATE TABLE items (id int PRIMARY KEY, name text UNIQUE ON CONFLICT {resolution});
            INSERT INTO items VALUES (9, 'taken')"
        );
        fixture.destination.execute(&table).await;
        assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 1 rejected");
        assert_eq!(fixture.destination.dump_table("items").await, "1|free 9|taken");
        assert_eq!(fixture.source.dump_table("items").await, "2|taken");
    }
}

#[tokio::test]
async fn row_removed_by_after_trigger_is_not_moved() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.execute_on_both(ITEMS).await;
    fixture.source.execute("INSERT INTO items VALUES (1, 'a'), (2, 'b')").await;
    fixture
        .destination
        .execute("CREATE TRIGGER a AFTER INSERT ON items BEGIN DELETE FROM items WHERE id = 2; END")
        .await;
    fixture.create_copy_transfer("items", json!({ "move": true, "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 1 rejected");
    assert_eq!(fixture.source.dump_table("items").await, "2|b");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn skipped_append_is_found_among_equal_rows() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    for key in ["PRIMARY KEY", ""] {
        let table = format!("DROP TABLE IF EXISTS items; CREATE TABLE items (id int {key}, name text)");
        fixture.source.execute(&format!("{table}; INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')")).await;
        let destination = "DROP TABLE IF EXISTS items; DROP FUNCTION IF EXISTS skip_even;
            CREATE TABLE items (id int, name text); INSERT INTO items VALUES (2, 'b')";
        fixture.destination.execute(&format!("{destination}; {SKIP_EVEN}")).await;
        let code = format!("append{}", key.len());
        fixture
            .create_copy_transfer("items", json!({ "code": code, "disableDestLookup": true, "continueOnError": true }))
            .await;
        let run = fixture.run_transfer(&code).await;
        assert_eq!(run.expect_success(), "2 inserted, 1 rejected");
        assert_eq!(run.find_rejected_row("after its insert")["id"], 2);
        assert_eq!(fixture.destination.dump_table("items").await, "1|a 2|b 3|c");
    }
}

async fn check_indirect_writes(fixture: &TransferFixture, destination: &str) {
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items SELECT n, 'a' FROM {}", select_numbers(9000))).await;
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("items", json!({ "delete": true })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "9000 inserted");
    fixture.source.execute("UPDATE items SET name = 'b' WHERE id = 1; DELETE FROM items WHERE id = 2").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 updated, 8998 unchanged, 1 deleted");
    fixture.source.execute("DELETE FROM items WHERE id > 3").await;
    fixture.update_transfer("items", json!({ "deleteAll": true, "maxDeletePercent": 100 })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted, 8999 deleted");
    fixture
        .update_transfer(
            "items",
            json!({ "delete": false, "deleteAll": false, "disableDestLookup": true, "move": true }),
        )
        .await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted");
    assert_eq!(fixture.destination.dump_table("stored").await, "1|b 1|b 3|a 3|a");
    assert_eq!(fixture.source.dump_table("items").await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn trigger_that_routes_rows_to_child_table_works() {
    let destination = "CREATE TABLE items (id int PRIMARY KEY, name text); CREATE TABLE stored () INHERITS (items);
        CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO stored VALUES (NEW.*); RETURN NULL; END $$;
        CREATE TRIGGER route BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION route()";
    check_indirect_writes(&TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await, destination).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn instead_of_triggers_work_on_postgres() {
    let destination =
        "CREATE TABLE stored (id int, name text); CREATE INDEX ON stored (id); CREATE VIEW items AS TABLE stored;
        CREATE FUNCTION store() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            DELETE FROM stored WHERE id = OLD.id;
            IF TG_OP <> 'DELETE' THEN INSERT INTO stored VALUES (NEW.*); END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER store INSTEAD OF INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION store()";
    check_indirect_writes(&TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await, destination).await;
}

#[tokio::test]
async fn instead_of_triggers_work_on_sqlite() {
    let destination = "CREATE TABLE stored (id int, name text); CREATE INDEX ids ON stored (id);
        CREATE VIEW items AS SELECT * FROM stored;
        CREATE TRIGGER a INSTEAD OF INSERT ON items BEGIN INSERT INTO stored VALUES (NEW.id, NEW.name); END;
        CREATE TRIGGER b INSTEAD OF UPDATE ON items BEGIN UPDATE stored SET name = NEW.name WHERE id = OLD.id; END;
        CREATE TRIGGER c INSTEAD OF DELETE ON items BEGIN DELETE FROM stored WHERE id = OLD.id; END";
    check_indirect_writes(&TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await, destination).await;
}

/// Runs a move whose update of row 2 waits for another session, which deletes that row and commits.
async fn check_concurrent_delete(kind: DatabaseKind, list_waiting: &str) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    fixture.execute_on_both(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'old'), (2, 'old')")).await;
    fixture.source.execute("UPDATE items SET name = 'new'").await;
    fixture.create_copy_transfer("items", json!({ "move": true, "continueOnError": true })).await;
    let start_and_wait = async || {
        let run_id = fixture.start_run("items", false).await;
        wait_until("the update to wait", async || fixture.destination.query_rows(list_waiting).await.pop()).await;
        run_id
    };
    let delete = "BEGIN; DELETE FROM items WHERE id = 2";
    let run_id = if kind == DatabaseKind::Postgres {
        let session = servers::connect_postgres(&fixture.destination.url).await;
        session.batch_execute(delete).await.unwrap();
        let run_id = start_and_wait().await;
        session.batch_execute("COMMIT").await.unwrap();
        run_id
    } else {
        let mut session = servers::connect_mysql(&fixture.destination.url).await;
        session.query_drop(delete).await.unwrap();
        let run_id = start_and_wait().await;
        session.query_drop("COMMIT").await.unwrap();
        run_id
    };
    let run = fixture.wait_for_run(&run_id).await;
    assert_eq!(run.expect_success(), "1 updated, 1 rejected");
    assert_eq!(run.find_rejected_row("another session deleted it")["id"], 2);
    assert_eq!(fixture.source.dump_table("items").await, "2|new");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn update_of_concurrently_deleted_row_is_rejected_on_postgres() {
    let waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    check_concurrent_delete(DatabaseKind::Postgres, waiting).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn update_of_concurrently_deleted_row_is_rejected_on_mariadb() {
    let waiting = "SELECT 1 FROM information_schema.processlist WHERE db = database() AND info LIKE 'UPDATE%items%'";
    check_concurrent_delete(DatabaseKind::MySql, waiting).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn skipped_source_delete_fails_move() {
    let policies = "ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY s ON items FOR SELECT USING (true);
        CREATE POLICY u ON items FOR UPDATE USING (id <> 2); CREATE POLICY d ON items FOR DELETE USING (true)";
    for (block_delete, unblock_delete) in
        [(SKIP_EVEN, "DROP TRIGGER skip_even ON items"), (policies, "ALTER TABLE items DISABLE ROW LEVEL SECURITY")]
    {
        let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
        fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'a'), (2, 'b'); {block_delete}")).await;
        connect_as_new_role(&fixture, "source", &fixture.source).await;
        fixture.create_copy_transfer("items", json!({ "move": true, "disableDestLookup": true })).await;
        fixture.run_transfer("items").await.expect_failure("keeps 1 of the moved rows in \"items\"");
        fixture.source.execute(unblock_delete).await;
        assert_eq!(fixture.run_transfer("items").await.expect_success(), "");
        assert_eq!(fixture.source.dump_table("items").await, "");
        assert_eq!(fixture.destination.dump_table("items").await, "1|a 2|b");
    }
}

async fn run_concurrently(fixture: &TransferFixture, codes: [&str; 2]) -> Vec<String> {
    let (first, second) = tokio::join!(fixture.run_transfer(codes[0]), fixture.run_transfer(codes[1]));
    let mut counts = vec![first.expect_success(), second.expect_success()];
    counts.sort();
    counts
}

async fn concurrent_runs_are_serialized(fixture: TransferFixture) {
    let build_setup = |table| {
        format!("CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} SELECT n FROM {}", select_numbers(1000))
    };
    fixture.source.execute(&format!("{}; {}", build_setup("a"), build_setup("b"))).await;
    fixture.destination.execute("CREATE TABLE a (id int); CREATE TABLE b (id int)").await;
    let url = if fixture.destination.kind == DatabaseKind::Sqlite {
        "sqlite:destination.db"
    } else {
        &fixture.destination.url
    };
    fixture.server.save_data_store(json!({ "name": "alias", "url": url })).await;
    // The two trees write the same tables in opposite orders. Their expressions keep both running for a while.
    let slow_key =
        json!([{ "destination": "id", "expression": "(() => { for (let n = 0; n < 1000; n++); return row.id })()" }]);
    for (parent, child, store) in [("a", "b", "destination"), ("b", "a", "alias")] {
        let links = build_parent_link("id", "id");
        let child = build_copy_transfer(child, json!({ "code": format!("{parent}_child"), "sourceLinks": links }));
        fixture
            .create_copy_transfer(
                parent,
                json!({ "destination": store, "tableLinks": slow_key, "subTransfers": [child] }),
            )
            .await;
    }
    assert_eq!(run_concurrently(&fixture, ["a", "b"]).await, ["2000 inserted", "2000 unchanged"]);
    assert_eq!(
        fixture.destination.query_text("SELECT count(*) FROM a UNION ALL SELECT count(*) FROM b").await,
        "1000 1000"
    );

    for code in ["c", "d"] {
        fixture
            .create_copy_transfer("a", json!({ "code": code, "destinationTable": "created", "tableLinks": slow_key }))
            .await;
    }
    assert_eq!(run_concurrently(&fixture, ["c", "d"]).await, ["1000 inserted", "1000 unchanged"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn concurrent_runs_are_serialized_on_integration_table() {
    let fixture = TransferFixture::with_catalog(Catalog::Postgres, DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute("CREATE TABLE a (code int PRIMARY KEY); INSERT INTO a VALUES (0)").await;
    for code in ["a", "b"] {
        fixture.create_copy_transfer("a", json!({ "code": code, "destination": "tables" })).await;
    }
    assert_eq!(fixture.run_transfer("a").await.expect_success(), "1 inserted");
    fixture.source.execute(&format!("INSERT INTO a SELECT n FROM {}", select_numbers(5000))).await;
    assert_eq!(run_concurrently(&fixture, ["a", "b"]).await, ["5000 inserted, 1 unchanged", "5001 unchanged"]);
}

#[tokio::test]
async fn row_with_generated_key_removed_by_after_trigger_is_not_moved() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'a'), (2, 'b')")).await;
    let destination = "CREATE TABLE items (id GENERATED_KEY, name text);
        CREATE TRIGGER a AFTER INSERT ON items BEGIN DELETE FROM items WHERE name = 'b'; END";
    fixture.destination.execute(destination).await;
    fixture
        .create_copy_transfer("items", json!({ "move": true, "autogenerateKey": true, "continueOnError": true }))
        .await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 1 rejected");
    assert_eq!(fixture.source.dump_table("items").await, "2|b");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn append_is_verified_while_another_session_inserts() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'a'), (3, 'b')")).await;
    let destination = "CREATE TABLE items (name text);
        CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
        CREATE TRIGGER pass BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION pass()";
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("items", json!({ "move": true, "disableDestLookup": true })).await;
    let session = servers::connect_postgres(&fixture.destination.url).await;
    let insert_rows = async {
        session.batch_execute("SET synchronous_commit = off").await.unwrap();
        for _ in 0..20_000 {
            session.batch_execute("INSERT INTO items VALUES (NULL)").await.unwrap();
        }
        std::future::pending().await
    };
    let run = tokio::select! { run = fixture.run_transfer("items") => run, never = insert_rows => never };
    assert_eq!(run.expect_success(), "2 inserted");
    assert_eq!(fixture.destination.query_text("SELECT name FROM items WHERE name IS NOT NULL").await, "a b");
}

async fn check_row_hidden_by_view(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'a'), (2, 'b')")).await;
    let view =
        "CREATE TABLE base_rows (id int, name text); CREATE VIEW items AS SELECT * FROM base_rows WHERE name = 'a'";
    fixture.destination.execute(view).await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 1 rejected");
    assert_eq!(fixture.destination.dump_table("base_rows").await, "1|a");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn row_that_destination_view_hides_is_rejected_on_postgres() {
    check_row_hidden_by_view(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn row_that_destination_view_hides_is_rejected_on_mariadb() {
    check_row_hidden_by_view(DatabaseKind::MySql).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn insert_whose_key_a_trigger_changes_is_rejected_on_mariadb() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    fixture.execute_on_both(ITEMS).await;
    fixture.source.execute("INSERT INTO items VALUES (1, 'a'), (-2, 'b')").await;
    fixture.destination.execute("CREATE TRIGGER a BEFORE INSERT ON items FOR EACH ROW SET NEW.id = abs(NEW.id)").await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 1 rejected");
    assert_eq!(fixture.destination.dump_table("items").await, "1|a");
}
