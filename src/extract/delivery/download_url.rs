//! Signed, expiring URLs of the files that the server keeps. The signature replaces the bearer token.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::auth::SecretKey;
use crate::error::{Error, Result};
use crate::limits::DOWNLOAD_URL_LIFETIME;

const SIGNATURE_PURPOSE: &str = "download";
const ENCODED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The query string of a download URL.
#[derive(Default, Deserialize)]
pub struct DownloadSignature {
    /// A Unix time in seconds.
    expires: i64,
    signature: String,
}

impl DownloadSignature {
    pub fn verify(&self, file_name: &str, key: &SecretKey) -> Result<()> {
        let reason = if !key.verify(SIGNATURE_PURPOSE, &build_signed_message(file_name, self.expires), &self.signature)
        {
            "is not valid"
        } else if self.expires <= chrono::Utc::now().timestamp() {
            "has expired"
        } else {
            return Ok(());
        };
        Err(Error::Forbidden(format!("This download URL {reason}. Query the run's files for a new one.")))
    }
}

/// Returns the path and the query string.
pub fn build_download_url(path: &str, key: &SecretKey) -> String {
    let expires = (chrono::Utc::now() + DOWNLOAD_URL_LIFETIME).timestamp();
    let signature = key.sign(SIGNATURE_PURPOSE, &build_signed_message(path, expires));
    let encoded_parts: Vec<_> = path.split('/').map(encode_file_name).collect();
    format!("/downloads/{}?expires={expires}&signature={signature}", encoded_parts.join("/"))
}

/// Percent-encodes `file_name` for a URL or a header.
pub fn encode_file_name(file_name: &str) -> String {
    utf8_percent_encode(file_name, ENCODED_CHARACTERS).to_string()
}

fn build_signed_message(file_name: &str, expires: i64) -> String {
    format!("{expires} {file_name}")
}
