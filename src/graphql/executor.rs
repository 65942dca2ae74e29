//! Prepares and executes requests.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_graphql::parser::types::OperationType;
use async_graphql::{Request, Response, Variables};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use tracing::Instrument;

use super::blocking::run_cpu_bound;
use super::buffer::MessageBuffer;
use super::context::{RequestState, Services};
use super::field_meter::FieldMeterFactory;
use super::memory::{self, FIELD_FUTURE_BYTES, Permit};
use super::request::{
    MeasuredVariables, ParsedQuery, PersistedQueries, RawRequest, add_boolean_defaults, require_one_root_field,
    require_variables,
};
use super::response::JsonResponse;
use super::schema::{Schema, create_schema_builder};
use crate::auth::Authentication;
use crate::error::{Error, Result};

/// The estimated memory of each token of a query.
const TOKEN_BYTES: usize = 300;
/// The estimated memory of each argument value, with the copies that validation and coercion make.
const VALUE_BYTES: usize = 300;
/// The estimated memory of a subscription's tasks and futures.
const SUBSCRIPTION_BYTES: usize = 12 << 10;
/// A larger response is serialized with `block_in_place`.
const MAX_INLINE_RESPONSE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Api {
    unmetered_schema: Schema,
    /// The same schema with the `FieldMeter` extension.
    metered_schema: Schema,
    services: Arc<Services>,
    persisted_queries: Arc<PersistedQueries>,
}

/// A request that has been parsed, is within the limits, and has its memory reserved.
pub(crate) struct PreparedRequest {
    query: Arc<ParsedQuery>,
    operation_name: Option<String>,
    variables: Variables,
    state: Arc<RequestState>,
    /// None if the request is small.
    memory_permit: Option<Permit>,
    /// None if the request does not select exactly one operation, which execution reports.
    pub operation_type: Option<OperationType>,
}

impl PreparedRequest {
    fn build_request(&self, variables: Variables, is_metered: bool) -> Request {
        let meter = &self.state.meter;
        meter.measures_all_fields.store(is_metered, Ordering::Relaxed);
        meter.is_mutation.store(self.operation_type == Some(OperationType::Mutation), Ordering::Relaxed);
        let mut request = Request::new("").variables(variables).data(self.state.clone());
        request.operation_name = self.operation_name.clone();
        request.set_parsed_query(self.query.document.clone());
        request
    }
}

impl Api {
    pub fn new(services: Services) -> Self {
        Self {
            unmetered_schema: create_schema_builder().finish(),
            metered_schema: create_schema_builder().extension(FieldMeterFactory).finish(),
            services: Arc::new(services),
            persisted_queries: Arc::default(),
        }
    }

    pub fn services(&self) -> &Services {
        &self.services
    }

    /// Parses `request`, and waits until the memory that it needs is available. The error is the response to send.
    pub async fn prepare_request(
        &self,
        mut request: RawRequest,
        authentication: Authentication,
    ) -> Result<PreparedRequest, JsonResponse> {
        let mut persisted_text = None;
        if request.query.is_none() {
            let text = request.query_hash.take().and_then(|hash| self.persisted_queries.find(&hash));
            let text = text.ok_or_else(JsonResponse::for_unknown_persisted_query)?;
            request.add_query_bytes(text.len()).await.map_err(JsonResponse::from_error)?;
            persisted_text = Some(text);
        }
        let text = request.query.as_deref().or(persisted_text.as_deref()).unwrap_or_default();
        let is_small = request.parser_permit.is_none();
        let query = run_cpu_bound(is_small, || ParsedQuery::parse(text)).map_err(JsonResponse::from_server_error)?;
        if let Some(hash) = request.query_hash.take() {
            self.persisted_queries.insert(hash, text);
        }
        self.prepare_variables(request, query, authentication).await.map_err(JsonResponse::from_error)
    }

    async fn prepare_variables(
        &self,
        request: RawRequest,
        query: Arc<ParsedQuery>,
        authentication: Authentication,
    ) -> Result<PreparedRequest> {
        let RawRequest { operation_name, variables: variables_json, byte_count, parser_permit, .. } = request;
        let is_small = parser_permit.is_none();
        let operation = query.find_operation(operation_name.as_deref());
        let operation_type = operation.map(|operation| operation.ty);

        let measured = run_cpu_bound(is_small, || MeasuredVariables::new(&variables_json, &query.analysis))?;
        let memory_bytes = 2 * (byte_count + measured.size.byte_count)
            + measured.size.value_count * VALUE_BYTES
            + query.token_count * TOKEN_BYTES;
        let memory_permit = match operation {
            Some(subscription) if subscription.ty == OperationType::Subscription => {
                require_one_root_field(subscription)?;
                Some(memory::reserve_subscription(SUBSCRIPTION_BYTES + memory_bytes)?)
            }
            _ => {
                // async-graphql creates all futures of a selection set before the meter sees any of them.
                let future_bytes = query.analysis.repeated_field_count * FIELD_FUTURE_BYTES;
                memory::reserve_request(memory_bytes + future_bytes).await?
            }
        };
        drop(parser_permit);

        let mut variables = run_cpu_bound(is_small, || measured.into_values())?;
        if let Some(operation) = operation {
            require_variables(operation, &variables)?;
            add_boolean_defaults(operation, &mut variables);
        }
        let is_query = operation_type == Some(OperationType::Query);
        let transfers_version = is_query.then_some(authentication.cache_versions.transfers);
        let state = Arc::new(RequestState::new(self.services.clone(), authentication.caller, transfers_version));
        Ok(PreparedRequest { query, operation_name, variables, state, memory_permit, operation_type })
    }

