//! A loopback API that answers by a function of the test, and records its requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub struct ReceivedRequest {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub received_at: Instant,
}

impl ReceivedRequest {
    pub fn get_parameter(&self, name: &str) -> Option<String> {
        let query = self.uri.query().unwrap_or_default();
        url::form_urlencoded::parse(query.as_bytes()).into_owned().collect::<HashMap<_, _>>().remove(name)
    }

    /// 0 if the parameter is missing.
    pub fn get_number(&self, name: &str) -> usize {
        self.get_parameter(name).map_or(0, |text| text.parse().unwrap())
    }

    /// Empty if the header is missing.
    pub fn get_header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

type Handler = Box<dyn FnMut(&ReceivedRequest) -> Response + Send>;

struct MockState {
    handler: Handler,
    requests: Vec<ReceivedRequest>,
}

pub struct ApiMock {
    pub url: String,
    state: Arc<Mutex<MockState>>,
    _server: AbortOnDropHandle<()>,
}

impl ApiMock {
    pub async fn start() -> Self {
        let handler: Handler = Box::new(|_| respond_with_status(404));
        let state = Arc::new(Mutex::new(MockState { handler, requests: Vec::new() }));
        let shared_state = state.clone();
        let router = Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let request = ReceivedRequest { uri, headers, body, received_at: Instant::now() };
            let mut state = shared_state.lock();
            let response = (state.handler)(&request);
            state.requests.push(request);
            std::future::ready(response)
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        Self { url, state, _server: AbortOnDropHandle::new(server) }
    }

    /// Also clears the recorded requests.
    pub fn set_handler(&self, handler: impl FnMut(&ReceivedRequest) -> Response + Send + 'static) {
        *self.state.lock() = MockState { handler: Box::new(handler), requests: Vec::new() };
    }

    /// Returns the requests since the last call.
    pub fn take_requests(&self) -> Vec<ReceivedRequest> {
        std::mem::take(&mut self.state.lock().requests)
    }
}

pub fn respond_with_json(json: Value) -> Response {
    axum::Json(json).into_response()
}

pub fn respond_with_status(status: u16) -> Response {
    StatusCode::from_u16(status).unwrap().into_response()
}

pub fn respond_with_header(status: u16, name: &'static str, value: &str) -> Response {
    let mut response = respond_with_status(status);
    response.headers_mut().insert(name, value.parse().unwrap());
    response
}

/// The connection breaks within the body.
pub fn drop_response() -> Response {
    let chunks = [Ok(Bytes::from("[")), Err(std::io::Error::other("dropped"))];
    Body::from_stream(futures::stream::iter(chunks)).into_response()
}
