//! The key of the mask `HASH`.

use aws_lc_rs::hmac;

/// Derived from the server's secret key. Its hashes are stored in destinations, so the derivation must never change.
#[derive(Clone)]
pub struct MaskKey(hmac::Key);

impl MaskKey {
    pub(super) fn derive_from(secret_key: &hmac::Key) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(secret_key, b"mask").as_ref()))
    }

    /// Returns the HMAC-SHA256 of `bytes` in lower-case hex.
    pub fn compute_hash(&self, bytes: &[u8]) -> String {
        hex::encode(hmac::sign(&self.0, bytes))
    }
}
