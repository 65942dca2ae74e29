//! MySQL and MariaDB as managed services configure them.

use super::ITEMS;
use crate::support::private_mysql::PrivateMySql;
use crate::support::{Catalog, Server, json, pluck, servers};
use crate::transfer_run::fixture::{Database, DatabaseKind, TransferFixture};

/// Points `destination` at the same database, as a user who has no global privilege.
async fn use_unprivileged_user(fixture: &TransferFixture) {
    let (user, url) = (&servers::generate_unique_name()[..30], &fixture.destination.url);
    let database = url.rsplit('/').next().unwrap();
    let accounts = format!("{user}@'%', {user}@localhost");
    fixture.destination.execute(&format!("CREATE USER {accounts}; GRANT ALL ON {database}.* TO {accounts}")).await;
    fixture
        .server
        .save_data_store(json!({ "name": "destination", "url": url.replace("root@", &format!("{user}@")) }))
        .await;
}

/// One test, since starting a server takes seconds.
#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_works_under_restrictive_server_settings() {
    let mysql = PrivateMySql::start(&["--transaction-isolation=SERIALIZABLE"]).await;
    let server = Server::start(Catalog::Sqlite).await;
    let source = Database::new(&server, "source", DatabaseKind::Sqlite).await;
    let fixture =
        TransferFixture { server, source, destination: Database { kind: DatabaseKind::MySql, url: mysql.url.clone() } };
    let settings = match mysql.is_mariadb {
        true => "innodb_force_primary_key = ON, GLOBAL max_statement_time = 1, GLOBAL idle_transaction_timeout = 1",
        false => "sql_require_primary_key = ON, GLOBAL max_execution_time = 1000",
    };
    use_unprivileged_user(&fixture).await;
    fixture.destination.execute(&format!("SET GLOBAL {settings}, GLOBAL max_join_size = 1")).await;

    // Updates and deletes go through temporary tables.
    fixture
        .source
        .execute(&format!("{ITEMS}; CREATE TABLE events (name text); INSERT INTO events VALUES ('x'), ('x')"))
        .await;
    fixture.create_copy_transfer("items", json!({ "delete": true })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    fixture.source.execute("UPDATE items SET name = 'new'; DELETE FROM items WHERE id = 2").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 updated, 1 deleted");
    fixture.create_copy_transfer("events", json!({ "deleteAll": true, "disableDestLookup": true })).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "2 inserted");

    fixture
        .destination
        .execute("SET GLOBAL max_join_size = DEFAULT; CREATE VIEW slow AS SELECT sleep(2) AS result")
        .await;
    let mut keyless_tables = vec!["events"];
    if !mysql.is_mariadb {
        let create = "SET sql_generate_invisible_primary_key = ON; CREATE TABLE generated_key (name text);
            INSERT INTO generated_key VALUES ('x'), ('x')";
        fixture.destination.execute(create).await;
        keyless_tables.push("generated_key");
    }
    let copy_back = async |table: &str| {
        let (code, copy) = (format!("back_{table}"), format!("copy_of_{table}"));
        let options = json!({
            "code": code, "source": "destination", "destination": "source", "destinationTable": copy,
            "disableDestLookup": true,
        });
        fixture.create_copy_transfer(table, options).await;
        fixture.run_transfer(&code).await.expect_success();
        fixture.source.dump_table(&copy).await
    };
    for table in keyless_tables {
        assert_eq!(copy_back(table).await, "x x");
        let query =
            "query($name: String!) { dataStore(name: \"destination\") { tables(search: $name) { primaryKey } } }";
        let store = fixture.server.execute(query, json!({ "name": table })).await;
        assert_eq!(pluck(&store["tables"], "/primaryKey"), json!([[]]));
    }
    // An interrupted SLEEP returns 1.
    assert_eq!(copy_back("slow").await, "0");

    fixture.source.execute("INSERT INTO items VALUES (3, 'c')").await;
    fixture.destination.execute("SET GLOBAL read_only = ON").await;
    fixture.run_transfer("items").await.expect_failure("\"destination\" is unavailable").expect_failure("read-only");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_updates_a_column_whose_default_names_another() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    fixture.source.execute("CREATE TABLE items (id int PRIMARY KEY, total int); INSERT INTO items VALUES (1, 7)").await;
    let create = "CREATE TABLE items (id int PRIMARY KEY, price int, total int DEFAULT (price * 2));
        INSERT INTO items (id, price) VALUES (1, 2)";
    fixture.destination.execute(create).await;
    fixture.create_copy_transfer("items", json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 updated");
    assert_eq!(fixture.destination.dump_table("items").await, "1|2|7");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_creates_and_updates_200_text_columns() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    let names: Vec<_> = (0..200).map(|index| format!("column{index}")).collect();
    let build_replace_sql = |value: &str| format!("REPLACE INTO wide VALUES (1{})", format!(", '{value}'").repeat(200));
    fixture
        .source
        .execute(&format!(
            "CREATE TABLE wide (id int PRIMARY KEY, {} text); {}",
            names.join(" text, "),
            build_replace_sql("a")
        ))
        .await;
    fixture.create_copy_transfer("wide", json!({})).await;
    assert_eq!(fixture.run_transfer("wide").await.expect_success(), "1 inserted");

    use_unprivileged_user(&fixture).await;
    let long_value = "b".repeat(300);
    fixture.source.execute(&build_replace_sql(&long_value)).await;
    assert_eq!(fixture.run_transfer("wide").await.expect_success(), "1 updated");
    assert_eq!(fixture.destination.dump_table("wide").await, format!("1{}", format!("|{long_value}").repeat(200)));
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_view_of_a_table_that_cannot_roll_back_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    fixture.source.execute(ITEMS).await;
    let create = "CREATE TABLE base (id int PRIMARY KEY, name text) ENGINE = MyISAM;
        CREATE VIEW direct AS SELECT * FROM base; CREATE VIEW items AS SELECT * FROM direct";
    fixture.destination.execute(create).await;
    fixture.create_copy_transfer("items", json!({})).await;
    fixture.run_transfer("items").await.expect_failure("cannot roll back");
    fixture.destination.execute("ALTER TABLE base ENGINE = InnoDB").await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_works_with_few_privileges_and_names_a_missing_one() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    fixture.execute_on_both(ITEMS).await;
    let (user, url) = (&servers::generate_unique_name()[..30], &fixture.destination.url);
    let accounts = format!("{user}@'%', {user}@localhost");
    let setup = format!(
        "CREATE TABLE pairs (id int, secret int, PRIMARY KEY (id, secret)); INSERT INTO pairs VALUES (1, 1), (1, 2);
         CREATE USER {accounts}; GRANT SELECT (id) ON pairs TO {accounts};
         GRANT SELECT, INSERT, UPDATE, DELETE ON items TO {accounts}; UPDATE items SET name = 'old'"
    );
    fixture.destination.execute(&setup).await;
    fixture
        .server
        .save_data_store(json!({ "name": "destination", "url": url.replace("root@", &format!("{user}@")) }))
        .await;
    fixture.create_copy_transfer("items", json!({})).await;
    fixture.run_transfer("items").await.expect_failure("CREATE TEMPORARY TABLES");

    let options = json!({ "source": "destination", "destination": "source", "disableDestLookup": true });
    fixture.create_copy_transfer("pairs", options).await;
    assert_eq!(fixture.run_transfer("pairs").await.expect_success(), "2 inserted");
    assert_eq!(fixture.source.dump_table("pairs").await, "1 1");
}
