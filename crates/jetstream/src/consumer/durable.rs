//! The durable consumer on the broker: made so that it skips nothing, and refused if it might.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, Config, DeliverPolicy, Info};
use hopseal_core::Tenants;
use serde_json::json;

use crate::Error;
use crate::broker::Broker;

/// What only a consumer needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerSettings {
    /// The durable consumer, which is made on first use. Servers on one database share it. Default: `hopseal`.
    pub name: String,
    /// For a new consumer, how long the broker waits for an acknowledgement before it delivers again. Default: 10 s.
    pub ack_wait: Duration,
    /// Hops of other tenants are refused. Default: all.
    pub tenants: Tenants,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self { name: "hopseal".to_owned(), ack_wait: Duration::from_secs(10), tenants: Tenants::All }
    }
}

/// How the API names it.
pub(super) fn path(broker: &Broker, settings: &ConsumerSettings) -> String {
    format!("{}.{}", broker.settings.stream, settings.name)
}

pub(super) async fn safe(broker: &Broker, settings: &ConsumerSettings) -> Result<Info, Error> {
    let (stream, all) = (broker.safe_stream().await?, broker.subjects.all());
    let wanted = Config {
        durable_name: Some(settings.name.clone()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: settings.ack_wait,
        max_deliver: -1,
        // Our pulls bound what is in flight. With a limit here, messages that are put off would block the rest.
        max_ack_pending: -1,
        // A filter costs the broker a search for each message.
        filter_subject: if stream.subjects == [all.clone()] { String::new() } else { all },
        ..Config::default()
    };
    let request = json!({"stream_name": stream.name, "config": wanted});
    let info: Info = broker.find_or_make("CONSUMER", &path(broker, settings), &request).await?;

    let config = &info.config;
    let filters =
        Vec::from_iter(config.filter_subjects.iter().chain([&config.filter_subject]).filter(|f| !f.is_empty()));
    let faults = [
        (config.deliver_subject.is_some(), "it pushes, and isn't pulled from (deliver_subject)"),
        (config.ack_policy != AckPolicy::Explicit, "its messages aren't acknowledged one by one (ack_policy)"),
        (config.deliver_policy != DeliverPolicy::All, "it doesn't start at the first message (deliver_policy)"),
        (config.max_deliver > 0, "it gives up on a message (max_deliver)"),
        (config.headers_only, "it leaves out the bodies (headers_only)"),
        (
            config.durable_name.is_none() || !config.inactive_threshold.is_zero(),
            "it is deleted when it is idle (inactive_threshold)",
        ),
        (
            !filters.is_empty() && !filters.iter().any(|filter| broker.subjects.are_within(filter)),
            "it skips some branches (filter_subject)",
        ),
    ];
    Error::unless_safe(format!("consumer {} of stream {}", settings.name, stream.name), faults).map(|()| info)
}
