//! Parses and caches the text of a query, and adds the validation that async-graphql lacks.

use std::cell::RefCell;
use std::sync::Arc;

use async_graphql::parser::types::{ExecutableDocument, OperationDefinition, Selection};
use async_graphql::{ServerError, Value, Variables, parser};
use foldhash::HashMap;

use super::analysis::Analysis;
use super::size_limits;
use crate::error::{Error, Problems, Result};
use crate::graphql::response::to_server_error;

const MAX_CACHED_QUERIES: usize = 128;
const MAX_CACHED_QUERY_BYTES: usize = 8 << 10;
const MAX_CACHED_QUERY_TOKENS: usize = 500;

thread_local! {
    /// Clients repeat a few queries, and parsing is half the time of a small one. The cache is per thread because each
    /// field of a response clones the `Arc` of its name in the query, and threads would contend for those counters.
    static QUERY_CACHE: RefCell<HashMap<String, Arc<ParsedQuery>>> = RefCell::default();
}

pub struct ParsedQuery {
    pub document: ExecutableDocument,
    pub token_count: usize,
    pub analysis: Analysis,
}

impl ParsedQuery {
    pub fn parse(text: &str) -> Result<Arc<Self>, ServerError> {
        let is_cacheable = text.len() <= MAX_CACHED_QUERY_BYTES;
        if is_cacheable && let Some(query) = QUERY_CACHE.with_borrow(|cache| cache.get(text).cloned()) {
            return Ok(query);
        }
        let token_count = size_limits::count_tokens(text).map_err(to_server_error)?;
        let document = parser::parse_query(text).map_err(|error| match error {
            parser::Error::RecursionLimitExceeded => to_server_error(size_limits::make_depth_error()),
            error => error.into(),
        })?;
        size_limits::check_expanded_size(&document).map_err(to_server_error)?;
        let analysis = Analysis::new(&document).map_err(to_server_error)?;
        let query = Arc::new(Self { document, token_count, analysis });
        if is_cacheable && token_count <= MAX_CACHED_QUERY_TOKENS {
            QUERY_CACHE.with_borrow_mut(|cache| {
                if cache.len() >= MAX_CACHED_QUERIES {
                    cache.clear();
                }
                cache.insert(text.to_owned(), query.clone());
            });
        }
        Ok(query)
    }

    /// Returns the operation named `name`, or the only operation if `name` is None.
    pub fn find_operation(&self, name: Option<&str>) -> Option<&OperationDefinition> {
        let mut matches = self.document.operations.iter().filter(|(operation_name, _)| {
            name.is_none() || operation_name.map(|operation_name| operation_name.as_str()) == name
        });
        match (matches.next(), matches.next()) {
            (Some((_, operation)), None) => Some(&operation.node),
            _ => None,
        }
    }
}

/// Required by the specification. async-graphql would open a stream for each alias, and none for a fragment.
pub fn require_one_root_field(subscription: &OperationDefinition) -> Result<()> {
    match &subscription.selection_set.node.items[..] {
        [selection] if matches!(selection.node, Selection::Field(_)) => Ok(()),
        _ => Err(Error::invalid_input("A subscription must select exactly one root field, outside any fragment.")),
    }
}

/// async-graphql evaluates `@skip` and `@include` without the default values of variables.
pub fn add_boolean_defaults(operation: &OperationDefinition, values: &mut Variables) {
    for variable in operation.variable_definitions.iter().map(|variable| &variable.node) {
        if let Some(default @ Value::Boolean(_)) = variable.default_value.as_ref().map(|value| &value.node) {
            values.entry(variable.name.node.clone()).or_insert_with(|| default.clone());
        }
    }
}

/// Rejects a missing non-null variable. async-graphql detects it only at the field that uses it, when the preceding
/// mutations have already run.
pub fn require_variables(operation: &OperationDefinition, values: &Variables) -> Result<()> {
    let mut problems = Problems::default();
    for variable in operation.variable_definitions.iter().map(|variable| &variable.node) {
        let default = variable.default_value.as_ref().map(|value| &value.node);
        let value = values.get(&variable.name.node).or(default);
        if !variable.var_type.node.nullable && value.is_none_or(|value| *value == Value::Null) {
            let message = format!("The variable requires a value of type {}.", variable.var_type);
            problems.add(format!("${}", variable.name), message);
        }
    }
    problems.into_result()
}
