//! Finds child rows that match a parent under the link's collation, as a foreign key would, but not byte for byte.

use super::Dialect;
use super::condition::build_conjunction;
use super::expression::build_column_reference;
use super::syntax::{join_list, quote_table};
use crate::connector::CollatedParent;
use crate::error::Result;

/// The condition for `Select::inexact_parent`. The parents have the alias `p`, with link values `k0`, `k1`, ... and
/// their hashes `h0`, `h1`, ...
pub fn build_inexact_match(dialect: &dyn Dialect, parent: &CollatedParent) -> Result<String> {
    let join = dialect.plan_collated_join(parent);
    let mut parent_outputs = Vec::new();
    let mut equalities = Vec::new();
    let mut byte_differences = Vec::new();
    for (index, link) in parent.links.iter().enumerate() {
        let parent_column = build_column_reference(dialect, &link.parent);
        let parent_value = format!("p.k{index}");
        let child_value = build_column_reference(dialect, &link.child);
        let exact_parent = dialect.cast_for_comparison(&link.parent, &parent_value);
        let exact_child = dialect.cast_for_comparison(&link.child, &child_value);
        parent_outputs.push(format!("{parent_column} AS k{index}"));
        let Some(collation) = dialect.choose_link_collation(link) else {
            equalities.push(format!("{exact_parent} = {exact_child}"));
            continue;
        };
        byte_differences.push(format!("{exact_child} <> {exact_parent}"));

        let collate_parent =
            |value: &str| dialect.apply_collation(value, collation, link.parent_collation.as_deref(), link);
        let collated_parent = collate_parent(&parent_value);
        let collated_child = dialect.apply_collation(&child_value, collation, link.child_collation.as_deref(), link);
        match &join.hashed_comparison {
            Some(hashed) => {
                parent_outputs.push(format!("{} AS h{index}", (hashed.build_hash)(&collate_parent(&parent_column))));
                equalities.push(format!("p.h{index} = {}", (hashed.build_hash)(&collated_child)));
                equalities.push((hashed.build_equality)(&collated_parent, &collated_child));
            }
            None => equalities.push(format!("{collated_parent} = {collated_child}")),
        }
    }
    let table = quote_table(dialect, &parent.table);
    let conditions = build_conjunction(dialect, &parent.conditions)?;
    let limit = if join.materializes_parents { format!(" LIMIT {}", i64::MAX) } else { String::new() };
    let subquery = format!(
        "SELECT 1 FROM (SELECT {} FROM {table} AS t WHERE {conditions}{limit}) AS p WHERE {} AND ({})",
        join_list(parent_outputs),
        equalities.join(" AND "),
        byte_differences.join(" OR ")
    );
    Ok(if join.uses_in_predicate { format!("1 IN ({subquery})") } else { format!("EXISTS ({subquery})") })
}
