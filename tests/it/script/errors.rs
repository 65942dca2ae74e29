//! Mistakes in scripts fail with their cause, and never give a wrong value.

use ferryline::data::{BatchBuilder, Cell, Column, DataType, Decimal, Value};
use ferryline::script::{ScriptInput, WorkerPool, find_missing_fields};

use super::{EvaluationResult, assert_fails, create_worker_pool, evaluate_one, get_first_values};

fn create_inputs() -> Vec<ScriptInput> {
    let columns = vec![Column::new("id", DataType::Int64), Column::new("Email", DataType::TEXT)];
    vec![
        ScriptInput::row("row", columns.clone()),
        ScriptInput::row("parent", columns.clone()),
        ScriptInput::rows("rows", columns),
    ]
}

async fn evaluate_on_row(workers: &WorkerPool, expression: &str) -> EvaluationResult {
    let (mut row, mut arguments) = (BatchBuilder::default(), BatchBuilder::default());
    row.push_value(&Value::Int(1), DataType::Int64);
    row.push_value(&Value::text("a@b"), DataType::TEXT);
    let row = row.end_row();
    for _ in 0..3 {
        arguments.push_cell(Cell::Bytes(row.bytes()));
    }
    arguments.end_row();
    let script = workers.create_expression_script(create_inputs(), vec![expression.into()]);
    get_first_values(&script.run(arguments.finish()).await.unwrap()).remove(0)
}

#[tokio::test]
async fn reading_a_missing_field_throws_and_is_found_without_running() {
    let workers = create_worker_pool();
    for expression in [
        "row.emial",
        "row.email",
        "row?.emial ?? 'none'",
        "row['e mail']",
        "parent.emial",
        "`${row.id}: ${row.emial}`",
        "row.id / 2 > 0 ? row.emial : /'/.source",
        "'other' in row ? row.other : row.emial",
        "rows[0].emial",
        "rows.at(-1)?.emial",
        "rows.map(row => row.emial)",
        "rows.map(({ emial }) => emial)",
        "rows.filter(line => line.id).reduce((text, line) => text + line.emial, '')",
    ] {
        assert_fails(&evaluate_on_row(&workers, expression).await, "The nearest is \"Email\"");
        let messages = find_missing_fields(expression, &create_inputs());
        assert!(matches!(&messages[..], [message] if message.contains("\"Email\"")), "{expression}: {messages:?}");
    }
    for expression in ["row['emi' + 'al']", "(({ emial }) => emial)(row)", "[row][0].emial"] {
        assert_fails(&evaluate_on_row(&workers, expression).await, "has no field \"emial\"");
    }
}

#[tokio::test]
async fn valid_uses_of_a_row_work_and_are_not_reported() {
    let workers = create_worker_pool();
    let whole_row = r#"{"id":1,"Email":"a@b"}"#;
    for (expression, expected) in [
        ("'x' in row ? row.x : 'Email' in row", "true"),
        ("Object.hasOwn(row, 'x') ? row['x'] : row.hasOwnProperty('id')", "true"),
        ("['x'].every(name => name in row) && row.x", "false"),
        ("row", whole_row),
        ("JSON.stringify(row)", whole_row),
        ("({ ...row })", whole_row),
        ("Object.assign({}, ...rows)", whole_row),
        ("Object.fromEntries(Object.entries(parent))", whole_row),
        ("(() => { let names = ''; for (const name in row) names += name; return names })()", "idEmail"),
        ("`${row} ${row instanceof Object} ${[].concat(row).length}`", "[object Object] true 1"),
        ("(row.extra = 2, row.extra)", "2"),
        ("(() => { try { return row.x } catch { return 3 } })()", "3"),
        ("[{ x: 4 }].map(row => row.x)[0]", "4"),
        ("[[{ x: 5 }]].map(function ([row]) { return row.x })[0]", "5"),
        ("(() => { for (const row of [{ x: 6 }]) return row.x })()", "6"),
        ("({ row: { x: 7 } }).row.x", "7"),
        ("'row.x' + `row.y` + /row.z[/]/.source /* row.a */ // row.b", "row.xrow.yrow.z[/]"),
        ("rows.map(line => line.Email).map(line => line.length)[0]", "3"),
        ("rows.reduce((sum, line) => sum.concat(line.id), []).length + rows[0].Email.length", "4"),
    ] {
        let result = evaluate_on_row(&workers, expression).await.map(|value| value.to_string());
        assert_eq!(result, Ok(expected.into()), "{expression}");
        assert_eq!(find_missing_fields(expression, &create_inputs()), [""; 0], "{expression}");
    }
    assert_fails(&evaluate_on_row(&workers, "Object.getPrototypeOf(row).count = 1").await, "TypeError");
}

