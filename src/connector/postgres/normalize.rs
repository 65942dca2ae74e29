//! Normalizes text: the server parses it as a column's type, and prints it again.

use tokio_postgres::{Client, SimpleQueryMessage};

use super::dialect::DIALECT;
use super::errors::map_driver_error;
use crate::connector::sql;
use crate::data::{Column, ConversionError};
use crate::error::{Error, Result};

/// Selects the attributes of a composite type, or of an array's, that may round or truncate their text. The OID of the
/// type must be appended.
const LOSSY_ATTRIBUTES: &str = "SELECT FROM pg_type t JOIN pg_type c ON c.oid IN (t.oid, t.typelem)
    JOIN pg_attribute a ON a.attrelid = c.typrelid AND a.attnum > 0 AND NOT a.attisdropped
    WHERE (a.atttypmod <> -1
        OR a.atttypid <> ALL ('{bool,int2,int4,int8,numeric,float8,text,varchar,uuid,bytea,json,jsonb}'::regtype[]::oid[]))
    AND t.oid =";

/// A DO block needs no privilege, works in a read-only transaction, and can catch the error of each value. It takes no
/// parameters and returns nothing, so a local setting carries the values both ways.
pub async fn normalize_texts(
    client: &Client,
    column: &Column,
    texts: &[&str],
) -> Result<Vec<Result<String, ConversionError>>> {
    let type_name = sql::get_parsed_type_name(column)
        .ok_or_else(|| Error::internal("normalize_texts needs a column with a parsed type"))?;
    let inputs: Vec<_> = texts.iter().map(|text| (!text.contains('\0')).then_some(text)).collect();
    let inputs = sql::quote_text(DIALECT, &serde_json::to_string(&inputs)?);
    let printed = DIALECT.cast_for_decoding(column, "parsed");
    let is_exact = build_exactness_test(type_name);
    let quoted_type_name = sql::quote_text(DIALECT, type_name);
    let block = format!(
        "DECLARE given text; parsed {type_name}; printed text; results text[] := '{{}}';
            has_lossy_attribute boolean := EXISTS ({LOSSY_ATTRIBUTES} {quoted_type_name}::regtype);
        BEGIN
            FOR given IN SELECT json_array_elements_text(current_setting('ferryline.texts')::json) LOOP
                BEGIN
                    parsed := given;
                    printed := CASE WHEN given IS NOT NULL AND {is_exact} THEN {printed} END;
                EXCEPTION
                    WHEN insufficient_resources OR operator_intervention OR lock_not_available THEN RAISE;
                    WHEN OTHERS THEN printed := NULL;
                END;
                results := array_append(results, printed);
            END LOOP;
            PERFORM set_config('ferryline.texts', to_json(results)::text, true);
        END"
    );
    let statements = format!(
        "SET LOCAL ferryline.texts = {inputs}; DO {}; SELECT current_setting('ferryline.texts')",
        sql::quote_text(DIALECT, &block)
    );
    let messages = client.simple_query(&statements).await.map_err(map_driver_error)?;
    let results = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    let results = results.ok_or_else(|| Error::internal("the setting ferryline.texts was not returned"))?;
    let describe_invalid_text =
        || ConversionError::from(format!("is not a value that the type {type_name} stores exactly"));
    let results: Vec<Option<String>> = serde_json::from_str(results)?;
    Ok(results.into_iter().map(|printed| printed.ok_or_else(describe_invalid_text)).collect())
}

/// A condition on `given` and `parsed`, for the types that truncate, round or wrap their input, or drop its date or
/// time, without an error.
fn build_exactness_test(type_name: &str) -> String {
    let brackets = if type_name.ends_with("[]") { "[]" } else { "" };
    let is_verbatim = format!("parsed::text{brackets} = given::text{brackets}");
    match type_name.split([' ', '(', '[']).next() {
        Some("name" | "\"char\"" | "oid" | "xid" | "xid8" | "cid") => is_verbatim,
        Some("interval") => format!("parsed = given::interval{brackets}"),
        Some("time") if type_name.contains("with time zone") => {
            format!(r"parsed = given::timetz{brackets} AND given !~ '\d-\d+-\d'")
        }
        Some("daterange" | "datemultirange") => r"given !~ '\d:\d'".into(),
        _ => format!("CASE WHEN has_lossy_attribute THEN {is_verbatim} ELSE true END"),
    }
}
