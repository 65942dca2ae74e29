//! TLS to a database server, chosen by libpq's `sslmode` and `sslrootcert`.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde::Deserialize;

use super::Endpoint;
use crate::error::{Error, Result};

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    sslmode: Option<SslMode>,
    sslrootcert: Option<String>,
}

pub struct TlsSettings {
    pub mode: SslMode,
    /// The user has set `sslmode`, so `mode` is not a default.
    is_mode_explicit: bool,
    /// The authorities that may sign the server's certificate. None if the certificate is not verified.
    pub roots: Option<Vec<CertificateDer<'static>>>,
}

impl TlsSettings {
    /// Reads both settings from the options, else from the URL's query. Also returns the URL without them.
    pub fn extract_from(endpoint: &Endpoint) -> Result<(Self, String)> {
        let (base, query) = endpoint.url.split_once('?').unwrap_or((&endpoint.url, ""));
        let mut merged = Endpoint { options: endpoint.options.clone(), ..Endpoint::default() };
        let mut other_parameters = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some((key @ ("sslmode" | "sslrootcert"), value)) => {
                    merged.options.entry(key).or_insert(percent_decode_str(value).decode_utf8_lossy().into());
                }
                _ => other_parameters.push(pair),
            }
        }
        let url = if other_parameters.is_empty() {
            base.to_owned()
        } else {
            format!("{base}?{}", other_parameters.join("&"))
        };
        let Options { sslmode, sslrootcert } = merged.parse_options()?;
        let uses_system_roots = sslrootcert.as_deref() == Some("system");
        let mode = sslmode.unwrap_or(if uses_system_roots { SslMode::VerifyFull } else { SslMode::Prefer });
        let roots = match sslrootcert {
            _ if mode == SslMode::Disable => None,
            Some(source) if !uses_system_roots => Some(read_root_certificates(&source)?),
            None if mode < SslMode::VerifyCa => None,
            _ if mode == SslMode::VerifyFull => Some(SYSTEM_ROOTS.clone()),
            // Anyone can have a certificate from a public authority, so that alone proves nothing.
            _ => {
                return Err(Error::invalid_field(
                    "options",
                    "This sslmode requires a certificate authority in sslrootcert. Set it, or use sslmode=verify-full.",
                ));
            }
        };
        Ok((Self { mode, is_mode_explicit: sslmode.is_some(), roots }, url))
    }

    /// Whether a remote server that declines TLS must not learn the password. Any explicit `sslmode` overrides this.
    pub fn protects_password(&self) -> bool {
        self.mode == SslMode::Prefer && !self.is_mode_explicit
    }

    pub fn build_client_config(&self) -> Result<ClientConfig> {
        let provider = crypto::aws_lc_rs::default_provider();
        let roots = self.roots.clone().map(|certificates| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates);
            roots
        });
        let checks_name = self.mode == SslMode::VerifyFull;
        let verifier = Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = builder.map_err(Error::internal)?.dangerous();
        Ok(builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }
}

/// `host` is a name or an IP address, which may be in brackets.
pub fn is_loopback_host(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// `source` is PEM text, or the path of a PEM file.
fn read_root_certificates(source: &str) -> Result<Vec<CertificateDer<'static>>> {
    let roots: Option<Vec<_>> = if source.contains("-----BEGIN") {
        CertificateDer::pem_slice_iter(source.as_bytes()).map(Result::ok).collect()
    } else if std::path::Path::new(source).is_file() {
        CertificateDer::pem_file_iter(source).ok().and_then(|roots| roots.map(Result::ok).collect())
    } else {
        None
    };
    roots.filter(|roots| !roots.is_empty()).ok_or_else(|| {
        Error::invalid_field(
            "options",
            "sslrootcert must be PEM certificates, the path of a file of them, or \"system\".",
        )
    })
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
