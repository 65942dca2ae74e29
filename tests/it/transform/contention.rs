//! Writers that wait for a table, and uploads that wait for their clients, do not block other requests for long.

use std::time::{Duration, Instant};

use futures::future::join_all;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::support::{Catalog, Server, servers, wait_until};

/// Takes three seconds on the payloads that `upload_slow_records` sends.
const SLOW_SCRIPT: &str =
    "if (record.source_payload === 'slow') for (const end = Date.now() + 100; Date.now() < end; );";
const MAX_WAIT: Duration = Duration::from_secs(30);

async fn upload_slow_records(server: &Server) -> u16 {
    server.upload_records("t", "application/jsonl", "\"slow\"\n".repeat(30)).await.0
}

/// Returns the error code of each of `request_count` concurrent inserts, which is null for success.
async fn insert_concurrently(server: &Server, table: &str, request_count: usize) -> Vec<Value> {
    let variables = json!({ "table": table, "records": [{}] });
    let responses = join_all((0..request_count).map(|_| server.execute_raw(INSERT_RECORDS, variables.clone()))).await;
    responses.iter().map(|response| response["errors"][0]["extensions"]["code"].clone()).collect()
}

async fn count_sessions(client: &tokio_postgres::Client, condition: &str) -> i64 {
    let query = format!("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {condition}");
    client.query_one(&query, &[]).await.unwrap().get(0)
}

async fn wait_until_locked(client: &tokio_postgres::Client) {
    let unlocked = "SELECT FROM ferryline_tables.heads FOR UPDATE SKIP LOCKED";
    let is_locked = async || (client.query(unlocked, &[]).await.unwrap().len() < 2).then_some(());
    wait_until("the upload to lock its table", is_locked).await;
}

