use super::*;
use crate::delivery::{D365Mock, Reply};

const RESOLVE: &str = "mutation($run: ID!, $file: String!, $delivered: Boolean!) {
    resolveDelivery(runId: $run, fileName: $file, delivered: $delivered) { files { deliveryStatus } } }";
const POSTINGS: &str = "CREATE TABLE sales (id INTEGER PRIMARY KEY, voucher TEXT, account TEXT, unit TEXT,
        amount DECIMAL(10,2), day DATE DEFAULT '2026-01-31', currency TEXT DEFAULT 'EUR');
    INSERT INTO sales (voucher, account, unit, amount) VALUES ('A', '1000', 'N-1', 5.25), ('B', '1000', 'S', 1),
        ('C', '1000', 'S', 2), ('A', '4000', NULL, -5.25), ('B', '4000', 'S', -1), ('C', '4000', 'S', -2);";

on_both_catalogs!(only_files_that_were_not_imported_are_sent_again, unknown_outcome_blocks_runs_until_it_is_resolved);

/// With a `chunkSize` of 3, each of the three vouchers has a file of its own.
pub(super) async fn start_with_journal_extract(catalog: Catalog, changes: Value) -> (Server, D365Mock) {
    let (server, d365) = (start_with_shop(catalog, POSTINGS).await, D365Mock::start().await);
    let endpoint = d365.endpoint();
    server
        .save_data_store(
            json!({ "name": "erp", "url": endpoint.url, "options": endpoint.options, "secrets": endpoint.secrets }),
        )
        .await;
    let config = json!({ "name": "gl", "recurringIntegrationId": "0c8a2f6e-3d1b-4c57-9a40-5e7f1b2d3c4a", "company": "usmf",
        "journalName": "GenJrn", "accountDisplayValue": ["account", "unit"], "voucherField": "voucher",
        "dateField": "day", "currencyField": "currency", "amountField": "amount" });
    let save = "mutation($input: D365ConfigInput!) { saveD365Config(input: $input) { version company } }";
    server.execute(save, json!({ "input": config })).await;
    let to_d365 = json!({ "uploadSpace": "D365", "extractType": "D365_JOURNAL", "targetName": "erp",
        "d365ConfigName": "gl", "chunkSize": 3 });
    create_extract(&server, "gl", merge_json(to_d365, changes)).await;
    (server, d365)
}

/// The first voucher of each imported file.
pub(super) fn list_imported_vouchers(d365: &D365Mock) -> String {
    d365.get_imported_messages()
        .iter()
        .map(|file| file.body.lines().nth(1).unwrap().split(',').nth(2).unwrap())
        .collect()
}

async fn run_failing_extract(server: &Server) -> Value {
    let run = try_run_extract(server, json!({ "name": "gl" })).await;
    assert_eq!(run["status"], "FAILED", "{run:#}");
    run
}

async fn only_files_that_were_not_imported_are_sent_again(catalog: Catalog) {
    let (server, d365) = start_with_journal_extract(catalog, json!({})).await;
    run_extract_with(&server, json!({ "name": "gl", "dryRun": true })).await;
    d365.set_replies([Reply::Throttle(0), Reply::Import, Reply::Fail]);
    let failed = run_failing_extract(&server).await;
    assert_eq!(pluck(&failed["files"], "/deliveryStatus"), json!(["DELIVERED", "FAILED", "NOT_SENT"]));
    assert!(failed["files"][1]["deliveryError"].as_str().unwrap().contains(D365Mock::ERROR));
    assert!(!failed["error"].as_str().unwrap().contains("999999"));
    let first = &d365.get_imported_messages()[0];
    assert_eq!((&first.entity[..], first.company.as_deref()), ("General journal", Some("usmf")));
    let expected = [
        "LINENUMBER,JOURNALNAME,VOUCHER,TRANSDATE,ACCOUNTTYPE,ACCOUNTDISPLAYVALUE,CURRENCYCODE,DEBITAMOUNT,CREDITAMOUNT",
        r"1,GenJrn,A,2026-01-31,Ledger,1000-N\-1,EUR,5.25,0",
        "2,GenJrn,A,2026-01-31,Ledger,4000-,EUR,0,5.25",
    ];
    assert_eq!(first.body.lines().collect::<Vec<_>>(), expected);

    let resumed = run_extract(&server, "gl").await;
    assert_eq!(pluck(&resumed["files"], "/deliveryStatus"), json!(["DELIVERED", "DELIVERED"]));
    assert_eq!((list_imported_vouchers(&d365), &resumed["counts"]["inserted"]), ("ABC".into(), &json!(4)));
}

