//! Changes that commit in the catalog and in the storage.

use super::*;
use crate::support::{Catalog, Server, servers};

on_both_catalogs!(added_fields_get_their_values_after_a_lost_commit);

/// Runs `sql` in the storage, with `RECORDS` standing for the one table of records.
async fn execute_in_storage(server: &Server, sql: &str) {
    let Some(url) = &server.builder.database_url else {
        let connection = rusqlite::Connection::open(server.data_dir().join("tables/records.sqlite")).unwrap();
        let name: String = connection.query_row("SELECT storage FROM heads", [], |row| row.get(0)).unwrap();
        return connection.execute_batch(&sql.replace("RECORDS", &name)).unwrap();
    };
    let client = servers::connect_postgres(url).await;
    client.batch_execute("SET search_path = ferryline_tables").await.unwrap();
    let name: String = client.query_one("SELECT storage FROM heads", &[]).await.unwrap().get(0);
    client.batch_execute(&sql.replace("RECORDS", &name)).await.unwrap();
}

/// Makes every transaction that updates a record fail at its commit, and returns the statement that ends this.
async fn fail_commits(server: &Server) -> &'static str {
    let (create, remove) = match server.builder.database_url {
        None => (
            "CREATE TABLE IF NOT EXISTS orphans (storage REFERENCES heads (storage) DEFERRABLE INITIALLY DEFERRED);
             CREATE TRIGGER fail AFTER UPDATE ON RECORDS BEGIN INSERT INTO orphans VALUES ('missing'); END",
            "DROP TRIGGER fail",
        ),
        Some(_) => (
            "CREATE OR REPLACE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'lost'; END $$;
             CREATE CONSTRAINT TRIGGER fail AFTER UPDATE ON RECORDS INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()",
            "DROP TRIGGER fail ON RECORDS",
        ),
    };
    execute_in_storage(server, create).await;
    remove
}

async fn added_fields_get_their_values_after_a_lost_commit(catalog: Catalog) {
    let mut server = Server::start(catalog).await;
    create_table(&server, "t", "", json!([])).await;
    server
        .execute(INSERT_RECORDS, json!({ "table": "t", "records": [{ "fields": { "altered": 5, "applied": 5 } }] }))
        .await;
    let apply = "mutation($tables: [IntegrationTableInput!]!) { applyDefinitions(definitions: { integrationTables: $tables }) { change } }";
    for (name, query, variables) in [
        ("altered", ALTER_TABLE, json!({ "table": "t", "input": { "addFields": build_fields("altered:INTEGER") } })),
        (
            "applied",
            apply,
            json!({ "tables": [{ "name": "t", "fields": build_fields("altered:INTEGER applied:INTEGER") }] }),
        ),
    ] {
        let remove_trigger = fail_commits(&server).await;
        server.execute(query, variables).await;
        assert!(server.read_log().contains("moving values into added fields failed"));
        execute_in_storage(&server, remove_trigger).await;
        assert_eq!(
            count_records(&server, "t", false, &format!(r#"{{ field: "{name}", operator: EQ, value: 5 }}"#)).await,
            1
        );
        assert_eq!(list_record_fields(&server, "t").await, json!([{ "altered": 5, "applied": 5 }]));
        server.restart().await;
    }
}

#[tokio::test]
async fn a_damaged_table_does_not_stop_an_interrupted_upgrade() {
    let mut server = Server::start(Catalog::Sqlite).await;
    create_table(&server, "t", "n:INTEGER", json!([])).await;
    server.kill();
    execute_in_storage(&server, "UPDATE heads SET head = '{}'").await;
    let damage =
        "UPDATE integration_tables SET storage_format = 1, settings = json_set(settings, '$.transform_steps', 5)";
    rusqlite::Connection::open(server.data_dir().join("catalog.db")).unwrap().execute_batch(damage).unwrap();
    server.restart().await;
    assert_eq!(server.execute(DELETE_TABLE, json!({ "table": "t" })).await, true);
}
