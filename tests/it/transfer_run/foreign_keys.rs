//! Self-referencing tables, deferred constraints, and schemas that do not exist.

use super::fixture::{DatabaseKind, TransferFixture, build_sub_transfer};
use super::helpers::{assert_loads, select_numbers};
use crate::support::json;

on_each_database!(
    self_reference_loads_in_any_order,
    required_self_reference_loads_children_first,
    long_chain_loads_and_is_deleted,
    dangling_self_reference_rejects_its_branch,
    cascade_never_deletes_a_kept_row,
    own_link_storage_resolves_in_one_run,
);

async fn create_staff(fixture: &TransferFixture, boss_column: &str, action: &str) {
    fixture.source.execute("CREATE TABLE staff (id int PRIMARY KEY, boss int)").await;
    let foreign_key = format!("FOREIGN KEY (boss) REFERENCES staff (id) {action}");
    fixture
        .destination
        .execute(&format!("CREATE TABLE staff (id int PRIMARY KEY, {boss_column}, {foreign_key})"))
        .await;
    fixture.create_copy_transfer("staff", json!({ "delete": true, "maxDeletePercent": 100 })).await;
}

async fn self_reference_loads_in_any_order(fixture: TransferFixture) {
    create_staff(&fixture, "boss int", "").await;
    for rows in [
        "(1, 2), (2, 3), (3, NULL), (4, 3), (5, 4), (6, 5)",
        // A branch is deleted. Then a cycle and a self-reference are inserted, and deleted.
        "(1, 2), (2, 3), (3, NULL)",
        "(1, 7), (2, 3), (3, NULL), (7, 8), (8, 9), (9, 7), (10, 10)",
        "(1, 11), (11, NULL)",
    ] {
        assert_loads(&fixture, "staff", rows).await;
    }
    fixture.update_transfer("staff", json!({ "deleteAll": true })).await;
    assert_loads(&fixture, "staff", "(1, 2), (2, 1), (3, 1), (4, 3)").await;
    assert_loads(&fixture, "staff", "(5, NULL)").await;
}

async fn required_self_reference_loads_children_first(fixture: TransferFixture) {
    create_staff(&fixture, "boss int NOT NULL", "").await;
    assert_loads(&fixture, "staff", "(1, 3), (2, 5), (3, 2), (4, 1), (5, 5)").await;
    assert_loads(&fixture, "staff", "(5, 5)").await;
}

async fn long_chain_loads_and_is_deleted(fixture: TransferFixture) {
    create_staff(&fixture, "boss int", "ON DELETE CASCADE").await;
    fixture
        .source
        .execute(&format!("INSERT INTO staff SELECT n, nullif(n + 1, 501) FROM {}", select_numbers(500)))
        .await;
    assert_eq!(fixture.dry_run_then_run("staff").await, "500 inserted");
    assert_eq!(fixture.destination.dump_table("staff").await, fixture.source.dump_table("staff").await);
    assert_loads(&fixture, "staff", "(500, NULL)").await;
}

async fn dangling_self_reference_rejects_its_branch(fixture: TransferFixture) {
    create_staff(&fixture, "boss int", "").await;
    fixture.source.execute("INSERT INTO staff VALUES (1, 2), (2, 99), (3, 4), (4, NULL), (5, 6), (6, 5), (7, 6)").await;
    assert_eq!(fixture.run_transfer("staff").await.expect_failure("rejected a row").0["counts"]["rejected"], 1);
    assert_eq!(fixture.destination.dump_table("staff").await, "");
    fixture.update_transfer("staff", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("staff").await.expect_success(), "5 inserted, 2 rejected");
    assert_eq!(fixture.destination.dump_table("staff").await, "3|4 4|~ 5|6 6|5 7|6");
}

