//! Comments on transfers. They are read from the catalog on demand, and are not part of a snapshot.

use chrono::NaiveDateTime;
use diesel::prelude::*;
use foldhash::{HashMap, HashSet};

use crate::catalog::schema::transfer_comments;
use crate::catalog::{Conn, JsonColumn, MAX_ROWS_PER_STATEMENT, Tx, query};
use crate::data::DateTime;
use crate::error::Result;

#[derive(Clone, Debug, Queryable, Insertable)]
#[diesel(table_name = transfer_comments, treat_none_as_default_value = false)]
pub struct Comment {
    #[diesel(skip_insertion)]
    pub id: i64,
    pub transfer_id: i64,
    pub comment: JsonColumn<String>,
    pub created_by: JsonColumn<String>,
    pub created_at: NaiveDateTime,
}

impl Comment {
    /// The catalog assigns the id.
    pub(in crate::transfer) fn new(transfer_id: i64, text: String, created_by: String, created_at: DateTime) -> Self {
        Self {
            id: 0,
            transfer_id,
            comment: JsonColumn(text),
            created_by: JsonColumn(created_by),
            created_at: created_at.to_naive(),
        }
    }
}

pub(super) async fn insert_comment(tx: &mut Tx, comment: Comment) -> Result<Comment> {
    Ok(query!(tx, diesel::insert_into(transfer_comments::table).values(comment) => get_result)?)
}

pub async fn find_comment(conn: &mut Conn, id: i64) -> Result<Option<Comment>> {
    Ok(query!(conn, transfer_comments::table.find(id) => get_result::<Comment>).optional()?)
}

/// The comments of each transfer, oldest first.
pub async fn load_by_transfer(conn: &mut Conn, transfer_ids: &[i64]) -> Result<HashMap<i64, Vec<Comment>>> {
    let mut comments_by_transfer = HashMap::<_, Vec<_>>::default();
    for ids in transfer_ids.chunks(30 * MAX_ROWS_PER_STATEMENT) {
        let rows = transfer_comments::table.filter(transfer_comments::transfer_id.eq_any(ids));
        for comment in query!(conn, rows.order(transfer_comments::id) => load::<Comment>)? {
            comments_by_transfer.entry(comment.transfer_id).or_default().push(comment);
        }
    }
    Ok(comments_by_transfer)
}

/// Skips a comment whose transfer already has the same text by the same author, so that an import is idempotent.
pub(super) async fn insert_missing(tx: &mut Tx, mut comments: Vec<Comment>) -> Result<()> {
    let transfer_ids: Vec<_> = comments.iter().map(|comment| comment.transfer_id).collect();
    let get_key = |comment: &Comment| (comment.transfer_id, comment.comment.0.clone(), comment.created_by.0.clone());
    let existing_keys: HashSet<_> =
        load_by_transfer(tx, &transfer_ids).await?.values().flatten().map(get_key).collect();
    comments.retain(|comment| !existing_keys.contains(&get_key(comment)));
    for chunk in comments.chunks(MAX_ROWS_PER_STATEMENT) {
        query!(tx, diesel::insert_into(transfer_comments::table).values(chunk) => execute)?;
    }
    Ok(())
}
