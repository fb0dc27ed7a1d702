//! Who made a request, as far as that can be checked.

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use hopseal_core::{Hash, Tenant};
use hopseal_engine::a2a::{AuditEvent, Basis, Detail, Principal, TaskState};
use hopseal_net::Issuer;
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::branches::About;
use crate::sidecar::Shared;
use crate::{Error, Settings};

/// A request extension: the name in a client certificate that the TLS handshake verified.
#[derive(Clone, Debug)]
pub struct ClientCertificate {
    name: String,
    is_service: bool,
}

impl ClientCertificate {
    /// Takes the certificate's first URI or DNS name, or else its SHA-256. It checks nothing itself.
    pub fn verified(der: &[u8]) -> Self {
        let certificate = CertificateDer::from(der);
        let parsed = webpki::EndEntityCert::try_from(&certificate).ok();
        let name = parsed.as_ref().and_then(|parsed| parsed.valid_uri_names().chain(parsed.valid_dns_names()).next());
        let is_service = name.is_some();
        Self { name: name.map_or_else(|| format!("x509:{}", Hash::of(&[der])), str::to_owned), is_service }
    }
}

pub(crate) struct Verified {
    name: String,
    is_service: bool,
    pub(crate) tenant: Option<Tenant>,
}

impl Verified {
    pub(crate) fn principal(&self) -> Principal<'_> {
        let principal = if self.is_service { Principal::service(&self.name) } else { Principal::person(&self.name) };
        principal.known_by(Basis::Verified)
    }
}

pub(crate) fn issuer(settings: &Settings) -> Result<Option<Issuer>, Error> {
    let issuer = settings.oidc.as_ref().map(|oidc| Issuer::new(&oidc.issuer, &oidc.audience, oidc.jwks_url.as_deref()));
    Ok(issuer.transpose()?)
}

impl Shared {
    /// A token comes first: it names the one on whose behalf the certificate's holder calls.
    pub(crate) async fn verify_caller(&self, request: &Parts) -> Option<Verified> {
        self.verify_token(request).await.or_else(|| {
            let ClientCertificate { name, is_service } = request.extensions.get().cloned()?;
            Some(Verified { name, is_service, tenant: None })
        })
    }

    async fn verify_token(&self, request: &Parts) -> Option<Verified> {
        let (issuer, oidc) = self.issuer.as_ref().zip(self.settings.oidc.as_ref())?;
        // Of two tokens, the agent might go by the other.
        let mut given = request.headers.get_all(AUTHORIZATION).iter();
        let (Some(header), None) = (given.next(), given.next()) else { return None };
        let (_, jwt) = header.to_str().ok()?.split_once(' ').filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"))?;
        let claims = Box::pin(issuer.claims(jwt.trim())).await.ok()?;
        let name = claims["sub"].as_str().filter(|name| !name.is_empty())?;
        let tenant = oidc.tenant_claim.as_ref().and_then(|claim| claims[claim].as_str()?.parse().ok());
        Some(Verified {
            is_service: claims["client_id"] == name || claims["azp"] == name || name.starts_with("spiffe://"),
            name: name.to_owned(),
            tenant: tenant.filter(|tenant| self.may_sign_in(tenant)),
        })
    }
}

/// The event under the name that the agent gave its caller, if it is that caller's doing and nobody checked a name.
pub(crate) fn as_vouched(event: &AuditEvent, about: &mut About) -> Option<AuditEvent> {
    // A resumption follows from another request, which may be another person's under the same credential.
    if matches!(&event.detail, Detail::Transition(change) if change.from.is_some_and(TaskState::is_interrupted))
        && event.method.is_none()
    {
        about.vouched = None;
    }
    let is_theirs = event.caller.principal == about.caller.principal && !crate::tasks::is_cancellation(event);
    let is_unchecked = matches!(event.caller.principal_basis, None | Some(Basis::Fingerprint));
    let vouched = about.vouched.as_ref().filter(|_| is_theirs && is_unchecked)?;
    let mut event = event.clone();
    event.caller.credential = std::mem::replace(&mut event.caller.principal, vouched.principal.clone());
    event.caller.principal_basis = vouched.principal_basis;
    Some(event)
}
