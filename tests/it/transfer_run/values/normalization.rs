//! Types that a database parses from text and prints in its own format.

use super::set_up_items;
use crate::support::json;
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

on_each_database!(a_field_that_a_trigger_changes_is_named_in_a_warning);

/// Loads a CSV file twice. Each case is a column type, the file's text, and what the database must print.
async fn assert_second_run_writes_nothing(fixture: &TransferFixture, cases: &[(&str, &str, &str)], key_count: usize) {
    let names: Vec<_> = (0..cases.len()).map(|index| format!("c{index}")).collect();
    let columns: Vec<_> = names.iter().zip(cases).map(|(name, case)| format!("{name} {}", case.0)).collect();
    let cells: Vec<_> = cases.iter().map(|case| format!("\"{}\"", case.1.replace('"', "\"\""))).collect();
    let (columns, key) = (columns.join(", "), names[..key_count].join(", "));
    fixture.destination.execute(&format!("CREATE TABLE items ({columns}, PRIMARY KEY ({key}))")).await;
    fixture.write_file("items.csv", format!("{}\n{}\n", names.join(","), cells.join(",")));
    let options = json!({ "source": "files", "sourceTable": "items.csv", "delete": true, "allowRounding": true });
    fixture.create_copy_transfer("items", options).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted");
    assert_eq!(
        fixture.destination.dump_table("items").await,
        cases.iter().map(|case| case.2).collect::<Vec<_>>().join("|")
    );
    assert_eq!(fixture.dry_run_then_run("items").await, "1 unchanged");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_types_are_compared_in_their_stored_format() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    fixture.destination.execute("CREATE TYPE pair AS (a int, b text); CREATE DOMAIN address AS inet").await;
    let cases = [
        ("interval", "90 minutes", "01:30:00"),
        ("address", "2001:DB8:0::1/128", "2001:db8::1"),
        ("macaddr", "0800.2B01.0203", "08:00:2b:01:02:03"),
        ("int[]", "{ 1, 02 }", "{1,2}"),
        ("jsonb", r#"{"b":1,"a":2}"#, r#"{"a": 2, "b": 1}"#),
        ("numeric(5,-2)", "12300", "12300"),
        ("numeric(5,-2)", "12351", "12400"),
        ("numeric(2,4)", "0.00123", "0.0012"),
        ("text[]", r#"["a", "b c", null]"#, r#"{a,"b c",NULL}"#),
        ("timestamp(0)[]", "{2026-12-31T23:59:59.9}", r#"{"2026-12-31 23:59:59"}"#),
        ("int4range", "[1,3]", "[1,4)"),
        ("pair", "( 1,a)", "(1,a)"),
        ("point", "1.0, 2", "(1,2)"),
        ("timetz", "12:00+0200", "12:00:00+02"),
        ("timetz(0)", "23:59:59.9+02", "23:59:59+02"),
        ("interval(1)", "1 day 00:00:59.99", "1 day 00:00:59.9"),
        ("money", "1000", "$1,000.00"),
        ("interval", "", "~"),
    ];
    assert_second_run_writes_nothing(&fixture, &cases, 6).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mysql_types_are_compared_in_their_stored_format() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    let mut cases = vec![
        ("set('a','it''s')", "it's,a", "a,it's"),
        ("double(7,2)", "1.1", "1.10"),
        ("time", "100:00", "100:00:00"),
        ("double(7,2)", "1.005", "1.01"),
        ("float(7,2)", "12345.678", "12345.68"),
    ];
    if fixture.destination.query_text("SELECT version()").await.contains("MariaDB") {
        cases.insert(0, ("inet6", "2001:DB8:0::1", "2001:db8::1"));
    }
    assert_second_run_writes_nothing(&fixture, &cases, 3).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn keys_with_one_stored_format_are_duplicates_and_invalid_text_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let rows = "('90 minutes'), ('01:30:00'), ('soon')";
    fixture
        .source
        .execute(&format!("CREATE TABLE items (span text PRIMARY KEY); INSERT INTO items VALUES {rows}"))
        .await;
    fixture.destination.execute("CREATE TABLE items (span interval)").await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 2 rejected");
    assert_eq!(fixture.run_transfer("items").await.find_rejected_row("the type interval")["span"], "soon");
    assert_eq!(fixture.destination.dump_table("items").await, "01:30:00");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn arrays_become_json_arrays() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let rows = r#"(1, '{a,"b c",NULL,"NULL"}', '{{1.50,NaN},{3,4}}', '{t}')"#;
    set_up_items(&fixture, "a text[], b numeric[], c bool[]", rows, "a jsonb, b json, c jsonb", json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted");
    assert_eq!(
        fixture.destination.dump_table("items").await,
        r#"1|["a", "b c", null, "NULL"]|[[1.50,"NaN"],[3,4]]|[true]"#
    );

    let expected = "{\"id\":1,\"a\":[\"a\",\"b c\",null,\"NULL\"],\"b\":[[1.50,\"NaN\"],[3,4]],\"c\":[true]}\n";
    let to_file = json!({ "sourceTable": "items", "destination": "files", "destinationTable": "items.jsonl" });
    fixture.create_copy_transfer("file", to_file).await;
    assert_eq!(fixture.run_transfer("file").await.expect_success(), "1 inserted");
    assert_eq!(fixture.read_file("items.jsonl"), expected);
}

async fn a_field_that_a_trigger_changes_is_named_in_a_warning(fixture: TransferFixture) {
    let columns = "name varchar(9), size int";
    set_up_items(&fixture, columns, "(1, 'a', 1), (2, 'B', 1)", columns, json!({})).await;
    for event in ["INSERT", "UPDATE"] {
        let trigger = match fixture.destination.kind {
            DatabaseKind::Postgres => format!(
                "CREATE FUNCTION on_{event}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.name = upper(new.name); RETURN new; END';
                 CREATE TRIGGER on_{event} BEFORE {event} ON items FOR EACH ROW EXECUTE FUNCTION on_{event}()"
            ),
            DatabaseKind::MySql => {
                format!("CREATE TRIGGER on_{event} BEFORE {event} ON items FOR EACH ROW SET new.name = upper(new.name)")
            }
            DatabaseKind::Sqlite => format!(
                "CREATE TRIGGER on_{event} AFTER {event} ON items BEGIN UPDATE items SET name = upper(name) WHERE id = new.id; END"
            ),
        };
        fixture.destination.execute(&trigger).await;
    }
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted");
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "1 updated, 1 unchanged");
    let warnings = run.0["warnings"].to_string();
    assert!(warnings.contains(r#"\"name\""#) && !warnings.contains("size"), "{warnings}");

    fixture.source.execute("UPDATE items SET name = 'C'").await;
    let run = fixture.run_transfer("items").await;
    assert_eq!((run.expect_success().as_str(), &run.0["warnings"]), ("2 updated", &json!([])));
}
