//! Automatic persisted queries: a client sends the SHA-256 hash of a query, and its text only if the hash is unknown.
//!
//! A hash stands for nothing but its text, which passes every check again each time. So all callers share the cache.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::data::compute_sha256_hex;
use crate::error::{Error, Result};
use crate::limits::{MAX_PERSISTED_QUERY_BYTES, MAX_PERSISTED_QUERY_CACHE_BYTES};

/// The estimated memory of an entry without its query.
const ENTRY_BYTES: usize = 200;

/// In lower-case hexadecimal digits.
pub(in crate::graphql) struct QueryHash(String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Extensions {
    persisted_query: Option<PersistedQuery>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PersistedQuery {
    version: u32,
    sha256_hash: String,
}

impl QueryHash {
    /// Returns the hash in a request's `extensions`, if it has one. It must be the hash of `query`, if that is given.
    pub(super) fn parse(extensions: &RawValue, query: Option<&str>) -> Result<Option<Self>> {
        let reject = |problem: &str| Error::invalid_input(format!("extensions.persistedQuery {problem}."));
        let Extensions { persisted_query } = serde_json::from_str(extensions.get())
            .map_err(|_| reject("must be an object with the number version and the string sha256Hash"))?;
        let Some(PersistedQuery { version, sha256_hash }) = persisted_query else { return Ok(None) };
        if version != 1 {
            return Err(reject(&format!("must have version 1, not {version}")));
        }
        let hash = sha256_hash.to_ascii_lowercase();
        if query.is_some_and(|query| compute_sha256_hex(query.as_bytes()) != hash) {
            return Err(reject("has a sha256Hash that is not the hash of query"));
        }
        Ok(Some(Self(hash)))
    }
}

/// Evicts the queries that were not used while half of its capacity was filled.
#[derive(Default)]
pub(in crate::graphql) struct PersistedQueries(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    recent: HashMap<String, Arc<str>>,
    recent_bytes: usize,
    previous: HashMap<String, Arc<str>>,
}

impl Generations {
    fn insert(&mut self, hash: String, query: Arc<str>) {
        let entry_bytes = ENTRY_BYTES + query.len();
        if self.recent_bytes + entry_bytes > MAX_PERSISTED_QUERY_CACHE_BYTES / 2 {
            self.previous = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        if self.recent.insert(hash, query).is_none() {
            self.recent_bytes += entry_bytes;
        }
    }
}

impl PersistedQueries {
    pub fn find(&self, hash: &QueryHash) -> Option<Arc<str>> {
        let mut generations = self.0.lock();
        if let Some(query) = generations.recent.get(&hash.0) {
            return Some(query.clone());
        }
        let (hash, query) = generations.previous.remove_entry(&hash.0)?;
        generations.insert(hash, query.clone());
        Some(query)
    }

    /// Ignores a query that is too long. Its client then sends the text each time.
    pub fn insert(&self, hash: QueryHash, query: &str) {
        if query.len() <= MAX_PERSISTED_QUERY_BYTES {
            self.0.lock().insert(hash.0, query.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_bounded_and_keeps_the_queries_in_use() {
        let cache = PersistedQueries::default();
        let to_hash = |index: usize| QueryHash(index.to_string());
        let query = "x".repeat(MAX_PERSISTED_QUERY_BYTES);
        let capacity = MAX_PERSISTED_QUERY_CACHE_BYTES / MAX_PERSISTED_QUERY_BYTES;
        for index in 0..3 * capacity {
            cache.insert(to_hash(index), &query);
            assert!(cache.find(&to_hash(0)).is_some());
        }
        assert!(cache.find(&to_hash(1)).is_none());
        let generations = cache.0.lock();
        assert!(generations.recent.len() + generations.previous.len() <= capacity);
    }
}
