//! Enqueues files for a recurring import job.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use uuid::Uuid;

use super::session::Session;
use super::settings::Settings;
use super::status::{self, ImportOutcome};
use crate::connector::Endpoint;
use crate::connector::http_client::{Request, RequestError};
use crate::error::{Error, Result};

const HEADER_ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone)]
pub struct D365 {
    session: Arc<Session>,
}

pub struct Upload<'a> {
    /// The id of the recurring data job, a GUID.
    pub activity_id: &'a str,
    pub entity: &'a str,
    pub company: Option<&'a str>,
    /// Sent as the message's external identifier, by which users can find it in D365.
    pub file_name: &'a str,
    pub body: Bytes,
}

#[derive(Debug)]
pub enum EnqueueOutcome {
    Accepted {
        message_id: String,
    },
    /// D365 certainly does not have the file, so it is safe to send again.
    NotSent(Error),
    /// D365 may have the file. Only a user who looks there can find out.
    Unknown(Error),
}

impl D365 {
    /// For `d365://host`. It does not connect.
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self { session: Arc::new(Session::new(Settings::new(endpoint)?)) })
    }

    /// Requests an access token.
    pub async fn sign_in(&self) -> Result<()> {
        self.session.sign_in().await
    }

    /// Retries while it is throttled. If the future is dropped, the outcome is unknown.
    pub async fn enqueue(&self, upload: &Upload<'_>) -> EnqueueOutcome {
        let request = match self.build_enqueue_request(upload) {
            Ok(request) => request,
            Err(error) => return EnqueueOutcome::NotSent(error),
        };
        match self.session.send(&request).await.map(|body| parse_message_id(&body)) {
            Ok(Some(message_id)) => EnqueueOutcome::Accepted { message_id },
            Ok(None) => EnqueueOutcome::Unknown(Error::failed("D365 answered without a message id.")),
            Err(RequestError::NoEffect(error)) => EnqueueOutcome::NotSent(error),
            Err(RequestError::UnknownEffect(error)) => EnqueueOutcome::Unknown(error),
        }
    }

    fn build_enqueue_request(&self, upload: &Upload<'_>) -> Result<Request> {
        let path = build_enqueue_path(upload)?;
        let external_id = utf8_percent_encode(upload.file_name, HEADER_ESCAPES).to_string();
        let request = self.session.build_request(&path, "application/octet-stream", upload.body.clone())?;
        request.with_header("x-ms-dyn-externalidentifier", &external_id)
    }

    /// Polls until the import has ended or `timeout` has passed. It is always safe to call again.
    pub async fn wait_for_import(&self, message_id: &str, timeout: Duration) -> ImportOutcome {
        status::wait_for_import(&self.session, message_id, timeout).await
    }
}

fn build_enqueue_path(upload: &Upload<'_>) -> Result<String> {
    let Upload { activity_id, entity, company, .. } = upload;
    let is_guid_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"{-}".contains(&byte);
    if activity_id.is_empty() || !activity_id.bytes().all(is_guid_byte) {
        return Err(Error::failed("The recurring integration's id must be a GUID."));
    }
    let entity = utf8_percent_encode(entity, NON_ALPHANUMERIC);
    let mut path = format!("/api/connector/enqueue/{activity_id}?entity={entity}");
    if let Some(company) = company {
        path += &format!("&company={}", utf8_percent_encode(company, NON_ALPHANUMERIC));
    }
    Ok(path)
}

/// The response is a GUID, bare or as a JSON string.
fn parse_message_id(body: &[u8]) -> Option<String> {
    let id = Uuid::try_parse(str::from_utf8(body).ok()?.trim().trim_matches('"')).ok()?;
    (!id.is_nil()).then(|| id.to_string())
}
