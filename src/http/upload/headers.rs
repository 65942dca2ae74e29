//! The headers and the query string of an upload.

use axum::http::{HeaderMap, HeaderName, header};
use mime::Mime;

use crate::error::{Error, Result};
use crate::format::{self, Compression, Format, FormatOptions};
use crate::http::get_header;

pub(in crate::http) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The message id of the Standard Webhooks specification.
const WEBHOOK_ID: HeaderName = HeaderName::from_static("webhook-id");

/// How a body is decoded.
pub(super) struct Encoding {
    pub media_type: Mime,
    pub format: &'static dyn Format,
    pub compression: Option<Compression>,
}

impl Encoding {
    /// The error is the message for the status 415.
    pub fn from_headers(headers: &HeaderMap) -> Result<Self, String> {
        let media_type = get_header(headers, header::CONTENT_TYPE).and_then(|text| text.parse::<Mime>().ok());
        let format = media_type.as_ref().and_then(find_format);
        let (Some(media_type), Some(format)) = (media_type, format) else {
            return Err(format!("Content-Type must be one of {}.", format::list_upload_media_types().join(", ")));
        };
        let codings: Vec<_> = (headers.get_all(header::CONTENT_ENCODING).iter())
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        let coding = codings.join(", ");
        let compression = Compression::from_content_encoding(&coding);
        if compression.is_none() && !coding.is_empty() && !coding.eq_ignore_ascii_case("identity") {
            return Err(format!("Content-Encoding must be gzip or zstd, not \"{coding}\"."));
        }
        Ok(Self { media_type, format, compression })
    }

    /// The options come from the parameters `charset` and `header` (RFC 4180) of the media type, and then from the
    /// URL's `query`, which overrides them.
    pub fn parse_format_options(&self, query: &str) -> Result<FormatOptions> {
        let mut pairs = Vec::new();
        if let Some(charset) = self.media_type.get_param(mime::CHARSET) {
            pairs.push(("encoding".to_owned(), charset.to_string()));
        }
        if let Some(header) = self.media_type.get_param("header") {
            let has_header = !header.as_str().eq_ignore_ascii_case("absent");
            pairs.push(("header".to_owned(), has_header.to_string()));
        }
        pairs.extend(url::form_urlencoded::parse(query.as_bytes()).into_owned());
        FormatOptions::from_pairs(pairs)
    }
}

/// Senders of webhooks also use types such as `application/cloudevents+json`.
fn find_format(media_type: &Mime) -> Option<&'static dyn Format> {
    let is_json = media_type.suffix().is_some_and(|suffix| suffix == mime::JSON);
    format::find_by_media_type(media_type.essence_str()).or(is_json.then_some(format::JSON_ARRAY))
}

/// The header that identifies an upload among its repeats.
pub(super) struct KeyHeader<'a> {
    pub value: &'a [u8],
    /// A client that reuses an `Idempotency-Key` for other records would lose them. The sender of a webhook may
    /// change the body between attempts, such as to count them.
    pub requires_same_records: bool,
}

pub(super) fn find_key_header(headers: &HeaderMap) -> Result<Option<KeyHeader<'_>>> {
    for (name, requires_same_records) in [(IDEMPOTENCY_KEY, true), (WEBHOOK_ID, false)] {
        let Some(value) = headers.get(&name) else { continue };
        if value.is_empty() {
            return Err(Error::invalid_input(format!("The header {name} must not be empty.")));
        }
        return Ok(Some(KeyHeader { value: value.as_bytes(), requires_same_records }));
    }
    Ok(None)
}
