//! `money` stores minor units, whose number per unit depends on the session's `lc_monetary`.

use tokio_postgres::Client;

use super::errors::map_driver_error;
use super::types;
use crate::data::{Column, DataType, DecimalSize, Subtype};
use crate::error::Result;

/// The digits of a 64-bit integer.
const PRECISION: u16 = 19;

/// The types of this database's `money`.
pub struct MoneyType {
    data_type: DataType,
    subtype: Subtype,
}

impl MoneyType {
    /// `money[]` is transferred as an array of decimals.
    pub fn apply_to(&self, column: &mut Column, is_array: bool) {
        if is_array {
            column.subtype = Some(Subtype::Array {
                type_name: format!("{}[]", types::format_type(self.data_type)),
                element_type: self.data_type,
                element_subtype: Some(Box::new(self.subtype.clone())),
            });
        } else {
            column.data_type = self.data_type;
            column.subtype = Some(self.subtype.clone());
        }
    }
}

pub async fn read_money_type(client: &Client) -> Result<MoneyType> {
    let query = r"SELECT scale(1::money::numeric), current_setting('lc_monetary'),
        coalesce(substring(1.111::numeric::money::text FROM '1(\D)1'), '.')";
    let row = client.query_typed_one(query, &[]).await.map_err(map_driver_error)?;
    let size = DecimalSize { precision: PRECISION, scale: row.get::<_, i32>(0) as u16 };
    let subtype = Subtype::Money { locale: row.get(1), decimal_point: row.get(2) };
    Ok(MoneyType { data_type: DataType::Decimal(Some(size)), subtype })
}

/// Converts `money` to `numeric` in each of `columns` whose locale, and so whose currency, is not this database's.
pub async fn replace_foreign_money(client: &Client, columns: &mut [Column]) -> Result<()> {
    if !columns.iter().any(|column| types::find_money_subtype(column).is_some()) {
        return Ok(());
    }
    let money_type = read_money_type(client).await?;
    for column in columns {
        let Some(subtype) = types::find_money_subtype(column) else { continue };
        if *subtype == money_type.subtype {
            continue;
        }
        *column = match &column.subtype {
            Some(Subtype::Array { type_name, .. }) => {
                Column { native_type: type_name.clone(), subtype: types::parse_subtype(type_name), ..column.clone() }
            }
            _ => Column::new(&column.name, column.data_type),
        };
    }
    Ok(())
}

/// Rewrites the literal of a decimal array, such as `{1.50,NULL}`, for the input function of `money`. Elements are
/// quoted, because `decimal_point` may be a comma.
pub fn write_array_literal(literal: &str, decimal_point: &str, out: &mut Vec<u8>) {
    const DELIMITERS: [char; 3] = ['{', '}', ','];
    for token in literal.split_inclusive(DELIMITERS) {
        let element = token.trim_end_matches(DELIMITERS);
        if element.contains('.') {
            let amount = element.trim_matches('"').replace('.', decimal_point);
            out.extend_from_slice(format!("\"{amount}\"{}", &token[element.len()..]).as_bytes());
        } else {
            out.extend_from_slice(token.as_bytes());
        }
    }
}
