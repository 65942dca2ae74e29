//! The crate's error type. The variant is the error's kind, and it alone decides the API code
//! ([`Error::get_api_code`]) and whether a retry may succeed ([`Error::is_retryable`]). No code inspects a message.

mod problems;

use std::fmt::{self, Display};
use std::ops::Deref;
use std::sync::Arc;

pub use problems::{Problem, Problems};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Clients see the message of every kind except `Internal`, so a message states what is wrong and how to correct it.
/// No message contains a secret or a row value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The caller's token is missing, unknown, expired or revoked.
    #[error("{0}")]
    Unauthenticated(String),
    /// The caller lacks a scope.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// A request or a definition failed validation.
    #[error("{0}")]
    InvalidInput(Problems),
    #[error("{0}")]
    AlreadyExists(String),
    /// `expectedVersion` differs from the stored version, `current`.
    #[error("{message}")]
    VersionConflict { message: String, current: i64 },
    #[error("Run {run_id} is still in progress. Wait for it to finish, or stop it with stopRun.")]
    AlreadyRunning { run_id: i64 },
    #[error("{0}")]
    NotRunning(String),
    #[error("Too many requests. Try again in {retry_after_seconds} s.")]
    RateLimited { retry_after_seconds: u64 },
    /// A limit in `crate::limits` was exceeded.
    #[error("{0}")]
    LimitExceeded(String),
    /// Rows were rejected for their values or by a constraint. Other rows may still be accepted.
    /// Only `detail` may quote a row value.
    #[error("{message}")]
    BadRows { message: String, detail: Option<String>, violation: Option<Violation> },
    /// A data store rejected the credentials, or they lack a privilege.
    #[error(transparent)]
    Denied(Failure),
    /// Any other failure that repeats until its cause is corrected, such as a missing file.
    #[error(transparent)]
    Failed(Failure),
    /// An outage: a refused or lost connection, a failover, a deadlock or a timeout. It is never reported as a bad
    /// row or as a problem of a definition.
    #[error(transparent)]
    Unavailable(Failure),
    /// The named table changed after it was described. A run plans again, and otherwise treats this as an outage.
    #[error("The table \"{0}\" was altered or replaced while the run was starting. Run it again.")]
    TableChanged(String),
    #[error("The run was stopped.")]
    Stopped,
    /// A bug or a broken invariant. The message is logged, and never returned to a client.
    #[error(transparent)]
    Internal(Failure),
}

/// The constraint that rejected a row, for the constraints whose outcome can depend on the order of writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A primary key, a unique index or an exclusion constraint.
    Unique,
    /// `name` is None if the database does not report it.
    ForeignKey { name: Option<String> },
    /// A trigger rejected or skipped the write.
    Trigger,
}

/// A message, and the library error that caused it. Dereferences to the message.
#[derive(Clone)]
pub struct Failure {
    message: Box<str>,
    /// May quote a row value or a secret, so only `source()` exposes it.
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// Whether `message` names the data store or the catalog that failed.
    is_attributed: bool,
}

impl Failure {
    fn new(message: String) -> Self {
        Self { message: message.into(), cause: None, is_attributed: false }
    }

    fn map_message(self, edit: impl FnOnce(String) -> String) -> Self {
        Self { message: edit(self.message.into()).into(), ..self }
    }
}

impl Deref for Failure {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.message, formatter)
    }
}

impl std::error::Error for Failure {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.cause {
            Some(cause) => Some(&**cause),
            None => None,
        }
    }
}

impl Error {
    /// Invalid input at the path `field`, such as `fieldMappings[2].source`.
    pub fn invalid_field(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::InvalidInput(Problems(vec![Problem { field: Some(field.into()), message: message.into() }]))
    }

    /// Invalid input that is not specific to one field.
    pub fn invalid_input(message: impl Into<String>) -> Self {
        Self::InvalidInput(Problems(vec![Problem { field: None, message: message.into() }]))
    }

    /// `kind` is a noun, such as "transfer".
    pub fn not_found(kind: &str, name: impl Display) -> Self {
        Self::NotFound(format!("There is no {kind} \"{name}\"."))
    }

