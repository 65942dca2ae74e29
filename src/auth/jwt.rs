//! Verifies OAuth access tokens (JWTs) against the issuer's JSON Web Key Set.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;

use super::caller::Caller;
use super::scope::{Scope, Scopes};
use crate::data::DateTime;
use crate::error::{Error, Result};

/// Bounds how long a key that the issuer has withdrawn is still accepted.
const KEY_CACHE_TTL: Duration = Duration::from_secs(300);
/// A token with an unknown key id causes a fetch. This interval keeps callers from flooding the issuer.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Issuer {
    /// The expected `iss` claim.
    pub name: String,
    /// The expected `aud` claim.
    pub audience: String,
    pub jwks_url: url::Url,
    /// The names of the claims that list a token's scopes.
    pub scope_claims: Vec<String>,
}

pub struct JwtVerifier {
    issuer: Issuer,
    http_client: reqwest::Client,
    key_cache: RwLock<Arc<KeyCache>>,
    fetch_lock: tokio::sync::Mutex<()>,
}

impl JwtVerifier {
    pub fn new(issuer: Issuer) -> Result<Self> {
        let http_client = reqwest::Client::builder().timeout(FETCH_TIMEOUT).build().map_err(Error::internal)?;
        Ok(Self { issuer, http_client, key_cache: RwLock::default(), fetch_lock: Default::default() })
    }

    pub(super) async fn verify_token(&self, token: &str) -> Result<Caller> {
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| build_token_error("the value is neither a token of this server nor a JWT"))?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(build_token_error("alg must be a public-key algorithm"));
        }
        let key_id = header.kid.as_deref();
        let keys = self.get_keys(key_id).await;
        let key = keys.find_key(key_id).ok_or_else(|| build_token_error("the issuer does not publish its key"))?;

        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.issuer.name]);
        validation.set_audience(&[&self.issuer.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        validation.validate_nbf = true;
        let claims = jsonwebtoken::decode::<Value>(token, key, &validation).map_err(build_token_error)?.claims;
        let (Some(subject), Some(expiry_seconds)) = (claims["sub"].as_str(), claims["exp"].as_f64()) else {
            return Err(build_token_error("sub must be a string, and exp a number"));
        };
        Ok(Caller {
            subject: subject.into(),
            scopes: parse_scopes(&claims, &self.issuer.scope_claims),
            expires_at: chrono::DateTime::from_timestamp(expiry_seconds as i64, 0).map(DateTime),
        })
    }

    /// Returns the cached keys, after fetching them again if they are stale or lack `key_id`.
    /// If the fetch fails, the previous keys stay in use.
    async fn get_keys(&self, key_id: Option<&str>) -> Arc<KeyCache> {
        let cached = self.key_cache.read().clone();
        let age = cached.fetched_at.map_or(Duration::MAX, |fetched_at| fetched_at.elapsed());
        if age < KEY_CACHE_TTL && cached.find_key(key_id).is_some() {
            return cached;
        }
        let _guard = self.fetch_lock.lock().await;
        // Another request may have fetched the keys while this one waited for the lock.
        if Arc::ptr_eq(&cached, &self.key_cache.read()) {
            tokio::time::sleep(MIN_FETCH_INTERVAL.saturating_sub(age)).await;
            let keys = self.fetch_keys().await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot fetch the issuer's keys");
                cached.keys.clone()
            });
            *self.key_cache.write() = Arc::new(KeyCache { fetched_at: Some(Instant::now()), keys });
        }
        self.key_cache.read().clone()
    }

    async fn fetch_keys(&self) -> reqwest::Result<Vec<PublicKey>> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let response = self.http_client.get(self.issuer.jwks_url.clone()).send().await?.error_for_status()?;
        let key_set: KeySet = response.json().await?;
        let mut keys = Vec::new();
        for json in key_set.keys {
            // Keys are parsed one by one, so that one of an unsupported type does not invalidate the set.
            if let Ok(jwk) = serde_json::from_value::<Jwk>(json)
                && let Ok(key) = DecodingKey::from_jwk(&jwk)
            {
                keys.push(PublicKey { id: jwk.common.key_id, key });
            }
        }
        Ok(keys)
    }
}

#[derive(Clone)]
struct PublicKey {
    id: Option<String>,
    key: DecodingKey,
}

#[derive(Default)]
struct KeyCache {
    /// The time of the last fetch, successful or not.
    fetched_at: Option<Instant>,
    keys: Vec<PublicKey>,
}

impl KeyCache {
    fn find_key(&self, key_id: Option<&str>) -> Option<&DecodingKey> {
        match (key_id, &self.keys[..]) {
            (None, [only]) => Some(&only.key),
            (_, keys) => keys.iter().find(|entry| entry.id.as_deref() == key_id).map(|entry| &entry.key),
        }
    }
}

fn build_token_error(cause: impl Display) -> Error {
    Error::Unauthenticated(format!("The token is not valid: {cause}."))
}

/// Each claim is an array of names or one space-separated string. Unknown names are ignored.
fn parse_scopes(claims: &Value, claim_names: &[String]) -> Scopes {
    claim_names
        .iter()
        .filter_map(|name| find_claim(claims, name))
        .flat_map(|claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice))
        .filter_map(Value::as_str)
        .flat_map(str::split_whitespace)
        .filter_map(|name| Scope::from_str(name, false).ok())
        .collect()
}

/// Returns the claim of exactly this name, such as `https://example.com/roles`, or else the one at this dotted path,
/// such as `realm_access.roles`.
fn find_claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |parent, key| parent.get(key)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scopes_are_parsed_from_strings_arrays_and_nested_claims() {
        let claims = json!({ "scope": "openid tables_read", "realm": { "roles": ["extracts_write"] }, "a.b": "admin" });
        let names = ["scope", "realm.roles", "a.b", "missing"].map(String::from);
        assert_eq!(parse_scopes(&claims, &names).to_names(), ["admin", "extracts_write", "tables_read"]);
    }
}
