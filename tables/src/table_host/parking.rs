//! Requests that are put off, in a queue for each partition and each thing that they wait for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;

use tailrace_tables_session::message::Working;
use tailrace_wire::limits::MIB;
use tailrace_wire::{Epoch, LinkId, Outbox, StateVersion};
use tracing::trace;

use crate::partition::{VIEW, Wait};

const BYTES_MAX: usize = 64 * MIB;
/// Twice what a client has in flight. One that keeps giving up and asking again gets no more.
const CLIENT_BYTES_MAX: usize = 8 * MIB;

type Key = (Epoch, Wait);
type Parked = (LinkId, Box<[u8]>);

#[derive(Default)]
pub(super) struct Parking {
    /// None is empty.
    queues: BTreeMap<Key, VecDeque<Parked>>,
    bytes: usize,
    /// None is zero.
    link_bytes: BTreeMap<LinkId, usize>,
}

impl Parking {
    /// Clients cannot take the room that table hosts need.
    pub fn has_room(&self, link: LinkId, is_client: bool) -> bool {
        match is_client {
            true => {
                self.bytes < BYTES_MAX
                    && self.link_bytes.get(&link).is_none_or(|&bytes| bytes < CLIENT_BYTES_MAX)
            }
            false => self.bytes < 2 * BYTES_MAX,
        }
    }

    fn queue_for(&mut self, key: Key, link: LinkId, bytes: usize) -> &mut VecDeque<Parked> {
        self.bytes += bytes;
        *self.link_bytes.entry(link).or_default() += bytes;
        self.queues.entry(key).or_default()
    }

    #[inline]
    pub fn has(&self, key: Key) -> bool {
        self.queues.contains_key(&key)
    }

    pub fn epochs(&self) -> impl Iterator<Item = Epoch> {
        self.queues.keys().map(|&(epoch, _)| epoch)
    }

    pub fn put(&mut self, key: Key, link: LinkId, frame: Box<[u8]>) {
        trace!(?key, ?link, "parking a request");
        self.queue_for(key, link, frame.len()).push_back((link, frame));
    }

    pub fn put_back(&mut self, key: Key, link: LinkId, frame: Box<[u8]>) {
        self.queue_for(key, link, frame.len()).push_front((link, frame));
    }

    pub fn take(&mut self, key: Key) -> Option<Parked> {
        let queue = self.queues.get_mut(&key)?;
        let (link, frame) = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&key);
        }
        self.bytes -= frame.len();
        let left = self.link_bytes.remove(&link).unwrap_or_default() - frame.len();
        self.link_bytes.extend((left > 0).then_some((link, left)));
        assert_eq!(self.queues.is_empty(), self.bytes == 0, "all that is parked is counted");
        Some((link, frame))
    }

    fn of(
        &self,
        epoch: Epoch,
        after: Option<Wait>,
    ) -> impl Iterator<Item = (&Key, &VecDeque<Parked>)> {
        let first = Bound::Included((epoch, Wait::State(StateVersion(0))));
        let from = after.map_or(first, |wait| Bound::Excluded((epoch, wait)));
        self.queues.range((from, Bound::Unbounded)).take_while(move |(key, _)| key.0 == epoch)
    }

    #[inline]
    pub fn next_wait(&self, epoch: Epoch, after: Option<Wait>) -> Option<Wait> {
        self.of(epoch, after).next().map(|(key, _)| key.1)
    }

    /// Tells the clients that wait for a partition that it is getting on.
    pub fn reassure(&self, epoch: Epoch, outbox: &mut dyn Outbox) {
        let is_clients = |wait| matches!(wait, Wait::Service | Wait::Index(_));
        let queues = self.of(epoch, None).filter(|(key, _)| is_clients(key.1));
        for link in BTreeSet::from_iter(queues.flat_map(|(_, queue)| queue).map(|&(link, _)| link))
        {
            outbox.send(link, VIEW, &Working { epoch }, &[]);
        }
    }

    pub fn handle_close(&mut self, link: LinkId) {
        let Some(bytes) = self.link_bytes.remove(&link) else { return };
        self.bytes -= bytes;
        self.queues.retain(|_, queue| {
            queue.retain(|&(sender, _)| sender != link);
            !queue.is_empty()
        });
    }
}
