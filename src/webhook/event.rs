//! Events, and the messages in which they are sent.

use async_graphql::Enum;
use diesel::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::catalog::schema::webhook_messages;
use crate::data::DateTime;

/// The type of an event that a webhook can subscribe to. Dry runs and transform tests cause no events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum EventType {
    /// `run.succeeded`: a run has succeeded.
    RunSucceeded,
    /// `run.failed`: a run has failed, and no retry follows. A scheduled run that fails as the last one did causes no
    /// new event for a day.
    RunFailed,
    /// `run.recovered`: a run has succeeded after its subject had failed.
    RunRecovered,
    /// `rows.rejected`: a run has succeeded, but rejected some rows.
    RowsRejected,
    /// `schema.changed`: a run has found changes in the schema of its source.
    SchemaChanged,
    /// `tick.skipped`: a schedule has skipped a tick, because an earlier run had not ended. Sent once for that run.
    TickSkipped,
}

impl EventType {
    /// Returns the `type` in a message. The catalog stores it too.
    pub(super) fn get_name(self) -> &'static str {
        match self {
            Self::RunSucceeded => "run.succeeded",
            Self::RunFailed => "run.failed",
            Self::RunRecovered => "run.recovered",
            Self::RowsRejected => "rows.rejected",
            Self::SchemaChanged => "schema.changed",
            Self::TickSkipped => "tick.skipped",
        }
    }
}

/// Receivers are outside the scopes of the API, so an event contains only names, counts, times and fixed text.
pub(super) struct Event {
    pub event_type: EventType,
    /// A webhook with `subjects` receives the event if it lists one of these names.
    pub subject_names: Vec<String>,
    pub data: Value,
    /// Every name in it has passed through `format_slack_name`.
    pub slack_text: String,
}

/// An event in both formats, since a webhook's format may change while the message is queued.
#[derive(Queryable, Selectable, Insertable)]
#[diesel(table_name = webhook_messages)]
pub(super) struct Message {
    /// The header `webhook-id`, which is the same in every attempt.
    pub message_id: String,
    pub body: String,
    pub slack_text: String,
}

impl Message {
    pub fn new(type_name: &str, data: &Value, slack_text: &str) -> Self {
        Self {
            message_id: format!("msg_{}", uuid::Uuid::new_v4().simple()),
            body: json!({ "type": type_name, "timestamp": DateTime::now(), "data": data }).to_string(),
            slack_text: slack_text.into(),
        }
    }
}

/// Returns `name` as a code span, in which Slack interprets no formatting, link or mention.
pub(super) fn format_slack_name(name: &str) -> String {
    let mut span = String::from('`');
    for character in name.chars() {
        match character {
            '&' => span.push_str("&amp;"),
            '<' => span.push_str("&lt;"),
            '>' => span.push_str("&gt;"),
            // Either would end the span, and Slack has no escape for them.
            '`' => span.push('\''),
            _ if character.is_control() => span.push(' '),
            _ => span.push(character),
        }
    }
    span.push('`');
    span
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_code_span() {
        assert_eq!(format_slack_name("<!here> *a*`\n&"), "`&lt;!here&gt; *a*' &amp;`");
    }
}
