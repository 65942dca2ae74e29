//! Finds the rows of a batch that violate a table's constraints, with one query. Bisection would need a dozen
//! statements for each such row.

use futures::TryStreamExt;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::copy::{copy_in, copy_out};
use super::dialect::DIALECT;
use super::errors::{describe_sqlstate, format_rejection, map_driver_error};
use super::relation::Relation;
use crate::connector::{PrecheckFailure, TableName, WriteTarget, sql};
use crate::data::{Batch, DataType, Row, Value};
use crate::error::Result;

/// For each constraint of the table `$1` that depends only on the columns `$2`: its SQLSTATE, its name, its definition,
/// and a condition that is true if a row `s` violates it.
/// It omits whatever could give another result at the insert: tables with triggers, rules or partitions, user-defined
/// functions, and foreign keys that are deferrable, unreadable, self-referencing, or on types with a custom equality.
const CONSTRAINTS_QUERY: &str = "WITH given AS (
        SELECT a.* FROM pg_class t JOIN pg_attribute a ON a.attrelid = t.oid AND a.attname::text = ANY($2)
        WHERE t.oid = $1::regclass AND t.relkind = 'r' AND NOT t.relhasrules
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.oid AND NOT tgisinternal AND tgtype & 4 = 4)
    ), checkable AS (
        SELECT c.oid AS id, c.*, pg_get_constraintdef(c.oid) AS definition FROM pg_constraint c
        WHERE c.conrelid = $1::regclass AND c.conkey <@ ARRAY(SELECT attnum FROM given)
    )
    SELECT '23502', attname::text, 'NOT NULL', format('s.%I IS NOT DISTINCT FROM NULL', attname) FROM given
    WHERE attnotnull
    UNION ALL
    SELECT '23514', conname::text, definition, format('NOT (%s)', pg_get_expr(conbin, conrelid)) FROM checkable c
    WHERE contype = 'c' AND definition !~ 'NOT ENFORCED' AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_constraint'::regclass AND objid = c.id
            AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass))
    UNION ALL
    SELECT '23503', conname::text, definition,
        format('%s AND NOT EXISTS (SELECT FROM %s p WHERE %s)', k.is_not_null, confrelid::regclass, k.is_equal)
    FROM checkable c, LATERAL (
        SELECT string_agg(format('s.%I IS NOT NULL', child.attname), ' AND ') AS is_not_null,
            string_agg(format('p.%I = s.%I', parent.attname, child.attname), ' AND ') AS is_equal,
            bool_and(ARRAY[child.atttypid, parent.atttypid]::regtype[] <@ '{int2,int4,int8,numeric,uuid,text,varchar}')
                AS has_builtin_equality
        FROM unnest(conkey, confkey) AS pair (child_number, parent_number)
        JOIN given child ON child.attnum = child_number
        JOIN pg_attribute parent ON (parent.attrelid, parent.attnum) = (confrelid, parent_number)) k
    WHERE CASE WHEN contype = 'f' THEN k.has_builtin_equality AND NOT condeferrable AND conparentid = 0
        AND confrelid <> conrelid
        AND has_table_privilege(confrelid, 'SELECT') AND NOT row_security_active(confrelid)
        AND current_setting('session_replication_role') <> 'replica'
        AND EXISTS (SELECT FROM pg_trigger WHERE (tgconstraint, tgrelid, tgenabled) = (c.id, conrelid, 'O'))
        AND NOT EXISTS (SELECT FROM pg_partition_ancestors(conrelid) WHERE relid = confrelid) END";

/// Creates a temporary table, which the caller must roll back.
pub async fn find_failures(
    client: &Client,
    relation: &Relation,
    target: &WriteTarget,
    rows: Batch,
) -> Result<Vec<PrecheckFailure>> {
    let table = sql::quote_table(DIALECT, &target.table.name);
    let column_names: Vec<_> = target.columns.iter().map(|column| column.name.as_str()).collect();
    let constraints = client
        .query_typed(CONSTRAINTS_QUERY, &[(&table, Type::TEXT), (&column_names, Type::TEXT_ARRAY)])
        .await
        .map_err(map_driver_error)?;
    if constraints.is_empty() {
        return Ok(Vec::new());
    }
    let staging_table = TableName::unqualified("_ferryline_precheck");
    let create = format!(
        "CREATE TEMPORARY TABLE {staging_table} AS SELECT {} FROM {table} LIMIT 0;
         ALTER TABLE {staging_table} ADD _ferryline_row int8 GENERATED ALWAYS AS IDENTITY (CACHE 100000)",
        sql::quote_column_list(DIALECT, &target.columns)
    );
    client.batch_execute(&create).await.map_err(map_driver_error)?;
    let insert_target = sql::format_insert_target(DIALECT, &staging_table, &target.columns);
    copy_in(client, &insert_target, relation, &target.columns, rows.into_stream()).await?;

    let mut violated_index = String::from("CASE");
    for (index, constraint) in constraints.iter().enumerate() {
        violated_index += &format!(" WHEN {} THEN {index}", constraint.get::<_, &str>(3));
    }
    violated_index += " END";
    let query = format!(
        "SELECT _ferryline_row - 1, {violated_index}::int8 FROM {staging_table} s WHERE {violated_index} >= 0 ORDER BY 1"
    );
    let violations: Vec<Batch> = copy_out(client, query).try_collect().await?;
    Ok(violations.iter().flat_map(Batch::rows).filter_map(|row| describe_violation(row, &constraints)).collect())
}

/// `violation` contains the index of a row in the batch, and an index into `constraints`.
fn describe_violation(violation: Row<'_>, constraints: &[tokio_postgres::Row]) -> Option<PrecheckFailure> {
    let mut indices = violation.cells().map(|cell| cell.decode(DataType::Int64));
    let (Value::Int(row_index), Value::Int(constraint_index)) = (indices.next()?, indices.next()?) else { return None };
    let constraint = &constraints[constraint_index as usize];
    let [state, name, definition] = [0, 1, 2].map(|index| constraint.get::<_, &str>(index));
    // For NOT NULL, `name` is that of the column.
    let constraint_name = (state != SqlState::NOT_NULL_VIOLATION.code()).then_some(name);
    Some(PrecheckFailure {
        row_index: row_index as usize,
        message: format_rejection(describe_sqlstate(state)?, constraint_name, Some(name)),
        detail: format!("The row violates {definition}."),
    })
}
