//! Imports files into Dynamics 365 Finance, through its recurring integrations API.
//!
//! A file that is sent twice is imported twice, so a request is repeated only if it certainly had no effect.

mod client;
mod session;
mod settings;
mod status;

pub use client::{D365, EnqueueOutcome, Upload};
pub use status::ImportOutcome;