    /// Executes a query or a mutation, and writes its response to `buffer`.
    pub async fn execute(&self, prepared: PreparedRequest, buffer: MessageBuffer) -> JsonResponse {
        if prepared.operation_type != Some(OperationType::Mutation) {
            return self.execute_on_current_task(prepared, buffer).await;
        }
        // A mutation has its own task, so that it completes even if its client disconnects.
        let api = self.clone();
        let mutation = async move { api.execute_on_current_task(prepared, buffer).await };
        tokio::spawn(mutation.in_current_span()).await.unwrap_or_else(|panic| JsonResponse::from_error(panic.into()))
    }

    async fn execute_on_current_task(&self, mut prepared: PreparedRequest, buffer: MessageBuffer) -> JsonResponse {
        let state = prepared.state.clone();
        let is_small = prepared.memory_permit.is_none();
        let is_query = prepared.operation_type == Some(OperationType::Query);
        if is_small && is_query && !prepared.query.analysis.needs_field_meter {
            let request = prepared.build_request(prepared.variables.clone(), false);
            let response = resolve_request(&self.unmetered_schema, request, &state, is_small).await;
            // Only the extension can wait for memory. A query has no side effects, so it can restart with it.
            if !matches!(state.meter.get_failure(), Some(Error::Unavailable(_))) {
                return finish_response(response, &state, buffer);
            }
            drop(response);
            state.meter.reset();
        }
        let variables = std::mem::take(&mut prepared.variables);
        let request = prepared.build_request(variables, true);
        let response = resolve_request(&self.metered_schema, request, &state, is_small).await;
        let response = finish_response(response, &state, buffer);
        memory::purge_allocator(prepared.memory_permit.as_ref().map_or(0, Permit::num_permits));
        response
    }

    /// Executes an operation of any type. A query or a mutation yields one response.
    pub fn execute_stream(&self, mut prepared: PreparedRequest) -> BoxStream<'static, JsonResponse> {
        if prepared.operation_type != Some(OperationType::Subscription) {
            let api = self.clone();
            return stream::once(async move { api.execute(prepared, MessageBuffer::for_stream()).await }).boxed();
        }
        let variables = std::mem::take(&mut prepared.variables);
        let responses = self.metered_schema.execute_stream(prepared.build_request(variables, true));
        let PreparedRequest { state, memory_permit, .. } = prepared;
        let serialize = move |response| {
            // Captured, so that the permit is released when the stream is dropped.
            let _permit = &memory_permit;
            finish_response(response, &state, MessageBuffer::for_stream())
        };
        responses.map(serialize).boxed()
    }
}

/// Runs the resolvers. With large arguments or many aliases one poll can take long, so unless `is_small`, each poll
/// runs in `block_in_place`. The future is boxed so that the compiler proves the resolvers `Send` only once.
fn resolve_request<'a>(
    schema: &'a Schema,
    request: Request,
    state: &'a RequestState,
    is_small: bool,
) -> BoxFuture<'a, Response> {
    Box::pin(async move {
        // Unconstrained, since tokio's cooperative yield in a long list would split the loader's batch.
        let mut execution = std::pin::pin!(tokio::task::unconstrained(schema.execute(request)));
        std::future::poll_fn(|cx| {
            state.is_resolving.store(true, Ordering::Relaxed);
            let poll = run_cpu_bound(is_small, || execution.as_mut().poll(cx));
            state.is_resolving.store(false, Ordering::Relaxed);
            poll
        })
        .await
    })
}

/// Serializes `response`, and then releases its memory.
fn finish_response(mut response: Response, state: &RequestState, buffer: MessageBuffer) -> JsonResponse {
    let warnings = std::mem::take(&mut *state.warnings.lock());
    if !warnings.is_empty() {
        response.extensions.insert("warnings".into(), warnings.into());
    }
    let meter = &state.meter;
    let serialized = run_cpu_bound(meter.get_used_bytes() <= MAX_INLINE_RESPONSE_BYTES, || {
        let Some(error) = meter.get_failure() else { return JsonResponse::new(response, buffer) };
        drop(response);
        if meter.is_mutation.load(Ordering::Relaxed) {
            JsonResponse::from_oversized_mutation(&error)
        } else {
            JsonResponse::from_error(error)
        }
    });
    memory::purge_allocator(meter.get_used_bytes());
    meter.reset();
    serialized
}
