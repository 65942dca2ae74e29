//! The types and resolvers. Their doc comments are the API's documentation: each says what the value is, and what
//! null means.
//!
//! - A nullable field that can fail returns `Option<Result<T>>`, so that an error nulls only that field. With
//!   `Result<Option<T>>`, async-graphql nulls the parent.
//! - A resolver that does not await is not `async`, which saves compile time.

mod arguments;
mod data_store;
mod deferred_transfer;
mod definitions;
mod extract;
mod ingest_endpoint;
mod link_storage;
mod next_runs;
mod node;
mod revision;
mod run;
mod table_layout;
mod transfer;
mod transform;
mod viewer;
mod webhook;

use async_graphql::{MergedObject, MergedSubscription, SchemaBuilder};
pub(crate) use definitions::describe_document_types;
pub(super) use transfer::SelectionPlans;

/// The root of all read operations.
#[derive(Default, MergedObject)]
pub(super) struct Query(
    viewer::ViewerQuery,
    node::NodeQuery,
    transfer::TransferQuery,
    transfer::TransferGroupQuery,
    link_storage::LinkStorageQuery,
    data_store::DataStoreQuery,
    extract::ConfigurationQuery,
    extract::ResourceQuery,
    transform::TransformQuery,
    run::RunQuery,
    webhook::WebhookQuery,
    definitions::DefinitionsQuery,
    revision::RevisionQuery,
);

/// The root of all operations that change definitions or records, or start or stop runs.
#[derive(Default, MergedObject)]
pub(super) struct Mutation(
    transfer::TransferMutation,
    transfer::TransferGroupMutation,
    link_storage::LinkStorageMutation,
    data_store::DataStoreMutation,
    extract::ConfigurationMutation,
    extract::ResourceMutation,
    extract::ExtractRunMutation,
    transform::TransformMutation,
    ingest_endpoint::IngestEndpointMutation,
    run::RunMutation,
    webhook::WebhookMutation,
    definitions::DefinitionsMutation,
    revision::RevisionMutation,
);

/// The root of all event streams. They require a WebSocket or server-sent events.
#[derive(Default, MergedSubscription)]
pub(super) struct Subscription(transform::TransformSubscription, run::RunSubscription, revision::RevisionSubscription);

pub(super) type Schema = async_graphql::Schema<Query, Mutation, Subscription>;

pub(super) fn create_schema_builder() -> SchemaBuilder<Query, Mutation, Subscription> {
    // `request` has already checked the depth, with a clearer message.
    Schema::build(Query::default(), Mutation::default(), Subscription::default()).limit_recursive_depth(usize::MAX)
}

/// Returns the schema in the GraphQL schema definition language.
pub(crate) fn export_sdl() -> String {
    create_schema_builder().finish().sdl()
}
