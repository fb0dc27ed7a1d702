//! Submitting deliveries.

use std::fmt::{Display, Write};

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;

use crate::client::Problem;
use crate::{Client, Error, Receipt};

/// Deliveries go in requests of about this size, so that a failure repeats little and each answer comes in time.
const REQUEST_BYTES: usize = 16 << 20;

impl Client {
    /// Decides one delivery, and returns once the decision is on the server's disk. A line of text works too.
    pub async fn submit(&self, delivery: impl Display) -> Result<Receipt, Error> {
        self.submit_all([delivery]).await?.pop().ok_or_else(|| Error::answer("it has no receipt"))
    }

    /// Decides deliveries in order, and returns a receipt for each once all are on the server's disk.
    ///
    /// After an error some may be stored. Submitting them all again is safe, since repeats are free. For the same
    /// reason, a delivery whose first receipt was lost on the way reads `duplicate`.
    pub async fn submit_all(&self, deliveries: impl IntoIterator<Item = impl Display>) -> Result<Vec<Receipt>, Error> {
        let (mut deliveries, mut receipts) = (deliveries.into_iter(), Vec::new());
        loop {
            let (mut body, mut count) = (String::new(), 0);
            while body.len() < REQUEST_BYTES
                && let Some(delivery) = deliveries.next()
            {
                count += 1;
                if !push_line(&mut body, &delivery) {
                    return Err(Error::Usage(format!("delivery {} isn't one line of text", receipts.len() + count)));
                }
            }
            if count == 0 {
                return Ok(receipts);
            }
            let body = bytes::Bytes::from(body);
            receipts.extend(self.retrying(|| self.post(body.clone(), count)).await?);
        }
    }

    async fn post(&self, body: bytes::Bytes, count: usize) -> Result<Vec<Receipt>, Error> {
        let request = self.request(Method::POST, &["v1", "deliveries"]).header(CONTENT_TYPE, "application/x-ndjson");
        let answer = self.send(request.body(body)).await?.bytes().await?;
        let mut receipts: Vec<Receipt> = Vec::with_capacity(count);
        for line in answer.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let receipt: Receipt =
                serde_json::from_slice(line).map_err(|error| match serde_json::from_slice(line) {
                    Ok(Problem { status, detail }) => Error::Refused { status, detail, retry_after: None },
                    Err(_) => Error::answer(error),
                })?;
            match receipts.last_mut().filter(|_| receipt.line.is_none()) {
                Some(cause) => cause.moved.push(receipt),
                None => receipts.push(receipt),
            }
        }
        if receipts.len() == count {
            Ok(receipts)
        } else {
            Err(Error::answer(format!("it has {} receipts for {count} deliveries", receipts.len())))
        }
    }
}

/// Says whether the server will take it for exactly one line, so that receipts and deliveries stay in step.
fn push_line(body: &mut String, delivery: &impl Display) -> bool {
    let start = body.len();
    let is_written = write!(body, "{delivery}").is_ok();
    let line = body[start..].trim_start_matches('\u{feff}').trim_ascii_end();
    let is_one = !line.is_empty() && !line.contains('\n');
    body.push('\n');
    is_written && is_one
}