async fn cascade_never_deletes_a_kept_row(fixture: TransferFixture) {
    create_staff(&fixture, "boss int", "ON DELETE CASCADE").await;
    assert_loads(&fixture, "staff", "(1, NULL), (2, 1), (3, 2), (4, 1)").await;
    fixture.source.execute("DELETE FROM staff WHERE id <> 3").await;
    fixture.run_transfer("staff").await.expect_failure("would delete or change a row of \"staff\" that this run keeps");
    fixture.update_transfer("staff", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("staff").await.expect_success(), "1 unchanged, 1 deleted, 2 rejected");
    assert_eq!(fixture.destination.dump_table("staff").await, "1|~ 2|1 3|2");
}

async fn own_link_storage_resolves_in_one_run(fixture: TransferFixture) {
    let source = "CREATE TABLE staff (id int PRIMARY KEY, name varchar(9), boss int);
        INSERT INTO staff VALUES (10, 'a', 20), (20, 'b', 30), (30, 'c', NULL), (40, 'd', 40), (50, 'e', 60), (60, 'f', 50)";
    fixture.source.execute(source).await;
    let destination =
        "CREATE TABLE staff (id GENERATED_KEY, name varchar(9), boss int, FOREIGN KEY (boss) REFERENCES staff (id))";
    fixture.destination.execute(destination).await;
    let mappings = json!([{ "destination": "boss", "source": "boss", "linkStorage": "staff" }]);
    fixture
        .create_copy_transfer("staff", json!({ "autogenerateKey": true, "delete": true, "fieldMappings": mappings }))
        .await;
    let bosses = "SELECT s.name, b.name FROM staff s LEFT JOIN staff b ON b.id = s.boss";
    assert_eq!(fixture.dry_run_then_run("staff").await, "6 inserted");
    assert_eq!(fixture.destination.query_text(bosses).await, "a|b b|c c|~ d|d e|f f|e");
    assert_eq!(fixture.dry_run_then_run("staff").await, "6 unchanged");

    fixture.source.execute("INSERT INTO staff VALUES (70, 'g', 10); UPDATE staff SET boss = 70 WHERE id = 40").await;
    assert_eq!(fixture.dry_run_then_run("staff").await, "1 inserted, 1 updated, 5 unchanged");
    assert_eq!(fixture.destination.query_text(bosses).await, fixture.source.query_text(bosses).await);

    // A row deleted from the destination is reinserted with a new key, and the reference to it is updated.
    let disable_foreign_keys = match fixture.destination.kind {
        DatabaseKind::Sqlite => "PRAGMA foreign_keys = OFF",
        DatabaseKind::Postgres => "SET session_replication_role = replica",
        DatabaseKind::MySql => "SET foreign_key_checks = 0",
    };
    fixture.destination.execute(&format!("{disable_foreign_keys}; DELETE FROM staff WHERE name = 'b'")).await;
    assert_eq!(fixture.dry_run_then_run("staff").await, "1 inserted, 1 updated, 5 unchanged");
    assert_eq!(fixture.destination.query_text(bosses).await, fixture.source.query_text(bosses).await);

    fixture.source.execute("INSERT INTO staff VALUES (80, 'h', 90), (90, 'i', 99)").await;
    fixture.run_transfer("staff").await.expect_failure("has no link in the link storage");
    fixture.update_transfer("staff", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.dry_run_then_run("staff").await, "7 unchanged, 2 rejected");
}

