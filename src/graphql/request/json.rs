//! The JSON envelope of a request: `query`, `operationName`, `variables` and `extensions`.

use std::io::Write;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::persisted::QueryHash;
use crate::error::{Error, Result};
use crate::graphql::blocking::run_cpu_bound;
use crate::graphql::buffer::MessageBuffer;
use crate::graphql::memory::{self, Permit};
use crate::limits::{MAX_BATCH_BYTES, MAX_BATCH_OPERATIONS};

/// A larger request needs the parser permit, and is parsed in `block_in_place`.
const MAX_SMALL_REQUEST_BYTES: usize = 16 << 10;

/// A completely received message. A large one holds the only parser permit, so prepare it or drop it promptly.
pub(crate) struct RequestText {
    json: Bytes,
    parser_permit: Option<Permit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameters<'a> {
    /// A persisted query may have only its hash.
    query: Option<String>,
    operation_name: Option<String>,
    #[serde(borrow)]
    variables: Option<&'a RawValue>,
    /// Only `persistedQuery` is read.
    #[serde(borrow)]
    extensions: Option<&'a RawValue>,
}

impl RequestText {
    pub async fn load(message: MessageBuffer) -> Result<Self> {
        let is_large = message.get_length() > MAX_SMALL_REQUEST_BYTES;
        let parser_permit = if is_large { Some(memory::acquire_parser().await?) } else { None };
        Ok(Self { json: message.into_bytes()?, parser_permit })
    }

    /// For a request that did not arrive as a body. It takes no parser permit.
    pub fn from_json(json: &impl serde::Serialize) -> Result<Self> {
        Ok(Self { json: serde_json::to_vec(json)?.into(), parser_permit: None })
    }

    pub fn json(&self) -> &Bytes {
        &self.json
    }

    pub fn is_batch(&self) -> bool {
        self.json.trim_ascii_start().starts_with(b"[")
    }

    /// Returns the message of each request in a batch.
    pub fn split_batch(self) -> Result<Vec<MessageBuffer>> {
        let reject =
            |limit: String| Error::LimitExceeded(format!("A batch may have at most {limit}. Send smaller batches."));
        if self.json.len() > MAX_BATCH_BYTES {
            return Err(reject(format!("{} MiB", MAX_BATCH_BYTES >> 20)));
        }
        let requests: Vec<&RawValue> = serde_json::from_slice(&self.json).map_err(map_json_error)?;
        if requests.len() > MAX_BATCH_OPERATIONS {
            return Err(reject(format!("{MAX_BATCH_OPERATIONS} operations, not {}", requests.len())));
        }
        if requests.is_empty() {
            return Err(Error::invalid_input("A batch must have at least one operation."));
        }
        let mut messages = Vec::new();
        for request in requests {
            let mut message = MessageBuffer::for_request();
            message.write_all(request.get().as_bytes())?;
            messages.push(message);
        }
        Ok(messages)
    }

    /// Parses the whole message as a request.
    pub fn parse_request(self) -> Result<RawRequest> {
        let json = self.json.clone();
        self.parse_embedded_request(&json)
    }

    /// Parses `json`, a slice of the message, as a request.
    pub fn parse_embedded_request(self, json: &[u8]) -> Result<RawRequest> {
        let is_small = self.parser_permit.is_none();
        let parameters =
            run_cpu_bound(is_small, || serde_json::from_slice::<Parameters<'_>>(json)).map_err(map_json_error)?;
        for (name, json) in [("variables", parameters.variables), ("extensions", parameters.extensions)] {
            if json.is_some_and(|json| !json.get().starts_with('{')) {
                return Err(Error::invalid_input(format!("The request's \"{name}\" must be a JSON object or null.")));
            }
        }
        let query = parameters.query;
        let parse_hash =
            |extensions: &RawValue| run_cpu_bound(is_small, || QueryHash::parse(extensions, query.as_deref()));
        let query_hash = parameters.extensions.map(parse_hash).transpose()?.flatten();
        if query.is_none() && query_hash.is_none() {
            return Err(Error::invalid_input("The request needs \"query\", or the hash of a persisted query."));
        }
        Ok(RawRequest {
            query,
            query_hash,
            operation_name: parameters.operation_name.filter(|name| !name.is_empty()),
            variables: parameters.variables.map_or_else(Bytes::new, |json| self.json.slice_ref(json.get().as_bytes())),
            byte_count: self.json.len(),
            parser_permit: self.parser_permit,
        })
    }
}

/// A request whose query and variables are still text.
pub(crate) struct RawRequest {
    /// None if the client sent only `query_hash`.
    pub(in crate::graphql) query: Option<String>,
    pub(in crate::graphql) query_hash: Option<QueryHash>,
    pub(in crate::graphql) operation_name: Option<String>,
    /// A JSON object, or empty.
    pub(in crate::graphql) variables: Bytes,
    pub(in crate::graphql) byte_count: usize,
    pub(in crate::graphql) parser_permit: Option<Permit>,
}

impl RawRequest {
    /// Counts the text of a persisted query as if the request had contained it.
    pub(in crate::graphql) async fn add_query_bytes(&mut self, byte_count: usize) -> Result<()> {
        self.byte_count += byte_count;
        if self.byte_count > MAX_SMALL_REQUEST_BYTES && self.parser_permit.is_none() {
            self.parser_permit = Some(memory::acquire_parser().await?);
        }
        Ok(())
    }
}

pub(super) fn map_json_error(error: serde_json::Error) -> Error {
    Error::invalid_input(format!("The request is not a GraphQL request in JSON: {error}."))
}
