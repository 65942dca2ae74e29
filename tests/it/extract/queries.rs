use super::*;

const SALES_CSV: &str = "id,country,total,sold_on\n1,USA,0.10,2026-01-31\n2,Chile,5.00,2026-02-01\n\
    3,USA,0.20,2026-02-28\n4,,7.50,2026-03-01\n5,USA,10.00,2026-03-02\n";

async fn assert_totals(server: &Server, namespace: &str, entity: &str) {
    let aggregations = json!([
        { "function": "COUNT", "name": "n" },
        { "function": "SUM", "field": "total", "name": "sum" },
        { "function": "AVG", "field": "total", "name": "mean" },
        { "function": "MIN", "field": "sold_on", "name": "first" },
        { "function": "MAX", "field": "total", "name": "most" },
    ]);
    let filters = json!([{ "field": "id", "operator": "NE", "value": 4 }]);
    let query = json!({ "namespace": namespace, "entity": entity, "fields": ["Country"], "filters": filters,
        "aggregations": aggregations, "clustering": ["sum"] });
    create_extract(server, entity, json!({ "query": query })).await;
    let expected = ["Chile,1,5.00,5.000000000000,2026-02-01,5.00", "USA,3,10.30,3.433333333333,2026-01-31,10.00"];
    assert_eq!(extract_lines(server, entity).await, expected, "{entity}");
}

#[tokio::test]
async fn sqlite_and_csv_return_the_same_exact_totals() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    std::fs::write(server.files_dir().join("sales.csv"), SALES_CSV).unwrap();
    assert_totals(&server, "shop", "sales").await;
    assert_totals(&server, "files", "sales.csv").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn postgres_and_mysql_return_the_same_exact_totals() {
    use mysql_async::prelude::Queryable;
    let (server, url) = (Server::start(Catalog::Sqlite).await, servers::create_mysql_database().await);
    create_postgres_shop(&server, SALES).await;
    assert_totals(&server, "shop", "sales").await;
    servers::connect_mysql(&url).await.query_drop(SALES.replace("sales", "orders")).await.unwrap();
    server.save_data_store(json!({ "name": "maria", "url": url })).await;
    assert_totals(&server, "maria", "orders").await;
}

#[tokio::test]
async fn a_file_too_large_for_memory_is_grouped_and_sorted() {
    let (server, groups) = (Server::start(Catalog::Sqlite).await, 12_000);
    let padding = "x".repeat(700);
    let line = |at: i64| format!("{},{padding},{at}\n", at * 7919 % groups - groups / 2);
    let text: String = ["key,padding,n\n".to_owned()].into_iter().chain((0..2 * groups).map(line)).collect();
    std::fs::write(server.files_dir().join("big.csv"), text).unwrap();
    let query = json!({ "namespace": "files", "entity": "big.csv", "fields": ["key", "padding"],
        "aggregations": [{ "function": "COUNT", "name": "n" }], "clustering": ["key", "padding"] });
    create_extract(&server, "big", json!({ "query": query })).await;
    let expected = (-groups / 2..groups / 2).map(|key| format!("{key},{padding},2"));
    let found = extract_lines(&server, "big").await;
    assert!(found.iter().map(|line| line.trim_start_matches('\'')).eq(expected));
}

#[tokio::test]
async fn a_timestamp_in_a_file_counts_on_its_day_in_the_schedulers_zone() {
    let server = Server::start(Catalog::Sqlite).await;
    let times = ["2026-03-28T23:30:00Z", "2026-03-28 23:30", "2026-03-29 23:30", "2026-03-30T00:30:00+02:00"];
    let [csv, jsonl] = [("id,at\n", "ID,AT\n"), ("", "{\"id\": ID, \"at\": \"AT\"}\n")].map(|(header, line)| {
        let lines = times.iter().zip(1..).map(|(at, id)| line.replace("ID", &id.to_string()).replace("AT", at));
        header.to_owned() + &lines.collect::<String>()
    });
    for (file, text) in [("a.csv", csv), ("a.jsonl", jsonl)] {
        std::fs::write(server.files_dir().join(file), text).unwrap();
        let filters = json!([{ "field": "at", "operator": "EQ", "value": "2026-03-29" }]);
        let query = json!({ "namespace": "files", "entity": file, "fields": ["id"], "filters": filters });
        let scheduler = json!({ "disabled": true, "timeZone": "Europe/Berlin" });
        create_extract(&server, file, json!({ "query": query, "scheduler": scheduler })).await;
        assert_eq!(extract_lines(&server, file).await, ["1", "3"], "{file}");
    }
}

