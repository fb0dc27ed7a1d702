//! Who made a request, as far as that can be checked.

use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use hopseal_core::{Hash, Tenant};
use hopseal_engine::a2a::{AuditEvent, Basis, Detail, Principal, TaskState};
use hopseal_net::Issuer;
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::branches::RequestInfo;
use crate::tasks::is_unattributed_cancellation;
use crate::writer::HopWriter;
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
        match name {
            Some(name) => Self { name: name.to_owned(), is_service: true },
            None => Self { name: format!("x509:{}", Hash::of(&[der])), is_service: false },
        }
    }
}

/// A caller whose token or certificate was verified.
pub(crate) struct VerifiedCaller {
    name: String,
    is_service: bool,
    pub(crate) tenant: Option<Tenant>,
}

impl VerifiedCaller {
    pub(crate) fn principal(&self) -> Principal<'_> {
        let principal = if self.is_service { Principal::service(&self.name) } else { Principal::person(&self.name) };
        principal.known_by(Basis::Verified)
    }
}

/// The OpenID Connect issuer in the settings, if there is one.
pub(crate) fn issuer(settings: &Settings) -> Result<Option<Issuer>, Error> {
    let Some(oidc) = &settings.oidc else { return Ok(None) };
    Ok(Some(Issuer::new(&oidc.issuer, &oidc.audience, oidc.jwks_url.as_deref())?))
}

/// Identifies callers by their JWTs and client certificates.
pub(crate) struct CallerVerifier {
    issuer: Option<Issuer>,
    tenant_claim: Option<String>,
    writer: Arc<HopWriter>,
}

impl CallerVerifier {
    pub(crate) fn new(settings: &Settings, writer: Arc<HopWriter>) -> Result<Self, Error> {
        let tenant_claim = settings.oidc.as_ref().and_then(|oidc| oidc.tenant_claim.clone());
        Ok(Self { issuer: issuer(settings)?, tenant_claim, writer })
    }

    /// A token takes precedence over a certificate, since it names the party on whose behalf the client calls.
    pub(crate) async fn verify(&self, request: &Parts) -> Option<VerifiedCaller> {
        if let Some(caller) = self.verify_token(request).await {
            return Some(caller);
        }
        let ClientCertificate { name, is_service } = request.extensions.get().cloned()?;
        Some(VerifiedCaller { name, is_service, tenant: None })
    }

    async fn verify_token(&self, request: &Parts) -> Option<VerifiedCaller> {
        let issuer = self.issuer.as_ref()?;
        let mut headers = request.headers.get_all(AUTHORIZATION).iter();
        let header = headers.next()?;
        // With two tokens, the agent might act on one while the trail names the other.
        if headers.next().is_some() {
            return None;
        }
        let (scheme, jwt) = header.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        let claims = Box::pin(issuer.claims(jwt.trim())).await.ok()?;
        let name = claims["sub"].as_str().filter(|name| !name.is_empty())?;
        let tenant = self.tenant_claim.as_ref().and_then(|claim| claims[claim].as_str()?.parse().ok());
        Some(VerifiedCaller {
            is_service: claims["client_id"] == name || claims["azp"] == name || name.starts_with("spiffe://"),
            name: name.to_owned(),
            tenant: tenant.filter(|tenant| self.writer.may_sign_in(tenant)),
        })
    }
}

/// A copy of the event whose principal is the one that the agent vouched for.
///
/// `None` if the agent vouched for nobody, if the event is another caller's, or if its principal is already verified.
pub(crate) fn with_vouched_caller(event: &AuditEvent, request: &mut RequestInfo) -> Option<AuditEvent> {
    // A task resumes because of another request, which another person may have sent with the same credential.
    if matches!(&event.detail, Detail::Transition(change) if change.from.is_some_and(TaskState::is_interrupted))
        && event.method.is_none()
    {
        request.vouched = None;
    }
    let vouched = request.vouched.as_ref()?;
    let is_same_caller = event.caller.principal == request.caller.principal && !is_unattributed_cancellation(event);
    let is_unverified = matches!(event.caller.principal_basis, None | Some(Basis::Fingerprint));
    if !is_same_caller || !is_unverified {
        return None;
    }
    let mut event = event.clone();
    event.caller.credential = event.caller.principal.take();
    event.caller.principal = vouched.principal.clone();
    event.caller.principal_basis = vouched.principal_basis;
    Some(event)
}
