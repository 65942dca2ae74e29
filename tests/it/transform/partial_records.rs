//! A step receives only the fields and payload members that its code names, and must not be able to observe that.

use super::*;
use crate::support::{Catalog, Server};

async fn test_records(server: &Server, ids: Value, steps: Value, log: bool) -> Value {
    let variables = json!({ "table": "t", "scope": "SPECIFIC_RECORDS", "ids": ids, "steps": steps, "log": log });
    pluck(&server.execute(&build_test_query(), variables).await["records"], "/after")
}

#[tokio::test]
async fn a_script_sees_the_members_that_it_does_not_name() {
    let server = Server::start(Catalog::Sqlite).await;
    create_table(&server, "t", "j:JSON", json!([])).await;
    let payload = json!({ "qq": "}", "kept": 1, "zz": { "yy": [2, "]\""] }, "pick": "zz", "ww": null });
    insert_payloads(&server, "t", json!([{ "kept": 0, "qq": 1 }, payload])).await;
    for (expression, expected) in [
        ("[p.kept, p.lacking ?? 'none']", json!([1, "none"])),
        ("p[p.pick]", payload["zz"].clone()),
        ("p", payload.clone()),
        ("{ ...p }", payload.clone()),
        ("JSON.stringify(p)", json!(payload.to_string())),
        ("Object.keys(p)", json!(["qq", "kept", "zz", "pick", "ww"])),
        ("[p.pick in p, p.hasOwnProperty(p.pick), `${p}`]", json!([true, true, "[object Object]"])),
        ("[Object.isFrozen(p), Object.getPrototypeOf(p) === Object.prototype]", json!([true, true])),
        ("Object.create(p)[p.pick]", payload["zz"].clone()),
        ("(() => { for (;;) try { return p[p.pick] } catch {} })()", payload["zz"].clone()),
    ] {
        let code = format!("const p = record.source_payload; console.log('once'); if (p.kept) record.j = {expression}");
        let after = test_records(&server, json!([1, 2]), json!([build_script_step(&code)]), false).await;
        assert_eq!(pluck(&after, "/fields/j"), json!([null, expected]), "{expression}");
        assert_eq!(pluck(&after[1]["log"], "/message"), json!(["once"]), "{expression}");
    }
}

#[tokio::test]
async fn a_payload_leaves_no_member_to_the_next() {
    let server = Server::start(Catalog::Sqlite).await;
    create_table(&server, "t", "j:JSON", json!([])).await;
    let payloads = json!([{ "a": 1, "b": [2] }, { "b": 3 }, { "a": "fail" }, {}, [4], { "valueOf": 5 }, {}]);
    insert_payloads(&server, "t", payloads).await;
    let code = "const { a, b } = record.source_payload; if (a === 'fail') throw a; record.j = [a, b]";
    let after = test_records(&server, json!([2, 3, 4, 1, 5]), json!([build_script_step(code)]), false).await;
    assert_eq!(pluck(&after, "/fields/j"), json!([[null, 3], null, [null, null], [1, [2]], [null, null]]));
    let after = test_records(
        &server,
        json!([6, 7]),
        json!([build_script_step("record.j = typeof record.source_payload.valueOf")]),
        false,
    )
    .await;
    assert_eq!(pluck(&after, "/fields/j"), json!(["number", "function"]));
}

#[tokio::test]
async fn a_script_does_the_same_when_it_is_given_the_whole_record() {
    let server = Server::start(Catalog::Sqlite).await;
    create_table(&server, "t", "n:INTEGER j:JSON kept:TEXT", json!([])).await;
    let records = json!([
        { "sourcePayload": { "a": 1 }, "fields": { "n": 7, "j": { "b": 2 }, "kept": "yes" } },
        { "fields": { "n": 8 } },
    ]);
    server.execute(INSERT_RECORDS, json!({ "table": "t", "records": records })).await;
    let keys = "function () { return Object.keys(this).length }";
    for (code, expected_j) in [
        ("record.n += record.id".to_owned(), json!({ "b": 2 })),
        ("record.j.b += 1".into(), json!({ "b": 3 })),
        ("record.j = record.create_ts.length > 0".into(), json!(true)),
        ("record.source_payload ??= { made: true }".into(), json!({ "b": 2 })),
        ("record.j = 1; record.id = 5".into(), json!({ "b": 2 })),
        ("record.j = undefined".into(), json!(null)),
        ("delete record.j".into(), json!(null)),
        ("record.other = 1; record.j = record.other".into(), json!(1)),
        ("record.nö = 1; record.j\u{a0}= 2".into(), json!(2)),
        ("record.j = arguments[0].kept".into(), json!("yes")),
        ("record.j = eval('rec' + 'ord').kept".into(), json!("yes")),
        ("record.j = \\u0072ecord.kept".into(), json!("yes")),
        ("record.j = record.hasOwnProperty('kept')".into(), json!(true)),
        (format!("record.j = {keys}; record.j = record.j()"), json!(6)),
        (format!("record.j = {keys}; record.j = (record.j) ?. ()"), json!(6)),
        (format!("record.j = {keys}; record.j = record.j /* now */ ``"), json!(6)),
    ] {
        for (before, log) in
            [";", "record.undeclared = 1"].into_iter().flat_map(|before| [(before, false), (before, true)])
        {
            let partial_result =
                test_records(&server, json!([1, 2]), json!([build_script_step(before), build_script_step(&code)]), log)
                    .await;
            let full_access_step = build_script_step(&format!("{code}; void record"));
            assert_eq!(
                partial_result,
                test_records(&server, json!([1, 2]), json!([build_script_step(before), full_access_step]), log).await,
                "{code}"
            );
            if before == ";" {
                assert_eq!(partial_result[0]["fields"]["j"], expected_j, "{code}");
            }
        }
    }
}
