use crate::support::*;

on_both_catalogs!(state_survives_a_restart, a_catalog_from_a_newer_version_is_rejected);

async fn state_survives_a_restart(catalog: Catalog) {
    let mut server = Server::start(catalog).await;
    server.execute(r#"mutation { createTransfer(input: {code: "A", description: "kept"}) { id } }"#, json!({})).await;
    let token = server.token.clone();
    assert!(server.terminate().await.success());
    server.restart().await;
    assert_eq!(server.token, token);
    assert_eq!(server.execute(r#"{ transfer(code: "a") { description } }"#, json!({})).await["description"], "kept");
}

async fn a_catalog_from_a_newer_version_is_rejected(catalog: Catalog) {
    let builder = Server::start(catalog).await.builder.clone();
    let insert = "INSERT INTO __diesel_schema_migrations (version) VALUES ('9999')";
    match &builder.database_url {
        Some(url) => servers::connect_postgres(url)
            .await
            .batch_execute(&format!("SET search_path = ferryline; {insert}"))
            .await
            .unwrap(),
        None => {
            rusqlite::Connection::open(builder.data_dir().join("catalog.db")).unwrap().execute_batch(insert).unwrap()
        }
    }
    assert!(builder.try_start().await.err().unwrap().contains("newer version"));
}

#[tokio::test]
async fn a_second_server_on_the_same_sqlite_catalog_does_not_start() {
    let first = Server::start(Catalog::Sqlite).await;
    assert!(
        first.builder.clone().try_start().await.err().unwrap().contains("Another server is using this data directory")
    );
    first.execute("{ __typename }", json!({})).await;
}

#[tokio::test]
async fn a_bad_database_url_never_falls_through_to_sqlite() {
    let closed_port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for url in ["host=127.0.0.1 password=hunter2".to_owned(), format!("postgres://app:hunter2@{closed_port}/x")] {
        let builder = ServerBuilder::new(Catalog::Sqlite).await.args(["--database-url", &url]);
        let log = builder.clone().try_start().await.err().unwrap();
        assert!(log.contains("database") && !log.contains("hunter2"), "{log}");
        assert!(!builder.data_dir().join("catalog.db").exists());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn servers_that_start_together_migrate_once() {
    let builder = ServerBuilder::new(Catalog::Postgres).await.env("FERRYLINE_SECRET_KEY", &"k".repeat(32));
    let servers = futures::future::join_all((0..3).map(|_| builder.clone().start())).await;
    let list = String::from_utf8(servers[0].run_cli(&["token", "list"]).stdout).unwrap();
    assert_eq!(list.lines().count(), 2, "{list}");

    let with_other_key = builder.env("FERRYLINE_SECRET_KEY", &"x".repeat(32)).try_start().await;
    assert!(with_other_key.err().unwrap().contains("another secret key"));
}
