//! The columns of a table, and the properties that decide how it must be written.

use tokio_postgres::Client;

use super::columns::{Attribute, read_attributes};
use super::dialect::DIALECT;
use super::query::{query_with, query_with_list, quote_tables};
use super::types;
use crate::connector::{TableName, sql};
use crate::data::Column;
use crate::error::{Error, Result};

pub struct Relation {
    attributes: Vec<Attribute>,
    /// False for a view, and for a table with rules or row-level security.
    pub supports_copy: bool,
    /// A trigger or a rule may change or skip a row before it is stored.
    pub rewrites_rows: bool,
}

impl Relation {
    /// For a table that was created from `columns`, and has no defaults or triggers.
    pub fn from_columns(columns: &[Column]) -> Self {
        let attributes =
            columns.iter().map(|column| Attribute::new(column.clone(), types::format_type(column.data_type)));
        Self { attributes: attributes.collect(), supports_copy: true, rewrites_rows: false }
    }

    pub fn get_attribute(&self, column: &Column) -> Result<&Attribute> {
        let attribute = self.attributes.iter().find(|attribute| attribute.column.name == column.name);
        attribute.ok_or_else(|| Error::failed(format!("The table no longer has the field \"{}\".", column.name)))
    }
}

/// Returns a relation for each of `names`. One that does not exist has no attributes.
pub async fn read_relations(client: &Client, names: &[TableName]) -> Result<Vec<Relation>> {
    // In tgtype, 6 is BEFORE | INSERT.
    let flags_query = "SELECT (relkind <> 'v' AND NOT relhasrules AND NOT row_security_active(oid)) IS TRUE AS supports_copy,
            (relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 6 = 6)) IS TRUE AS rewrites_rows
        FROM unnest($1) WITH ORDINALITY AS requested (name, n) LEFT JOIN pg_class c ON oid = to_regclass(name) ORDER BY n";
    let tables = quote_tables(names);
    let (attributes_by_table, flag_rows) =
        tokio::try_join!(read_attributes(client, &tables), query_with_list(client, flags_query, &tables))?;
    let mut relations = Vec::new();
    for ((table, mut attributes), flags) in tables.iter().zip(attributes_by_table).zip(flag_rows) {
        if attributes.iter().any(|attribute| attribute.column.has_default) {
            add_defaults(client, table, &mut attributes).await?;
        }
        let supports_copy = flags.get("supports_copy");
        relations.push(Relation { attributes, supports_copy, rewrites_rows: flags.get("rewrites_rows") });
    }
    Ok(relations)
}

async fn add_defaults(client: &Client, table: &str, attributes: &mut [Attribute]) -> Result<()> {
    let query =
        "SELECT a.attnum, pg_get_expr(d.adbin, d.adrelid) AS expression, s.seqrelid::regclass::text AS sequence,
            a.attidentity <> '' AND has_sequence_privilege(s.seqrelid, 'USAGE, UPDATE') IS TRUE AS can_call_nextval
        FROM pg_attribute a
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
        LEFT JOIN pg_sequence s ON s.seqincrement > 0 AND s.seqrelid = CASE
            WHEN a.attidentity <> '' THEN pg_get_serial_sequence($1, a.attname)::regclass::oid
            ELSE (SELECT min(refobjid) FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
                  AND refclassid = 'pg_class'::regclass AND refobjsubid = 0) END
        WHERE a.attrelid = $1::regclass AND (a.attidentity <> '' OR a.atthasdef AND a.attgenerated = '')
            AND NOT a.attisdropped";
    for row in query_with(client, query, table).await? {
        let number: i16 = row.get("attnum");
        let Some(attribute) = attributes.iter_mut().find(|attribute| attribute.number == number) else { continue };
        let sequence: Option<String> = row.get("sequence");
        attribute.default = match &sequence {
            Some(sequence) if row.get("can_call_nextval") => {
                Some(format!("nextval({})", sql::quote_text(DIALECT, sequence)))
            }
            _ => row.get("expression"),
        };
        attribute.sequence = sequence.filter(|_| attribute.column.data_type.is_numeric());
    }
    Ok(())
}