async fn start_with_two_tables(catalog: Catalog) -> Server {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "n:INTEGER", json!([build_script_step(SLOW_SCRIPT)])).await;
    create_table(&server, "other", "", json!([])).await;
    server
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn inserts_wait_without_connections_and_time_out_behind_a_paused_node() {
    let server = start_with_two_tables(Catalog::Postgres).await;
    let client = servers::connect_postgres(server.builder.database_url.as_ref().unwrap()).await;
    let started_at = Instant::now();
    let (status, codes) = tokio::join!(upload_slow_records(&server), async {
        wait_until_locked(&client).await;
        insert_concurrently(&server, "t", 150).await
    });
    // On an overloaded machine the queue itself can outlast the lock timeout.
    let may_time_out = started_at.elapsed() >= ferryline::limits::TABLE_LOCK_TIMEOUT;
    assert!(codes.iter().all(|code| code.is_null() || (may_time_out && code == "UNAVAILABLE")), "{codes:?}");
    assert_eq!(status, 200);
    let record_count = 30 + codes.iter().filter(|code| code.is_null()).count();

    let paused_node = server.builder.clone().start().await;
    let (status, ()) = tokio::join!(upload_slow_records(&paused_node), async {
        wait_until_locked(&client).await;
        paused_node.send_signal(Signal::STOP);
        let started_at = Instant::now();
        let (codes, ()) = tokio::join!(insert_concurrently(&server, "t", 150), async {
            let count_waiting =
                async || count_sessions(&client, "wait_event_type = 'Lock' AND query LIKE '%heads%'").await;
            wait_until("an insert to wait", async || (count_waiting().await > 0).then_some(())).await;
            assert_eq!(insert_payloads(&server, "other", json!([1])).await["ids"], json!([1]));
            assert_eq!(describe_table(&server, "t", "recordCount").await["recordCount"], record_count);
            assert_eq!(count_waiting().await, 1);
        });
        assert_eq!(codes, vec![json!("UNAVAILABLE"); 150]);
        assert!(started_at.elapsed() < MAX_WAIT, "{:?}", started_at.elapsed());
        paused_node.send_signal(Signal::CONT);
    });
    // A node that is paused in a catalog statement finds it timed out. Its upload is then not stored.
    assert!([200, 503].contains(&status), "{status}");
    let next_id = record_count + if status == 200 { 31 } else { 1 };
    assert_eq!(insert_payloads(&server, "t", json!([1])).await["ids"], json!([next_id]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn inserts_time_out_behind_a_transfer_that_waits_for_its_source() {
    let (server, url) = (start_with_two_tables(Catalog::Sqlite).await, servers::create_postgres_database().await);
    let source = servers::connect_postgres(&url).await;
    source.batch_execute("CREATE VIEW stalled AS SELECT 1 AS n FROM pg_sleep(80)").await.unwrap();
    server.save_data_store(json!({ "name": "source", "url": url })).await;
    let start = r#"mutation { createTransfer(input: { code: "IN", description: "A test", source: "source", sourceTable: "stalled",
        destination: "tables", destinationTable: "t", tableLinks: [{ destination: "n", source: "n" }] }) { id } }"#;
    server.execute(start, json!({})).await;
    let run = server.execute(r#"mutation { runTransfer(code: "IN") { id } }"#, json!({})).await;
    let is_stalled = async || (count_sessions(&source, "wait_event = 'PgSleep'").await > 0).then_some(());
    wait_until("the transfer to wait for its source", is_stalled).await;
    // Unlike a request, a run queues for longer, and says what it waits for.
    let queued_run = server.execute(RERUN_STEPS, json!({ "table": "other" })).await["id"].take();
    let read_wait = async || {
        let run = server.execute("query($id: ID!) { run(id: $id) { waitingFor } }", json!({ "id": queued_run })).await;
        run["waitingFor"].as_str().map(String::from)
    };
    assert_eq!(wait_until("the rerun to wait", read_wait).await, "the write lock of the table \"other\"");

    let started_at = Instant::now();
    let (same_table, other_table, upload, creation) = tokio::join!(
        insert_concurrently(&server, "t", 5),
        insert_concurrently(&server, "other", 5),
        server.upload_records("other", "application/json", "[1]"),
        server.expect_error("UNAVAILABLE", CREATE_TABLE, json!({ "input": { "name": "new" } })),
    );
    assert!(started_at.elapsed() < MAX_WAIT, "{:?}", started_at.elapsed());
    assert_eq!(([same_table, other_table].concat(), upload.0), (vec![json!("UNAVAILABLE"); 10], 503));
    assert_contains(&creation["message"], "write lock");
    server.execute("mutation($id: ID!) { stopRun(id: $id) { id } }", json!({ "id": run["id"] })).await;
    assert_eq!(server.wait_for_run(&queued_run).await["status"], "SUCCEEDED");
    assert_eq!(insert_payloads(&server, "other", json!([1])).await["ids"], json!([1]));
}

#[tokio::test]
async fn stalled_uploads_do_not_block_requests_and_time_out() {
    let server = start_with_two_tables(Catalog::Sqlite).await;
    let request = format!(
        "POST /tables/t/records HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
         Content-Type: application/jsonl\r\nContent-Length: 100\r\nExpect: 100-continue\r\n\r\n",
        server.token
    );
    let mut sockets = Vec::new();
    for _ in 0..530 {
        let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        // The server sends this once it has begun to read the body.
        let mut interim_response = [0; 25];
        socket.read_exact(&mut interim_response).await.unwrap();
        assert!(interim_response.starts_with(b"HTTP/1.1 100"));
        socket.write_all(b"1\n").await.unwrap();
        sockets.push(socket);
    }
    let started_at = Instant::now();
    assert_eq!(insert_payloads(&server, "t", json!([1])).await["ids"], json!([1]));
    let large_body = format!("\"{}\"\n", "x".repeat(1000)).repeat(200);
    assert_eq!(server.upload_records("t", "application/jsonl", large_body).await.1["inserted"], 200);
    assert_eq!(describe_table(&server, "t", "recordCount").await["recordCount"], 201);
    assert!(started_at.elapsed() < MAX_WAIT / 2, "{:?}", started_at.elapsed());

    for socket in &mut sockets {
        let mut response = Vec::new();
        while !String::from_utf8_lossy(&response).contains("timed out") {
            assert!(socket.read_buf(&mut response).await.unwrap() > 0, "{}", String::from_utf8_lossy(&response));
        }
    }
    assert_eq!(describe_table(&server, "t", "recordCount").await["recordCount"], 201);
}
