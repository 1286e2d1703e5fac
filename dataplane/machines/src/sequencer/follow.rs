//! A follower applies its leader's batches in sequence, and acknowledges each only once it holds
//! all of its entries.

use std::collections::{BTreeMap, VecDeque};

use tailrace_wire::message::{Echo, Entries, Fetch, Free, Order, Ordered, Probe, Span};
use tailrace_wire::record::{EntryRange, Records};
use tailrace_wire::{
    BatchNumber, Frame, Handled, LinkId, Malformed, Message, Monotonic, NodeId, Now, Outbox, items,
};
use tracing::debug;

use super::state::State;

use super::ledger::Ledger;

/// The batches that a follower may have been sent and not have applied.
pub(super) const BATCHES_IN_FLIGHT_MAX: u64 = 1024;

/// A batch can overtake an entry that is already on its way from the writer. So the follower
/// waits this long before it asks the leader for a second copy.
const FETCH_DELAY_NS: u64 = 2_000_000;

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
    /// The last batch that is applied and in the journal.
    durable: BatchNumber,
    /// What the leader has been told of that, on the present link.
    told: BatchNumber,
}

impl Follower {
    pub fn new(leader: NodeId, ledger: &Ledger) -> Self {
        Self {
            leader,
            links_from_leader: Vec::new(),
            link: None,
            newest_link: None,
            waiting: VecDeque::new(),
            spare_payloads: Vec::new(),
            wait: Wait::NotBegun,
            durable: ledger.head().batch,
            told: BatchNumber(0),
        }
    }

    pub fn handle_open(&mut self, link: LinkId, node: NodeId) {
        if node == self.leader {
            self.links_from_leader.push(link);
        }
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.links_from_leader.retain(|&known| known != link);
        if self.link == Some(link) {
            self.use_link(None);
        }
    }

    /// On a new link the leader starts again from what it knows that we have.
    fn use_link(&mut self, link: Option<LinkId>) {
        self.waiting.clear();
        (self.link, self.wait, self.told) = (link, Wait::NotBegun, BatchNumber(0));
    }

    pub fn handle_frame(
        &mut self,
        state: &mut State,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        if self.link != Some(link) {
            if !self.links_from_leader.contains(&link) {
                return Err(Malformed("a leader's message from elsewhere"));
            }
            // Whatever is left on a link that the leader has given up is of no use.
            if self.newest_link > Some(link) {
                outbox.close(link);
                return Ok(Handled::Done);
            }
            debug!(leader = %self.leader, ?link, durable = %self.durable, "following on a new link");
            self.newest_link = Some(link);
            self.use_link(Some(link));
        }
        match frame.kind {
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
                if through > state.ledger.head().batch {
                    return Err(Malformed("the leader has freed a batch that this follower lacks"));
                }
                while state.ledger.freed().batch < through {
                    state.ledger.free();
                }
                self.durable = self.durable.max(through);
            }
            Probe::KIND => {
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
        if let Wait::FetchAt(time) = self.wait { Some(time) } else { None }
    }

    #[inline]
    pub fn poll(&mut self, state: &mut State, now: Now, outbox: &mut dyn Outbox) -> bool {
        let Some(link) = self.link else { return false };
        let worked = !self.waiting.is_empty() && self.poll_waiting(state, link, now, outbox);
        while self.durable < state.ledger.head().batch
            && state.journal.is_durable(state.ledger.batch(self.durable.next()).location)
        {
            self.durable = self.durable.next();
        }
        if self.told == self.durable {
            return worked;
        }
        assert!(self.durable <= state.ledger.head().batch, "only an applied batch is acknowledged");
        self.told = self.durable;
        outbox.send(link, state.view, &Ordered { through: self.durable }, &[]);
        true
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
