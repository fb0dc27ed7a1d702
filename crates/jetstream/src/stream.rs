//! The stream: made so that it drops nothing, and refused if it might.

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{
    Config, DiscardPolicy, Info, PersistenceMode, RetentionPolicy, Source, StorageType, SubjectTransform,
};
use serde_json::json;

use crate::Error;
use crate::broker::Broker;

/// The shortest that every server takes. Within it, the broker drops a message whose `Nats-Msg-Id` it has seen,
/// whatever its subject, and so would hide a replay that a relay passed on with its headers.
const DUPLICATE_WINDOW: std::time::Duration = std::time::Duration::from_millis(100);

const CLUSTER_REPLICAS: u8 = 3;

/// Who is about to use the stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Publisher,
    #[cfg(feature = "consumer")]
    Consumer,
}

impl Broker {
    pub(crate) async fn safe_stream(&self, role: Role) -> Result<Config, Error> {
        let name = &self.settings.stream;
        let Info { config, state, .. } = match self.ask(format!("STREAM.INFO.{name}"), &json!({})).await? {
            Some(found) => found,
            None => self.make_stream().await?,
        };
        let is_publisher = role == Role::Publisher;
        let takes_all = config.subjects.iter().any(|pattern| self.subjects.are_within(pattern));
        let filters = Vec::from_iter(sources(&config).map(filters));
        let copies_all = |filters: &Vec<&str>| filters.iter().any(|filter| self.subjects.are_within(filter));
        let copies_some = |filters: &Vec<&str>| filters.iter().any(|filter| self.subjects.overlap(filter));
        // What is published to a source isn't acknowledged by this stream.
        let gets_all = takes_all || (!is_publisher && filters.iter().any(copies_all));
        let is_limited = config.max_messages > 0 || config.max_bytes > 0;
        let faults = [
            (!gets_all, "it doesn't take every subject under the prefix"),
            (config.subject_transform.as_ref().is_some_and(rewrites), "it rewrites subjects (subject_transform)"),
            (
                sources(&config).flat_map(|source| &source.subject_transforms).any(rewrites),
                "it rewrites the subjects of a stream that it copies (subject_transforms)",
            ),
            (
                filters.iter().any(|filters| copies_some(filters) && !copies_all(filters)),
                "it copies only some branches of another stream (filter_subject)",
            ),
            (config.storage != StorageType::File, "it is kept in memory"),
            (config.persist_mode == Some(PersistenceMode::Async), "it acknowledges before it writes (persist_mode)"),
            (config.no_ack, "it acknowledges nothing (no_ack)"),
            (!config.max_age.is_zero(), "it drops messages by age (max_age)"),
            (config.allow_message_ttl, "its messages may expire (allow_msg_ttl)"),
            (config.allow_rollup, "one message may erase others (allow_rollup_hdrs)"),
            (is_limited && config.discard == DiscardPolicy::Old, "it drops old messages when it is full (discard)"),
            (
                config.max_messages_per_subject > 0 && !config.discard_new_per_subject,
                "it keeps only a subject's last messages (max_msgs_per_subject)",
            ),
            // A consumer goes on to make one.
            (
                is_publisher && config.retention == RetentionPolicy::Interest && state.consumer_count == 0,
                "it drops messages while it has no consumer (retention)",
            ),
        ];
        Error::unless_safe(format!("stream {name}"), faults).map(|()| config)
    }

    /// Only JetStream knows whether it is clustered. The server's greeting doesn't tell: a lone leaf node names a
    /// cluster, and one that names none may lead to a hub that has one.
    async fn make_stream(&self) -> Result<Info, Error> {
        let chosen = self.settings.replicas;
        let mut made = self.request_stream(chosen.unwrap_or(CLUSTER_REPLICAS)).await?;
        if chosen.is_none() && matches!(&made, Response::Err { error } if self.means_no_cluster(error.error_code())) {
            made = self.request_stream(1).await?;
        }
        let error = match made {
            Response::Ok(info) => return Ok(info),
            Response::Err { error } => error,
        };
        Err(match error.error_code() {
            ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED | ErrorCode::CLUSTER_NO_PEERS | ErrorCode::NO_LIMITS => {
                self.refused(format!("{error}; set how many copies the stream has with --nats-replicas"))
            }
            _ => self.api_error(&error),
        })
    }

    fn means_no_cluster(&self, code: ErrorCode) -> bool {
        // A lone server checks the account's limits first, and the account may have them only for single copies.
        code == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED
            || (code == ErrorCode::NO_LIMITS && self.client.server_info().cluster.is_none())
    }

    async fn request_stream(&self, replicas: u8) -> Result<Response<Info>, Error> {
        let wanted = Config {
            name: self.settings.stream.clone(),
            subjects: vec![self.subjects.all()],
            retention: RetentionPolicy::WorkQueue,
            storage: StorageType::File,
            discard: DiscardPolicy::New,
            duplicate_window: DUPLICATE_WINDOW,
            num_replicas: replicas.into(),
            ..Config::default()
        };
        self.request(format!("STREAM.CREATE.{}", wanted.name), &wanted).await
    }
}

/// The streams that it copies from.
pub(crate) fn sources(config: &Config) -> impl Iterator<Item = &Source> {
    config.mirror.iter().chain(config.sources.iter().flatten())
}

/// The patterns of what is copied. Each transform is also a filter, and an empty filter takes everything.
fn filters(source: &Source) -> Vec<&str> {
    let mut filters = Vec::from_iter(source.subject_transforms.iter().map(|transform| transform.source.as_str()));
    if filters.is_empty() {
        filters.push(source.filter_subject.as_deref().unwrap_or_default());
    }
    filters.into_iter().map(|filter| if filter.is_empty() { ">" } else { filter }).collect()
}

/// A transform with no destination leaves subjects as they are.
fn rewrites(transform: &SubjectTransform) -> bool {
    !transform.destination.is_empty() && transform.destination != transform.source
}
