//! Webhooks report an outage and its end exactly once, across crashes of the server.

use tokio::net::{TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;
use crate::webhooks::{Receiver, save_webhook, wait_for_state, wait_until_delivered};

/// Ends the outage: `socket`, which has refused connections so far, now forwards them to `database_url`.
fn start_forwarding(socket: TcpSocket, database_url: &str) -> AbortOnDropHandle<()> {
    let target = url::Url::parse(database_url).unwrap().socket_addrs(|| None).unwrap()[0];
    let listener = socket.listen(16).unwrap();
    AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut database = TcpStream::connect(target).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut database).await });
        }
    }))
}

async fn count_runs(server: &Client, status: &str) -> i64 {
    let query = format!("{{ runs(status: {status}) {{ totalCount }} }}");
    server.execute(&query, json!({})).await["totalCount"].as_i64().unwrap()
}

async fn wait_for_more_runs(server: &Client, status: &str, run_count: i64) {
    let expected_count = count_runs(server, status).await + run_count;
    wait_until("more runs", async || (count_runs(server, status).await >= expected_count).then_some(())).await;
}

/// On PostgreSQL, two nodes take over from the one that was killed.
async fn check_outage_events(catalog: Catalog) {
    let database_url = servers::create_postgres_database().await;
    let database = servers::connect_postgres(&database_url).await;
    database.batch_execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)").await.unwrap();
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let mut source_url = url::Url::parse(&database_url).unwrap();
    source_url.set_port(Some(socket.local_addr().unwrap().port())).unwrap();

    let receiver = Receiver::start().await;
    receiver.set_status(503);
    let mut server = Server::start(catalog).await;
    save_webhook(&server, "ops", &receiver.get_url("/ops"), json!({ "events": ["RUN_FAILED", "RUN_RECOVERED"] })).await;
    server.save_data_store(json!({ "name": "source", "url": source_url.as_str() })).await;
    let create = r#"mutation { createTransfer(input: {
        code: "ITEMS", description: "d", source: "source", sourceTable: "items",
        destination: "files", destinationTable: "items.csv", allFields: true,
        status: LIVE, scheduler: {cron: "* * * * * *"}, retry: {maxAttempts: 2, delay: {count: 1, unit: SECONDS}}
    }) { id } }"#;
    server.execute(create, json!({})).await;

    let state = wait_for_state(&server, "ops", |state| state["lastError"].is_string()).await;
    assert_eq!(state["pendingCount"], 1);
    server.kill();
    receiver.set_status(200);
    server.restart().await;
    let _second_node = if catalog == Catalog::Postgres { Some(server.builder.clone().start().await) } else { None };
    wait_for_more_runs(&server, "FAILED", 4).await;

    let _forwarder = start_forwarding(socket, &database_url);
    wait_for_more_runs(&server, "SUCCEEDED", 2).await;
    wait_until_delivered(&server, "ops").await;
    let events = receiver.list_events("/ops");
    assert_eq!(pluck(&events, "/type"), json!(["run.failed", "run.recovered"]), "{events:#}");
    assert_eq!(events[0]["data"]["error"]["code"], "UNAVAILABLE");
    assert_eq!(events[0]["data"]["retryCount"], 1);
    let requests = receiver.list_requests("/ops");
    assert_eq!(requests.iter().filter(|request| request.body.contains("run.recovered")).count(), 1);
    receiver.assert_signatures_are_valid();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn an_outage_is_reported_once_on_sqlite() {
    check_outage_events(Catalog::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn an_outage_is_reported_once_on_postgres() {
    check_outage_events(Catalog::Postgres).await;
}
