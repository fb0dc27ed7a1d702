//! The durable consumer on the broker: made so that it skips nothing, and refused if it might.

use async_nats::jetstream::consumer::{AckPolicy, Config, DeliverPolicy, Info};
use async_nats::jetstream::stream;
use serde_json::json;

use super::ConsumerSettings;
use crate::Error;
use crate::broker::Broker;
use crate::stream::{Role, sources};

/// `None`: there is no such consumer.
pub(super) async fn find(broker: &Broker, settings: &ConsumerSettings) -> Result<Option<Info>, Error> {
    broker.ask(format!("CONSUMER.INFO.{}.{}", broker.settings.stream, settings.name), &json!({})).await
}

/// Checks the stream and the consumer, after making them if need be.
pub(super) async fn safe(broker: &Broker, settings: &ConsumerSettings) -> Result<Info, Error> {
    let stream = broker.safe_stream(Role::Consumer).await?;
    let found = find(broker, settings).await?;
    if found.as_ref().is_none_or(|consumer| consumer.delivered.consumer_sequence == 0) {
        check_prefix(broker, &stream).await?;
    }
    let info = match found {
        Some(info) => info,
        None => make(broker, settings, &stream).await?,
    };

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

/// A stream that copies others doesn't list their subjects, so only its messages can show that the prefix is wrong.
async fn check_prefix(broker: &Broker, stream: &stream::Config) -> Result<(), Error> {
    let is_listed = stream.subjects.iter().any(|pattern| broker.subjects.are_within(pattern));
    if is_listed || broker.next_stored(1, &broker.subjects.all()).await?.is_some() {
        return Ok(());
    }
    match broker.next_stored(1, ">").await? {
        Some(first) if broker.subjects.is_stray_hop(&first.subject, &first.body) => Err(Error::WrongPrefix {
            stream: stream.name.clone(),
            prefix: broker.settings.prefix.clone(),
            subject: first.subject,
        }),
        _ => Ok(()),
    }
}

async fn make(broker: &Broker, settings: &ConsumerSettings, stream: &stream::Config) -> Result<Info, Error> {
    let all = broker.subjects.all();
    let has_only_ours = stream.subjects == [all.clone()] && sources(stream).next().is_none();
    let wanted = Config {
        durable_name: Some(settings.name.clone()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: settings.ack_wait,
        max_deliver: -1,
        // Our pulls bound what is in flight. With a limit here, deferred messages would block the rest.
        max_ack_pending: -1,
        // A filter costs the broker a search for each message.
        filter_subject: if has_only_ours { String::new() } else { all },
        ..Config::default()
    };
    let request = json!({"stream_name": stream.name, "config": wanted});
    let made = broker.ask(format!("CONSUMER.CREATE.{}.{}", stream.name, settings.name), &request).await?;
    made.ok_or_else(|| broker.unavailable("the stream has just been deleted"))
}
