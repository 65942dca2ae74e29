//! Normalizes text: the server parses it as a column's type, and prints it again.

use super::dialect::DIALECT;
use super::driver::Connection;
use crate::connector::sql;
use crate::data::{Column, ConversionError, DataType, Value};
use crate::error::{Error, Result};

const MAX_TEXTS_PER_QUERY: usize = 200;

/// `column` has the type of MySQL's `json`, or MariaDB's `inet4` or `inet6`.
pub async fn normalize_texts(
    connection: &mut Connection,
    column: &Column,
    texts: &[&str],
) -> Result<Vec<Result<String, ConversionError>>> {
    let type_name = sql::get_parsed_type_name(column)
        .ok_or_else(|| Error::internal("normalize_texts needs a column with a parsed type"))?;
    let mut results = Vec::with_capacity(texts.len());
    for chunk in texts.chunks(MAX_TEXTS_PER_QUERY) {
        let mut printed = cast_texts(connection, type_name, chunk).await?;
        if printed.is_empty() {
            for text in chunk {
                printed.push(cast_texts(connection, type_name, &[text]).await?.pop().flatten());
            }
        }
        for (input, printed) in chunk.iter().zip(printed) {
            results.push(match printed {
                Some(printed) if type_name == "json" && !is_same_json(input, &printed) => Err(ConversionError::new(
                    "has a number that MySQL's json type would change; use a longtext column to keep its digits",
                )),
                Some(printed) => Ok(printed),
                None => Err(format!("is too large or not valid for the type {type_name}").into()),
            });
        }
    }
    Ok(results)
}

fn is_same_json(left: &str, right: &str) -> bool {
    Value::Json(left.into()).is_equivalent(&Value::Json(right.into()), DataType::Json)
}

/// Returns an empty list if the query is too long, or if the server rejects it because of one of `texts`.
async fn cast_texts(connection: &mut Connection, type_name: &str, texts: &[&str]) -> Result<Vec<Option<String>>> {
    let selects = texts.iter().enumerate().map(|(index, text)| {
        format!("SELECT {index}, CAST(CAST({} AS {type_name}) AS CHAR)", sql::quote_text(DIALECT, text))
    });
    let query = selects.collect::<Vec<_>>().join(" UNION ALL ");
    if query.len() > connection.max_statement_bytes {
        return Ok(Vec::new());
    }
    match connection.query::<(usize, Option<String>)>(&query).await {
        Ok(mut rows) => {
            rows.sort_unstable_by_key(|(index, _)| *index);
            Ok(rows.into_iter().map(|(_, printed)| printed).collect())
        }
        Err(Error::BadRows { .. }) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
