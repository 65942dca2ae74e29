//! Bearer tokens that the server issues. The catalog stores only their hashes.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::NaiveDateTime;
use diesel::prelude::*;

use super::caller::Caller;
use super::scope::Scopes;
use super::secret_key::write_private_file;
use crate::catalog::schema::tokens;
use crate::catalog::{CacheKind, Catalog, Conn, JsonColumn, Tx, query, settings};
use crate::data::{DateTime, compute_sha256_hex};
use crate::error::{Error, Problems, Result};

/// Distinguishes the server's tokens from JWTs.
pub(super) const TOKEN_PREFIX: &str = "fl_";
/// The catalog setting that exists once the initial admin token has been created.
const ADMIN_TOKEN_SETTING: &str = "admin_token_made";

#[derive(Queryable, Selectable)]
pub struct Token {
    pub id: i64,
    pub subject: String,
    pub scopes: JsonColumn<Scopes>,
    pub created_at: NaiveDateTime,
    pub expires_at: Option<NaiveDateTime>,
    pub revoked_at: Option<NaiveDateTime>,
}

pub(super) fn hash_token(token: &str) -> String {
    compute_sha256_hex(token.as_bytes())
}

/// Returns the token's text, which cannot be retrieved later.
pub async fn create_token(tx: &mut Tx, caller: &Caller) -> Result<String> {
    let mut problems = Problems::default();
    problems.validate_name("subject", &caller.subject);
    problems.into_result()?;
    let token = format!("{TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
    let row = (
        tokens::hash.eq(hash_token(&token)),
        tokens::subject.eq(&caller.subject),
        tokens::scopes.eq(JsonColumn(caller.scopes.clone())),
        tokens::created_at.eq(DateTime::now().to_naive()),
        tokens::expires_at.eq(caller.expires_at.map(DateTime::to_naive)),
    );
    query!(tx, diesel::insert_into(tokens::table).values(row) => execute)?;
    Ok(token)
}

/// Creates an admin token and writes it to `token_file`, unless that was already done for this catalog.
pub async fn create_initial_admin_token(catalog: &Catalog, token_file: &Path) -> Result<()> {
    let mut tx = catalog.begin().await?;
    tx.lock(ADMIN_TOKEN_SETTING).await?;
    if settings::get(&mut tx, ADMIN_TOKEN_SETTING).await?.is_some() {
        return Ok(());
    }
    let token = create_token(&mut tx, &Caller::with_admin_scope("admin")).await?;
    settings::set(&mut tx, ADMIN_TOKEN_SETTING, "true").await?;
    write_private_file(token_file, &format!("{token}\n"))?;
    tx.commit().await
}

/// Includes revoked and expired tokens.
pub async fn list_tokens(conn: &mut Conn) -> Result<Vec<Token>> {
    Ok(query!(conn, tokens::table.order(tokens::id).select(Token::as_select()) => load)?)
}

pub async fn revoke_token(catalog: &Catalog, id: i64) -> Result<()> {
    let mut tx = catalog.begin().await?;
    tx.increment_cache_version(CacheKind::Tokens).await?;
    let unrevoked = tokens::table.find(id).filter(tokens::revoked_at.is_null());
    let revoked_at = tokens::revoked_at.eq(DateTime::now().to_naive());
    if query!(tx, diesel::update(unrevoked).set(revoked_at) => execute)? == 0 {
        return Err(Error::NotFound(format!("There is no token {id} to revoke. See `ferryline token list`.")));
    }
    tx.commit().await
}

/// Returns None if the token is unknown or revoked. Does not check its expiry.
pub(super) async fn find_caller(conn: &mut Conn, token_hash: &str) -> Result<Option<Caller>> {
    let unrevoked = tokens::table.filter(tokens::hash.eq(token_hash)).filter(tokens::revoked_at.is_null());
    let token = query!(conn, unrevoked.select(Token::as_select()) => get_result::<Token>).optional()?;
    Ok(token.map(|token| Caller {
        subject: token.subject,
        scopes: token.scopes.0,
        expires_at: token.expires_at.map(Into::into),
    }))
}
