//! TLS under libpq's names. Unlike libpq, no mode uses a certificate unchecked or falls back to plain text.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Clone, Default)]
pub(crate) struct Tls {
    pub mode: Mode,
    pub roots: Option<PathBuf>,
    pub system_roots: bool,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    Disable,
    #[default]
    BeyondThisMachine,
    AnyName,
    Full,
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "disable" => Ok(Self::Disable),
            "allow" | "prefer" => Ok(Self::BeyondThisMachine),
            "verify-ca" => Ok(Self::AnyName),
            "require" | "verify-full" => Ok(Self::Full),
            _ => Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        }
    }
}

impl Tls {
    pub(crate) fn is_wanted(&self, is_local: bool) -> bool {
        match self.mode {
            Mode::Disable => false,
            Mode::BeyondThisMachine => {
                !is_local || self.system_roots || self.roots.is_some() || self.certificate.is_some()
            }
            Mode::AnyName | Mode::Full => true,
        }
    }

    /// Reads the files anew, so that the next connection uses renewed ones.
    pub(crate) fn connector(&self) -> Result<MakeRustlsConnect, String> {
        let any_name = self.mode == Mode::AnyName;
        let trusted = match &self.roots {
            Some(path) => certificates("sslrootcert", path)?,
            // Anyone can get a public authority's certificate for some name.
            None if any_name => return Err("sslmode=verify-ca needs sslrootcert=FILE".into()),
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(|_| "no certificate authority is known; name the server's with sslrootcert=FILE in the URL")?;
        let pinned = if self.roots.is_some() { trusted } else { Vec::new() };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| cause.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, pinned, any_name }));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path).map_err(|cause| unusable("sslkey", path, cause))?;
                let config = builder.with_client_auth_cert(certificates("sslcert", certificate)?, key);
                config.map_err(|cause| unusable("sslkey", path, cause))?
            }
            _ => return Err("give sslcert and sslkey together".into()),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    match found.map_err(|cause| unusable(parameter, path, cause))? {
        found if found.is_empty() => Err(unusable(parameter, path, "it holds no PEM certificate")),
        found => Ok(found),
    }
}

fn unusable(parameter: &str, path: &Path, cause: impl Display) -> String {
    format!("the {parameter} file {} can't be used: {cause}", path.display())
}

/// The usual checks, with the two exceptions that libpq's users rely on.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    /// A server may present one of these itself. Self-signed certificates are commonly marked as authorities.
    pinned: Vec<CertificateDer<'static>>,
    any_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        // The dates are checked first, then the mark of an authority, the chain, and last the name.
        match self.chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) if self.any_name => {
                Ok(ServerCertVerified::assertion())
            }
            Err(Error::InvalidCertificate(Other(_))) if self.pinned.contains(certificate) => {
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
