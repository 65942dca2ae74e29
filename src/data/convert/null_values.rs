//! The option `nullValues`.

use arrayvec::ArrayString;

use crate::limits::MAX_NULL_VALUES_BYTES;

/// Texts that stand for null, each followed by a line feed. They are stored inline, so that options stay `Copy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NullValues(ArrayString<MAX_NULL_VALUES_BYTES>);

impl NullValues {
    /// None if one of `texts` has a line feed, or if they exceed `MAX_NULL_VALUES_BYTES`.
    pub fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let mut lines = ArrayString::new();
        for text in texts {
            if text.contains('\n') {
                return None;
            }
            lines.try_push_str(text.trim()).ok()?;
            lines.try_push('\n').ok()?;
        }
        Some(Self(lines))
    }

    pub fn list_texts(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('\n')
    }
}
