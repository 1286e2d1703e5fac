//! A shard replica. It only ever sees final records, so it appends them and serves them at once.

mod subscriptions;

use tailrace_ssd::{DiskMachine, Done, Request, StorageError, Store};
use tailrace_wire::message::{self, Cancel, Credit, Demand, Stored, Subscribe};
use tailrace_wire::{
    Frame, Handled, LinkId, Malformed, Message, Monotonic, NodeId, Now, Outbox, Position, View,
    ViewNumber,
};

use self::subscriptions::Subscriptions;
use crate::{Machine, Peer};

/// How long records may gather before they are written. No acknowledgement waits for this.
const FLUSH_DELAY_NS: u64 = 10_000_000;

/// The link from the leader, and what has been said on it.
struct LeaderLink {
    link: LinkId,
    told_stored: Position,
    told_demand: bool,
}

pub struct Shard {
    view: ViewNumber,
    leader_node: NodeId,
    leader: Option<LeaderLink>,
    store: Store,
    /// The store has all of the shard's records below this.
    progress: Position,
    flush_at: Option<Monotonic>,
    subscriptions: Subscriptions,
}

impl Shard {
    pub fn new(view: &View, store: Store) -> Self {
        Self {
            view: view.number,
            leader_node: view.leader(),
            leader: None,
            progress: store.end(),
            store,
            flush_at: None,
            subscriptions: Subscriptions::default(),
        }
    }

    fn handle_store(&mut self, link: LinkId, frame: Frame) -> Result<Handled, Malformed> {
        if self.leader.as_ref().is_none_or(|leader| leader.link != link) {
            return Err(Malformed("records from elsewhere than the leader"));
        }
        if !self.store.has_room() {
            return Ok(Handled::Later);
        }
        let (message::Store { previous, progress }, records) = frame.split()?;
        if previous > self.store.end() {
            return Err(Malformed("this replica lacks records that it once had on its disk"));
        }
        self.subscriptions.stir();
        self.store.append(records)?;
        self.progress = self.progress.max(progress);
        Ok(Handled::Done)
    }

    #[inline]
    fn report(&mut self, outbox: &mut dyn Outbox) -> bool {
        let Some(leader) = &mut self.leader else { return false };
        let durable = self.store.durable_end();
        let through = if durable == self.store.end() { self.progress } else { durable };
        let (stored, waiting) = (through > leader.told_stored, self.subscriptions.any_follows());
        if stored {
            leader.told_stored = through;
            outbox.send(leader.link, self.view, &Stored { through }, &[]);
        }
        let demand = std::mem::replace(&mut leader.told_demand, waiting) != waiting;
        if demand {
            outbox.send(leader.link, self.view, &Demand { waiting: waiting.into() }, &[]);
        }
        stored || demand
    }
}

impl Machine for Shard {
    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        if peer == Peer::Node(self.leader_node) {
            self.leader = Some(LeaderLink { link, told_stored: Position(0), told_demand: false });
        }
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        self.leader.take_if(|leader| leader.link == link);
        self.subscriptions.handle_close(link, &mut self.store);
    }

    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        _: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        frame.expect_view(self.view)?;
        let (subscriptions, store) = (&mut self.subscriptions, &mut self.store);
        match frame.kind {
            message::Store::KIND => return self.handle_store(link, frame),
            Subscribe::KIND => {
                subscriptions.subscribe(link, frame.head()?, self.view, store, outbox)
            }
            Credit::KIND => subscriptions.credit(link, frame.head()?),
            Cancel::KIND => subscriptions.remove((link, frame.head::<Cancel>()?.request), store),
            _ => return Err(Malformed("a message that a shard does not take")),
        }
        Ok(Handled::Done)
    }

    fn handle_done(&mut self, done: Done, _: &mut dyn Outbox) -> Result<(), StorageError> {
        self.subscriptions.stir();
        self.store.handle_done(done)
    }

    #[inline]
    fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        let served = self.subscriptions.poll(self.view, self.progress, &mut self.store, outbox);
        let flush_at = self.flush_at.unwrap_or(now.monotonic.plus(FLUSH_DELAY_NS));
        self.flush_at = self.store.can_flush().then_some(flush_at);
        let flush = self.flush_at.take_if(|&mut time| time <= now.monotonic).is_some();
        if flush {
            self.store.flush();
        }
        served | flush | self.report(outbox)
    }

    #[inline]
    fn poll_request(&mut self) -> Option<Request> {
        self.store.poll_request()
    }

    fn poll_damage(&mut self) -> Option<StorageError> {
        self.subscriptions.damage.take()
    }

    fn deadline(&self) -> Option<Monotonic> {
        self.flush_at
    }

    fn stop(&mut self) {
        self.store.stop();
    }

    fn is_stopped(&self) -> bool {
        self.store.is_stopped()
    }
}
