//! Reads one entry into a call and its replies, each with its time of arrival.

use std::borrow::Cow;
use std::fmt;

use hopseal_core::Timestamp;
use serde::de::{IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Gap;
use crate::Redactor;
use crate::wire::{Call, Operation, Replies, Reply, Request};

/// A year. A longer span is nonsense, and must not overflow a time.
const MAX_MILLIS: f64 = 3.2e10;

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(default)]
    time: Number,
    #[serde(borrow)]
    request: HarRequest<'a>,
    #[serde(borrow)]
    response: Option<HarResponse<'a>>,
    timings: Option<Timings>,
}

#[derive(Deserialize)]
struct Timings {
    #[serde(default)]
    receive: Number,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HarRequest<'a> {
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    url: Cow<'a, str>,
    #[serde(borrow)]
    headers: Option<Vec<Header<'a>>>,
    #[serde(borrow)]
    post_data: Option<Body<'a>>,
}

#[derive(Default, Deserialize)]
struct HarResponse<'a> {
    #[serde(default)]
    status: Number,
    #[serde(borrow)]
    headers: Option<Vec<Header<'a>>>,
    #[serde(borrow)]
    content: Option<Body<'a>>,
    /// For each read of a stream, the milliseconds since the request began and the number of bytes.
    #[serde(rename = "_chunks")]
    chunks: Option<Vec<(Number, Number)>>,
    #[serde(rename = "_incomplete")]
    incomplete: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Header<'a> {
    #[serde(borrow)]
    name: Bytes<'a>,
    #[serde(borrow)]
    value: Option<Bytes<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    #[serde(borrow)]
    mime_type: Option<Bytes<'a>>,
    #[serde(borrow)]
    text: Option<Bytes<'a>>,
    #[serde(borrow, alias = "_encoding")]
    encoding: Option<Bytes<'a>>,
}

/// A number, which some tools write as text. Anything else is zero: no odd duration should cost a whole entry.
#[derive(Default)]
pub(super) struct Number(pub(super) f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = <&RawValue>::deserialize(deserializer)?.get().trim_matches('"').parse().ok();
        Ok(Self(number.filter(|number: &f64| number.is_finite()).unwrap_or_default()))
    }
}

/// A JSON string that may hold unpaired surrogates, as browsers write for binary bodies.
struct Bytes<'a>(Cow<'a, [u8]>);

impl Bytes<'_> {
    fn text(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Bytes<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl<'de> Visitor<'de> for Text {
            type Value = Cow<'de, [u8]>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(bytes.into())
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(bytes.to_vec().into())
            }
        }
        deserializer.deserialize_bytes(Text).map(Self)
    }
}

impl<'a> Body<'a> {
    /// Empty if the capture left it out, or its base64 is broken.
    fn bytes(&mut self) -> Cow<'a, [u8]> {
        let Some(Bytes(text)) = self.text.take() else { return Cow::default() };
        if !self.encoding.as_ref().is_some_and(|encoding| encoding.0.eq_ignore_ascii_case(b"base64")) {
            return text;
        }
        base64_simd::forgiving_decode_to_vec(&text).unwrap_or_default().into()
    }
}

fn pairs<'h>(headers: &'h Option<Vec<Header<'_>>>) -> impl Iterator<Item = (&'h str, &'h str)> {
    headers.iter().flatten().filter_map(|header| Some((header.name.text()?, header.value.as_ref()?.text()?)))
}

/// An entry with nothing sensitive left in it. Times are in microseconds since 1970.
pub(super) struct Captured {
    pub(super) call: Call,
    pub(super) replies: Vec<(u64, Reply)>,
    pub(super) ended: u64,
    pub(super) broke_off: bool,
    /// What is missing, if it turns out to be A2A.
    pub(super) gap: Option<Gap>,
}

