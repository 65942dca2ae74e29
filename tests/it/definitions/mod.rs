//! Operations across the kinds of definition: `apply` with its files and `--prune`, revisions, and their events.

mod apply;
mod revisions;

use crate::support::*;

const WEBHOOK_SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

async fn export_definitions(client: &Client) -> Value {
    client.execute("{ exportDefinitions }", json!({})).await
}

/// Executes the mutation fields in `fields`, and returns the value of the first.
async fn mutate(client: &Client, fields: &str) -> Value {
    client.execute(&format!("mutation {{ {fields} }}"), json!({})).await
}

/// Returns the revisions that `client` may read, newest first. `filter` has further arguments of `revisions`.
async fn list_revisions(client: &Client, filter: &str) -> Value {
    let fields = "id kind name version change isDraft definition changes { field before after } createdBy createdAt";
    let query = format!("{{ revisions(first: 1000 {filter}) {{ totalCount nodes {{ {fields} }} }} }}");
    let page = client.execute(&query, json!({})).await;
    assert_eq!(page["totalCount"], page["nodes"].as_array().unwrap().len());
    page["nodes"].clone()
}
