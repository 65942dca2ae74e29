//! A loopback server that implements the documented API of Dynamics 365 Finance, and fails on request.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use ferryline::connector::Endpoint;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

/// What happens to one enqueue request.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "DropReply says what is dropped")]
pub enum Reply {
    Import,
    /// 429, with these seconds in `Retry-After`. The file is not accepted.
    Throttle(u64),
    /// This status. The file is not accepted.
    Reject(u16),
    /// 401, and all tokens so far are revoked. The file is not accepted.
    ExpireToken,
    /// The file is accepted, and its import fails whole.
    Fail,
    /// The file is accepted, and some of its lines are imported.
    ImportPartially,
    /// The file is accepted, and its message ends in this status, with this status of its execution.
    EndWith(&'static str, &'static str),
    /// The file is accepted, and its import never ends.
    Stall,
    /// The file is imported, and the connection breaks.
    DropReply,
    /// The file is imported, and a gateway answers 504.
    TimeOut,
}

/// A file that was accepted.
#[derive(Clone, Debug)]
pub struct ReceivedMessage {
    pub activity_id: String,
    pub entity: String,
    pub company: Option<String>,
    pub name: String,
    pub body: String,
    pub reply: Reply,
    message_id: String,
    polls: usize,
}

#[derive(Default)]
struct Tenant {
    replies: VecDeque<Reply>,
    tokens: Vec<String>,
    attempts: Vec<Instant>,
    files: Vec<ReceivedMessage>,
}

type SharedTenant = Arc<Mutex<Tenant>>;

pub struct D365Mock {
    address: String,
    tenant: SharedTenant,
    _server: AbortOnDropHandle<()>,
}

impl D365Mock {
    pub const ERROR: &str = "The account 999999 does not exist.";
    const SECRET: &str = "stand-in-secret";

    pub async fn start() -> Self {
        Self::start_on_port(0).await
    }

    pub async fn start_on_port(port: u16) -> Self {
        let tenant = SharedTenant::default();
        let routes = Router::new()
            .route("/token", post(handle_token))
            .route("/api/connector/enqueue/{activity}", post(handle_enqueue))
            .route("/data/DataManagementDefinitionGroups/{action}", post(handle_action))
            .with_state(tenant.clone());
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { address, tenant, _server: AbortOnDropHandle::new(server) }
    }

    /// The URL, options and secrets of a data store that leads here.
    pub fn endpoint(&self) -> Endpoint {
        let options =
            json!({"clientId": "app", "tokenUrl": format!("http://{}/token", self.address), "allowHttp": true});
        Endpoint {
            url: format!("d365://{}", self.address),
            options: options.as_object().unwrap().clone(),
            secrets: [("clientSecret".into(), Self::SECRET.into())].into(),
        }
    }

    /// Sets what happens to the next enqueue requests. Those after them are imported.
    pub fn set_replies(&self, replies: impl IntoIterator<Item = Reply>) {
        self.tenant.lock().replies = replies.into_iter().collect();
    }

    pub fn get_received_messages(&self) -> Vec<ReceivedMessage> {
        self.tenant.lock().files.clone()
    }

    /// The files that were imported whole.
    pub fn get_imported_messages(&self) -> Vec<ReceivedMessage> {
        let is_imported =
            |file: &ReceivedMessage| matches!(file.reply, Reply::Import | Reply::DropReply | Reply::TimeOut);
        self.get_received_messages().into_iter().filter(is_imported).collect()
    }

    /// When each enqueue request came, whatever became of it.
    pub fn get_attempt_times(&self) -> Vec<Instant> {
        self.tenant.lock().attempts.clone()
    }
}

impl Tenant {
    fn is_authorized(&self, headers: &HeaderMap) -> bool {
        self.tokens.iter().any(|token| headers.get("authorization").is_some_and(|it| *it == format!("Bearer {token}")))
    }
}

