//! The GraphQL API, independent of the transport.
//!
//! A request passes through these modules in order:
//!
//! 1. `request` parses the JSON and the query, and checks them against the limits.
//! 2. `executor` reserves memory for the request, and runs it.
//! 3. `schema` has the types and resolvers. A resolver checks the caller's scope, calls a service and converts the
//!    result. Rules and transactions belong to the services. `memory` and `field_meter` bound the response meanwhile.
//! 4. `response` adds error codes, and serializes the result into a `MessageBuffer`.

mod blocking;
mod buffer;
mod context;
mod executor;
mod field_meter;
mod loaders;
mod local;
mod long_list;
mod memory;
mod paging;
mod request;
mod response;
mod schema;

pub(crate) use buffer::MessageBuffer;
pub(crate) use context::Services;
pub(crate) use executor::{Api, PreparedRequest};
pub(crate) use local::execute_as_admin;
pub(crate) use request::{RawRequest, RequestText};
pub(crate) use response::JsonResponse;
pub(crate) use schema::{describe_document_types, export_sdl};
