//! TLS settings from files in PEM.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls_platform_verifier::BuilderVerifierExt;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};

use crate::{SetupError, read_text};

/// A certificate and its key.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The chain in PEM, its own certificate first.
    pub certificate: PathBuf,
    /// Its private key in PEM.
    pub key: PathBuf,
}

/// Whose certificates a client accepts.
#[derive(Clone, Copy, Debug)]
pub enum Roots<'a> {
    /// Nobody's, for a client that only speaks plain HTTP.
    None,
    /// Those that the system trusts.
    System,
    /// Those under the authorities in this file.
    File(&'a Path),
}

impl Tls {
    fn read(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), SetupError> {
        let chain = certificates(&self.certificate)?;
        let secret = PrivateKeyDer::from_pem_slice(read_text(&self.key)?.as_bytes())
            .map_err(|_| SetupError::file(&self.key, "it holds no unencrypted private key in PEM"))?;
        Ok((chain, secret))
    }

    fn mismatch(&self, error: &rustls::Error) -> SetupError {
        SetupError::file(&self.key, format!("it doesn't match {}: {error}", self.certificate.display()))
    }
}

/// A TLS acceptor for HTTP/1.1. With `client_roots`, a client may present a certificate that one of them issued.
pub fn acceptor(files: &Tls, client_roots: Option<&Path>) -> Result<TlsAcceptor, SetupError> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let (chain, secret) = files.read()?;
    let clients = match client_roots {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => WebPkiClientVerifier::builder_with_provider(authorities(path)?.into(), provider.clone())
            .allow_unauthenticated()
            .build()
            .map_err(|error| SetupError::file(path, error))?,
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, secret))
        .map_err(|error| files.mismatch(&error))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// The TLS settings of a client, which presents `identity` to servers that ask for one.
pub fn client(roots: Roots<'_>, identity: Option<&Tls>) -> Result<ClientConfig, SetupError> {
    let failed = |error| SetupError::Settings(format!("outgoing HTTPS can't be set up: {error}"));
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(failed)?;
    let builder = match roots {
        Roots::None => builder.with_root_certificates(RootCertStore::empty()),
        Roots::System => builder.with_platform_verifier().map_err(failed)?,
        Roots::File(path) => builder.with_root_certificates(authorities(path)?),
    };
    let Some(files) = identity else { return Ok(builder.with_no_client_auth()) };
    let (chain, secret) = files.read()?;
    builder.with_client_auth_cert(chain, secret).map_err(|error| files.mismatch(&error))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let chain = CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| SetupError::file(path, "it holds no certificate in PEM"))
}

fn authorities(path: &Path) -> Result<RootCertStore, SetupError> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(path)? {
        store.add(certificate).map_err(|error| SetupError::file(path, error))?;
    }
    Ok(store)
}