async fn check_deferrable_cycle(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    fixture
        .source
        .execute(
            "CREATE TABLE teams (id int PRIMARY KEY, head int); CREATE TABLE people (id int PRIMARY KEY, team int)",
        )
        .await;
    let members = build_sub_transfer("people", "team", json!({ "delete": true }));
    fixture.create_copy_transfer("teams", json!({ "delete": true, "subTransfers": [members] })).await;
    for timing in ["DEFERRABLE", "DEFERRABLE INITIALLY DEFERRED"] {
        let people = format!("CREATE TABLE people (id int PRIMARY KEY, team int NOT NULL REFERENCES teams {timing})");
        let reference = format!("REFERENCES people {timing}");
        let tables = match kind {
            DatabaseKind::Postgres => format!(
                "DROP TABLE IF EXISTS teams, people; CREATE TABLE teams (id int PRIMARY KEY, head int NOT NULL); {people};
                ALTER TABLE teams ADD FOREIGN KEY (head) {reference}"
            ),
            _ => format!(
                "PRAGMA foreign_keys = OFF; DROP TABLE IF EXISTS teams; DROP TABLE IF EXISTS people;
                CREATE TABLE teams (id int PRIMARY KEY, head int NOT NULL {reference}); {people}"
            ),
        };
        fixture.destination.execute(&tables).await;
        let rows = "INSERT INTO teams VALUES (1, 10), (2, 20); INSERT INTO people VALUES (10, 1), (20, 2)";
        fixture.source.execute(&format!("DELETE FROM teams; DELETE FROM people; {rows}")).await;
        fixture.update_transfer("teams", json!({ "continueOnError": false })).await;
        assert_eq!(fixture.dry_run_then_run("teams").await, "4 inserted");
        fixture.source.execute("DELETE FROM teams WHERE id = 2; DELETE FROM people WHERE id = 20").await;
        assert_eq!(fixture.dry_run_then_run("teams").await, "2 unchanged, 2 deleted");

        fixture
            .source
            .execute("INSERT INTO teams VALUES (3, 99), (4, 40); INSERT INTO people VALUES (30, 3), (40, 4)")
            .await;
        assert_eq!(
            fixture.run_transfer("teams").await.expect_failure(" a foreign key").find_rejected_row("foreign key")["id"],
            3
        );
        fixture.update_transfer("teams", json!({ "continueOnError": true })).await;
        assert_eq!(fixture.run_transfer("teams").await.expect_success(), "2 inserted, 2 unchanged, 2 rejected");
        assert_eq!(fixture.destination.dump_table("teams").await, "1|10 4|40");
    }
}

async fn check_deferred_foreign_key(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    let source = "CREATE TABLE items (id int PRIMARY KEY, kind int, version int); INSERT INTO items VALUES (1, 1, 1), (2, 9, 2), (3, 1, 3)";
    fixture.source.execute(source).await;
    let destination = "CREATE TABLE kinds (id int PRIMARY KEY); INSERT INTO kinds VALUES (1);
        CREATE TABLE items (id int PRIMARY KEY, kind int REFERENCES kinds DEFERRABLE INITIALLY DEFERRED, version int);
        CREATE TABLE notes (item int REFERENCES items DEFERRABLE INITIALLY DEFERRED)";
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("items", json!({ "delete": true, "cursorField": "version" })).await;
    assert_eq!(
        fixture.run_transfer("items").await.expect_failure(" a foreign key").find_rejected_row("foreign key")["id"],
        2
    );
    assert_eq!(fixture.destination.dump_table("items").await, "");

    fixture.update_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(
        (run.expect_success(), &run.0["dataErrors"]["totalCount"]),
        ("2 inserted, 1 rejected".into(), &json!(1))
    );

    fixture.destination.execute("INSERT INTO kinds VALUES (9); INSERT INTO notes VALUES (1)").await;
    fixture.source.execute("DELETE FROM items WHERE id = 1; UPDATE items SET kind = 8, version = 4 WHERE id = 3").await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "1 inserted, 2 rejected");
    assert_eq!(run.find_rejected_row("cannot be deleted")["id"], 1);
    assert_eq!(fixture.destination.dump_table("items").await, "1|1|1 2|9|2 3|1|3");
}