#[tokio::test]
async fn a_date_is_a_whole_day_in_the_schedulers_zone() {
    let times = "(1, '2026-03-28T22:59:59Z'), (2, '2026-03-28T23:00:00Z'), (3, '2026-03-29T21:59:59Z'), (4, '2026-03-29T22:00:00Z')";
    let server = start_with_shop(
        Catalog::Sqlite,
        &format!("CREATE TABLE sales (id INT, at TIMESTAMPTZ); INSERT INTO sales VALUES {times}"),
    )
    .await;
    let berlin =
        json!({ "scheduler": { "disabled": true, "timeZone": "Europe/Berlin" }, "query": { "fields": ["id"] } });
    create_extract(&server, "day", berlin).await;
    let cases = [("EQ", "2 3"), ("NE", "1 4"), ("LT", "1"), ("LTE", "1 2 3"), ("GT", "4"), ("GTE", "2 3 4")];
    for (operator, expected) in cases {
        let filter = json!({ "field": "at", "operator": operator, "relativeDate": "YESTERDAY" });
        update_extract(&server, "day", json!({ "dynamicFiltering": { "filters": [filter] } })).await;
        let run = run_extract_with(&server, json!({ "name": "day", "asOf": "2026-03-29T22:30:00Z" })).await;
        assert_eq!(download_lines(&server, &run).await.join(" "), expected, "{operator}");
    }
    let filter = json!({ "field": "at", "operator": "IN", "parameter": "days" });
    update_extract(&server, "day", json!({ "dynamicFiltering": { "filters": [filter] } })).await;
    let run =
        run_extract_with(&server, json!({ "name": "day", "parameters": { "days": ["2026-03-28", "2026-03-30"] } }))
            .await;
    assert_eq!(download_lines(&server, &run).await, ["1", "4"]);
    let misspelled = json!({ "name": "day", "parameters": { "day": 1 } });
    assert_eq!(list_problem_fields(&server, RUN, misspelled).await, ["parameters.day", "parameters.days"]);
    server.expect_error("BAD_USER_INPUT", RUN, json!({ "name": "day", "parameters": { "days": ["soon"] } })).await;
}

#[tokio::test]
async fn a_balance_is_summed_up_to_its_day_by_a_dimension_set() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let save = "mutation($input: BalanceQueryInput!) { saveBalanceQuery(input: $input) { name version asOf } }";
    let balance = json!({ "name": "balance", "namespace": "shop", "entity": "sales", "groupBy": [],
        "amountFields": ["total"], "dateField": "sold_on", "asOf": "END_OF_PREVIOUS_MONTH" });
    let with = |changes| json!({ "input": merge_json(balance.clone(), changes) });
    let invalid = with(json!({ "groupBy": ["nope"], "amountFields": ["country"], "dateField": "id" }));
    assert_eq!(list_problem_fields(&server, save, invalid).await, ["amountFields[0]", "dateField", "groupBy[0]"]);
    server.execute(save, with(json!({}))).await;
    server
        .execute("mutation { saveDimensionSet(name: \"all\", dimensions: [\"country\", \"id\"]) { name } }", json!({}))
        .await;
    let settings = json!({ "balanceQueryName": "balance", "dimensionSetName": "all", "excludedDimensions": ["id"],
        "query": { "entity": null, "clustering": ["country"] } });
    let incremental = build_input("balance", merge_json(settings.clone(), json!({ "incremental": true })));
    assert_eq!(list_problem_fields(&server, CREATE, incremental).await, ["incremental"]);
    create_extract(&server, "balance", settings).await;

    let in_march =
        async || run_extract_with(&server, json!({ "name": "balance", "asOf": "2026-03-15T00:00:00Z" })).await;
    assert_eq!(download_lines(&server, &in_march().await).await, ["Chile,5.00", "USA,0.30"]);
    server.execute(save, with(json!({ "since": "START_OF_PREVIOUS_MONTH" }))).await;
    assert_eq!(download_lines(&server, &in_march().await).await, ["Chile,5.00", "USA,0.20"]);
    server.execute(save, with(json!({ "since": "END_OF_PREVIOUS_MONTH", "asOf": null }))).await;
    assert_eq!(download_lines(&server, &in_march().await).await, ["USA,10.00", ",7.50"]);
}
