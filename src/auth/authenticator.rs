//! Resolves the `Authorization` header to a caller, and enforces the rate limit.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota};
use parking_lot::RwLock;

use super::caller::Caller;
use super::jwt::JwtVerifier;
use super::tokens;
use crate::catalog::{CacheVersions, Catalog};
use crate::data::DateTime;
use crate::error::{Error, Result};

/// How often an open subscription checks that its token is still valid.
const REVALIDATION_INTERVAL: Duration = Duration::from_millis(500);

/// An authenticated caller, and the catalog's cache versions at the time of authentication.
#[derive(Clone)]
pub struct Authentication {
    pub caller: Arc<Caller>,
    pub cache_versions: CacheVersions,
}

pub struct Authenticator {
    catalog: Catalog,
    jwt_verifier: Option<JwtVerifier>,
    rate_limiter: Option<DefaultKeyedRateLimiter<String>>,
    token_cache: RwLock<TokenCache>,
}

impl Authenticator {
    /// `requests_per_second` applies to each subject. 0 disables the limit.
    pub fn new(catalog: Catalog, jwt_verifier: Option<JwtVerifier>, requests_per_second: u32) -> Self {
        let quota = NonZeroU32::new(requests_per_second).map(Quota::per_second);
        let rate_limiter = quota.map(DefaultKeyedRateLimiter::keyed);
        Self { catalog, jwt_verifier, rate_limiter, token_cache: RwLock::default() }
    }

    /// Authenticates one request by the value of its `Authorization` header, and counts it against the rate limit.
    pub async fn authenticate(&self, authorization: Option<&str>) -> Result<Authentication> {
        let authentication = self.verify_authorization(authorization, Duration::ZERO).await?;
        self.check_rate_limit(&authentication.caller.subject)?;
        Ok(authentication)
    }

    /// Counts one request of `subject` against the rate limit.
    #[allow(clippy::ptr_arg, reason = "the rate limiter takes a reference to its key type")]
    pub fn check_rate_limit(&self, subject: &String) -> Result<()> {
        if let Some(rate_limiter) = &self.rate_limiter
            && let Err(not_until) = rate_limiter.check_key(subject)
        {
            let delay = not_until.wait_time_from(rate_limiter.clock().now());
            return Err(Error::RateLimited { retry_after_seconds: delay.as_secs() + 1 });
        }
        Ok(())
    }

    /// Waits until the token expires or is revoked, and returns the error for the client.
    pub async fn wait_for_token_invalidation(&self, authorization: Option<&str>) -> Error {
        loop {
            tokio::time::sleep(REVALIDATION_INTERVAL).await;
            let result = self.verify_authorization(authorization, REVALIDATION_INTERVAL).await;
            if let Err(error @ Error::Unauthenticated(_)) = result {
                return error;
            }
        }
    }

    /// Frees the rate limiter's entries of subjects without recent requests.
    pub fn prune_rate_limiter(&self) {
        if let Some(rate_limiter) = &self.rate_limiter {
            rate_limiter.retain_recent();
        }
    }

    /// A revocation within the last `max_cache_age` may go unnoticed.
    async fn verify_authorization(
        &self,
        authorization: Option<&str>,
        max_cache_age: Duration,
    ) -> Result<Authentication> {
        let reject = |message: &str| Error::Unauthenticated(message.into());
        let token = match authorization.and_then(|value| value.trim().split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => return Err(reject("Send a token as \"Authorization: Bearer TOKEN\".")),
        };
        let cache_versions = self.catalog.get_cache_versions(max_cache_age).await?;
        let caller = match &self.jwt_verifier {
            Some(verifier) if !token.starts_with(tokens::TOKEN_PREFIX) => Arc::new(verifier.verify_token(token).await?),
            _ => {
                let caller = self.find_stored_caller(token, cache_versions.tokens).await?;
                caller.ok_or_else(|| reject("The token is unknown or revoked."))?
            }
        };
        if caller.expires_at.is_some_and(|expires_at| expires_at <= DateTime::now()) {
            return Err(reject("The token has expired."));
        }
        Ok(Authentication { caller, cache_versions })
    }

    async fn find_stored_caller(&self, token: &str, cache_version: i64) -> Result<Option<Arc<Caller>>> {
        let hash = tokens::hash_token(token);
        if let Some(caller) = self.token_cache.read().get(&hash, cache_version) {
            return Ok(Some(caller));
        }
        let caller = tokens::find_caller(&mut self.catalog.get_connection().await?, &hash).await?.map(Arc::new);
        if let Some(caller) = &caller {
            self.token_cache.write().insert(hash, caller.clone(), cache_version);
        }
        Ok(caller)
    }
}

/// The callers of the tokens that were valid at one cache version. A revocation increments the version.
#[derive(Default)]
struct TokenCache {
    version: i64,
    callers_by_hash: HashMap<String, Arc<Caller>>,
}

impl TokenCache {
    fn get(&self, hash: &str, min_version: i64) -> Option<Arc<Caller>> {
        self.callers_by_hash.get(hash).filter(|_| self.version >= min_version).cloned()
    }

    /// Ignores a caller that was loaded at an older version, since its token may have been revoked since.
    fn insert(&mut self, hash: String, caller: Arc<Caller>, version: i64) {
        if self.version < version {
            *self = Self { version, callers_by_hash: HashMap::default() };
        }
        if self.version == version {
            self.callers_by_hash.insert(hash, caller);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_cache_drops_callers_of_older_versions() {
        let caller = Arc::new(Caller::with_admin_scope("admin"));
        let mut cache = TokenCache::default();
        cache.insert("a".into(), caller.clone(), 1);
        assert!(cache.get("a", 1).is_some());
        assert!(cache.get("a", 2).is_none());

        cache.insert("b".into(), caller.clone(), 2);
        cache.insert("a".into(), caller, 1);
        assert!(cache.get("a", 1).is_none());
        assert!(cache.get("b", 2).is_some());
    }
}