async fn handle_token(State(tenant): State<SharedTenant>, body: Bytes) -> Response {
    let form: HashMap<_, _> = url::form_urlencoded::parse(&body).into_owned().collect();
    let has_scope = form["scope"].starts_with("http://127.0.0.1:") && form["scope"].ends_with("/.default");
    let given = ["grant_type", "client_id", "client_secret"].map(|name| form[name].as_str());
    if given != ["client_credentials", "app", D365Mock::SECRET] || !has_scope {
        return (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"}))).into_response();
    }
    let token = uuid::Uuid::new_v4().to_string();
    tenant.lock().tokens.push(token.clone());
    Json(json!({"token_type": "Bearer", "expires_in": 3599, "access_token": token})).into_response()
}

async fn handle_enqueue(
    State(tenant): State<SharedTenant>,
    Path(activity_id): Path<String>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: String,
) -> Response {
    let mut tenant = tenant.lock();
    tenant.attempts.push(Instant::now());
    if !tenant.is_authorized(&headers) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let (reply, message_id) = (tenant.replies.pop_front().unwrap_or(Reply::Import), uuid::Uuid::new_v4().to_string());
    let response = match reply {
        Reply::Throttle(seconds) => {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response();
        }
        Reply::Reject(status) => return StatusCode::from_u16(status).unwrap().into_response(),
        Reply::ExpireToken => {
            tenant.tokens.clear();
            return StatusCode::UNAUTHORIZED.into_response();
        }
        Reply::DropReply => {
            Body::from_stream(futures::stream::iter([Err::<Bytes, _>(std::io::Error::other("cut"))])).into_response()
        }
        Reply::TimeOut => StatusCode::GATEWAY_TIMEOUT.into_response(),
        _ => Json(&message_id).into_response(),
    };
    let (entity, company) = (query["entity"].clone(), query.get("company").cloned());
    let name = headers["x-ms-dyn-externalidentifier"].to_str().unwrap().to_owned();
    tenant.files.push(ReceivedMessage { activity_id, entity, company, name, body, reply, message_id, polls: 0 });
    response
}

async fn handle_action(
    State(tenant): State<SharedTenant>,
    Path(action): Path<String>,
    headers: HeaderMap,
    Json(arguments): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let mut tenant = tenant.lock();
    if !tenant.is_authorized(&headers) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let action = action.strip_prefix("Microsoft.Dynamics.DataEntities.").ok_or(StatusCode::NOT_FOUND)?;
    let message_id = match action {
        "GetMessageStatus" => arguments["messageId"].as_str(),
        "GetExecutionIdByMessageId" => arguments["_messageId"].as_str(),
        _ => arguments["executionId"].as_str().and_then(|id| id.strip_prefix("execution-")),
    };
    let file =
        tenant.files.iter_mut().find(|file| Some(&*file.message_id) == message_id).ok_or(StatusCode::BAD_REQUEST)?;
    file.polls += 1;
    let value: String = match (action, file.reply) {
        ("GetMessageStatus", _) if file.polls == 1 => "Enqueued".into(),
        ("GetMessageStatus", Reply::Stall) => "Processing".into(),
        ("GetMessageStatus", Reply::Fail | Reply::ImportPartially) => "ProcessedWithErrors".into(),
        ("GetMessageStatus", Reply::EndWith(status, _)) | ("GetExecutionSummaryStatus", Reply::EndWith(_, status)) => {
            status.into()
        }
        ("GetMessageStatus", _) => "Processed".into(),
        ("GetExecutionIdByMessageId", _) => format!("execution-{}", file.message_id),
        ("GetExecutionErrors", _) => json!([{"ErrorMessage": D365Mock::ERROR}]).to_string(),
        ("GetExecutionSummaryStatus", Reply::Fail) => "Failed".into(),
        ("GetExecutionSummaryStatus", Reply::ImportPartially) => "PartiallySucceeded".into(),
        _ => return Err(StatusCode::NOT_FOUND),
    };
    Ok(Json(json!({ "value": value })))
}
