//! Counting what each client sends, and holding its frames back until they are within its token's rate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_wire::message::{Append, EagerAppend, Payloads, Slowed};
use tailrace_wire::meter::Meter;
use tailrace_wire::record::EntryRange;
use tailrace_wire::{Frame, LinkId, Message, Monotonic, Outbox, ViewNumber};

/// A follower takes appends so much sooner than the leader does. If it had to fetch them, every other writer would wait for that.
pub(super) const FOLLOWER_LEAD_NS: u64 = 250_000_000;

/// Of a link's next frame.
#[derive(Clone, Copy)]
struct Turn {
    due: Monotonic,
    cost_bytes: usize,
}

#[derive(Default)]
pub(super) struct Throttle {
    /// By the slot of the link.
    meters: Vec<Option<Arc<Meter>>>,
    turns: BTreeMap<LinkId, Turn>,
    /// Those that have yet to come.
    waiting: BTreeSet<(Monotonic, LinkId)>,
}

/// A stub pays for its payload, since a payload that is late holds the whole log up.
fn cost_bytes(frame: Frame) -> usize {
    let records = || EntryRange::parse(frame.body().get(size_of::<Append>()..)?).ok();
    match frame.kind {
        Payloads::KIND => 0,
        Append::KIND | EagerAppend::KIND if let Some(entries) = records() => {
            frame.bytes().len().max(entries.stored_bytes())
        }
        _ => frame.bytes().len(),
    }
}

impl Throttle {
    pub fn handle_open(&mut self, link: LinkId, meter: Arc<Meter>) {
        self.meters.resize(self.meters.len().max(link.slot() + 1), None);
        self.meters[link.slot()] = Some(meter);
    }

    pub fn handle_close(&mut self, link: LinkId) {
        let meter = self.meters.get_mut(link.slot()).and_then(Option::take);
        if let Some((meter, Turn { due, cost_bytes })) = meter.zip(self.turns.remove(&link)) {
            self.waiting.remove(&(due, link));
            meter.refund(cost_bytes);
        }
    }

    /// Whether the link's next frame has to wait. However often it is offered, it pays once.
    #[inline]
    pub fn holds_back(&mut self, link: LinkId, frame: Frame, lead_ns: u64, now: Monotonic) -> bool {
        let meter = self.meters.get(link.slot()).and_then(Option::as_ref);
        let Some(meter) = meter.filter(|meter| meter.has_rate()) else { return false };
        let turn = self.turns.entry(link).or_insert_with(|| {
            let cost_bytes = cost_bytes(frame);
            let due = if cost_bytes == 0 { now } else { meter.reserve(cost_bytes, lead_ns, now) };
            self.waiting.extend((due > now).then_some((due, link)));
            Turn { due, cost_bytes }
        });
        turn.due > now
    }

    #[inline]
    pub fn handle_taken(&mut self, link: LinkId, frame: Frame, now: Monotonic) {
        if let Some(Some(meter)) = self.meters.get(link.slot()) {
            meter.count(frame.bytes().len(), now);
            self.turns.remove(&link);
        }
    }

    /// A client that is told nothing would give up.
    pub fn handle_tick(&self, outbox: &mut dyn Outbox) {
        self.waiting
            .iter()
            .for_each(|&(_, link)| outbox.send(link, ViewNumber(0), &Slowed::default(), &[]));
    }

    /// Returns whether any frame's turn has come.
    #[inline]
    pub fn poll(&mut self, now: Monotonic) -> bool {
        self.deadline().is_some_and(|due| due <= now) && self.waiting.pop_first().is_some()
    }

    #[inline]
    pub fn deadline(&self) -> Option<Monotonic> {
        self.waiting.first().map(|&(due, _)| due)
    }
}
