//! Topics. They follow from the names of streams, so there is no second catalog to keep in step.
//!
//! | Streams                          | Are the topic `T`, with                  |
//! |----------------------------------|------------------------------------------|
//! | `T`                              | One partition                            |
//! | `T/0`, `T/1`, …                  | As many as are numbered without a hole   |
//! | Its marker, `T`, `T/1`, `T/2`, … | The same. It has begun with one.         |
//!
//! If there are both `T` and `T/0`, the older counts. So no partition ever changes its stream.

use std::collections::BTreeMap;

use tailrace_client_machines::jobs::StreamListing;
use tailrace_client_machines::script::Log;
use tailrace_client_machines::{Extension, Failure, ListedStream, prefix};
use tailrace_wire::StreamId;
use tailrace_wire::catalog::Retention;
use tailrace_wire::limits::is_system_stream;

pub const PARTITIONS_MAX: usize = 10_000;
const NAME_BYTES_MAX: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// By partition. There is at least one.
    pub streams: Vec<StreamId>,
    /// That of partition 0.
    pub retention: Retention,
    /// Whether partition 0 has the topic's own name.
    pub began_with_one: bool,
    /// Whether a cursor keeps some partition from being deleted.
    pub is_held: bool,
}

#[derive(Debug, Default)]
pub struct Topics {
    pub all: BTreeMap<String, Topic>,
    /// By the stream of partition 0.
    pub names: BTreeMap<StreamId, String>,
    /// The streams that are named like a partition, and are none.
    pub strays: BTreeMap<String, StreamId>,
    /// Of every kind.
    pub stream_count: usize,
}

pub fn check_topic_name(name: &str) -> Result<(), &'static str> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if is_system_stream(name) {
        Err("names that start with `_` belong to Tailrace")
    } else if name.len() > NAME_BYTES_MAX
        || !name.bytes().all(is_legal)
        || ["", ".", ".."].contains(&name)
    {
        Err("a topic's name is 1 to 249 ASCII letters, digits, `.`, `_` and `-`")
    } else {
        Ok(())
    }
}

pub fn partition_name(topic: &str, partition: usize) -> String {
    format!("{topic}/{partition}")
}

impl Topics {
    /// `listed` is by id.
    pub fn new(listed: &[ListedStream]) -> Self {
        let by_name = BTreeMap::from_iter(listed.iter().map(|stream| (&*stream.name, stream)));
        let mut all = BTreeMap::new();
        for first in listed {
            let name = first.name.strip_suffix("/0").unwrap_or(&first.name);
            if check_topic_name(name).is_err() || all.contains_key(name) {
                continue;
            }
            let began_with_one = name == first.name;
            let has_more = !began_with_one || by_name.contains_key(&*prefix::marker(name));
            let others = (1..if has_more { PARTITIONS_MAX } else { 1 })
                .map_while(|partition| by_name.get(&*partition_name(name, partition)).copied());
            let partitions = Vec::from_iter([first].into_iter().chain(others));
            let topic = Topic {
                streams: partitions.iter().map(|stream| stream.facts.stream).collect(),
                retention: first.facts.retention,
                began_with_one,
                is_held: partitions.iter().any(|stream| stream.holder.is_some()),
            };
            all.insert(name.to_owned(), topic);
        }
        let names = all.iter().map(|(name, topic)| (topic.streams[0], name.clone())).collect();
        let is_stray = |stream: &&ListedStream| {
            let partition = stream
                .name
                .rsplit_once('/')
                .and_then(|(name, number)| Some((name, number.parse::<usize>().ok()?)));
            partition.is_some_and(|(name, number)| {
                all.get(name).is_none_or(|topic| number >= topic.streams.len())
            })
        };
        let strays = listed
            .iter()
            .filter(is_stray)
            .map(|own| (own.name.clone(), own.facts.stream))
            .collect();
        Self { all, names, strays, stream_count: listed.len() }
    }

    pub async fn fetch<X: Extension + 'static>(log: &Log<X>) -> Result<Self, Failure> {
        let listing = log.run(|session| StreamListing::start(session, StreamId::LOG)).await?;
        Ok(Self::new(&listing.streams))
    }

    pub fn only(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let all = BTreeMap::from_iter(
            self.all
                .iter()
                .filter(|(name, _)| is_kept(name))
                .map(|(name, topic)| (name.clone(), topic.clone())),
        );
        let names = all.iter().map(|(name, topic)| (topic.streams[0], name.clone())).collect();
        let strays = self
            .strays
            .iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(name, &id)| (name.clone(), id))
            .collect();
        Self { all, names, strays, stream_count: self.stream_count }
    }

    pub fn stream(&self, topic: &str, partition: i32) -> Option<StreamId> {
        self.all.get(topic)?.streams.get(usize::try_from(partition).ok()?).copied()
    }
}
