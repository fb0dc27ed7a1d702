//! Reading a message through JetStream's API, without consuming it.

use serde::Deserialize;
use serde_json::json;

use crate::Error;
use crate::broker::Broker;

pub(super) struct Stored {
    pub(super) subject: String,
    pub(super) sequence: u64,
    pub(super) headers: Vec<u8>,
    pub(super) body: Vec<u8>,
}

#[derive(Deserialize)]
struct Answer {
    message: Encoded,
}

#[derive(Deserialize)]
struct Encoded {
    subject: String,
    seq: u64,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Broker {
    /// The first message at or after sequence `from` whose subject matches `pattern`.
    pub(super) async fn next_stored(&self, from: u64, pattern: &str) -> Result<Option<Stored>, Error> {
        let request = json!({"seq": from, "next_by_subj": pattern});
        let answer = self.ask(format!("STREAM.MSG.GET.{}", self.settings.stream), &request).await?;
        let Some(Answer { message: Encoded { subject, seq, hdrs, data } }) = answer else { return Ok(None) };
        let decode = |text| base64_simd::STANDARD.decode_to_vec(text).map_err(|error| self.refused(error));
        Ok(Some(Stored { subject, sequence: seq, headers: decode(hdrs)?, body: decode(data)? }))
    }
}
