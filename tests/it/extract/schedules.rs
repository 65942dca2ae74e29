use std::time::{Duration, Instant};

use super::*;

on_both_catalogs!(a_schedule_delivers_every_upload_of_four_writers_once);

/// `EXTRACT_WRITING_SECONDS` lets the writers go on for longer.
fn get_write_duration() -> Duration {
    Duration::from_secs(std::env::var("EXTRACT_WRITING_SECONDS").map_or(3, |seconds| seconds.parse().unwrap()))
}

/// Lets four writers add one row after another, and waits until a schedule has delivered each row once.
async fn assert_delivery_with_concurrent_writers(server: &Server, query: Value, add_row: impl AsyncFn(usize)) {
    let (directory, target_settings) = create_target_store(server).await;
    let scheduler = json!({ "frequency": { "count": 2, "unit": "SECONDS" } });
    create_extract(
        server,
        "new",
        merge_json(target_settings, json!({ "incremental": true, "scheduler": scheduler, "query": query })),
    )
    .await;
    let (started_at, add_row) = (Instant::now(), &add_row);
    let writers = (0..4).map(async |writer| {
        let mut rows = 0;
        while started_at.elapsed() < get_write_duration() {
            add_row(writer).await;
            rows += 1;
        }
        rows
    });
    let rows: usize = futures::future::join_all(writers).await.into_iter().sum();
    wait_until("all rows", async || (read_delivered_lines(&directory).len() >= rows).then_some(())).await;
    let runs =
        async || server.execute("{ runs(status: SUCCEEDED) { totalCount } }", json!({})).await["totalCount"].as_u64();
    let previous_count = runs().await;
    wait_until("one more run", async || (runs().await > previous_count).then_some(())).await;
    let mut ids: Vec<usize> = read_delivered_lines(&directory).iter().map(|id| id.parse().unwrap()).collect();
    ids.sort();
    assert_eq!(ids, (1..=rows).collect::<Vec<_>>());
    assert_eq!(server.execute("{ runs(status: FAILED) { nodes { error } } }", json!({})).await["nodes"], json!([]));
    println!("{rows} rows in {:?} runs", runs().await);
}

async fn a_schedule_delivers_every_upload_of_four_writers_once(catalog: Catalog) {
    let server = Server::start(catalog).await;
    server.execute("mutation { createIntegrationTable(input: { name: \"sales\" }) { id } }", json!({})).await;
    let upload = async |_| assert_eq!(server.upload_records("sales", "application/json", "[{}]").await.0, 200);
    assert_delivery_with_concurrent_writers(&server, json!({ "namespace": null, "fields": ["id"] }), upload).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_schedule_delivers_every_row_of_four_writers_that_commit_out_of_order_once() {
    let server = Server::start(Catalog::Postgres).await;
    let (url, _) =
        create_postgres_shop(&server, "CREATE TABLE sales (id serial PRIMARY KEY, at timestamptz DEFAULT now())").await;
    let writers = futures::future::join_all((0..4).map(|_| servers::connect_postgres(&url))).await;
    let insert = async |writer: usize| {
        let open_for = [0.005, 0.05, 0.4, 2.5][writer];
        let sql = format!("BEGIN; INSERT INTO sales DEFAULT VALUES; SELECT pg_sleep({open_for}); COMMIT");
        writers[writer].batch_execute(&sql).await.unwrap();
    };
    assert_delivery_with_concurrent_writers(&server, json!({ "fields": ["id"], "cursorField": "at" }), insert).await;
}

#[tokio::test]
async fn a_daily_time_fires_once_on_days_of_daylight_saving_and_only_while_active() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    create_extract(&server, "daily", json!({ "scheduler": { "cron": "30 2 * * *", "timeZone": "Europe/Berlin" } }))
        .await;
    let cases = [
        ("2083-03-27", "2083-03-30", ["2083-03-27T01:30:00Z", "2083-03-28T01:00:00Z", "2083-03-29T00:30:00Z"]),
        ("2083-10-30", "2083-11-02", ["2083-10-30T00:30:00Z", "2083-10-31T00:30:00Z", "2083-11-01T01:30:00Z"]),
    ];
    for (start, end, expected) in cases {
        let dates = json!({ "startDate": format!("{start}T00:00:00Z"), "endDate": format!("{end}T00:00:00Z") });
        update_extract(&server, "daily", dates).await;
        let found = server.execute("{ extractConfiguration(name: \"daily\") { nextRuns } }", json!({})).await;
        assert_eq!(found["nextRuns"], json!(expected));
    }
}
