//! The symmetric signatures of the Standard Webhooks specification.

use std::ops::RangeInclusive;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

use crate::error::{Error, Result};

const SECRET_PREFIX: &str = "whsec_";
const KEY_BYTES: RangeInclusive<usize> = 24..=64;

pub(super) struct SigningKey(hmac::Key);

impl SigningKey {
    /// The error does not quote `secret`.
    pub fn parse(secret: &str) -> Result<Self> {
        let encoded = secret.strip_prefix(SECRET_PREFIX).map(|encoded| encoded.trim_end_matches('='));
        match encoded.and_then(|encoded| STANDARD_NO_PAD.decode(encoded).ok()) {
            Some(bytes) if KEY_BYTES.contains(&bytes.len()) => Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes))),
            _ => Err(Error::invalid_input(format!(
                "secret must be {SECRET_PREFIX} followed by {} to {} bytes in Base64, such as the output of \
                 `openssl rand -base64 32`.",
                KEY_BYTES.start(),
                KEY_BYTES.end()
            ))),
        }
    }

    /// Returns the value of the header `webhook-signature`.
    pub fn sign(&self, message_id: &str, timestamp_seconds: i64, body: &str) -> String {
        let tag = hmac::sign(&self.0, format!("{message_id}.{timestamp_seconds}.{body}").as_bytes());
        format!("v1,{}", STANDARD.encode(tag))
    }
}