#[tokio::test]
async fn a_computed_nan_fails_and_a_copied_nan_passes() {
    let workers = create_worker_pool();
    let decimal_nan = Value::Decimal(Decimal::parse("NaN").unwrap());
    for nan in [Value::Float(f64::NAN), Value::Real(f32::NAN), decimal_nan] {
        let copied = evaluate_one(&workers, "[x ?? 0][0]", nan.clone()).await;
        assert!(matches!(copied, Ok(Value::Float(number)) if number.is_nan()), "{copied:?}");
        assert_fails(&evaluate_one(&workers, "x * 2", nan).await, "is NaN");
    }
    for (expression, message) in [
        ("x.celcius * 1.8", "is NaN"),
        ("parseInt(x)", "is NaN"),
        ("new Date(x).getFullYear()", "is NaN"),
        ("(x * 2).toFixed(2)", "toFixed was called on NaN"),
        ("new Date(x)", "invalid Date"),
        ("new Date(x).toLocaleDateString()", "invalid Date"),
        ("new Date(x).toUTCString()", "invalid Date"),
    ] {
        assert_fails(&evaluate_one(&workers, expression, Value::text("warm")).await, message);
    }
}

#[tokio::test]
async fn locale_methods_match_node_or_throw() {
    let workers = create_worker_pool();
    // The expected values are those of Node.js 26 with LANG=en_US and TZ=UTC.
    for (expression, expected) in [
        ("(1234567.8915).toLocaleString()", "1,234,567.892"),
        ("[1.0005, -1e-9, 100, 1e21].toLocaleString('en-US')", "1.001,-0,100,1,000,000,000,000,000,000,000"),
        ("(-1234n).toLocaleString()", "-1,234"),
        ("(1.5).toFixed() + (1.5).toPrecision() + (1.5).toExponential()", "21.51.5e+0"),
        ("new Date('2018-01-02T00:04:05Z').toLocaleString()", "1/2/2018, 12:04:05 AM"),
        ("new Date('2018-11-02T13:04:05Z').toLocaleDateString('en-US')", "11/2/2018"),
        ("new Date('2018-11-02T13:04:05Z').toLocaleTimeString()", "1:04:05 PM"),
        ("['f', 'B', 'é', 'a', 'E', '10', '_', 'e', '9'].sort((a, b) => a.localeCompare(b)).join('')", "_109aBeEéf"),
        (
            "['Strat', 'Straße', 'Øst', 'O’Neil', 'Ozu', 'Łuk', 'Lz', 'Æb', 'Af'].sort((a, b) => a.localeCompare(b)).join()",
            "Æb,Af,Łuk,Lz,O’Neil,Øst,Ozu,Straße,Strat",
        ),
        ("'i'.toLocaleUpperCase()", "I"),
    ] {
        assert_eq!(evaluate_one(&workers, expression, Value::Null).await, Ok(Value::text(expected)), "{expression}");
    }
    for expression in [
        "new Date(0).toLocaleDateString('en-CA', { timeZone: 'Asia/Tokyo' })",
        "new Date(0).toLocaleTimeString(undefined, { timeZone: 'Asia/Tokyo' })",
        "new Date(0).toLocaleString('de-DE')",
        "(1234.5).toLocaleString('de-DE')",
        "(1234.5).toLocaleString('en-US', { style: 'percent' })",
        "(1234n).toLocaleString('de-DE')",
        "[1234.5].toLocaleString('de-DE')",
        "new Float64Array([1234.5]).toLocaleString('de-DE')",
        "'a10'.localeCompare('a9', undefined, { numeric: true })",
        "'ä'.localeCompare('z', 'sv')",
        "'я'.localeCompare('Б')",
        "'i'.toLocaleUpperCase('tr')",
        "'I'.toLocaleLowerCase(['tr'])",
    ] {
        assert_fails(&evaluate_one(&workers, expression, Value::Null).await, "scripts have no locale");
    }
}

#[tokio::test]
async fn a_thrown_value_is_reported() {
    let workers = create_worker_pool();
    for (thrown, expected) in [
        ("null", "null"),
        ("x", "null"),
        ("undefined", "undefined"),
        ("0", "0"),
        ("''", "\"\""),
        ("{ code: 7 }", "{\"code\":7}"),
        ("Symbol('s')", "Symbol(s)"),
        ("'InternalError: out of memory'", "\"InternalError: out of memory\""),
    ] {
        let result = evaluate_one(&workers, &format!("(() => {{ throw {thrown} }})()"), Value::Null).await;
        assert_eq!(result.unwrap_err().message, format!("The script threw {expected}"));
    }
    let out_of_memory = "(() => { if (x) throw null; const all = [new Uint8Array(60 << 20).fill(1)];
        for (let list = null; ; ) list = { list, all } })()";
    assert_fails(&evaluate_one(&workers, out_of_memory, Value::Null).await, "memory limit");
}
