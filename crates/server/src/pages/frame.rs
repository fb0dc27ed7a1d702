//! The layout that all pages share, and the addresses by which pages link to each other.

use std::fmt::Display;

use askama::Template;
use axum::response::Html;
use hopseal_core::{Tenant, Timestamp, TrailId};
use hopseal_report::{apart, moment};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::session::Viewer;
use crate::problem::Problem;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) struct Frame {
    pub(super) title: String,
    pub(super) viewer: Option<Viewer>,
    pub(super) style: &'static str,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    frame: Frame,
    detail: &'a str,
}

impl Frame {
    pub(super) fn new(title: impl ToString, viewer: Option<&Viewer>) -> Self {
        Self { title: title.to_string(), viewer: viewer.cloned(), style: &super::STYLE.1 }
    }

    pub(super) fn is(&self, title: &str) -> bool {
        self.title == title
    }

    pub(super) fn form_key(&self) -> &str {
        self.viewer.as_ref().and_then(|viewer| viewer.form_key.as_deref()).unwrap_or_default()
    }
}

pub(super) fn problem_page(viewer: Option<&Viewer>, problem: &Problem) -> Html<String> {
    let frame = Frame::new(problem.status.canonical_reason().unwrap_or("Error"), viewer);
    Html(ProblemPage { frame, detail: &problem.detail }.to_string())
}

/// Percent-encodes text for a path segment or a query value.
pub(super) fn encoded(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

pub(super) fn trail_address(id: &TrailId) -> String {
    format!("/ui/tenants/{}/trails/{}", encoded(id.tenant.as_str()), id.root)
}

pub(super) fn hop_address(id: &TrailId, number: u64) -> String {
    format!("{}?hop={number}#n{number}", trail_address(id))
}

pub(super) fn task_address(tenant: &Tenant, id: &str) -> String {
    format!("/ui/tenants/{}/task?id={}", encoded(tenant.as_str()), encoded(id))
}

/// `3 hours ago` or `in 6 days`, as a `<time>` element with the exact time in its tooltip.
pub(super) fn relative(time: Timestamp, now: Timestamp) -> String {
    let words = match apart(time, now) {
        None if time > now => "in under a minute".to_owned(),
        None => "just now".to_owned(),
        Some(span) if time > now => format!("in {span}"),
        Some(span) => format!("{span} ago"),
    };
    format!("<time datetime=\"{time}\" title=\"{}\">{words}</time>", moment(time))
}
