use super::*;

on_both_catalogs!(
    trees_are_flattened,
    search_is_literal_and_ignores_case,
    page_cursors_survive_deleted_rows,
    statement_count_is_independent_of_row_count
);

async fn list_codes(server: &Client, field: &str, arguments: &str) -> Value {
    let page =
        server.execute(&format!("{{ {field}({arguments}) {{ totalCount nodes {{ code }} }} }}"), json!({})).await;
    assert_eq!(page["totalCount"], page["nodes"].as_array().unwrap().len());
    pluck(&page["nodes"], "/code")
}

async fn trees_are_flattened(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_transfer(&server, build_transfer("b")).await;
    create_transfer(&server, build_tree("A")).await;
    let row = |code, number, role, main: Option<&str>, parent: Option<&str>| json!({ "code": code, "type": number, "transferType": role, "mainTransferCode": main, "parent": parent.map(|code| json!({ "code": code })) });
    let expected = json!([
        row("A", 0, "TRANSFER", None, None),
        row("A_LINES", 1, "SUB_TRANSFER", Some("A"), Some("A")),
        row("A_NOTES", 3, "GATHER_TRANSFER", Some("A"), Some("A_LINES")),
        row("A_TAGS", 2, "SCATTER_TRANSFER", Some("A"), Some("A")),
        row("b", 0, "TRANSFER", None, None),
    ]);
    assert_eq!(list_flattened(&server, "code type transferType mainTransferCode parent { code }").await, expected);
    let id = read_transfer(&server, "A_LINES", "id").await["id"].clone();
    assert_eq!(list_codes(&server, "flattenedTransfers", &format!("id: {id}")).await, json!(["A_LINES", "A_NOTES"]));
    server.expect_error("NOT_FOUND", r#"{ flattenedTransfers(id: "x") { totalCount } }"#, json!({})).await;
}

async fn search_is_literal_and_ignores_case(catalog: Catalog) {
    let mut server = Server::start(catalog).await;
    let child = merge_fields(build_transfer("CHILD"), json!({ "destinationTable": "ÜBERSICHT" }));
    create_transfer(
        &server,
        merge_fields(build_transfer("A"), json!({ "scatters": [child], "group": "Sales", "status": "LIVE" })),
    )
    .await;
    create_transfer(&server, json!({ "code": "B", "description": "100% done_" })).await;
    server.restart().await;
    assert_eq!(list_codes(&server, "transfers", r#"search: "übers""#).await, json!(["A"]));
    assert_eq!(list_codes(&server, "flattenedTransfers", r#"search: "übers""#).await, json!(["CHILD"]));
    for wildcard in ["%", "_"] {
        assert_eq!(list_codes(&server, "flattenedTransfers", &format!("search: {wildcard:?}")).await, json!(["B"]));
    }
    assert_eq!(list_codes(&server, "transfers", r#"group: "sales", status: LIVE"#).await, json!(["A"]));
    assert_eq!(list_codes(&server, "transfers", "status: ARCHIVED").await, json!([]));
    let update = r#"mutation { updateTransfer(code: "CHILD", input: { destinationTable: "summary" }) { id } }"#;
    server.execute(update, json!({})).await;
    assert_eq!(list_codes(&server, "flattenedTransfers", r#"search: "übers""#).await, json!([]));
    assert_eq!(list_codes(&server, "flattenedTransfers", r#"search: "summ""#).await, json!(["CHILD"]));
}

async fn page_cursors_survive_deleted_rows(catalog: Catalog) {
    let server = Server::start(catalog).await;
    for code in ["B", "D"] {
        create_transfer(&server, build_tree(code)).await;
    }
    let page = async |field: &str, first: i32, after: &Value| {
        let query = format!(
            "query($after: String) {{ {field}(first: {first}, after: $after) {{
            edges {{ cursor node {{ code }} }} pageInfo {{ hasNextPage hasPreviousPage endCursor }} }} }}"
        );
        server.execute(&query, json!({ "after": after })).await
    };
    let (rows, roots) = (page("flattenedTransfers", 3, &Value::Null).await, page("transfers", 1, &Value::Null).await);
    assert_eq!(
        rows["pageInfo"],
        json!({ "hasNextPage": true, "hasPreviousPage": false, "endCursor": rows["edges"][2]["cursor"] })
    );

    server.execute(r#"mutation { deleteTransfer(code: "B_LINES") }"#, json!({})).await;
    create_transfer(&server, build_transfer("A")).await;
    create_transfer(&server, build_transfer("C")).await;
    let rest = page("flattenedTransfers", 6, &rows["pageInfo"]["endCursor"]).await;
    assert_eq!(pluck(&rest["edges"], "/node/code"), json!(["B_TAGS", "C", "D", "D_LINES", "D_NOTES", "D_TAGS"]));
    assert_eq!(rest["pageInfo"]["hasNextPage"], false);
    server.execute(r#"mutation { deleteTransfer(code: "B") }"#, json!({})).await;
    assert_eq!(
        pluck(&page("transfers", 9, &roots["pageInfo"]["endCursor"]).await["edges"], "/node/code"),
        json!(["C", "D"])
    );
}

async fn statement_count_is_independent_of_row_count(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let trees: Vec<_> = (0..200).map(|n| build_tree(&format!("T{n}"))).collect();
    server
        .execute(
            "mutation($all: String!) { importTransfers(document: $all) { id } }",
            json!({ "all": json!(trees).to_string() }),
        )
        .await;
    let fields = "code comments { comment } lastRun { id } parent { code }";
    let query = format!(
        "{{ transfers(first: 200) {{ totalCount nodes {{ {fields} subTransfers {{ {fields} gathers {{ {fields} }} }} }} }} }}"
    );
    // Schedules and housekeeping send statements too, so the minimum of several attempts counts.
    let mut min_statement_count = f64::MAX;
    for _ in 0..5 {
        let before = server.get_metric("ferryline_catalog_statements_total").await;
        assert_eq!(server.execute(&query, json!({})).await["nodes"].as_array().unwrap().len(), 200);
        min_statement_count =
            min_statement_count.min(server.get_metric("ferryline_catalog_statements_total").await - before);
    }
    assert!((1.0..=10.0).contains(&min_statement_count), "{min_statement_count} statements for 600 transfers");
}
