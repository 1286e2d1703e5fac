//! How far each of Kafka's groups is behind. It is read from the log, and so needs no broker.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tailrace_client_machines::jobs::StreamListing;
use tailrace_client_machines::script::Log;
use tailrace_client_machines::{Extension, Failure};
use tailrace_wire::{Gap, Offset, StreamId};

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

    let gaps = log.state().await?.gaps.clone();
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
            let mut records = 0;
            for stream in streams {
                let from = facts[stream].first.max(Offset(offset_in(stream)));
                records += count_records(log, *stream, from..facts[stream].next, &gaps).await?;
            }
            lags.push(Lag {
                group: name.clone(),
                topic: topic.into(),
                offset: streams.iter().map(offset_in).fold(0, u64::saturating_add),
                records,
                members,
            });
        }
    }
    Ok(lags)
}

/// A gap has offsets and no records, and only a read shows where it begins.
async fn count_records<X: Extension + 'static>(
    log: &Log<X>,
    stream: StreamId,
    Range { start: mut from, end }: Range<Offset>,
    gaps: &[Gap],
) -> Result<u64, Failure> {
    let mut records = 0;
    for gap in gaps.iter().filter(|gap| stream <= gap.streams) {
        let after = Offset(gap.until.0).min(end);
        if from < after {
            let (tail, _) = log.tail(stream).await?;
            let (mut begin, mut tried) = (from..after, from);
            while !begin.is_empty() {
                match log.read(stream, tried..tried.next(), tail).await?.is_empty() {
                    true => begin.end = tried,
                    false => begin.start = tried.next(),
                }
                tried = Offset(begin.start.0.midpoint(begin.end.0));
            }
            (records, from) = (records + begin.start.since(from), after);
        }
    }
    Ok(records + end.since(from))
}
