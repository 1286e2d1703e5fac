//! A follower applies its leader's batches in sequence, and acknowledges each only once it holds
//! all of its entries.

use std::collections::{BTreeMap, VecDeque};

use tailrace_wire::message::{
    Attend, Echo, Entries, Fetch, Free, Order, Ordered, Probe, Span, Unhurried,
};
use tailrace_wire::record::{EntryRange, Records};
use tailrace_wire::{
    BatchNumber, ClusterState, Frame, Handled, LinkId, Malformed, Message, Monotonic, NodeId, Now,
    Outbox, items,
};
use tracing::debug;

use super::attendants::Attendants;
use super::state::{Role, State};

/// The batches that a follower may have been sent and not have applied.
pub(super) const BATCHES_IN_FLIGHT_MAX: u64 = 1024;

/// A batch can overtake an entry that is already on its way from the writer. So the follower
/// waits this long before it asks the leader for a second copy.
const FETCH_DELAY_NS: u64 = 2_000_000;

/// Batches that the leader is in no hurry for are acknowledged together: so many, or after so long.
const UNHURRIED_BATCHES_MAX: u64 = 16;
const UNHURRIED_NS: u64 = 1_000_000;

/// How far the wait for the first waiting batch's entries has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    NotBegun,
    FetchAt(Monotonic),
    Fetched,
}

pub(super) struct Follower {
    leader: NodeId,
    /// The leader's node also calls on behalf of its agent, so there may be several.
    links_from_leader: Vec<LinkId>,
    /// The one that ordering comes by.
    link: Option<LinkId>,
    /// The last that it came by, even if that has closed.
    newest_link: Option<LinkId>,
    /// Batches that wait for entries, or behind one that does.
    waiting: VecDeque<(Order, Vec<u8>)>,
    spare_payloads: Vec<Vec<u8>>,
    wait: Wait,
    /// How far the leader has been told that the batches are durable, on the present link.
    told: BatchNumber,
    /// The last batch that the leader waits to be told of, and the last that it has said it does not.
    awaited: BatchNumber,
    unhurried: BatchNumber,
    /// When it is told at the latest.
    tell_at: Option<Monotonic>,
    attendants: Attendants,
}

impl Follower {
    pub fn new(cluster: &ClusterState) -> Self {
        Self {
            leader: cluster.view.leader(),
            links_from_leader: Vec::new(),
            link: None,
            newest_link: None,
            waiting: VecDeque::new(),
            spare_payloads: Vec::new(),
            wait: Wait::NotBegun,
            told: BatchNumber(0),
            awaited: BatchNumber(0),
            unhurried: BatchNumber(0),
            tell_at: None,
            attendants: Attendants::new(&cluster.layout),
        }
    }

    /// The leader, and the link that it orders by.
    #[inline]
    pub fn peer(&self) -> Option<(NodeId, LinkId)> {
        self.link.map(|link| (self.leader, link))
    }

    pub fn handle_open(&mut self, link: LinkId, node: NodeId) {
        if node == self.leader {
            self.links_from_leader.push(link);
        }
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.attendants.handle_close(link);
        self.links_from_leader.retain(|&known| known != link);
        if self.link == Some(link) {
            self.use_link(None);
        }
    }

    /// On a new link the leader starts again from what it knows that we have.
    fn use_link(&mut self, link: Option<LinkId>) {
        self.waiting.clear();
        (self.link, self.wait) = (link, Wait::NotBegun);
        (self.told, self.tell_at) = (BatchNumber(0), None);
    }

    pub fn handle_frame(
        &mut self,
        state: &mut State,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        if frame.kind == Attend::KIND {
            return self.attendants.handle_attend(link, frame.head()?).map(|()| Handled::Done);
        }
        if self.link != Some(link) {
            if !self.links_from_leader.contains(&link) {
                return Err(Malformed("a leader's message from elsewhere"));
            }
            // Whatever is left on a link that the leader has given up is of no use.
            if self.newest_link > Some(link) {
                outbox.close(link);
                return Ok(Handled::Done);
            }
            debug!(leader = %self.leader, ?link, durable = %state.durable(), "following on a new link");
            self.newest_link = Some(link);
            self.use_link(Some(link));
        }
        match frame.kind {
            Unhurried::KIND => self.unhurried = frame.head::<Unhurried>()?.batch,
            Order::KIND => self.handle_order(state, frame.split()?)?,
            Entries::KIND => {
                let (Entries { writer, first }, records) = frame.split()?;
                // Entries that came twice may belong to a writer that has closed since.
                if let Ok(Some(entries)) =
                    state.ledger.unheld(writer, first, EntryRange::parse(records)?)
                {
                    state.admit(writer, entries);
                }
            }
            Free::KIND => {
                let through = frame.head::<Free>()?.through;
                if through > state.durable() {
                    return Err(Malformed("the leader has freed a batch that this follower lacks"));
                }
                while state.ledger.freed().batch < through {
                    state.ledger.free();
                }
            }
            Probe::KIND => {
                // A query's answer waits for all batches before its probe.
                self.awaited = self.awaited.max(self.unhurried);
                outbox.send(link, state.view, &Echo { round: frame.head::<Probe>()?.round }, &[])
            }
            _ => return Err(Malformed("a message that a follower does not take")),
        }
        Ok(Handled::Done)
    }

