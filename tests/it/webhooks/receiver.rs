//! An HTTP server that records the webhook requests that it receives.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Value, json, servers};

/// 32 bytes, whose Base64 has padding and both of its symbols.
pub const SECRET: &str = "whsec_dGVzdCBrZXk+Pj4/Pz8gb2YgdGhpcnR5LXR3byBieXQ=";

/// Reads `[headers, body]` pairs from stdin, and prints the number of those with a valid signature.
const VERIFY_SCRIPT: &str = "import json, sys, standardwebhooks
webhook = standardwebhooks.Webhook(sys.argv[1])
print(len([webhook.verify(body, headers) for headers, body in json.load(sys.stdin)]))";

#[derive(Clone)]
pub struct ReceivedRequest {
    pub headers: BTreeMap<String, String>,
    pub body: String,
    path: String,
    is_accepted: bool,
}

struct ReceiverState {
    requests: Mutex<Vec<ReceivedRequest>>,
    status: AtomicU16,
}

/// Responds with the status of `set_status`, except on these paths:
///
/// - `/hang` never responds.
/// - `/endless` sends the status 200, and a body that never ends.
/// - `/redirect` redirects to `/target`.
/// - `/no-failures` responds to `run.failed` with the status 400.
pub struct Receiver {
    pub origin: String,
    state: Arc<ReceiverState>,
    _task: AbortOnDropHandle<()>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(ReceiverState { requests: Mutex::default(), status: AtomicU16::new(200) });
        let router = Router::new().fallback(handle_request).with_state(state.clone());
        let task = tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        Self { origin, state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn get_url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub fn set_status(&self, status: u16) {
        self.state.status.store(status, Ordering::SeqCst);
    }

    pub fn list_requests(&self, path: &str) -> Vec<ReceivedRequest> {
        self.state.requests.lock().iter().filter(|request| request.path == path).cloned().collect()
    }

    /// Returns an array of the accepted bodies. A message that was sent again counts once, as for any receiver.
    pub fn list_events(&self, path: &str) -> Value {
        let mut message_ids = std::collections::HashSet::new();
        let requests = self.list_requests(path).into_iter();
        requests
            .filter(|request| request.is_accepted && message_ids.insert(request.headers["webhook-id"].clone()))
            .map(|request| serde_json::from_str::<Value>(&request.body).unwrap())
            .collect()
    }

    /// Verifies every request so far with the library of the Standard Webhooks specification.
    pub fn assert_signatures_are_valid(&self) {
        let requests = self.state.requests.lock().clone();
        assert!(!requests.is_empty());
        let pairs: Value = requests.iter().map(|request| json!([request.headers, request.body])).collect();
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(pairs.to_string().as_bytes()).unwrap();
        input.rewind().unwrap();
        let mut command = Command::new(servers::get_required_env("TEST_PYTHON"));
        let output = command.args(["-X", "utf8", "-c", VERIFY_SCRIPT, SECRET]).stdin(input).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), requests.len().to_string(), "{output:?}");
    }
}

async fn handle_request(
    State(state): State<Arc<ReceiverState>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let status = match uri.path() {
        "/no-failures" if body.contains("run.failed") => StatusCode::BAD_REQUEST,
        _ => StatusCode::from_u16(state.status.load(Ordering::SeqCst)).unwrap(),
    };
    let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())).collect();
    let request = ReceivedRequest { headers, body, path: uri.path().into(), is_accepted: status.is_success() };
    state.requests.lock().push(request);
    match uri.path() {
        "/hang" => std::future::pending().await,
        "/endless" => {
            let chunks = futures::stream::repeat_with(|| std::io::Result::Ok(Bytes::from_static(&[b'x'; 4096])));
            Body::from_stream(chunks).into_response()
        }
        "/redirect" => Redirect::temporary("/target").into_response(),
        // Error pages often repeat the path, which is a secret.
        path => (status, path.to_owned()).into_response(),
    }
}
