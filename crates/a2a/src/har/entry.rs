//! Reads one entry into a call and its replies, each with its time of arrival.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Gap;
use super::arrivals::{Arrivals, Timing};
use crate::Redactor;
use crate::wire::{Call, Operation, Replies, Reply, Request};

/// A year. A longer span is nonsense, and must not overflow a time.
const MAX_MILLIS: f64 = 3.2e10;
const MAX_HEADERS: usize = 10_000;
/// Whatever a stream delivers after this many reads is treated as arriving at its end.
const MAX_CHUNKS: usize = 1_000_000;

type Headers<'a> = Option<First<Header<'a>, MAX_HEADERS>>;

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
    headers: Headers<'a>,
    #[serde(borrow)]
    post_data: Option<Body<'a>>,
}

#[derive(Default, Deserialize)]
struct HarResponse<'a> {
    #[serde(default)]
    status: Number,
    #[serde(borrow)]
    headers: Headers<'a>,
    #[serde(borrow)]
    content: Option<Body<'a>>,
    /// For each read of a stream, the milliseconds since the request began and the number of bytes.
    #[serde(rename = "_chunks")]
    chunks: Option<First<(Number, Number), MAX_CHUNKS>>,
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

/// The first `N` items of a list. The rest are skipped.
struct First<T, const N: usize>(Vec<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for First<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List<T, const N: usize>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for List<T, N> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
                let mut kept = Vec::new();
                while let Some(item) = items.next_element()? {
                    if kept.len() < N {
                        kept.push(item);
                    }
                }
                Ok(kept)
            }
        }
        deserializer.deserialize_seq(List::<T, N>(PhantomData)).map(Self)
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

fn pairs<'h>(headers: &'h Headers<'_>) -> impl Iterator<Item = (&'h str, &'h str)> {
    let headers = headers.iter().flat_map(|headers| &headers.0);
    headers.filter_map(|header| Some((header.name.text()?, header.value.as_ref()?.text()?)))
}

/// One entry. Times are in microseconds since 1970.
pub(super) struct Captured {
    pub(super) call: Call,
    pub(super) replies: Arrivals,
    pub(super) ended: u64,
    pub(super) broke_off: bool,
    /// What is missing, if it turns out to be A2A. The replies may show more.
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
    let mut captured =
        Captured { call, replies: Arrivals::default(), ended: after(total), broke_off: false, gap: None };
    if captured.call.operation() == Operation::Webhook {
        captured.gap = captured.call.is_truncated().then_some(Gap::TooManyItems);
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
    let decoder = Replies::new(status, content_type.unwrap_or_default());

    captured.replies = if !decoder.is_stream() {
        Arrivals::whole(captured.ended, Reply::whole(status, &body, redactor), &body)
    } else if let Some(First(chunks)) = response.chunks {
        let mut reads = VecDeque::with_capacity(chunks.len() + 1);
        let mut at = started;
        let mut end = 0_usize;
        for (millis, len) in chunks {
            at = at.max(after(millis.0));
            end = end.saturating_add(len.0 as usize);
            reads.push_back((at, end));
        }
        captured.ended = captured.ended.max(at);
        reads.push_back((captured.ended, usize::MAX));
        Arrivals::stream(decoder, body.into_owned(), Timing::Reads(reads), redactor)
    } else {
        let receiving = entry.timings.map_or(0.0, |timings| timings.receive.0.max(0.0));
        let timing = Timing::Between { at: after(total - receiving), last: captured.ended, latest: None };
        Arrivals::stream(decoder, body.into_owned(), timing, redactor)
    };
    captured.broke_off = response.incomplete.is_some();
    captured.gap = lacks_request.then_some(Gap::NoRequestBody);
    Ok(captured)
}
