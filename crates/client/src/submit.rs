//! Submitting deliveries.

use std::fmt::Display;
use std::io::Write;

use bytes::Bytes;
use hopseal_api::deliveries::SubmitOptions;
use hopseal_api::wire::JSON_LINES;
use hopseal_core::{Hash, Line};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;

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
        let mut number = 0;
        self.submit_each(deliveries, &SubmitOptions::default(), |body, delivery| {
            number += 1;
            let start = body.len();
            if write!(body, "{delivery}").is_ok() && is_one_line(&body[start..]) {
                return Ok(());
            }
            Err(Error::Usage(format!("delivery {number} isn't one line of text")))
        })
        .await
    }

    /// As [`Client::submit_all`], for input that may be anything.
    ///
    /// What is too long, or isn't one line, can't be a delivery. The server gets a line with its size and SHA-256 in its
    /// place, and so still records a refusal.
    pub async fn submit_lines(&self, lines: &[Line], options: &SubmitOptions) -> Result<Vec<Receipt>, Error> {
        let describe = |body: &mut Vec<u8>, bytes: u64, digest: Hash| write!(body, "# {bytes} bytes, sha256:{digest}");
        let write = |body: &mut Vec<u8>, line: &Line| match line {
            Line::Bytes(bytes) if is_one_line(bytes) => body.write_all(bytes),
            Line::Bytes(bytes) => describe(body, bytes.len() as u64, Hash::of(&[bytes])),
            Line::TooLong { bytes, digest } => describe(body, *bytes, *digest),
        };
        let mut receipts =
            self.submit_each(lines, options, |body, line| write(body, line).map_err(Error::Write)).await?;
        for (line, receipt) in lines.iter().zip(&mut receipts) {
            if line.bytes().is_none_or(|bytes| !is_one_line(bytes))
                && let Err(cause) = line.parse()
            {
                receipt.explanation = Some(cause.to_string());
            }
        }
        Ok(receipts)
    }

    async fn submit_each<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        options: &SubmitOptions,
        mut write: impl FnMut(&mut Vec<u8>, T) -> Result<(), Error>,
    ) -> Result<Vec<Receipt>, Error> {
        let mut items = items.into_iter();
        let mut receipts = Vec::new();
        loop {
            let mut body = Vec::new();
            let mut count = 0;
            while body.len() < REQUEST_BYTES
                && let Some(item) = items.next()
            {
                write(&mut body, item)?;
                body.push(b'\n');
                count += 1;
            }
            if count == 0 {
                return Ok(receipts);
            }
            let body = Bytes::from(body);
            receipts.extend(self.retrying(|| self.post(body.clone(), count, options)).await?);
        }
    }

    async fn post(&self, body: Bytes, count: usize, options: &SubmitOptions) -> Result<Vec<Receipt>, Error> {
        let request = self.request_with_query(Method::POST, &["v1", "deliveries"], &options.to_query()?);
        let answer = self.send(request.header(CONTENT_TYPE, JSON_LINES).body(body)).await?.bytes().await?;
        let mut receipts: Vec<Receipt> = Vec::with_capacity(count);
        for line in answer.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let receipt: Receipt = serde_json::from_slice(line)
                .map_err(|error| serde_json::from_slice(line).map_or_else(|_| Error::answer(error), Error::reported))?;
            match receipts.last_mut().filter(|_| receipt.is_redecision) {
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

/// Whether the server will take it for exactly one line, so that receipts and deliveries stay in step.
fn is_one_line(bytes: &[u8]) -> bool {
    let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_end();
    !line.is_empty() && !line.contains(&b'\n')
}
