//! How far each of Kafka's groups is behind. It is read from the log, and so needs no broker.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_client_machines::jobs::StreamListing;
use tailrace_client_machines::script::Log;
use tailrace_client_machines::{Extension, Failure};
use tailrace_wire::{Offset, StreamId};

use crate::{Contents, SlotId, Topics};

/// Of one group in one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lag {
    pub group: String,
    pub topic: String,
    /// The sum of its committed offsets.
    pub offset: u64,
    /// A partition without a committed offset counts whole.
    pub records: u64,
    pub members: u64,
}

pub async fn lags<X: Extension + 'static>(log: &Log<X>) -> Result<Vec<Lag>, Failure> {
    let listed = log.run(|session| StreamListing::start(session, StreamId::LOG)).await?.streams;
    let slots = BTreeSet::from_iter(SlotId::all().map(SlotId::stream));
    let mut groups = BTreeMap::new();
    for slot in listed.iter().filter(|stream| slots.contains(&stream.name)) {
        groups.append(&mut Contents::load(log, slot.facts.stream).await?.0.groups);
    }
    let topics = Topics::new(&listed);
    let facts =
        BTreeMap::from_iter(listed.iter().map(|stream| (stream.facts.stream, stream.facts)));
    let topic_of = BTreeMap::from_iter(topics.all.iter().flat_map(|(name, topic)| {
        topic.streams.iter().map(move |&stream| (stream, name.as_str()))
    }));

    let mut lags = Vec::new();
    for (name, group) in &groups {
        let committed = group.offsets.keys().filter_map(|stream| topic_of.get(stream));
        let mut members = BTreeMap::from_iter(committed.map(|&topic| (topic, 0)));
        let consumers = group
            .generation
            .members
            .iter()
            .filter(|_| group.generation.protocol_type == "consumer");
        for topic in consumers.filter_map(|member| member.protocols.first()?.topics()).flatten() {
            *members.entry(topic).or_default() += 1;
        }
        for (topic, members) in members {
            let Some(streams) = topics.all.get(topic).map(|topic| &topic.streams) else { continue };
            let offset_in =
                |stream| group.offsets.get(stream).map_or(0, |own| own.offset.max(0) as u64);
            let behind = |stream| {
                facts[stream].next.since(facts[stream].first.max(Offset(offset_in(stream))))
            };
            lags.push(Lag {
                group: name.clone(),
                topic: topic.into(),
                offset: streams.iter().map(offset_in).fold(0, u64::saturating_add),
                records: streams.iter().map(behind).sum(),
                members,
            });
        }
    }
    Ok(lags)
}
