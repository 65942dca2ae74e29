//! Inspects the errors of HTTP clients by type.

use std::error::Error as StdError;
use std::io;

/// Returns `error` and its causes, outermost first.
pub(super) fn list_causes<'a>(error: &'a (dyn StdError + 'static)) -> Vec<&'a (dyn StdError + 'static)> {
    let mut causes = Vec::new();
    let mut next_cause = Some(error);
    while let Some(cause) = next_cause {
        causes.push(cause);
        // `io::Error::source` skips the error that it wraps.
        next_cause = match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(inner) => Some(inner as &(dyn StdError + 'static)),
            None => cause.source(),
        };
    }
    causes
}

pub(super) fn find_cause<'a, T: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a T> {
    list_causes(error).into_iter().find_map(|cause| cause.downcast_ref())
}

/// Whether the server's certificate was rejected, which a retry cannot cure.
pub(super) fn is_certificate_error(error: &(dyn StdError + 'static)) -> bool {
    use rustls::Error::{InvalidCertificate, NoCertificatesPresented};
    matches!(find_cause::<rustls::Error>(error), Some(InvalidCertificate(_) | NoCertificatesPresented))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_error_is_found_inside_nested_io_errors() {
        let tls_error = rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer);
        assert!(is_certificate_error(&io::Error::other(io::Error::new(io::ErrorKind::InvalidData, tls_error))));
        assert!(!is_certificate_error(&io::Error::other("certificate")));
    }
}
