//! A broker's fetches. One that waits is not looked at until one of its streams moves, or its time is up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use kafka_protocol::messages::FetchRequest;
use tailrace_kafka_store::Topics;
use tailrace_wire::{Monotonic, Offset, StreamId};

use super::fetch::{Fetch, Shared, name_in};
use crate::call::{Answer, ConnectionId};
use crate::limits::MS;
use crate::tails::Tails;
use crate::{Context, Metrics};

/// Each may have a reader's whole window in memory.
const READS_MAX: usize = 128;
/// How long the log is followed after a fetch has come. No fetch waits as long.
const FOLLOWING_NS: u64 = 40_000 * MS;

pub(crate) struct Fetches {
    /// A connection has one fetch at a time.
    waiting: BTreeMap<ConnectionId, Fetch>,
    by_stream: BTreeSet<(StreamId, ConnectionId)>,
    by_deadline: BTreeSet<(Monotonic, ConnectionId)>,
    /// Oldest first.
    reading: VecDeque<(ConnectionId, Fetch)>,
    shared: Shared,
}

impl Default for Fetches {
    fn default() -> Self {
        let (waiting, by_stream, by_deadline, reading) = Default::default();
        Self {
            waiting,
            by_stream,
            by_deadline,
            reading,
            shared: Shared { free_reads: READS_MAX, ..Shared::default() },
        }
    }
}

impl Fetches {
    /// Whether what the broker knows is enough to judge the request. Otherwise an offset might be out of range by mistake.
    pub fn can_judge(
        request: &FetchRequest,
        topics: &Topics,
        tails: &mut Tails,
        now: Monotonic,
    ) -> bool {
        let is_known = |topic, partition, offset: i64| {
            let offsets = topics.stream(topic, partition).and_then(|stream| tails.get(stream));
            offsets.is_some_and(|offsets| Offset(offset.max(0) as u64) <= offsets.end)
        };
        let are_known = request.topics.iter().all(|topic| {
            topic
                .partitions
                .iter()
                .all(|own| is_known(name_in(topic, topics), own.partition, own.fetch_offset))
        });
        tails.follow_until(now.plus(FOLLOWING_NS)) && are_known
    }

    pub fn add(&mut self, id: ConnectionId, mut fetch: Fetch, tails: &Tails) {
        if fetch.is_ripe(tails, &self.shared) {
            fetch.begin(tails);
            return self.reading.push_back((id, fetch));
        }
        self.by_stream.extend(fetch.streams().map(|stream| (stream, id)));
        self.by_deadline.insert((fetch.deadline, id));
        self.waiting.insert(id, fetch);
    }

    fn take_waiting(&mut self, id: ConnectionId) -> Option<Fetch> {
        let fetch = self.waiting.remove(&id)?;
        fetch.streams().for_each(|stream| _ = self.by_stream.remove(&(stream, id)));
        self.by_deadline.remove(&(fetch.deadline, id));
        Some(fetch)
    }

    fn wake(&mut self, id: ConnectionId, tails: &Tails) {
        let mut fetch = self.take_waiting(id).expect("it was listed");
        fetch.begin(tails);
        self.reading.push_back((id, fetch));
    }

    pub fn cancel(&mut self, id: ConnectionId, context: &mut Context) {
        self.take_waiting(id);
        let at = self.reading.iter().position(|&(own, _)| own == id);
        if let Some((_, mut fetch)) = at.and_then(|at| self.reading.remove(at)) {
            fetch.cancel(&mut self.shared, context);
        }
    }

    pub fn poll(
        &mut self,
        (topics, tails): (&Topics, &mut Tails),
        answers: &mut Vec<Answer>,
        metrics: &mut Metrics,
        context: &mut Context,
    ) {
        let mut stirred = BTreeSet::new();
        for stream in std::mem::take(&mut tails.moved) {
            let waiters =
                self.by_stream.range((stream, ConnectionId(0))..=(stream, ConnectionId(u64::MAX)));
            stirred.extend(waiters.map(|&(_, id)| id));
            if tails.get(stream).is_none() {
                self.shared.record_bytes.remove(&stream);
            }
        }
        stirred.retain(|id| self.waiting[id].is_ripe(tails, &self.shared));
        stirred.into_iter().for_each(|id| self.wake(id, tails));
        while let Some(&(_, id)) =
            self.by_deadline.first().filter(|&&(deadline, _)| context.has_reached(deadline))
        {
            self.wake(id, tails);
        }
        let free_reads = self.shared.free_reads;
        for _ in 0..self.reading.len() {
            let (id, mut fetch) = self.reading.pop_front().expect("they were counted");
            if fetch.poll_reads(tails, &mut self.shared, context) {
                fetch.cancel(&mut self.shared, context);
                answers.push(fetch.answer(topics, tails, metrics));
            } else {
                self.reading.push_back((id, fetch));
            }
        }
        // An earlier fetch may have waited for the read that a later one has ended.
        if !tails.moved.is_empty() || free_reads == 0 && self.shared.free_reads > 0 {
            context.due = context.now;
        }
    }
}
