use std::sync::Arc;

use async_graphql::{Context, ID, Object};

use crate::auth::Scope;
use crate::data::{DateTime, IdKind};
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::transfer::comments::{self, Comment};

pub struct CommentNode(pub Arc<Comment>);

pub async fn get_readable_comment(ctx: &Context<'_>, id: i64) -> Result<CommentNode> {
    let catalog = &ctx.require_scope(Scope::TransfersRead)?.catalog;
    let comment = comments::find_comment(&mut catalog.get_connection().await?, id).await?;
    comment.map(|comment| CommentNode(Arc::new(comment))).ok_or_else(|| Error::not_found("comment", id))
}

/// A comment on a transfer.
#[Object(name = "Comment")]
impl CommentNode {
    /// The id of the comment.
    fn id(&self) -> ID {
        IdKind::Comment.format_id(self.0.id)
    }

    /// The text of the comment.
    fn comment(&self) -> &str {
        &self.0.comment
    }

    /// The subject of the token that added the comment.
    fn created_by(&self) -> &str {
        &self.0.created_by
    }

    /// When the comment was added.
    fn created_at(&self) -> DateTime {
        self.0.created_at.into()
    }
}
