//! The HTTP client of HTTP APIs, D365 and outgoing webhooks: sign-in, retries, pacing and bounded responses.
//!
//! It follows no redirect. An error names the URL's host only, since a path or a query may hold a secret or a row value.

mod client;
mod credentials;
mod message;
mod retry;
mod transport;

pub use client::{ClientSettings, HttpClient};
pub use credentials::{ClientAuthentication, Credentials, OAuth2Settings};
pub use message::{Request, RequestError, Response};
pub use reqwest::{Method, StatusCode, header};
pub use retry::RetryPolicy;
pub use transport::is_loopback;
