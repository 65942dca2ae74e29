use std::borrow::Cow;
use std::fmt;

use crate::data::Value;
use crate::error::{Error, Result};

pub(super) const INVALID_IN_SOURCE: ConversionError =
    ConversionError::new("is not valid for the type of its column in the source");
pub(super) const NOT_A_NUMBER: ConversionError = ConversionError::new("is not a number");
pub(super) const NOT_A_BOOLEAN: ConversionError = ConversionError::new("is not true or false");
pub(super) const TOO_MANY_DECIMAL_PLACES: ConversionError =
    ConversionError::new("has more decimal places than its column keeps");

/// Why a value cannot be converted. It completes the sentence "The value of FIELD ...", and never quotes the value, so
/// it is safe in logs and in the error of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConversionError(Cow<'static, str>);

impl ConversionError {
    pub const fn new(reason: &'static str) -> Self {
        Self(Cow::Borrowed(reason))
    }

    pub fn format_for_field(&self, field: &str) -> String {
        format!("The value of \"{field}\" {self}.")
    }

    #[cold]
    pub fn to_row_error(&self, field: &str) -> Error {
        Error::BadRows { message: self.format_for_field(field), detail: None, violation: None }
    }

    /// Like `to_row_error`, and quotes `value` in the detail.
    #[cold]
    pub fn to_row_error_with_value(&self, field: &str, value: &Value<'_>) -> Error {
        let detail = Some(format!("The value is {value}."));
        Error::BadRows { message: self.format_for_field(field), detail, violation: None }
    }
}

impl From<String> for ConversionError {
    fn from(reason: String) -> Self {
        Self(reason.into())
    }
}

impl fmt::Display for ConversionError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Value<'_> {
    /// Fails with `Error::BadRows` for `Value::Invalid`.
    #[inline(always)]
    pub fn check_valid(&self, field: &str) -> Result<()> {
        match self {
            Self::Invalid(_) => Err(INVALID_IN_SOURCE.to_row_error_with_value(field, self)),
            _ => Ok(()),
        }
    }

    /// Like `check_valid`, and returns the value.
    pub fn require_valid(self, field: &str) -> Result<Self> {
        self.check_valid(field).map(|()| self)
    }
}
