//! Creating and altering tables, and code packages.

use super::*;
use crate::support::{Catalog, Server};

on_both_catalogs!(
    every_validation_problem_is_listed,
    added_fields_are_backfilled,
    a_field_with_an_untracked_name_is_backfilled,
    only_one_concurrent_change_succeeds,
    packages_have_a_history
);

async fn every_validation_problem_is_listed(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let input = json!({
        "name": " ",
        "fields": build_fields("ID:TEXT n:TEXT N:TEXT"),
        "retention": { "count": 0, "unit": "DAYS" },
        "transformSteps": [
            build_mapping_step("JSON_TO_TABLE_FIELDS", &["price n", "source_payload..a create_ts", "source_payload.a n yyyy"]),
            build_script_step("if ("),
            { "transformStepMethod": "JAVASCRIPT", "codeName": "unknown" },
            build_derive_step("unknown", &["source_payload.a n"]),
        ],
    });
    let error = server.expect_error("BAD_USER_INPUT", CREATE_TABLE, json!({ "input": input })).await;
    let expected = json!([
        "name",
        "fields[0].name",
        "fields[2].name",
        "retention.count",
        "transformSteps[1].code",
        "transformSteps[0].mapOfPropertiesToFields[0].recordPath",
        "transformSteps[0].mapOfPropertiesToFields[1].fieldName",
        "transformSteps[0].mapOfPropertiesToFields[1].recordPath",
        "transformSteps[0].mapOfPropertiesToFields[2].format",
        "transformSteps[2].codeName",
        "transformSteps[3].targetTableName",
    ]);
    let mut problem_fields = pluck(&error["extensions"]["problems"], "/field");
    problem_fields.as_array_mut().unwrap().dedup();
    assert_eq!(problem_fields, expected);

    create_table(&server, "Größe", "", json!([])).await;
    insert_payloads(&server, "Größe", json!([1])).await;
    server.expect_error("ALREADY_EXISTS", CREATE_TABLE, json!({ "input": { "name": "GRÖSSE" } })).await;
    server.execute(DELETE_TABLE, json!({ "table": "größe" })).await;
    server.expect_error("NOT_FOUND", r#"{ describeIntegrationTables(names: ["Größe"]) { id } }"#, json!({})).await;
    create_table(&server, "Größe", "", json!([])).await;
    assert_eq!(list_records(&server, "Größe").await, json!([]));
}

async fn added_fields_are_backfilled(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(
        &server,
        "t",
        "",
        json!([build_script_step("record.price = record.source_payload; record.other = 1")]),
    )
    .await;
    insert_payloads(&server, "t", json!([2, 2.5])).await;
    let incompatible_patch = json!({ "table": "t", "input": { "addFields": build_fields("price:INTEGER") } });
    assert_contains(
        &server.expect_error("BAD_USER_INPUT", ALTER_TABLE, incompatible_patch).await["message"],
        "In record 2",
    );
    assert_eq!(
        list_record_fields(&server, "t").await,
        json!([{ "price": 2, "other": 1 }, { "price": 2.5, "other": 1 }])
    );

    alter_table(&server, "t", json!({ "addFields": build_fields("price:DECIMAL"), "disableTransformSteps": true }))
        .await;
    insert_payloads(&server, "t", json!([3])).await;
    assert_eq!(pluck(&list_record_fields(&server, "t").await, "/price"), json!(["2", "2.5", null]));
    assert_eq!(count_records(&server, "t", false, r#"{ field: "price", operator: GT, value: "2.1" }"#).await, 1);
    assert_eq!(describe_table(&server, "t", "version").await["version"], 2);
}

async fn a_field_with_an_untracked_name_is_backfilled(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "", json!([])).await;
    let many_fields: Value = (0..1_000).map(|number| (format!("f{number}"), number)).collect();
    for values in [many_fields, json!({ "late": 7 })] {
        server.execute(INSERT_RECORDS, json!({ "table": "t", "records": [{ "fields": values }] })).await;
    }
    alter_table(&server, "t", json!({ "addFields": build_fields("unused:TEXT") })).await;
    alter_table(&server, "t", json!({ "addFields": build_fields("late:INTEGER") })).await;
    assert_eq!(count_records(&server, "t", false, r#"{ field: "late", operator: EQ, value: 7 }"#).await, 1);
}

async fn only_one_concurrent_change_succeeds(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "", json!([])).await;
    let field_types = ["INTEGER", "TEXT", "FLOAT", "JSON", "DECIMAL"];
    let build_variables = |field_type| json!({ "table": "t", "version": 1, "input": { "addFields": [{ "name": "n", "type": field_type }] } });
    let responses = futures::future::join_all(
        field_types.map(|field_type| server.execute_raw(ALTER_TABLE, build_variables(field_type))),
    )
    .await;
    let codes = pluck(&responses.into(), "/errors/0/extensions/code");
    assert_eq!(
        codes.as_array().unwrap().iter().filter(|code| **code != "VERSION_CONFLICT").collect::<Vec<_>>(),
        [&json!(null)]
    );
    server.execute(INSERT_RECORDS, json!({ "table": "t", "records": [{ "fields": { "n": 7 } }] })).await;
    assert_eq!(list_record_fields(&server, "t").await[0]["n"].to_string().trim_matches('"'), "7");
}

async fn packages_have_a_history(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let save = r#"mutation($code: String!, $version: Long, $text: String) {
        saveCodePackage(name: "mark", code: $code, expectedVersion: $version, description: $text) { version } }"#;
    server.execute(save, json!({ "code": "record.v = 1", "version": 0, "text": "Marks" })).await;
    create_table(&server, "t", "", json!([{ "transformStepMethod": "JAVASCRIPT", "codeName": "MARK" }])).await;
    insert_payloads(&server, "t", json!([1])).await;
    server.expect_error("VERSION_CONFLICT", save, json!({ "code": "record.v = 2", "version": 0 })).await;
    server.expect_error("BAD_USER_INPUT", save, json!({ "code": "record.v =" })).await;
    server.execute(save, json!({ "code": "record.v = 2", "version": 1 })).await;
    insert_payloads(&server, "t", json!([1])).await;
    assert_eq!(list_record_fields(&server, "t").await, json!([{ "v": 1 }, { "v": 2 }]));
    let package =
        server.execute(r#"{ codePackage(name: "mark") { description history { version code } } }"#, json!({})).await;
    let history = json!([{ "version": 2, "code": "record.v = 2" }, { "version": 1, "code": "record.v = 1" }]);
    assert_eq!(package, json!({ "description": "Marks", "history": history }));

    create_table(&server, "other", "", json!([build_script_step("record.own = 1")])).await;
    let copy =
        r#"mutation { copyIntegrationTableTransformSteps(tableName: "t", targetTableName: "other") { name version } }"#;
    assert_eq!(server.execute(copy, json!({})).await, json!({ "name": "other", "version": 2 }));
    insert_payloads(&server, "other", json!([1])).await;
    assert_eq!(list_record_fields(&server, "other").await, json!([{ "v": 2 }]));
}
