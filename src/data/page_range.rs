//! Keyset paging in both directions.

/// The rows of a sorted list that one page needs. `K` is the sort key, which is unique in the list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PageRange<K> {
    /// Only rows that follow this key in the list.
    pub after: Option<K>,
    /// Only rows that precede this key in the list.
    pub before: Option<K>,
    /// If true, the rows are taken from the end of the range, and are returned in reverse order.
    pub is_backward: bool,
    /// The maximum number of rows.
    pub limit: usize,
}

impl<K> PageRange<K> {
    /// The first `limit` rows that follow `after`.
    pub fn forward(after: Option<K>, limit: usize) -> Self {
        Self { after, before: None, is_backward: false, limit }
    }

    /// Returns the range that selects the same rows, in the same order, from the reversed list.
    pub fn reverse(self) -> Self {
        Self { after: self.before, before: self.after, is_backward: !self.is_backward, limit: self.limit }
    }

    pub fn map_keys<T>(self, convert: impl Fn(K) -> T) -> PageRange<T> {
        let Self { after, before, is_backward, limit } = self;
        PageRange { after: after.map(&convert), before: before.map(&convert), is_backward, limit }
    }
}