    pub fn version_conflict(kind: &str, name: &str, expected: i64, current: i64) -> Self {
        let message = format!(
            "Version conflict on {kind} \"{name}\": the expected version is {expected}, the current version is \
             {current}. Read the {kind} again, then repeat the change."
        );
        Self::VersionConflict { message, current }
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::Denied(Failure::new(message.into()))
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(message.into()))
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::Unavailable(Failure::new(message.into()))
    }

    /// An outage of the catalog, which `with_store_name` does not attribute to a data store.
    pub fn catalog_unavailable() -> Self {
        let message = "The server's catalog database is unavailable or timed out. Try again later.";
        Self::Unavailable(Failure { is_attributed: true, ..Failure::new(message.into()) })
    }

    pub fn internal(message: impl Display) -> Self {
        Self::Internal(Failure::new(message.to_string()))
    }

    /// Sets `source()` of the kinds that hold a `Failure`. Other kinds are unchanged.
    pub fn with_cause(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        if let Self::Denied(failure) | Self::Failed(failure) | Self::Unavailable(failure) | Self::Internal(failure) =
            &mut self
        {
            failure.cause = Some(Arc::new(cause));
        }
        self
    }

    /// Edits the message of `Denied`, `Failed` and `Unavailable`. Other kinds are unchanged.
    pub fn map_message(self, edit: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Denied(failure) => Self::Denied(failure.map_message(edit)),
            Self::Failed(failure) => Self::Failed(failure.map_message(edit)),
            Self::Unavailable(failure) => Self::Unavailable(failure.map_message(edit)),
            other => other,
        }
    }

    /// Prepends the sentence `context` to the message of a data store's error. `BadRows` becomes `Failed`, since a
    /// caller that adds context cannot reject single rows.
    pub fn with_context(self, context: impl Display) -> Self {
        let error = match self {
            Self::BadRows { message, .. } => Self::failed(message),
            other => other,
        };
        error.map_message(|message| format!("{context} {message}"))
    }

    /// Attributes an outage to the data store `name`, unless it is already attributed. Other kinds are unchanged.
    pub fn with_store_name(self, name: &str) -> Self {
        match self {
            Self::Unavailable(failure) if !failure.is_attributed => {
                let failure = Failure { is_attributed: true, ..failure };
                Self::Unavailable(failure).with_context(format_args!("The data store \"{name}\" is unavailable."))
            }
            other => other,
        }
    }

    /// Returns the value of `extensions.code` in a GraphQL error.
    pub fn get_api_code(&self) -> &'static str {
        match self {
            Self::Unauthenticated(_) => "UNAUTHENTICATED",
            Self::Forbidden(_) => "FORBIDDEN",
            Self::NotFound(_) => "NOT_FOUND",
            Self::InvalidInput(_) | Self::BadRows { .. } | Self::Denied(_) | Self::Failed(_) => "BAD_USER_INPUT",
            Self::AlreadyExists(_) => "ALREADY_EXISTS",
            Self::VersionConflict { .. } => "VERSION_CONFLICT",
            Self::AlreadyRunning { .. } => "ALREADY_RUNNING",
            Self::NotRunning(_) | Self::Stopped => "NOT_RUNNING",
            Self::RateLimited { .. } => "RATE_LIMITED",
            Self::LimitExceeded(_) => "LIMIT_EXCEEDED",
            Self::Unavailable(_) | Self::TableChanged(_) => "UNAVAILABLE",
            Self::Internal(_) => "INTERNAL",
        }
    }

    /// Whether the same operation may succeed later, without any change to its input or configuration.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::TableChanged(_) | Self::RateLimited { .. })
    }

    /// Returns the message for a client. An internal error is logged with a new id, and the client gets only the id.
    pub fn to_client_message(&self) -> String {
        let Self::Internal(failure) = self else { return self.to_string() };
        let error_id = uuid::Uuid::new_v4();
        tracing::error!(%error_id, cause = &*failure.message, "internal error");
        format!("Internal error. The server's log has the cause under the id {error_id}.")
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.downcast::<Error>() {
            Ok(wrapped) => wrapped,
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull => {
                Self::failed("The server's disk is full. Free some space, then try again.").with_cause(error)
            }
            Err(error) => Self::internal(&error).with_cause(error),
        }
    }
}

/// Wraps the error, so that it keeps its kind through `Read` and `Write` adapters.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(&error).with_cause(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(&error).with_cause(error)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn an_outage_is_attributed_once_even_after_context_is_added() {
        let error = Error::unavailable("Timeout.").with_store_name("a").with_context("Commit failed.");
        let message = error.with_store_name("b").to_string();
        assert_eq!(message, "Commit failed. The data store \"a\" is unavailable. Timeout.");

        let catalog_error = Error::catalog_unavailable();
        assert_eq!(catalog_error.clone().with_store_name("a").to_string(), catalog_error.to_string());
        assert_eq!(Error::failed("No file.").with_store_name("a").to_string(), "No file.");
    }

    #[test]
    fn context_and_io_adapters_preserve_the_kind_and_the_cause() {
        let error = Error::denied("Login failed.").with_cause(io::Error::other("secret")).with_context("Cannot read.");
        let error = Error::from(io::Error::from(error));
        assert!(matches!(error, Error::Denied(_)) && !error.is_retryable());
        assert_eq!(error.to_client_message(), "Cannot read. Login failed.");
        assert_eq!(error.source().unwrap().to_string(), "secret");
        assert!(!format!("{error:?}").contains("secret"));
    }

    #[test]
    fn an_internal_message_is_hidden_from_clients() {
        assert!(!Error::internal("index 3 is out of bounds").to_client_message().contains("bounds"));
    }
}
