//! Values, inputs and isolation of expressions.

use ferryline::data::{BatchBuilder, Cell, Column, DataType, Decimal, Value};
use ferryline::script::{ScriptInput, get_scatter_items};

use super::{assert_fails, build_batch, create_worker_pool, evaluate_one};

fn parse_decimal(digits: &str) -> Value<'static> {
    Value::Decimal(Decimal::parse(digits).unwrap())
}

fn build_json(text: &'static str) -> Value<'static> {
    Value::Json(text.into())
}

#[tokio::test]
async fn values_keep_their_digits_and_types() {
    let workers = create_worker_pool();
    let long = "12345678901234567890.123456789";
    let document = r#"{"n":9007199254740993,"d":0.1234567890123456789012,"huge":1e400,"a":[1.5,"é\n",null,true]}"#;
    for (expression, x, expected) in [
        ("x", Value::Int(9_007_199_254_740_993), Value::Int(9_007_199_254_740_993)),
        ("typeof x", Value::Int(9_007_199_254_740_993), Value::text("bigint")),
        ("typeof x", Value::Int((1 << 53) - 1), Value::text("number")),
        ("x", Value::Int(1 << 53), Value::Int(1 << 53)),
        ("x + 1n", parse_decimal("18446744073709551615"), parse_decimal("18446744073709551616")),
        ("x * 2", parse_decimal("1.25"), Value::Float(2.5)),
        ("x", parse_decimal(long), parse_decimal(long)),
        ("`${x}`", parse_decimal(long), Value::text(long)),
        ("({ x })", parse_decimal(long), build_json(r#"{"x":12345678901234567890.123456789}"#)),
        ("x", build_json(document), build_json(document)),
        ("x === 0.99", build_json("0.98999999999999999111"), Value::Bool(true)),
        ("x * 2", build_json("1.000000000000000001"), Value::Int(2)),
        ("x", build_json("1.000000000000000001"), parse_decimal("1.000000000000000001")),
        ("x.__proto__ + x.a", build_json(r#"{"__proto__": 1, "a": 1, "a": 2}"#), Value::Int(3)),
        ("x + 1", Value::Invalid("1700000000000".into()), Value::Int(1_700_000_000_001)),
        ("x", Value::Invalid("0000-00-00".into()), Value::text("0000-00-00")),
        ("x", Value::Real(0.1), Value::Float(0.1)),
        ("x.slice(1)", Value::Binary(vec![1, 2, 3].into()), Value::Binary(vec![2, 3].into())),
        ("x", Value::Timestamp(1), Value::text("2000-01-01 00:00:00.000001")),
        ("new Date(x)", Value::Instant(5_000), Value::Instant(5_000)),
        ("new Date(2000, 0, 1)", Value::Null, Value::Instant(0)),
        ("x?.missing;", Value::Null, Value::Absent),
        ("x // a comment", Value::text("a\0b"), Value::text("a\0b")),
    ] {
        assert_eq!(evaluate_one(&workers, expression, x).await, Ok(expected), "{expression}");
    }
    for (expression, expected_text) in [
        ("x + 1", "inexact"),
        ("x > 1", "inexact"),
        ("x.toFixed(2)", "inexact"),
        ("({ a: NaN })", "NaN"),
        ("[new Map()]", "Map"),
        ("() => 1", "function"),
        ("new Date('never')", "invalid Date"),
        ("'\\ud800'", "surrogate"),
        ("(x = {}, x.x = x)", "circular"),
        ("'x'.repeat(5 << 20)", "4 MiB"),
    ] {
        assert_fails(&evaluate_one(&workers, expression, parse_decimal(long)).await, expected_text);
    }
}

#[tokio::test]
async fn rows_are_objects_and_a_failure_names_its_expression() {
    let columns = vec![Column::new("n", DataType::Int32), Column::new("day", DataType::Date)];
    let mut lines = BatchBuilder::default();
    for number in [1, 2] {
        lines.push_value(&Value::Int(number), DataType::Int32);
        lines.push_cell(Cell::Invalid(b"\xff"));
        lines.end_row();
    }
    let lines = lines.finish();
    let mut rows = BatchBuilder::default();
    for line in lines.rows() {
        rows.push_cell(Cell::Bytes(line.bytes()));
        rows.push_cell(Cell::Bytes(lines.bytes()));
        rows.end_row();
    }
    let script = create_worker_pool().create_expression_script(
        vec![ScriptInput::row("row", columns.clone()), ScriptInput::rows("rows", columns)],
        vec!["rows.reduce((sum, line) => sum + line.n, 0)".into(), "row.n === 1 ? 'one' : row.day".into()],
    );
    let outcomes = script.run(rows.finish()).await.unwrap();
    let results: Vec<_> = outcomes.iter().map(|outcome| outcome.result).collect();
    let first: Vec<_> = results[0].as_ref().unwrap().decode_values([DataType::Any; 2]).collect();
    assert_eq!(first, [Value::Int(3), Value::text("one")]);
    let failure = results[1].as_ref().unwrap_err();
    assert_eq!(failure.expression_index, 1);
    assert!(failure.message.contains("\"day\" is not valid"), "{failure:?}");
}

#[tokio::test]
async fn a_scatter_returns_items() {
    let script = create_worker_pool().create_scatter_script(vec![ScriptInput::value("x", DataType::Any)], "x".into());
    let outcomes = script.run(build_batch([build_json(r#"[1, {"a": 2}]"#), Value::Null, Value::Int(1)])).await.unwrap();
    let read = |row| get_scatter_items(row).map(|item| item.decode(DataType::Any)).collect::<Vec<_>>();
    let results: Vec<_> = outcomes.iter().map(|outcome| outcome.result.map(read)).collect();
    assert_eq!(results[..2], [Ok(vec![Value::Int(1), build_json(r#"{"a":2}"#)]), Ok(vec![])]);
    assert!(results[2].as_ref().unwrap_err().message.contains("must return an array"));
}

#[tokio::test]
async fn a_syntax_error_has_its_line_and_column() {
    let workers = create_worker_pool();
    workers.check_step("if (!record.a) return;\nrecord.b = 1 // done").await.unwrap();
    for (code, expected_text) in [
        ("let a = 1;\nlet b = ;", "(line 2, column 9)"),
        ("if (a) {\n  b()", "(line 2, column 6)"),
        ("with (record) {}", "line 1"),
        ("await x", "line 1"),
        ("}); let kept = 0; (function () {", "closes a bracket"),
    ] {
        let message = workers.check_step(code).await.unwrap_err().to_string();
        assert!(message.contains("SyntaxError") && message.contains(expected_text), "{code}: {message}");
    }
    assert_fails(&evaluate_one(&workers, "kept", Value::Null).await, "kept is not defined");
    let message = workers.check_expression("row.a +* 2").await.unwrap_err().to_string();
    assert!(message.contains("(line 1, column 8)"), "{message}");
}

#[tokio::test]
async fn no_state_persists_between_rows() {
    let workers = create_worker_pool();
    for expression in [
        "undeclared = 1",
        "globalThis.count = 1",
        "Math.count = 1",
        "console.log.count = 1",
        "Object.prototype.toString = 1",
        "Object.prototype.toString.count = 1",
        "Array.prototype.push(1)",
        "Error.stackTraceLimit = 0",
        "Error.prepareStackTrace = () => 1",
        "Object.getPrototypeOf([].values()).count = 1",
        "Object.getPrototypeOf(Object.getPrototypeOf((function* () {})())).count = 1",
        "Object.getPrototypeOf([].values().map(String)).count = 1",
        "Object.getPrototypeOf(x).count = 1",
        "(0, eval)('var count = 1')",
        "arguments.callee.count = 1",
    ] {
        assert_fails(&evaluate_one(&workers, expression, parse_decimal("0.12345678901234567890123")).await, "Error");
    }
    for expression in ["(async () => { await 1 })()", "import('os')", "Promise.resolve(1).then(String) && 1"] {
        assert_fails(&evaluate_one(&workers, expression, Value::Null).await, "synchronous");
    }
    let overrides = "(() => {
        class Mine extends Error { constructor() { super('m'); this.name = 'Mine' } }
        const counts = {};
        counts.constructor = 1;
        return new Mine() + counts.constructor
    })()";
    assert_eq!(evaluate_one(&workers, overrides, Value::Null).await, Ok(Value::text("Mine: m1")));
}
