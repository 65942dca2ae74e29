//! The authenticated principal of a request.

use super::scope::{Scope, Scopes};
use crate::data::DateTime;
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct Caller {
    pub subject: String,
    pub scopes: Scopes,
    /// When the token expires. None if it never does.
    pub expires_at: Option<DateTime>,
}

impl Caller {
    /// Creates a caller with all permissions, for work that the server does on its own behalf.
    pub fn with_admin_scope(subject: &str) -> Self {
        Self { subject: subject.into(), scopes: Scopes::from_iter([Scope::Admin]), expires_at: None }
    }

    pub fn has_scope(&self, scope: Scope) -> bool {
        self.scopes.allows(scope)
    }

    pub fn require_scope(&self, scope: Scope) -> Result<()> {
        if self.has_scope(scope) {
            return Ok(());
        }
        Err(Error::Forbidden(format!("This operation requires the scope {scope}, which the token lacks.")))
    }

    pub fn require_scopes(&self, scopes: &Scopes) -> Result<()> {
        for scope in scopes.iter() {
            self.require_scope(scope)?;
        }
        Ok(())
    }
}
