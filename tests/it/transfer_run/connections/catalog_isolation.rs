//! No data store reaches the catalog's schemas or files.

use std::os::unix::fs::symlink;

use super::{CREATE_EXTRACT, ITEMS, build_extract_input};
use crate::support::{Catalog, DatabaseProxy, ServerBuilder, json, pluck};
use crate::transfer_run::fixture::{Database, DatabaseKind, TransferFixture};

/// `source` and `destination` are both the catalog's database, reached through another port.
async fn share_catalog_database() -> (TransferFixture, DatabaseProxy) {
    let server = ServerBuilder::new(Catalog::Postgres).await.start().await;
    let url = server.builder.database_url.clone().unwrap();
    let proxy = DatabaseProxy::start(&url).await;
    server.save_data_store(json!({ "name": "source", "url": proxy.url })).await;
    let catalog_first = format!("{}&options=-csearch_path%3Dferryline,public", proxy.url);
    server.save_data_store(json!({ "name": "destination", "url": catalog_first })).await;
    let [source, destination] = [url.clone(), url].map(|url| Database { kind: DatabaseKind::Postgres, url });
    (TransferFixture { server, source, destination }, proxy)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn catalog_tables_cannot_be_named_but_other_tables_work() {
    let (fixture, _proxy) = share_catalog_database().await;
    let views = "CREATE VIEW direct AS SELECT * FROM ferryline.tokens; CREATE VIEW nested AS SELECT * FROM direct;
        CREATE MATERIALIZED VIEW stored AS SELECT * FROM ferryline_tables.heads";
    fixture.source.execute(&format!("{ITEMS}; {views}")).await;
    let tables = fixture.server.execute("{ dataStore(name: \"source\") { tables { name } } }", json!({})).await;
    assert_eq!(pluck(&tables["tables"], "/name"), json!(["direct", "items", "nested", "stored"]));

    // The catalog's schema is left out of the search path, so this is a new table in `public`.
    fixture.create_copy_transfer("items", json!({ "destinationTable": "tokens" })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    assert_eq!(fixture.source.dump_table("public.tokens").await, "1|a 2|b");

    for table in
        ["ferryline.tokens", "FERRYLINE.Tokens", "ferryline_tables.heads", "ferryline_queue.jobs", "nested", "stored"]
    {
        fixture.update_transfer("items", json!({ "sourceTable": table, "destinationTable": "copies" })).await;
        fixture.run_transfer("items").await.expect_failure("sourceTable").expect_failure("catalog");
        fixture.server.expect_error("BAD_USER_INPUT", CREATE_EXTRACT, build_extract_input(table)).await;
    }
    for table in ["ferryline.tokens", "ferryline.new_table", "direct"] {
        fixture.update_transfer("items", json!({ "sourceTable": "items", "destinationTable": table })).await;
        fixture.run_transfer("items").await.expect_failure("destinationTable").expect_failure("catalog");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn procedures_functions_and_triggers_cannot_reach_the_catalog() {
    let (fixture, _proxy) = share_catalog_database().await;
    let routines = "CREATE PROCEDURE rename_tokens() LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE 'UPDATE ferryline.tokens SET subject = ''changed'''; END $$;
        CREATE FUNCTION call_it() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN CALL rename_tokens(); RETURN NULL; END $$;
        CREATE TABLE watched (LIKE items INCLUDING ALL);
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON watched INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION call_it();
        CREATE FUNCTION get_hash() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT min(hash) FROM ferryline.tokens); END $$;
        CREATE VIEW hashes AS SELECT 1 AS id, get_hash() AS name";
    fixture.source.execute(&format!("{ITEMS}; {routines}")).await;
    let call_at = |point: &str| json!({ "triggers": [{ "at": point, "procedure": "rename_tokens" }] });
    let cases = [
        call_at("SOURCE_BEFORE"),
        call_at("DESTINATION_AFTER"),
        json!({ "destinationTable": "watched" }),
        json!({ "sourceTable": "hashes" }),
    ];
    for (index, mut options) in cases.into_iter().enumerate() {
        let code = format!("case{index}");
        options["code"] = json!(code);
        fixture.create_copy_transfer("items", options).await;
        fixture.run_transfer(&code).await.expect_failure("catalog");
    }
    assert_eq!(fixture.dry_run("case3").await.expect_failure("catalog").0["changes"], json!([]));
    assert_eq!(fixture.source.query_text("SELECT count(*) FROM ferryline.tokens WHERE subject = 'changed'").await, "0");
    assert_eq!([fixture.source.dump_table("items").await, fixture.source.dump_table("watched").await], ["1|a 2|b", ""]);
}

#[tokio::test]
async fn no_path_or_link_leads_to_the_data_directory() {
    let builder = ServerBuilder::new(Catalog::Sqlite).await;
    let data = builder.data_dir();
    let parent = data.parent().unwrap().to_owned();
    let server = builder.args(["--allow-path", parent.to_str().unwrap()]).start().await;
    let source = Database::new(&server, "source", DatabaseKind::Sqlite).await;
    let destination = Database::new(&server, "destination", DatabaseKind::Sqlite).await;
    let (fixture, files) = (TransferFixture { server, source, destination }, data.join("files"));
    symlink(data.join("catalog.db"), files.join("symbolic.db")).unwrap();
    symlink(&data, parent.join("alias")).unwrap();
    std::fs::hard_link(data.join("catalog.db"), files.join("hard.db")).unwrap();
    std::fs::hard_link(data.join("tables/records.sqlite"), parent.join("records.db")).unwrap();
    std::fs::hard_link(data.join("catalog.db-wal"), files.join("journal.db-wal")).unwrap();
    for url in [
        "sqlite:../catalog.db",
        "sqlite:../catalog.db-wal",
        "sqlite:../tables/records.sqlite",
        "sqlite:symbolic.db",
        "sqlite:hard.db",
        "sqlite:journal.db",
        "sqlite:../../records.db",
        "sqlite:../../alias/catalog.db",
        "file:..",
        "file:../downloads",
    ] {
        let query = "mutation($url: String!) { saveDataStore(input: { name: \"store\", url: $url }) { id } }";
        let error = fixture.server.expect_error("BAD_USER_INPUT", query, json!({ "url": url })).await;
        assert!(error["message"].as_str().unwrap().contains("the server's own files"), "{url}: {error}");
    }

    // A store that was valid when it was saved is checked at each use.
    std::fs::hard_link(data.join("catalog.db"), &fixture.source.url).unwrap();
    fixture.create_copy_transfer("tokens", json!({})).await;
    assert!(
        fixture
            .get_transfer_field("tokens", "problems { message }")
            .await
            .to_string()
            .contains("the server's own files")
    );

    fixture.server.save_data_store(json!({ "name": "source", "url": "file:../.." })).await;
    for path in [data.join("downloads/rows.csv"), parent.join("rows.csv")] {
        std::fs::write(path, "id,name\n1,a\n").unwrap();
    }
    let key = json!([{ "source": "id", "destination": "id" }]);
    fixture.update_transfer("tokens", json!({ "sourceTable": "data/downloads/rows.csv", "tableLinks": key })).await;
    fixture.run_transfer("tokens").await.expect_failure("sourceTable");
    fixture.update_transfer("tokens", json!({ "sourceTable": "rows.csv" })).await;
    assert_eq!(fixture.run_transfer("tokens").await.expect_success(), "1 inserted");
}
