//! The settings that a topic has been given.
//!
//! Retention is that of its streams. All settings are also kept as a JSON object, in the last record of a stream that is named
//! for partition 0's id.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_kafka_store::Topic;
use tailrace_wire::catalog::{Amendment, Retention};
use tailrace_wire::{Malformed, Refusal, StreamId};

use super::config_names::OF_TOPIC;
use crate::limits::MS;
use crate::{Log, Rejection};

const VALUE_BYTES_MAX: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct TopicConfig(pub BTreeMap<String, String>);

fn invalid(text: String) -> Rejection {
    Rejection::new(ResponseError::InvalidConfig, text)
}

impl TopicConfig {
    pub fn stream_name(first: StreamId) -> String {
        format!("_kafka-config-{first}")
    }

    /// No value takes the setting back.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), Rejection> {
        let Some(&(name, _)) = OF_TOPIC.iter().find(|(known, _)| *known == name) else {
            return Err(invalid(format!(
                "a topic has no setting {:?}",
                &name[..name.floor_char_boundary(100)]
            )));
        };
        let Some(value) = value.map(str::trim) else {
            self.0.remove(name);
            return Ok(());
        };
        let expected = match name {
            _ if value.len() > VALUE_BYTES_MAX => Some("shorter"),
            "cleanup.policy" => (!list(value)
                .all(|policy| ["compact", "delete"].contains(&policy)))
            .then_some("`delete`, `compact` or both"),
            "retention.ms" | "retention.bytes" => {
                value.parse::<i64>().is_err().then_some("a whole number, or -1")
            }
            "message.timestamp.type" => (value != "CreateTime")
                .then_some("`CreateTime`. `tailrace read --json` shows the log's time"),
            _ => None,
        };
        self.0.insert(name.into(), value.into());
        expected.map_or(Ok(()), |expected| Err(invalid(format!("`{name}` must be {expected}"))))
    }

    fn deletes(&self) -> bool {
        self.0
            .get("cleanup.policy")
            .is_none_or(|policies| list(policies).any(|policy| policy == "delete"))
    }

    pub fn retention(&self) -> Retention {
        // Zero is no limit for a stream, and the strictest for a topic.
        let limit = |name: &str, unit: u64| {
            let value = self
                .0
                .get(name)
                .filter(|_| self.deletes())
                .and_then(|value| value.parse::<u64>().ok());
            value.and_then(|value| value.checked_mul(unit)).map_or(0, |value| value.max(1))
        };
        Retention { age_ns: limit("retention.ms", MS), bytes: limit("retention.bytes", 1) }
    }

    /// `tailrace stream set` may have changed the retention, and then that counts.
    pub async fn load(log: &Log, topic: &Topic) -> Result<Self, Failure> {
        let mut config = Self::default();
        if let Some(stream) = log.find_stream(Self::stream_name(topic.streams[0])).await? {
            let (tail, offsets) = log.tail(stream).await?;
            if let Some(json) = log.read(stream, offsets, tail).await?.pop() {
                config.0 = serde_json::from_slice(&json)
                    .or(Err(Malformed("a topic's settings are garbled")))?;
            }
        }
        let (stated, real) = (config.retention(), topic.retention);
        let limits = [
            ("retention.ms", stated.age_ns, real.age_ns, MS),
            ("retention.bytes", stated.bytes, real.bytes, 1),
        ];
        for (name, _, real, unit) in
            limits.into_iter().filter(|(_, stated, real, _)| stated != real)
        {
            config.0.insert(
                name.into(),
                if real == 0 { "-1".into() } else { (real / unit).to_string() },
            );
        }
        Ok(config)
    }

    /// `streams` are all of the topic's.
    pub async fn save(&self, log: &Log, streams: &[StreamId]) -> Result<(), Failure> {
        let stream = log.stream(Self::stream_name(streams[0])).await?;
        let json = serde_json::to_vec(&self.0).expect("it is only text");
        let offset = log.write(Query::OpenWriter, vec![vec![(stream, json)]]).await?;
        retain(log, streams, self.retention()).await?;
        // A trim outlives a gap.
        log.stored(stream, offset.next()).await?;
        log.amend(stream, Amendment::Trim(offset)).await
    }
}

pub(super) fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) async fn retain(
    log: &Log,
    streams: &[StreamId],
    retention: Retention,
) -> Result<(), Failure> {
    loop {
        let Answer::Streams { version, .. } = log.ask(Query::VERSION).await? else {
            return Err(Failure::UNEXPECTED);
        };
        let queries = streams
            .iter()
            .map(|&stream| Query::amend(stream, version, Amendment::Retain(retention)));
        match log.ask_all(queries.collect()).await {
            Err(Failure::Refused(Refusal::Revised)) => {}
            result => return result.map(drop),
        }
    }
}
