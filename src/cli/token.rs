//! `ferryline token`.

use clap::Subcommand;

use super::output::write_stdout;
use super::storage::StorageArgs;
use crate::app::StorageConfig;
use crate::auth::{Caller, Scope, tokens};
use crate::catalog::Catalog;
use crate::data::DateTime;
use crate::error::{Error, Result};

#[derive(Subcommand)]
pub(super) enum TokenCommand {
    /// Create a token and print it. The catalog stores only its hash, so it cannot be shown again
    Create {
        /// The user or service that the token is for. Tokens with the same subject share drafts and the rate limit
        #[arg(long, env = "FERRYLINE_SUBJECT", value_name = "NAME")]
        subject: String,
        /// One or more scopes to grant
        #[arg(long = "scope", env = "FERRYLINE_SCOPE", required = true, num_args = 1.., value_delimiter = ',', value_name = "SCOPE")]
        scopes: Vec<Scope>,
        /// The lifetime of the token, such as 90d or 15m. By default it is valid until it is revoked
        #[arg(long, env = "FERRYLINE_EXPIRES_IN", value_name = "TIME")]
        expires_in: Option<humantime::Duration>,
        #[command(flatten)]
        storage: StorageArgs,
    },
    /// List all tokens as tab-separated values
    List {
        #[command(flatten)]
        storage: StorageArgs,
    },
    /// Revoke a token on all nodes, and end its subscriptions
    Revoke {
        /// The id of the token, from `ferryline token list`
        id: i64,
        #[command(flatten)]
        storage: StorageArgs,
    },
}

impl TokenCommand {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Create { subject, scopes, expires_in, storage } => {
                let expires_at = expires_in.map(compute_expiry).transpose()?;
                let caller = Caller { subject, scopes: scopes.into_iter().collect(), expires_at };
                let mut tx = open_catalog(storage).await?.begin().await?;
                let token = tokens::create_token(&mut tx, &caller).await?;
                tx.commit().await?;
                write_stdout(&format!("{token}\n"))
            }
            Self::List { storage } => {
                let mut conn = open_catalog(storage).await?.get_connection().await?;
                let rows: String = tokens::list_tokens(&mut conn).await?.iter().map(format_token_row).collect();
                write_stdout(&format!("ID\tSUBJECT\tSCOPES\tCREATED\tEXPIRES\tSTATE\n{rows}"))
            }
            Self::Revoke { id, storage } => tokens::revoke_token(&open_catalog(storage).await?, id).await,
        }
    }
}

async fn open_catalog(storage: StorageArgs) -> Result<Catalog> {
    StorageConfig::from(storage).open_catalog().await
}

fn compute_expiry(lifetime: humantime::Duration) -> Result<DateTime> {
    let delta = chrono::TimeDelta::from_std(*lifetime).ok();
    let expiry = delta.and_then(|delta| DateTime::now().0.checked_add_signed(delta));
    expiry.map(DateTime).ok_or_else(|| Error::invalid_input(format!("--expires-in is too long: {lifetime}.")))
}

fn format_token_row(token: &tokens::Token) -> String {
    let format_time = |time: chrono::NaiveDateTime| time.format("%Y-%m-%dT%H:%M:%SZ").to_string();
    let state = match token {
        tokens::Token { revoked_at: Some(_), .. } => "revoked",
        tokens::Token { expires_at: Some(expiry), .. } if *expiry <= DateTime::now().to_naive() => "expired",
        _ => "active",
    };
    let scopes = token.scopes.to_names().join(",");
    let created = format_time(token.created_at);
    let expires = token.expires_at.map_or("never".into(), format_time);
    format!("{}\t{}\t{scopes}\t{created}\t{expires}\t{state}\n", token.id, token.subject)
}
