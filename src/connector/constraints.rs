//! A table's constraints, in the same form for every database.

use super::TableName;
use crate::error::Violation;

/// The constraints that determine the order in which a table's rows can be written.
#[derive(Clone, Debug, Default)]
pub struct Constraints {
    /// The primary key, unique indexes and exclusion constraints.
    pub unique_keys: Vec<UniqueKey>,
    /// The foreign keys that the table itself declares.
    pub foreign_keys: Vec<ForeignKey>,
    /// Whether a trigger, a rule, a view or a row-level security policy may skip or hide a write, or add other writes.
    pub has_triggers: bool,
}

impl Constraints {
    /// Whether other writes to the same table may resolve `violation`, which is that of an `Error::BadRows`.
    pub fn may_depend_on_order(&self, violation: Option<&Violation>) -> bool {
        match violation {
            Some(Violation::Unique | Violation::Trigger) => true,
            Some(Violation::ForeignKey { name }) => {
                let references_other_table = |foreign_key: &ForeignKey| {
                    Some(&foreign_key.name) == name.as_ref() && !foreign_key.is_self_reference()
                };
                !self.foreign_keys.iter().any(references_other_table)
            }
            None => false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct UniqueKey {
    pub name: String,
    /// The columns that the indexed values are computed from, directly or by an expression or a generated column.
    pub columns: Vec<String>,
    /// The columns that the `WHERE` clause of a partial index reads.
    pub predicate_columns: Vec<String>,
}

/// Both table names have the form of `Table::name`.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub name: String,
    pub table: TableName,
    pub columns: Vec<String>,
    pub referenced_table: TableName,
    pub referenced_columns: Vec<String>,
    pub on_update: ReferentialAction,
    pub on_delete: ReferentialAction,
    pub is_deferrable: bool,
}

impl ForeignKey {
    pub fn is_self_reference(&self) -> bool {
        self.table == self.referenced_table
    }
}

/// What happens to referencing rows when their referenced row is updated or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferentialAction {
    /// `NO ACTION` or `RESTRICT`.
    Reject,
    Cascade,
    /// `SET NULL` or `SET DEFAULT`.
    Reset,
}

impl ReferentialAction {
    /// `sql` is the action's name in upper case.
    pub fn parse(sql: &str) -> Self {
        match sql {
            "CASCADE" => Self::Cascade,
            "SET NULL" | "SET DEFAULT" => Self::Reset,
            _ => Self::Reject,
        }
    }
}

/// The foreign keys that reference a table.
#[derive(Clone, Debug, Default)]
pub struct References {
    pub foreign_keys: Vec<ForeignKey>,
    /// False if the catalog may hide foreign keys and triggers from this user.
    pub is_complete: bool,
}

/// A column's name, and its expression if it is generated.
pub(super) type ColumnDefinition = (String, Option<String>);

/// The ordinary columns that the SQL `expression` reads, directly or through generated columns.
pub(super) fn find_input_columns(expression: &str, columns: &[ColumnDefinition]) -> Vec<String> {
    let mut pending_expressions = vec![expression];
    let mut is_read = vec![false; columns.len()];
    while let Some(expression) = pending_expressions.pop() {
        for (index, (name, generated_by)) in columns.iter().enumerate() {
            if !is_read[index] && contains_identifier(expression, name) {
                is_read[index] = true;
                if let Some(generated_by) = generated_by {
                    pending_expressions.push(generated_by);
                }
            }
        }
    }
    let inputs = columns.iter().zip(is_read).filter(|((_, generated_by), is_read)| *is_read && generated_by.is_none());
    inputs.map(|((name, _), _)| name.clone()).collect()
}

/// The tables that store the rows of `name`. `relations` are a schema's tables, and its views with their SQL.
pub(super) fn find_base_tables(name: &str, relations: &[(String, Option<String>)]) -> Vec<String> {
    match relations.iter().find(|(relation, _)| relation == name) {
        Some((_, Some(view))) => find_input_columns(view, relations),
        _ => vec![name.to_owned()],
    }
}

/// May also match inside a string literal or a longer quoted name, which only adds a column to the result.
fn contains_identifier(sql: &str, name: &str) -> bool {
    let sql = sql.to_lowercase().replace("\"\"", "\"").replace("``", "`");
    let name = name.to_lowercase();
    let is_identifier_char = |character: char| character.is_alphanumeric() || character == '_';
    sql.match_indices(&name).any(|(start, _)| {
        !sql[..start].ends_with(is_identifier_char) && !sql[start + name.len()..].starts_with(is_identifier_char)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_foreign_key(name: &str, referenced_table: &str) -> ForeignKey {
        ForeignKey {
            name: name.into(),
            table: TableName::unqualified("employees"),
            columns: Vec::new(),
            referenced_table: TableName::unqualified(referenced_table),
            referenced_columns: Vec::new(),
            on_update: ReferentialAction::Reject,
            on_delete: ReferentialAction::Reject,
            is_deferrable: false,
        }
    }

    #[test]
    fn a_foreign_key_to_another_table_does_not_depend_on_order() {
        let foreign_keys = vec![build_foreign_key("manager", "employees"), build_foreign_key("office", "offices")];
        let constraints = Constraints { foreign_keys, ..Constraints::default() };
        for (name, expected) in [(Some("manager"), true), (Some("office"), false), (None, true)] {
            let violation = Violation::ForeignKey { name: name.map(str::to_owned) };
            assert_eq!(constraints.may_depend_on_order(Some(&violation)), expected, "{name:?}");
        }
        assert!(!constraints.may_depend_on_order(None));
    }

    #[test]
    fn generated_columns_resolve_to_their_inputs() {
        let columns = [("id", None), ("name", None), ("folded", Some("lower(\"Name\")"))]
            .map(|(name, expression)| (name.to_owned(), expression.map(str::to_owned)));
        assert_eq!(find_input_columns("folded || order_id", &columns), ["name"]);
    }
}
