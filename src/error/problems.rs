//! Validation errors, collected so that a caller receives all of them in one response.

use std::fmt::{self, Display};

use async_graphql::SimpleObject;
use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::limits::MAX_NAME_CHARS;

/// One validation error in an input or a definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject)]
pub struct Problem {
    /// The path of the invalid field, such as `fieldMappings[2].source`. Null if the error is not specific to a field.
    pub field: Option<String>,
    /// What is wrong, and how to correct it.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn add(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.0.push(Problem { field: Some(field.into()), message: message.into() });
    }

    pub fn require_non_blank(&mut self, field: impl Into<String>, text: &str) {
        if text.trim().is_empty() {
            self.add(field, "The value must not be blank.");
        }
    }

    /// Validates the name or code of a definition, which is stored in a catalog column and shown in lists.
    pub fn validate_name(&mut self, field: impl Into<String>, name: &str) {
        let char_count = name.chars().count();
        if char_count > MAX_NAME_CHARS {
            self.add(field, format!("A name may have at most {MAX_NAME_CHARS} characters, not {char_count}."));
        } else if name.chars().any(char::is_control) {
            self.add(field, "A name must not contain control characters.");
        } else {
            self.require_non_blank(field, name);
        }
    }

    /// Adds the problems of the nested input at `path`, and prefixes their field paths with `path`.
    pub fn add_nested(&mut self, path: &str, nested: Problems) {
        for Problem { field, message } in nested.0 {
            let field = match field {
                Some(field) if path.is_empty() || field.starts_with('[') => format!("{path}{field}"),
                Some(field) => format!("{path}.{field}"),
                None => path.to_owned(),
            };
            self.add(field, message);
        }
    }

    /// Returns the value of `result`. If it is an error that a change of the input at `path` can correct, adds it as
    /// a problem and returns None. Any other error, such as an outage, is returned.
    pub fn collect_errors<T>(&mut self, path: &str, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) => self.add_error(path, error).map(|()| None),
        }
    }

    fn add_error(&mut self, path: &str, error: Error) -> Result<()> {
        match error {
            Error::InvalidInput(nested) => self.add_nested(path, nested),
            Error::NotFound(_) | Error::Denied(_) | Error::Failed(_) => self.add(path, error.to_string()),
            other => return Err(other),
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_result(self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(Error::InvalidInput(self)) }
    }
}

impl Display for Problems {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Problem { field, message }) in self.0.iter().enumerate() {
            let separator = if index == 0 { "" } else { " " };
            match field {
                Some(field) => write!(formatter, "{separator}{field}: {message}")?,
                None => write!(formatter, "{separator}{message}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn correctable_errors_are_collected_below_their_path_and_outages_are_returned() {
        let mut problems = Problems::default();
        for error in [Error::invalid_field("[0]", "A."), Error::invalid_field("name", "B."), Error::denied("C.")] {
            assert_eq!(problems.collect_errors::<()>("items", Err(error)).unwrap(), None);
        }
        assert!(problems.collect_errors::<()>("items", Err(Error::unavailable("D."))).unwrap_err().is_retryable());
        assert_eq!(problems.to_string(), "items[0]: A. items.name: B. items: C.");
    }
}
