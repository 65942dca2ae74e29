//! A computed infinity, and NaN or undefined joined into text, fail their row. Legitimate values pass.

use ferryline::data::Value;

use super::{assert_fails, create_worker_pool, evaluate_one};

#[tokio::test]
async fn computed_special_values_are_rejected() {
    let workers = create_worker_pool();
    for (expression, expected_text) in [
        ("x.total / x.count", "is infinite"),
        ("-1e308 * x.total", "is infinite"),
        ("Math.max(...x.items)", "is infinite"),
        ("(x.total / x.count).toFixed(2)", "infinite number as text"),
        ("(x.total / x.count).toLocaleString()", "infinite number as text"),
        ("`${x.totl * 2}kg`", "contains \"NaN\""),
        ("[x.name, x.name * 2].join(' ')", "contains \"NaN\""),
        ("isNaN(x.total) ? '' : 'ID' + parseInt(x.name)", "contains \"NaN\""),
        ("x.name + ' ' + x.surname", "contains \"undefined\""),
        ("x.name === undefined ? null : { label: `${x.items[0]}!` }", "contains \"undefined\""),
    ] {
        let input = Value::Json(r#"{"name":"Fernando","lastName":"N","total":5,"count":0,"items":[]}"#.into());
        assert_fails(&evaluate_one(&workers, expression, input).await, expected_text);
    }
}

#[tokio::test]
async fn special_values_from_the_data_or_the_code_are_kept() {
    let workers = create_worker_pool();
    for (expression, input, expected) in [
        ("x", Value::Float(f64::INFINITY), "Infinity"),
        ("x * -2", Value::Real(f32::INFINITY), "-Infinity"),
        ("Number(x)", Value::text("-Infinity"), "-Infinity"),
        ("x ?? Infinity", Value::Null, "Infinity"),
        ("x ?? Number.NEGATIVE_INFINITY", Value::Null, "-Infinity"),
        ("`${x} kg`", Value::Float(f64::NAN), "NaN kg"),
        ("x + '!'", Value::text("NaN, undefined and Infinity"), "NaN, undefined and Infinity!"),
        ("x.toLowerCase()", Value::text("UNDEFINED"), "undefined"),
        ("x.symbol", Value::Json(r#"{"symbol":"\u221e"}"#.into()), "∞"),
        ("x ?? 'NaN'", Value::Null, "NaN"),
        ("`${x} is undefined`", Value::Int(1), "1 is undefined"),
        ("typeof x.missing", Value::Int(1), "undefined"),
        ("x.first + x.last", Value::Json(r#"{"first":"Na","last":"Nguyen"}"#.into()), "NaNguyen"),
        ("x.slice(0, 2) + x.slice(6, 7)", Value::text("Nancy Nash"), "NaN"),
        ("x[0] + x[1] + x[6]", Value::text("Nancy Nash"), "NaN"),
        ("x.toBase64()", Value::Binary(vec![0x35, 0xa3, 0x40].into()), "NaNA"),
        (
            "(() => { try { return x.a.b } catch (error) { return error.message.slice(-9) } })()",
            Value::Int(1),
            "undefined",
        ),
    ] {
        let result = evaluate_one(&workers, expression, input).await.map(|value| value.to_string());
        assert_eq!(result, Ok(expected.into()), "{expression}");
    }
}
