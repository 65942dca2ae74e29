//! Mappings read an uploaded CSV as a transfer reads a file.

use reqwest::Method;

use super::*;
use crate::support::{Catalog, Server};

on_both_catalogs!(numbers_and_dates_follow_the_options_of_their_upload);

async fn upload_csv(server: &Server, query: &str, body: &'static str) -> Value {
    let request =
        server.build_request(Method::POST, &format!("/tables/t/records?{query}")).header("content-type", "text/csv");
    request.body(body).send().await.unwrap().json().await.unwrap()
}

async fn create_mapped_table(server: &Server, field_list: &str, lines: &[&str]) {
    create_table(server, "t", field_list, json!([build_mapping_step("JSON_TO_TABLE_FIELDS", lines)])).await;
}

async fn numbers_and_dates_follow_the_options_of_their_upload(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let lines = ["source_payload.amount amount", "source_payload.quantity quantity", "source_payload.day day"];
    create_mapped_table(&server, "amount:DECIMAL quantity:INTEGER day:DATE", &lines).await;
    let body = "Amount;QUANTITY;day\n19,99;3;\"\"\n1.500;2.000;03/04/2026\n";
    assert_eq!(upload_csv(&server, "", body).await, json!({ "inserted": 2, "errorCount": 1 }));
    assert_eq!(upload_csv(&server, "decimalSeparator=,&dateOrder=DMY", body).await["errorCount"], 0);
    assert_eq!(upload_csv(&server, "dateOrder=MDY", "amount,day\n1.500,03/04/2026\n").await["errorCount"], 0);

    let records = list_records(&server, "t").await;
    assert_contains(&records[1]["log"][0]["message"], "decimalSeparator");
    assert_eq!(pluck(&records, "/fields/amount"), json!(["19.99", null, "19.99", "1500", "1.500"]));
    assert_eq!(pluck(&records, "/fields/quantity"), json!([3, null, 3, 2000, null]));
    assert_eq!(pluck(&records, "/fields/day"), json!([null, null, null, "2026-04-03", "2026-03-04"]));
    assert_contains(&records[3]["sourcePayloadText"], "\"1.500\"");

    rerun_steps(&server, "t", Value::Null).await;
    assert_eq!(list_record_fields(&server, "t").await, pluck(&records, "/fields"));
}

#[tokio::test]
async fn a_header_is_matched_exactly_or_else_ignoring_case() {
    let server = Server::start(Catalog::Sqlite).await;
    create_mapped_table(&server, "amount:INTEGER", &["source_payload.amount amount"]).await;
    for body in ["Amount\n1\n", "Amount,amount\n0,2\n", "Amount,AMOUNT\n3,4\n", "Amount (€)\n5\n"] {
        upload_csv(&server, "", body).await;
    }
    let records = list_records(&server, "t").await;
    assert_eq!(pluck(&records, "/fields/amount"), json!([1, 2, null, null]));
    assert_contains(&records[2]["log"][0]["message"], "\"Amount\" or \"AMOUNT\"");
    assert_contains(&records[3]["log"][0]["message"], "source_payload[\"Amount (€)\"]");
}

#[tokio::test]
async fn mappings_read_accounting_notations_and_reject_a_repeated_name() {
    let server = Server::start(Catalog::Sqlite).await;
    create_mapped_table(&server, "amount:DECIMAL", &["source_payload.amount amount"]).await;
    upload_csv(&server, "", "amount,x,x\n(£1.50),a,b\nN/A,a,b\n").await;
    upload_csv(&server, "nullValues=-&nullValues=0", "amount,x\n-,a\n0,a\n£2-,a\n").await;
    assert_eq!(upload_csv(&server, "", "amount,amount\n1,2\n").await["errorCount"], 1);
    rerun_steps(&server, "t", Value::Null).await;
    let records = list_records(&server, "t").await;
    assert_eq!(pluck(&records, "/fields/amount"), json!(["-1.50", null, null, null, "-2", null]));
    assert_eq!(pluck(&records, "/log/0/message").as_array().unwrap()[..5], [const { Value::Null }; 5]);
    assert_contains(&records[5]["log"][0]["message"], "repeats the name");
}

#[tokio::test]
async fn an_upload_without_a_header_needs_the_option() {
    let server = Server::start(Catalog::Sqlite).await;
    create_mapped_table(&server, "id1:INTEGER", &["source_payload.column1 id1"]).await;
    let body = "1,2024-01-02,9.5\n2,2024-01-03,7\n";
    assert!(upload_csv(&server, "", body).await.to_string().contains("option header"));
    assert_eq!(upload_csv(&server, "header=false", body).await["inserted"], 2);
    assert_eq!(server.upload_records("t", "text/csv; header=absent", "3,a\n").await.1["inserted"], 1);
    assert_eq!(pluck(&list_records(&server, "t").await, "/fields/id1"), json!([1, 2, 3]));
}

#[tokio::test]
async fn an_upload_with_none_of_the_mapped_columns_fails_its_records() {
    let server = Server::start(Catalog::Sqlite).await;
    create_mapped_table(&server, "name:TEXT city:TEXT", &["source_payload.name name", "source_payload.city city"])
        .await;
    assert_eq!(upload_csv(&server, "", "Ann,Berlin\nBo,Oslo\n").await, json!({ "inserted": 1, "errorCount": 1 }));
    assert_eq!(upload_csv(&server, "", "City,zip\nOslo,x\n").await, json!({ "inserted": 1, "errorCount": 0 }));
    assert_contains(&list_records(&server, "t").await[0]["log"][0]["message"], "option header");
}
