//! An HTTP layer under the S3 client. It bounds the responses that the client buffers, and removes from listings the
//! keys that the client cannot parse, since a single one would fail the whole listing.

use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    ReqwestConnector,
};
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::limits::MAX_HTTP_RESPONSE_BYTES;

#[derive(Debug, thiserror::Error)]
#[error("the response is larger than the limit of {} MiB", MAX_HTTP_RESPONSE_BYTES >> 20)]
pub struct ResponseTooLarge;

#[derive(Debug)]
pub struct FilteringConnector;

impl HttpConnector for FilteringConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(FilteringService(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct FilteringService(HttpClient);

#[async_trait]
impl HttpService for FilteringService {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "list-type=2"));
        let is_download = request.method() == "GET" && !is_listing;
        let (parts, body) = self.0.execute(request).await?.into_parts();
        let is_success = parts.status.is_success();
        if is_download && is_success {
            return Ok(HttpResponse::from_parts(parts, body));
        }
        let mut body = read_bounded_body(body).await?;
        if is_listing && is_success {
            body = filter_listing(&body)?.into_bytes();
        }
        Ok(HttpResponse::from_parts(parts, body.into()))
    }
}

async fn read_bounded_body(body: HttpResponseBody) -> Result<Vec<u8>, HttpError> {
    let mut chunks = body.bytes_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        if bytes.len() + chunk.len() > MAX_HTTP_RESPONSE_BYTES {
            return Err(HttpError::new(HttpErrorKind::Decode, ResponseTooLarge));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// The parts of a ListObjectsV2 response that are used. Subdirectories (`CommonPrefixes`) are not.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListBucketResult {
    #[serde(default)]
    contents: Vec<ListedObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_continuation_token: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedObject {
    key: String,
    size: u64,
    last_modified: String,
    #[serde(rename = "ETag", skip_serializing_if = "Option::is_none")]
    e_tag: Option<String>,
}

fn filter_listing(xml: &[u8]) -> Result<String, HttpError> {
    let mut listing: ListBucketResult =
        quick_xml::de::from_reader(xml).map_err(|error| HttpError::new(HttpErrorKind::Decode, error))?;
    // Parsing strips a leading or trailing slash, which would make a directory marker look like a file.
    listing.contents.retain(|object| Path::parse(&object.key).is_ok_and(|path| path.as_ref() == object.key));
    quick_xml::se::to_string(&listing).map_err(|error| HttpError::new(HttpErrorKind::Decode, error))
}