async fn unknown_outcome_blocks_runs_until_it_is_resolved(catalog: Catalog) {
    let (mut server, d365) =
        start_with_journal_extract(catalog, json!({ "incremental": true, "query": { "cursorField": "id" } })).await;
    d365.set_replies([Reply::DropReply, Reply::Stall]);
    let failed = run_failing_extract(&server).await;
    assert_eq!(pluck(&failed["files"], "/deliveryStatus"), json!(["UNKNOWN", "NOT_SENT", "NOT_SENT"]));
    assert!(run_failing_extract(&server).await["error"].as_str().unwrap().contains("resolveDelivery"));
    assert_eq!((d365.get_attempt_times().len(), get_cursor(&server, "gl").await), (1, Value::Null));
    let build_resolution = |index: usize, delivered| json!({ "run": failed["id"], "file": failed["files"][index]["name"], "delivered": delivered });
    server.execute(RESOLVE, build_resolution(0, true)).await;
    server.expect_error("BAD_USER_INPUT", RESOLVE, build_resolution(0, false)).await;

    // The server goes down while D365 holds the second file.
    let id = server.execute(RUN, json!({ "name": "gl" })).await["id"].take();
    wait_until("the second file", async || (d365.get_received_messages().len() == 2).then_some(())).await;
    server.restart().await;
    server.execute_raw("mutation($id: ID!) { stopRun(id: $id) { id } }", json!({ "id": id })).await;
    server.wait_for_run(&id).await;
    run_failing_extract(&server).await;
    assert_eq!(d365.get_attempt_times().len(), 2);
    server.execute(RESOLVE, build_resolution(1, false)).await;
    execute_in_shop(&server, "INSERT INTO sales (voucher, account, amount) VALUES ('D', '1', 1), ('D', '2', -1)");
    run_extract(&server, "gl").await;
    run_extract(&server, "gl").await;
    assert_eq!((list_imported_vouchers(&d365), get_cursor(&server, "gl").await), ("ABCD".into(), json!(8)));
}

#[tokio::test]
async fn a_file_has_at_most_four_thousand_lines_and_whole_vouchers() {
    let (server, d365) = start_with_journal_extract(Catalog::Sqlite, json!({ "chunkSize": null })).await;
    let thirds = "DELETE FROM sales; WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 4499)
        INSERT INTO sales (voucher, account, amount) SELECT i % 1500, i % 7, i / 1500 - 1 FROM n";
    execute_in_shop(&server, thirds);
    assert_eq!(pluck(&run_extract(&server, "gl").await["files"], "/recordCount"), json!([3999, 501]));
    for (change, cause) in
        [(json!({ "chunkSize": 2 }), "2 lines"), (json!({ "splitBy": { "attribute": "account" } }), "two groups")]
    {
        update_extract(&server, "gl", change).await;
        assert!(run_failing_extract(&server).await["error"].as_str().unwrap().contains(cause));
    }
    assert_eq!(d365.get_received_messages().len(), 2);
}

#[tokio::test]
async fn zoned_timestamp_is_posted_on_its_date_in_the_scheduler_time_zone() {
    let (server, d365) = start_with_journal_extract(Catalog::Sqlite, json!({})).await;
    let postings = "voucher,account,unit,amount,day,currency
A,1000,S,1,2026-04-01T00:30:00+02:00,EUR
A,4000,S,-1,2026-04-01 23:30,EUR";
    std::fs::write(server.files_dir().join("postings.csv"), postings).unwrap();
    let changes = json!({ "query": { "namespace": "files", "entity": "postings.csv" },
        "scheduler": { "disabled": true, "timeZone": "Europe/Berlin" } });
    update_extract(&server, "gl", changes).await;
    run_extract(&server, "gl").await;
    assert_eq!(
        d365.get_imported_messages()[0].body.matches(",2026-04-01,").count(),
        2,
        "{}",
        d365.get_imported_messages()[0].body
    );
}

#[tokio::test]
async fn a_voucher_that_does_not_balance_or_has_two_dates_is_rejected_before_sending() {
    let (server, d365) = start_with_journal_extract(Catalog::Sqlite, json!({})).await;
    let cases = [
        ("amount = -2.01", "does not balance"),
        ("currency = 'USD', amount = 2", "does not balance"),
        ("day = '2026-02-01'", "different dates"),
    ];
    for (assignment, expected) in cases {
        execute_in_shop(&server, &format!("UPDATE sales SET {assignment} WHERE id = 6"));
        let run = run_failing_extract(&server).await;
        let error = run["error"].as_str().unwrap();
        assert!(error.contains(expected) && error.contains("\"C\""), "{error}");
        execute_in_shop(&server, "UPDATE sales SET amount = -2, currency = 'EUR', day = '2026-01-31' WHERE id = 6");
    }
    assert!(d365.get_attempt_times().is_empty());
    // Whether EUR 2 balance USD 2.20 depends on D365's exchange rates.
    execute_in_shop(&server, "UPDATE sales SET amount = -2.2, currency = 'USD' WHERE id = 6");
    run_extract(&server, "gl").await;
    assert_eq!(list_imported_vouchers(&d365), "ABC");
}
