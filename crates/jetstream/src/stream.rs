//! The stream: made so that it drops nothing, and refused if it might.

use async_nats::jetstream::stream::{Config, DiscardPolicy, Info, PersistenceMode, RetentionPolicy, StorageType};

use crate::Error;
use crate::broker::Broker;

/// The shortest that every server takes. Within it, the broker drops a message whose `Nats-Msg-Id` it has seen,
/// whatever its subject, and so would hide a replay that a relay passed on with its headers.
const DUPLICATE_WINDOW: std::time::Duration = std::time::Duration::from_millis(100);

impl Broker {
    pub(crate) async fn safe_stream(&self) -> Result<Config, Error> {
        let is_clustered = self.client.server_info().cluster.is_some();
        let name = &self.settings.stream;
        let wanted = Config {
            name: name.clone(),
            subjects: vec![self.subjects.all()],
            retention: RetentionPolicy::WorkQueue,
            storage: StorageType::File,
            discard: DiscardPolicy::New,
            duplicate_window: DUPLICATE_WINDOW,
            num_replicas: self.settings.replicas.unwrap_or(if is_clustered { 3 } else { 1 }).into(),
            ..Config::default()
        };
        let Info { config, state, .. } = self.find_or_make("STREAM", name, &wanted).await?;
        let is_fed = config.mirror.is_some() || config.sources.is_some();
        let is_limited = config.max_messages > 0 || config.max_bytes > 0;
        let faults = [
            (
                !is_fed && !config.subjects.iter().any(|pattern| self.subjects.are_within(pattern)),
                "it doesn't take every subject under the prefix",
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
            (
                config.retention == RetentionPolicy::Interest && state.consumer_count == 0,
                "it drops messages while it has no consumer (retention)",
            ),
        ];
        Error::unless_safe(format!("stream {name}"), faults).map(|()| config)
    }
}
