//! Making a `Stream` of something that has an async `next`.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::error::Error;

/// Gives items one at a time. `next` must be cancel-safe.
pub(crate) trait Source: Send + 'static {
    type Item: Send + 'static;

    fn next(&mut self) -> impl Future<Output = Result<Option<Self::Item>, Error>> + Send;
}

type Call<T> = BoxFuture<'static, Result<Option<T>, Error>>;

/// A [`Source`] that can be polled, and also be called directly.
pub(crate) struct Streamed<S: Source> {
    /// Shared only with `call`.
    source: Arc<tokio::sync::Mutex<S>>,
    /// The call that is being polled. The mutex is never locked, and only makes this type `Sync`.
    call: Mutex<Option<Call<S::Item>>>,
    has_ended: bool,
}

impl<S: Source> Streamed<S> {
    pub(crate) fn new(source: S) -> Self {
        Self { source: Arc::new(source.into()), call: Mutex::new(None), has_ended: false }
    }

    /// The source itself. This cancels a call that is being polled, and lets a stream that failed go on.
    pub(crate) fn source(&mut self) -> &mut S {
        *self.call.get_mut() = None;
        self.has_ended = false;
        Arc::get_mut(&mut self.source).expect("the only other owner was the call").get_mut()
    }

    /// The stream ends after an error. Otherwise a lasting failure would make it endless.
    pub(crate) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<S::Item, Error>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let call = self.call.get_mut().get_or_insert_with(|| {
            let source = self.source.clone();
            Box::pin(async move { source.lock().await.next().await })
        });
        let outcome = std::task::ready!(call.as_mut().poll(context));
        *self.call.get_mut() = None;
        self.has_ended = !matches!(outcome, Ok(Some(_)));
        Poll::Ready(outcome.transpose())
    }
}
