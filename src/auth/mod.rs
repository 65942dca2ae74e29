//! Authentication and authorization: bearer tokens, scopes, the rate limit and the server's secret key.

mod authenticator;
mod caller;
mod jwt;
mod mask_key;
mod scope;
mod secret_key;
pub mod tokens;

pub use authenticator::{Authentication, Authenticator};
pub use caller::Caller;
pub use jwt::{Issuer, JwtVerifier};
pub use mask_key::MaskKey;
pub use scope::{Scope, Scopes};
pub use secret_key::{SecretKey, write_private_file};