#[tokio::test]
async fn deferrable_cycle_loads_on_sqlite() {
    check_deferrable_cycle(DatabaseKind::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deferrable_cycle_loads_on_postgres() {
    check_deferrable_cycle(DatabaseKind::Postgres).await;
}

#[tokio::test]
async fn deferred_foreign_key_names_its_rejected_rows_on_sqlite() {
    check_deferred_foreign_key(DatabaseKind::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deferred_foreign_key_names_its_rejected_rows_on_postgres() {
    check_deferred_foreign_key(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deferred_unique_key_and_trigger_name_their_rejected_rows() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    fixture.source.execute("CREATE TABLE items (id int PRIMARY KEY, code int); INSERT INTO items VALUES (1, 1), (2, 1), (3, -1), (4, 4)").await;
    let destination =
        "CREATE TABLE items (id int PRIMARY KEY, code int CONSTRAINT one_code UNIQUE DEFERRABLE INITIALLY DEFERRED);
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'negative'; END $$;
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON items DEFERRABLE INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.code < 0) EXECUTE FUNCTION refuse()";
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "2 inserted, 2 rejected");
    assert_eq!(
        (&run.find_rejected_row("one_code")["id"], &run.find_rejected_row("negative")["id"]),
        (&json!(2), &json!(3))
    );
}

async fn check_missing_schema(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    fixture.source.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)").await;
    fixture.create_copy_transfer("items", json!({ "destinationTable": "no_such_schema.items" })).await;
    assert_eq!(
        fixture.get_transfer_field("items", "problems { field }").await,
        json!([{ "field": "destinationTable" }])
    );
    fixture.dry_run("items").await.expect_failure("The schema \"no_such_schema\" does not exist");
    fixture.run_transfer("items").await.expect_failure("The schema \"no_such_schema\" does not exist");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn dry_run_into_missing_schema_fails_on_postgres() {
    check_missing_schema(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn dry_run_into_missing_schema_fails_on_mariadb() {
    check_missing_schema(DatabaseKind::MySql).await;
}

#[tokio::test]
async fn cascade_completes_a_delete_by_actions() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let staff = "CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff ON DELETE CASCADE);
        INSERT INTO staff VALUES (1, NULL), (2, 1), (3, NULL)";
    fixture.execute_on_both(staff).await;
    // Only the root is logged, as by a MySQL trigger.
    let delete = "CREATE TABLE log (counter int PRIMARY KEY, action text, id int);
        INSERT INTO log VALUES (1, 'delete', 1); DELETE FROM staff WHERE id < 3";
    fixture.source.execute(delete).await;
    let log = json!({ "table": "log", "counterField": "counter", "actionField": "action" });
    fixture.create_copy_transfer("staff", json!({ "delete": true, "actions": true, "actionTable": log })).await;
    assert_eq!(fixture.run_transfer("staff").await.expect_success(), "1 unchanged, 2 deleted");
    assert_eq!(fixture.destination.dump_table("staff").await, "3|~");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn violation_that_no_order_avoids_fails_at_first_row_on_mariadb() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    let insert_rows = format!("INSERT INTO staff SELECT n, NULL, 1 FROM {}", select_numbers(60_000));
    fixture
        .source
        .execute(&format!("CREATE TABLE staff (id int PRIMARY KEY, boss int, team int); {insert_rows}"))
        .await;
    let destination =
        "CREATE TABLE teams (id int PRIMARY KEY); CREATE TABLE staff (id int PRIMARY KEY, boss int, team int,
        FOREIGN KEY (boss) REFERENCES staff (id), CONSTRAINT known_team FOREIGN KEY (team) REFERENCES teams (id))";
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("staff", json!({})).await;
    // Isolating all rows first would end at the limit on rejections, with another error.
    fixture.run_transfer("staff").await.expect_failure("(constraint \"known_team\"). Nothing was changed.");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn failed_commit_of_source_procedure_is_not_repeated() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let source = "CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff DEFERRABLE INITIALLY DEFERRED);
        CREATE PROCEDURE hire() LANGUAGE sql AS 'INSERT INTO staff VALUES (1, 99)'";
    fixture.source.execute(source).await;
    fixture
        .create_copy_transfer("staff", json!({ "triggers": [{ "at": "SOURCE_BEFORE", "procedure": "hire" }] }))
        .await;
    fixture.run_transfer("staff").await.expect_failure("foreign key");
}
