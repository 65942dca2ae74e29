use async_graphql::{Context, Object, SimpleObject};

use crate::graphql::context::ContextExt;

/// The authenticated caller.
#[derive(SimpleObject)]
struct Viewer {
    /// The user or service that the token was issued to.
    subject: String,
    /// The token's scopes. A write scope implies its read scope, and `admin` implies all scopes.
    scopes: Vec<String>,
}

#[derive(Default)]
pub struct ViewerQuery;

#[Object]
impl ViewerQuery {
    /// The subject and scopes of the request's token.
    fn viewer(&self, ctx: &Context<'_>) -> Viewer {
        Viewer { subject: ctx.caller().subject.clone(), scopes: ctx.caller().scopes.to_names() }
    }
}
