//! The definition of a webhook, and its catalog queries.

use async_graphql::{Enum, InputObject};
use diesel::prelude::*;
use serde::{Deserialize, Serialize};

use super::event::EventType;
use crate::catalog::schema::webhooks;
use crate::catalog::{Conn, JsonColumn, LenientJsonColumn, LenientParse, Tx, query};
use crate::data::{DateTime, DefinitionKind, fold_case, is_same_name};
use crate::error::{Error, Result};

pub(super) const WEBHOOK_KIND: &str = DefinitionKind::Webhook.get_name();

/// The body of a webhook's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum WebhookFormat {
    /// `{type, timestamp, data}`, as in the Standard Webhooks specification.
    #[default]
    Standard,
    /// `{text}`, for an incoming webhook of Slack.
    Slack,
}

/// The definition of a webhook. `url` and `secret` are stored encrypted, and never returned.
#[derive(Clone, InputObject)]
pub struct WebhookInput {
    /// A unique, case-insensitive name.
    pub name: String,
    /// The `https://` or `http://` URL that events are posted to. Null keeps the stored URL.
    #[graphql(secret)]
    pub url: Option<String>,
    /// The key that signs the requests: `whsec_`, then 24 to 64 random bytes in Base64. The format `STANDARD` requires
    /// one. Null keeps the stored secret.
    #[graphql(secret)]
    pub secret: Option<String>,
    /// The types of event to send. At least one.
    pub events: Vec<EventType>,
    /// Sends only the events of the main transfers, groups, extracts and integration tables with these names, ignoring
    /// case. Null or empty sends those of all.
    pub subjects: Option<Vec<String>>,
    /// The body of the requests. Null is `STANDARD`.
    pub format: Option<WebhookFormat>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WebhookSettings {
    pub events: Vec<EventType>,
    /// Empty for all subjects.
    pub subjects: Vec<String>,
    pub format: WebhookFormat,
}

impl LenientParse for WebhookSettings {
    fn make_placeholder() -> Self {
        Self::default()
    }
}

#[derive(Queryable, Selectable)]
pub struct Webhook {
    pub id: i64,
    pub name: String,
    pub version: i64,
    /// The scheme, host and port of the URL, which are not secret.
    pub origin: String,
    pub settings: LenientJsonColumn<WebhookSettings>,
    pub(super) encrypted_url: String,
    pub(super) encrypted_secret: Option<String>,
    #[diesel(select_expression = webhooks::encrypted_secret.is_not_null())]
    #[diesel(select_expression_type = diesel::dsl::IsNotNull<webhooks::encrypted_secret>)]
    pub has_secret: bool,
    /// Why the last attempt failed.
    pub last_error: Option<String>,
    /// The number of consecutive failed attempts.
    pub(super) failure_count: i32,
}

impl Webhook {
    /// Fails if the stored settings cannot be parsed.
    pub fn require_intact(&self) -> Result<()> {
        self.settings.require_intact(WEBHOOK_KIND, &self.name)
    }

    /// Omits the URL and the secret.
    pub(super) fn to_input(&self) -> WebhookInput {
        let WebhookSettings { events, subjects, format } = self.settings.0.clone();
        WebhookInput {
            name: self.name.clone(),
            url: None,
            secret: None,
            events,
            subjects: (!subjects.is_empty()).then_some(subjects),
            format: (format != WebhookFormat::default()).then_some(format),
        }
    }

    pub(super) fn is_subscribed_to(&self, event_type: EventType) -> bool {
        self.settings.events.contains(&event_type)
    }

    pub(super) fn matches_subject(&self, subject_names: &[String]) -> bool {
        let subjects = &self.settings.subjects;
        subjects.is_empty()
            || subjects.iter().any(|subject| subject_names.iter().any(|name| is_same_name(subject, name)))
    }
}

/// The columns that saving a definition sets.
#[derive(Insertable, AsChangeset)]
#[diesel(table_name = webhooks, treat_none_as_null = true)]
pub(super) struct WebhookRow {
    pub name: String,
    pub version: i64,
    pub origin: String,
    pub settings: JsonColumn<WebhookSettings>,
    pub encrypted_url: String,
    pub encrypted_secret: Option<String>,
}

pub(super) async fn find_webhook(conn: &mut Conn, name: &str) -> Result<Option<Webhook>> {
    let by_name = webhooks::table.filter(webhooks::folded_name.eq(fold_case(name)));
    Ok(query!(conn, by_name.select(Webhook::as_select()) => get_result::<Webhook>).optional()?)
}

pub(super) async fn get_webhook(conn: &mut Conn, name: &str) -> Result<Webhook> {
    find_webhook(conn, name).await?.ok_or_else(|| Error::not_found(WEBHOOK_KIND, name))
}

/// Returns all webhooks in name order, damaged ones included.
pub(super) async fn list_webhooks(conn: &mut Conn) -> Result<Vec<Webhook>> {
    let mut all_webhooks = query!(conn, webhooks::table.select(Webhook::as_select()) => load::<Webhook>)?;
    all_webhooks.sort_by_cached_key(|webhook| fold_case(&webhook.name));
    Ok(all_webhooks)
}

/// Upserts by name. Also ends the backoff, since the change may have corrected its cause.
pub(super) async fn save_webhook(tx: &mut Tx, row: &WebhookRow) -> Result<Webhook> {
    let now = DateTime::now().to_naive();
    let delivery_state =
        (webhooks::last_error.eq(None::<String>), webhooks::failure_count.eq(0), webhooks::next_attempt_at.eq(now));
    let folded_name = webhooks::folded_name.eq(fold_case(&row.name));
    let values = (row, folded_name, webhooks::leased_until.eq(now), delivery_state.clone());
    let insert = diesel::insert_into(webhooks::table).values(values);
    query!(tx, insert.on_conflict(webhooks::folded_name).do_update().set((row, delivery_state)) => execute)?;
    get_webhook(tx, &row.name).await
}

/// Also deletes the webhook's queued messages and alerts.
pub(super) async fn delete_webhook(tx: &mut Tx, id: i64) -> Result<()> {
    query!(tx, diesel::delete(webhooks::table.find(id)) => execute)?;
    Ok(())
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn settings() {
        assert_stored_json::<WebhookSettings>(concat!(
            r#"{"events":["RUN_SUCCEEDED","RUN_FAILED","RUN_RECOVERED","ROWS_REJECTED","SCHEMA_CHANGED","#,
            r#""TICK_SKIPPED"],"subjects":["a"],"format":"SLACK"}"#,
        ));
        assert_stored_json::<WebhookFormat>(r#""STANDARD""#);
    }
}
