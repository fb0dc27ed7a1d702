//! The server's certificate.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::settings::read_text;
use crate::{ServeError, Tls};

pub(crate) fn acceptor(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor, ServeError> {
    let chain = CertificateDer::pem_slice_iter(read_text(certificate)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| ServeError::file(certificate, "it holds no certificate in PEM"))?;
    let secret = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes())
        .map_err(|_| ServeError::file(key, "it holds no unencrypted private key in PEM"))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| ServeError::file(key, format!("it doesn't fit {}: {error}", certificate.display())))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
