//! Outgoing webhooks, as the Standard Webhooks specification defines them.
//!
//! The transaction that causes an event also queues a message for each subscribed webhook (`outbox`), so an event is
//! neither lost nor sent for something that did not happen. Worker nodes send the queued messages (`delivery`), and
//! delete each when its receiver has accepted it. No run waits for a receiver.
//!
//! To add an event, add a variant of `EventType`, and pass an `Event` to an `Outbox` as `run_events` does.

mod definition;
mod delivery;
mod event;
mod outbox;
mod queue;
mod registry;
mod run_events;
mod sender;
mod signature;

pub(crate) use definition::{Webhook, WebhookFormat, WebhookInput};
pub(crate) use delivery::start_delivery;
pub(crate) use event::EventType;
pub(crate) use registry::Webhooks;
pub(crate) use run_events::RunEventRecorder;