pub(super) fn read(json: &[u8], started: u64, redactor: &Redactor<'_>) -> Result<Captured, Gap> {
    let mut entry: Entry<'_> = serde_json::from_slice(json).map_err(|_| Gap::BrokenEntry)?;
    let body = entry.request.post_data.take().unwrap_or_default().bytes();
    let headers: Vec<_> = pairs(&entry.request.headers).collect();
    if headers
        .iter()
        .any(|(name, value)| name.eq_ignore_ascii_case("content-type") && value.starts_with("application/grpc"))
    {
        return Err(Gap::Grpc);
    }
    let method = entry.request.method.to_ascii_uppercase();
    let request = Request::new(&method, &entry.request.url, &headers, &body).reading_claims();
    let call = Call::read(&request, redactor).ok_or(Gap::Unrelated)?;
    let lacks_request = body.is_empty() && (call.operation().is_message() || call.operation() == Operation::Unknown);
    drop(body);

    let after = |millis: f64| started + (millis.clamp(0.0, MAX_MILLIS) * 1000.0) as u64;
    let total = entry.time.0;
    let mut captured = Captured { call, replies: Vec::new(), ended: after(total), broke_off: false, gap: None };
    if captured.call.operation() == Operation::Webhook {
        return Ok(captured);
    }
    let mut response = entry.response.unwrap_or_default();
    let status @ 200..600 = response.status.0 as u16 else {
        return Ok(Captured { gap: Some(Gap::NoResponse), ..captured });
    };
    let mut content = response.content.take().unwrap_or_default();
    let body = content.bytes();
    let header = pairs(&response.headers).find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let content_type = header.map(|(_, value)| value).or_else(|| content.mime_type.as_ref()?.text());
    let mut stream = Replies::new(status, content_type.unwrap_or_default());

    if !stream.is_stream() {
        captured.replies.push((captured.ended, Reply::whole(status, &body, redactor)));
    } else if let Some(chunks) = &response.chunks {
        let (mut rest, mut at) = (&body[..], started);
        for (millis, len) in chunks.iter().map(|(millis, len)| (millis.0, len.0 as usize)).chain([(total, usize::MAX)])
        {
            let (chunk, later) = rest.split_at(len.min(rest.len()));
            (rest, at) = (later, at.max(after(millis)));
            captured.replies.extend(stream.push(chunk, redactor).into_iter().map(|reply| (at, reply)));
        }
        captured.replies.extend(stream.finish(redactor).into_iter().map(|reply| (at, reply)));
        captured.ended = at;
    } else {
        let mut replies = stream.push(&body, redactor);
        replies.extend(stream.finish(redactor));
        let receiving = entry.timings.map_or(0.0, |timings| timings.receive.0.max(0.0));
        captured.replies = spread(replies, after(total - receiving), captured.ended);
    }
    captured.broke_off = response.incomplete.is_some();
    let is_unread = captured.replies.iter().any(|(_, reply)| reply.is_unreadable());
    captured.gap = match (is_unread, body.is_empty()) {
        (_, true) if is_unread || captured.replies.is_empty() && !captured.broke_off => Some(Gap::NoReplyBody),
        (true, _) => Some(Gap::UnreadableReply),
        _ => lacks_request.then_some(Gap::NoRequestBody),
    };
    Ok(captured)
}

/// Most captures give only a stream's first and last moment. In between, the agent's timestamps are the best guide.
fn spread(replies: Vec<Reply>, first: u64, last: u64) -> Vec<(u64, Reply)> {
    let (count, mut at) = (replies.len(), first);
    let place = |(position, mut reply): (usize, Reply)| {
        let status = reply.said.updates().first().and_then(|update| update.status.as_ref());
        let stamped = status.and_then(|status| u64::try_from(status.time.as_ref()?.0).ok());
        let by_position = if position > 0 && position + 1 == count { last } else { at };
        at = stamped.filter(|time| (at..=last).contains(time)).unwrap_or(by_position);
        reply.arrived_by = Some(Timestamp::from_millis(last / 1000));
        (at, reply)
    };
    replies.into_iter().enumerate().map(place).collect()
}