    fn handle_order(
        &mut self,
        state: &mut State,
        (order, payload): (Order, &[u8]),
    ) -> Result<(), Malformed> {
        if order.batch != self.unhurried {
            self.awaited = order.batch;
        }
        if order.batch <= state.ledger.head().batch {
            // Sent again after a reconnection. `poll` tells the leader how far we are.
        } else if self.waiting.is_empty() && state.ledger.is_ready_for(&order, payload)? {
            state.order(order, payload);
        } else if self.waiting.len() < BATCHES_IN_FLIGHT_MAX as usize {
            let mut copy = self.spare_payloads.pop().unwrap_or_default();
            payload.clone_into(&mut copy);
            self.waiting.push_back((order, copy));
        } else {
            return Err(Malformed("more batches in flight than a leader may have"));
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Monotonic> {
        let fetch_at = if let Wait::FetchAt(time) = self.wait { Some(time) } else { None };
        fetch_at.into_iter().chain(self.tell_at).min()
    }

    #[inline]
    pub fn poll(&mut self, state: &mut State, now: Now, outbox: &mut dyn Outbox) -> bool {
        let mut worked = match self.link {
            Some(link) => !self.waiting.is_empty() && self.poll_waiting(state, link, now, outbox),
            None => false,
        };
        while let Some(batch) = state.poll_durable(Role::Follower, outbox) {
            self.attendants.handle_durable(state.view, state.ledger.batch(batch), outbox);
            worked = true;
        }
        worked | self.tell_leader(state, now, outbox)
    }

    /// Returns whether it did.
    #[inline]
    fn tell_leader(&mut self, state: &State, now: Now, outbox: &mut dyn Outbox) -> bool {
        let through = state.durable();
        let Some(link) = self.link.filter(|_| self.told < through) else { return false };
        let tell_at = *self.tell_at.get_or_insert(now.monotonic.plus(UNHURRIED_NS));
        let is_due = self.told < self.awaited
            || through.since(self.told) >= UNHURRIED_BATCHES_MAX
            || now.monotonic >= tell_at;
        if is_due {
            (self.told, self.tell_at) = (through, None);
            outbox.send(link, state.view, &Ordered { through }, &[]);
        }
        is_due
    }

    fn poll_waiting(
        &mut self,
        state: &mut State,
        link: LinkId,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let (order, payload) = &self.waiting[0];
        match (state.ledger.is_ready_for(order, payload), self.wait) {
            (Ok(true), _) => {
                state.order(*order, payload);
                self.spare_payloads.extend(self.waiting.pop_front().map(|(_, payload)| payload));
                self.wait = Wait::NotBegun;
            }
            (Ok(false), Wait::NotBegun) => {
                self.wait = Wait::FetchAt(now.monotonic.plus(FETCH_DELAY_NS))
            }
            (Ok(false), Wait::FetchAt(time)) if now.monotonic >= time => {
                debug!(name: "FollowerFetched", batch = %order.batch, "fetching entries that the leader has ordered");
                fetch(state, link, payload, outbox);
                self.wait = Wait::Fetched;
            }
            (Ok(false), _) => return false,
            (Err(error), _) => {
                debug!(batch = %order.batch, ?error, "closing the leader's link over a bad batch");
                outbox.close(link);
                self.handle_close(link);
            }
        }
        true
    }
}

/// Asks for the entries of `spans` that are not here.
fn fetch(state: &State, link: LinkId, spans: &[u8], outbox: &mut dyn Outbox) {
    let spans = items(spans).expect("the batch was checked");
    let lasts: BTreeMap<_, _> = spans.map(|Span { writer, last }| (writer, last)).collect();
    for (writer, last) in lasts {
        let first = state.ledger.writers()[writer].admitted().next();
        if first <= last {
            outbox.send(link, state.view, &Fetch { writer, first, last }, &[]);
        }
    }
}

/// The leader's answer to that.
pub(super) fn send_entries(
    state: &State,
    link: LinkId,
    Fetch { writer: id, first, last }: Fetch,
    outbox: &mut dyn Outbox,
) {
    let Some(writer) = state.ledger.writers().get(id) else { return };
    let mut entry = writer.freed().entry.next();
    for bytes in writer.slices(writer.freed().byte..writer.ordered().byte) {
        let (from, mut wanted) = (entry.max(first), 0..0);
        for record in Records(bytes).flatten() {
            if entry > last {
                break;
            }
            wanted.end += record.bytes().len();
            if entry < first {
                wanted.start = wanted.end;
            }
            entry = entry.plus(record.header.ends_entry().into());
        }
        if !wanted.is_empty() {
            outbox.send(link, state.view, &Entries { writer: id, first: from }, &bytes[wanted]);
        }
    }
}
