use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::*;

/// Returns a connection to another database than the catalog's, and the name of the catalog's.
async fn connect_admin(builder: &ServerBuilder) -> (tokio_postgres::Client, String) {
    let (server_url, database) = builder.database_url.as_deref().unwrap().rsplit_once('/').unwrap();
    (servers::connect_postgres(&format!("{server_url}/postgres")).await, database.into())
}

async fn start_with_transfer(builder: ServerBuilder) -> Server {
    let server = builder.start().await;
    add_shop_store(&server).await;
    create_transfer(&server, build_transfer("A", json!({}))).await;
    server
}

async fn wait_for_readiness(server: &Server, expected_status: u16) {
    let get_status = async || server.build_request(reqwest::Method::GET, "/readyz").send().await.unwrap().status();
    wait_until("/readyz to change", async || (get_status().await == expected_status).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn runs_start_again_after_the_catalog_refused_connections() {
    let server = start_with_transfer(ServerBuilder::new(Catalog::Postgres).await).await;
    let (admin, database) = connect_admin(&server.builder).await;
    admin.batch_execute(&format!("ALTER DATABASE {database} ALLOW_CONNECTIONS false")).await.unwrap();
    admin
        .execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", &[&database])
        .await
        .unwrap();
    wait_for_readiness(&server, 503).await;
    let error = server.expect_error("UNAVAILABLE", "{ viewer { subject } }", json!({})).await;
    assert!(!error["message"].as_str().unwrap().contains(&database), "{error}");
    tokio::time::sleep(Duration::from_secs(2)).await;
    admin.batch_execute(&format!("ALTER DATABASE {database} ALLOW_CONNECTIONS true")).await.unwrap();

    wait_for_readiness(&server, 200).await;
    assert_eq!(assert_run_succeeds(&server, "A").await["attempt"], 1);
    let count_transactions = async || {
        let count = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = $1";
        admin.query_one(count, &[&database]).await.unwrap().get::<_, i64>(0)
    };
    let count_before = count_transactions().await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let transaction_count = count_transactions().await - count_before;
    assert!(transaction_count < 1000, "{transaction_count} transactions in 3 s");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_catalogs_default_isolation_and_timeouts_do_not_matter() {
    for isolation in ["repeatable read", "serializable"] {
        let builder = ServerBuilder::new(Catalog::Postgres).await;
        let (admin, database) = connect_admin(&builder).await;
        for setting in [
            &format!("default_transaction_isolation = '{isolation}'"),
            "statement_timeout = '200ms'",
            "lock_timeout = '1ms'",
            "idle_in_transaction_session_timeout = '1ms'",
            "idle_session_timeout = '1s'",
        ] {
            admin.batch_execute(&format!("ALTER DATABASE {database} SET {setting}")).await.unwrap();
        }
        let server = start_with_transfer(builder).await;
        let to_file = |code: &str| json!({ "destination": "files", "destinationTable": format!("{code}.csv") });
        let codes: Vec<_> = (0..6).map(|index| format!("T{index}")).collect();
        futures::future::join_all(
            codes.iter().map(|code| create_transfer(&server, build_transfer(code, to_file(code)))),
        )
        .await;
        tokio::time::sleep(Duration::from_millis(1500)).await;
        futures::future::join_all(codes.iter().map(|code| assert_run_succeeds(&server, code))).await;
        create_table(&server, json!({ "name": "t" })).await;
        let insert = r#"mutation { insertRecords(tableName: "t", records: [{sourcePayload: 1}]) { ids } }"#;
        futures::future::join_all((0..6).map(|_| server.execute(insert, json!({})))).await;
        assert!(server.read_log_entries().iter().all(|line| line["level"] == "INFO"), "{}", server.read_log());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn readyz_covers_the_queue_and_a_blocked_write_times_out() {
    let server = start_with_transfer(ServerBuilder::new(Catalog::Postgres).await).await;
    let blocker = servers::connect_postgres(server.builder.database_url.as_deref().unwrap()).await;
    blocker.batch_execute("BEGIN; LOCK TABLE ferryline_queue._private_jobs").await.unwrap();
    wait_for_readiness(&server, 503).await;
    server.execute("{ viewer { subject } }", json!({})).await;
    server.expect_error("UNAVAILABLE", RUN_TRANSFER, json!({ "code": "A" })).await;
    blocker.batch_execute("ROLLBACK").await.unwrap();
    wait_for_readiness(&server, 200).await;
    assert_run_succeeds(&server, "A").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn requests_time_out_concurrently_while_the_catalog_is_stalled() {
    let mut builder = ServerBuilder::new(Catalog::Postgres).await;
    let mut url = url::Url::parse(builder.database_url.as_deref().unwrap()).unwrap();
    let (target, listener) = (url.socket_addrs(|| None).unwrap()[0], TcpListener::bind("127.0.0.1:0").await.unwrap());
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    builder.database_url = Some(url.into());
    let (is_stalled, stall_receiver) = watch::channel(false);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut stall_receiver = stall_receiver.clone();
            tokio::spawn(async move {
                let mut database = TcpStream::connect(target).await.unwrap();
                tokio::select! {
                    biased;
                    _ = stall_receiver.wait_for(|is_stalled| *is_stalled) => {}
                    _ = tokio::io::copy_bidirectional(&mut client, &mut database) => return,
                }
                let _ = stall_receiver.wait_for(|is_stalled| !*is_stalled).await;
            });
        }
    });
    let server = start_with_transfer(builder).await;

    is_stalled.send_replace(true);
    wait_for_readiness(&server, 503).await;
    let started_at = Instant::now();
    futures::future::join_all((0..5).map(|_| server.expect_error("UNAVAILABLE", "{ viewer { subject } }", json!({}))))
        .await;
    assert!(started_at.elapsed() < Duration::from_secs(40), "{:?}", started_at.elapsed());
    is_stalled.send_replace(false);
    wait_for_readiness(&server, 200).await;
    assert_run_succeeds(&server, "A").await;
}
