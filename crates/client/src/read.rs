//! Reading trails and evidence.

use std::io::Write;

use hopseal_core::{Tenant, TrailId};
use hopseal_evidence::{ConsistencyProof, InclusionProof, Scope, VerifierKey};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Client, Error};

/// Part of a listing, with the members that the server's OpenAPI description gives.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// The items. There may be none on a page that isn't the last.
    pub items: Vec<Value>,
    /// The `after` of the next page, unless this is the last.
    pub next: Option<String>,
}

impl Client {
    /// The key that signs the server's checkpoints. An auditor should get it some other way too.
    pub async fn key(&self) -> Result<VerifierKey, Error> {
        let answer: Value = self.json(|| self.request(Method::GET, &["v1", "key"])).await?;
        answer["key"].as_str().unwrap_or_default().parse().map_err(Error::answer)
    }

    /// One trail, with the members of `hopseal show --json`. Of a very large trail this is the first part, and then
    /// `part.of` says how many there are.
    pub async fn trail(&self, id: &TrailId) -> Result<Option<Value>, Error> {
        self.trail_part(id, 1).await
    }

    /// One part of a trail, from 1. An ordinary trail has only one.
    pub async fn trail_part(&self, id: &TrailId, part: usize) -> Result<Option<Value>, Error> {
        let root = id.root.to_string();
        match self.json(|| self.in_tenant(Method::GET, &id.tenant, &["trails", &root]).query(&[("part", part)])).await {
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    /// A page of trails. `parameters` are such as `("task_id", "t-1")` and `("after", next)`.
    /// A very large trail has a `summary` in place of its `branches`.
    pub async fn trails(&self, tenant: &Tenant, parameters: &[(&str, &str)]) -> Result<Page, Error> {
        self.page(tenant, &["trails"], parameters).await
    }

    /// A page of a trail's records, with their hops and events.
    pub async fn records(&self, id: &TrailId, parameters: &[(&str, &str)]) -> Result<Page, Error> {
        self.page(&id.tenant, &["trails", &id.root.to_string(), "records"], parameters).await
    }

    /// A page of held deliveries.
    pub async fn quarantine(&self, tenant: &Tenant, parameters: &[(&str, &str)]) -> Result<Page, Error> {
        self.page(tenant, &["quarantine"], parameters).await
    }

    /// The signed checkpoint of a tenant's log.
    pub async fn checkpoint(&self, tenant: &Tenant) -> Result<String, Error> {
        let get = || async { Ok(self.send(self.in_tenant(Method::GET, tenant, &["checkpoint"])).await?.text().await?) };
        self.retrying(get).await
    }

    /// A proof that the record at `index` is in a tenant's log.
    pub async fn prove_inclusion(&self, tenant: &Tenant, index: u64) -> Result<InclusionProof, Error> {
        self.json(|| self.in_tenant(Method::GET, tenant, &["proofs", "inclusion", &index.to_string()])).await
    }

    /// A proof that a tenant's log has only grown since a saved checkpoint.
    pub async fn prove_consistency(&self, tenant: &Tenant, saved: &str) -> Result<ConsistencyProof, Error> {
        self.json(|| self.in_tenant(Method::POST, tenant, &["proofs", "consistency"]).body(saved.to_owned())).await
    }

    /// Downloads an evidence bundle to `out`, and returns `out`, flushed.
    pub async fn export<W: Write>(&self, tenant: &Tenant, scope: Scope, mut out: W) -> Result<W, Error> {
        let get = || self.in_tenant(Method::GET, tenant, &["bundle"]);
        let request = || match scope {
            Scope::Tenant => Ok(get()),
            Scope::Trail(root) => Ok(get().query(&[("trail", root)])),
            Scope::Period { since, until } => Ok(get().query(&[("since", since), ("until", until)])),
            _ => Err(Error::Usage("an archive is written by retention".to_owned())),
        };
        let mut response = self.retrying(|| async { self.send(request()?).await }).await?;
        while let Some(piece) = response.chunk().await? {
            out.write_all(&piece).map_err(Error::Write)?;
        }
        out.flush().map(|()| out).map_err(Error::Write)
    }

    pub(crate) fn in_tenant(&self, method: Method, tenant: &Tenant, path: &[&str]) -> RequestBuilder {
        self.request(method, &[&["v1", "tenants", tenant.as_str()], path].concat())
    }

    async fn page(&self, tenant: &Tenant, path: &[&str], parameters: &[(&str, &str)]) -> Result<Page, Error> {
        self.json(|| self.in_tenant(Method::GET, tenant, path).query(parameters)).await
    }

    async fn json<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> Result<T, Error> {
        let body = self.retrying(|| async { Ok(self.send(request()).await?.bytes().await?) }).await?;
        serde_json::from_slice(&body).map_err(Error::answer)
    }
}
