//! Running any operation on the server.

use std::io::{self, Read};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use hopseal_api::wire::{self, Answer, Body, Request};
use hopseal_api::{Document, ErrorKind, Input, Method, Operation, Route, Source};
use reqwest::header::CONTENT_TYPE;

use crate::{Client, Error};

const PIECE_BYTES: u64 = 256 << 10;

impl Client {
    /// Runs an operation. One that only reads is tried again after a transient failure.
    ///
    /// ```no_run
    /// use hopseal_client::api::retention::PlaceHold;
    ///
    /// # async fn hold(client: hopseal_client::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let retention = client.call(PlaceHold { tenant: "acme".parse()?, name: "matter-17".into(), trail: None }).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Answer, Error> {
        Ok(O::Answer::decode(self.answer_to(operation).await?).await?)
    }

    pub(crate) async fn answer_to<O: Operation>(&self, operation: O) -> Result<Body, Error> {
        self.send_encoded(O::ROUTE, wire::encode(operation)?).await
    }

    async fn send_encoded(&self, route: Route, Request { path, query, body }: Request) -> Result<Body, Error> {
        let method = match route.method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Delete => reqwest::Method::DELETE,
        };
        let media_type = match route.input {
            Input::Query => None,
            Input::Json(_) => Some("application/json"),
            Input::Bytes(media_type, _) | Input::File(media_type) => Some(media_type),
        };
        let request = |body: reqwest::Body| {
            let request = self.request_with_query(method.clone(), &path, &query);
            match media_type {
                Some(media_type) => request.header(CONTENT_TYPE, media_type).body(body),
                None => request,
            }
        };
        let bytes = match body {
            Some(Document::File(file)) => return Ok(body_of(self.send(request(upload(file))).await?)),
            Some(Document::Bytes(bytes)) => Bytes::from(bytes),
            None => Bytes::new(),
        };
        // A server that refuses a body for its size hangs up, which would read as a failure of the network.
        if let Input::Json(limit) | Input::Bytes(_, limit) = route.input
            && bytes.len() > limit
        {
            return Err(Error::Usage(format!(
                "the request has {} bytes, and a server takes up to {limit}",
                bytes.len()
            )));
        }
        let send = || self.send(request(bytes.clone().into()));
        Ok(body_of(if route.work.writes() { send().await? } else { self.retrying(send).await? }))
    }
}

fn body_of(response: reqwest::Response) -> Body {
    let media_type =
        response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default().into();
    let broke_off = |_| {
        let detail = "the server's answer broke off, so it is incomplete; the server has stopped or failed, or the \
                      answer was left unread for too long";
        hopseal_api::Error::new(ErrorKind::Unreachable, detail)
    };
    Body { media_type, pieces: response.bytes_stream().map_err(broke_off).boxed() }
}

fn upload(file: Box<dyn Source>) -> reqwest::Body {
    let read_piece = |mut file: Box<dyn Source>| -> io::Result<_> {
        let mut piece = Vec::new();
        file.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
        Ok((!piece.is_empty()).then_some((piece, file)))
    };
    let pieces =
        stream::try_unfold(
            file,
            move |file| async move { tokio::task::spawn_blocking(move || read_piece(file)).await? },
        );
    reqwest::Body::wrap_stream(pieces)
}
