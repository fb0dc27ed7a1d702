//! The one handler behind the routes of all operations.

use std::io::Seek;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, Request};
use axum::http::{StatusCode, Version, header};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, on};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use hopseal_api::wire::{self, Answer as _, Encoded};
use hopseal_api::{Document, Download, Error, Input, Method, Route, Work};
use hopseal_service::{Caller, Execute, Visitor, each_operation};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::extract::{self, Calling, Shared};
use super::{Answer, Table, spool};
use crate::app::{App, on_own_thread};
use crate::auth::{Admission, not_valid};
use crate::pools::Share;
use crate::problem::Problem;

/// An operation that is ready to run, with its type forgotten.
type Job = BoxFuture<'static, Result<Encoded, Error>>;

pub(super) fn table() -> Table {
    struct Routes(Table);

    impl Visitor for Routes {
        fn visit<O: Execute>(&mut self) {
            let method = match O::ROUTE.method {
                Method::Get => MethodFilter::GET,
                Method::Post => MethodFilter::POST,
                Method::Put => MethodFilter::PUT,
                Method::Delete => MethodFilter::DELETE,
            };
            for path in O::ROUTE.paths {
                self.0.push((path, Admission::Needs(O::ROUTE.access), on(method, handle::<O>)));
            }
        }
    }

    let mut routes = Routes(Vec::new());
    each_operation(&mut routes);
    routes.0
}

async fn handle<O: Execute>(
    app: Shared,
    caller: Calling,
    parameters: Result<RawPathParams, RawPathParamsRejection>,
    request: Request,
) -> Answer {
    let parameters: Vec<_> = parameters?.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let query = request.uri().query().unwrap_or_default().to_owned();
    let version = request.version();
    let (document, share) = receive(&app, O::ROUTE.input, request.into_body()).await?;
    if caller.is_revoked() {
        return Err(not_valid());
    }
    let service = app.service.clone();
    let calling = Arc::clone(&caller);
    let job = Box::pin(async move {
        let _share = share;
        service.call(&calling, wire::decode::<O>(&parameters, &query, document)?).await?.encode()
    });
    run(&app, &caller, O::ROUTE, O::Answer::IS_FILE, version, job).await
}

/// Runs an operation whose answer is a file, and sends that.
pub(crate) async fn download<O: Execute<Answer = Download>>(
    app: &Arc<App>,
    caller: &Arc<Caller>,
    version: Version,
    operation: O,
) -> Answer {
    let service = app.service.clone();
    let calling = caller.clone();
    let job = Box::pin(async move { service.call(&calling, operation).await?.encode() });
    run(app, caller, O::ROUTE, true, version, job).await
}

async fn run(app: &Arc<App>, caller: &Arc<Caller>, route: Route, is_file: bool, version: Version, job: Job) -> Answer {
    let file_turn = if is_file { Some(app.pools.bundles.take(1).await?) } else { None };
    let (encoded, query_turn) = match route.work {
        Work::Lookup => (job.await?, None),
        Work::Change | Work::Create => (run_to_end(job, None).await?, None),
        Work::Job => (run_to_end(job, Some(app.pools.queries.take(1).await?)).await?, None),
        Work::Scan => {
            let turn = app.pools.queries.take(1).await?;
            let (encoded, turn) = on_own_thread(async || (job.await, turn)).await?;
            (encoded?, Some(turn))
        }
    };
    let status = if route.work == Work::Create { StatusCode::CREATED } else { StatusCode::OK };
    let (download, known_length, on_failure) = match encoded {
        Encoded::Empty => return Ok(StatusCode::NO_CONTENT.into_response()),
        Encoded::Whole(media_type, bytes) if bytes.len() <= spool::PIECE_BYTES => {
            return Ok((status, [(header::CONTENT_TYPE, media_type)], bytes).into_response());
        }
        Encoded::Whole(media_type, bytes) => {
            let length = bytes.len();
            let write = async move |mut out: Box<dyn std::io::Write + Send>| {
                out.write_all(&bytes).and_then(|()| out.flush()).map_err(Error::internal)
            };
            (Download::new(media_type, write), Some(length), spool::OnFailure::BreakOff)
        }
        Encoded::Lines(download) => (download, None, spool::OnFailure::AddProblemLine),
        Encoded::File(download) => (download, None, spool::OnFailure::BreakOff),
    };
    let content_type = [(header::CONTENT_TYPE, download.media_type().to_owned())];
    let disposition =
        download.file_name().map(|name| [(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""))]);
    // In HTTP/1.0, which some proxies speak, only the length tells a whole file from one that was broken off.
    let needs_length = is_file && version == Version::HTTP_10;
    let plan = spool::Plan { query_turn, file_turn, on_failure, needs_length };
    let (body, length) = spool::stream(app, caller, download, plan).await?;
    let length = known_length.or(length).map(|length| [(header::CONTENT_LENGTH, length)]);
    Ok((status, content_type, disposition, length, body).into_response())
}

/// Runs a job, and keeps its turn, to its end even if the caller goes away.
async fn run_to_end(job: Job, turn: Option<Share>) -> Answer<Encoded> {
    let work = on_own_thread(async || {
        let _turn = turn;
        job.await
    });
    Ok(tokio::spawn(work).await.map_err(std::io::Error::from)???)
}

/// A request's body, with the share of memory or disk that it takes.
async fn receive(app: &App, input: Input, body: Body) -> Answer<(Option<Document>, Option<Share>)> {
    match input {
        Input::Query => Ok((None, None)),
        Input::Json(limit) | Input::Bytes(_, limit) => {
            let (bytes, memory) = extract::read(app, body, limit).await?;
            Ok((Some(Document::Bytes(bytes)), memory))
        }
        Input::File(_) => {
            let turn = app.pools.bundles.take(1).await?;
            Ok((Some(Document::File(Box::new(receive_file(app, body).await?))), Some(turn)))
        }
    }
}

async fn receive_file(app: &App, body: Body) -> Answer<std::fs::File> {
    let limits = &app.settings.limits;
    let no_room = |cause| {
        tracing::warn!(%cause, "an upload can't be kept on disk; check the data folder's free space");
        Problem::unavailable("the server has no room for the upload; send it again later")
    };
    let mut file = tokio::fs::File::from_std(app.scratch_file().map_err(no_room)?);
    let mut pieces = body.into_data_stream();
    let mut size = 0;
    while let Some(piece) = timeout(limits.client_timeout, pieces.next()).await.map_err(|_| extract::too_slow())? {
        let piece = piece.map_err(|_| extract::cut_short())?;
        size += piece.len() as u64;
        if size > limits.body_bytes {
            return Err(extract::too_large(limits.body_bytes));
        }
        file.write_all(&piece).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    let mut file = file.into_std().await;
    file.rewind()?;
    Ok(file)
}
