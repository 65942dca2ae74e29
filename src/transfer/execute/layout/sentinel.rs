//! Cells that hold no value, but the reason why there is none.

use crate::data::Cell;

const ERROR_PREFIX: &[u8] = b"\0failed:";
const PENDING_PREFIX: &[u8] = b"\0pending:";
/// Follows `PENDING_PREFIX`.
const LINK_PREFIX: &[u8] = b"link:";

/// Why a row is rejected.
#[derive(Clone, Debug, PartialEq)]
pub struct RowError {
    /// Quotes no row value, since it may become the run's error.
    pub message: String,
    /// May quote row values, and appears only in the run's data errors.
    pub detail: Option<String>,
}

impl RowError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), detail: None }
    }

    pub fn with_detail(message: impl Into<String>, detail: String) -> Self {
        Self { message: message.into(), detail: Some(detail) }
    }
}

/// The content of a `Cell::Invalid` that the engine makes. Joins pass it on like any cell, and it is never written to
/// the destination. This type alone knows the encoding.
pub struct Sentinel(Vec<u8>);

impl Sentinel {
    /// An invalid cell without an error message.
    pub const UNKNOWN: Cell<'static> = Cell::Invalid(&[]);

    /// The result of a mapping step that failed. `map` rejects the row if a field uses it.
    pub fn from_error(error: &RowError) -> Self {
        let detail = error.detail.as_deref().unwrap_or_default();
        Self([ERROR_PREFIX, error.message.as_bytes(), b"\0", detail.as_bytes()].concat())
    }

    /// A key that the destination has yet to generate. Two pending keys are equal if their `row_id`s are.
    pub fn from_pending_key(row_id: &[u8]) -> Self {
        Self([PENDING_PREFIX, row_id].concat())
    }

    /// A reference to the pending key of another row of the same table, whose encoded source key is `source_key`.
    pub fn from_unresolved_link(source_key: &[u8]) -> Self {
        Self([PENDING_PREFIX, LINK_PREFIX, source_key].concat())
    }

    pub fn as_cell(&self) -> Cell<'_> {
        Cell::Invalid(&self.0)
    }

    /// The inverse of `from_error`.
    pub fn get_error(cell: Cell<'_>) -> Option<RowError> {
        let text = String::from_utf8_lossy(strip_prefix(cell, ERROR_PREFIX)?);
        let (message, detail) = text.split_once('\0')?;
        Some(RowError { message: message.into(), detail: (!detail.is_empty()).then(|| detail.into()) })
    }

    /// Whether `cell` is a pending key or an unresolved link.
    #[inline]
    pub fn is_pending(cell: Cell<'_>) -> bool {
        strip_prefix(cell, PENDING_PREFIX).is_some()
    }

    /// The inverse of `from_unresolved_link`.
    pub fn get_unresolved_link(cell: Cell<'_>) -> Option<&[u8]> {
        strip_prefix(cell, PENDING_PREFIX)?.strip_prefix(LINK_PREFIX)
    }
}

#[inline]
fn strip_prefix<'a>(cell: Cell<'a>, prefix: &[u8]) -> Option<&'a [u8]> {
    if let Cell::Invalid(bytes) = cell { bytes.strip_prefix(prefix) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_round_trips() {
        for error in [RowError::new("Failed."), RowError::with_detail("Failed.", "a\0b".into())] {
            let sentinel = Sentinel::from_error(&error);
            assert!(!Sentinel::is_pending(sentinel.as_cell()));
            assert_eq!(Sentinel::get_error(sentinel.as_cell()), Some(error));
        }
    }

    #[test]
    fn unresolved_link_is_pending_and_keeps_its_source_key() {
        let link = Sentinel::from_unresolved_link(b"key");
        assert!(Sentinel::is_pending(link.as_cell()));
        assert_eq!(Sentinel::get_unresolved_link(link.as_cell()), Some(&b"key"[..]));
        assert_eq!(Sentinel::get_unresolved_link(Sentinel::from_pending_key(b"key").as_cell()), None);
    }

    #[test]
    fn source_values_are_no_sentinels() {
        for cell in [Cell::Invalid(b"0000-00-00"), Cell::Bytes(PENDING_PREFIX), Sentinel::UNKNOWN] {
            assert!(!Sentinel::is_pending(cell));
            assert_eq!(Sentinel::get_error(cell), None);
        }
    }
}
