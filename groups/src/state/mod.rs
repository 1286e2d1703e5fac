//! A group's state, which follows from its commands and their timestamps alone.
//!
//! ```text
//! checkpoint   │ Counters: 40 │ Settings │ members: 8 │ ( worker: 8 │ seen_ns: 8 ) … │ Slot … │
//! ```

mod slots;

use std::collections::BTreeMap;

use tailrace_wire::limits::{ENTRY_BYTES_MAX, KIB};
use tailrace_wire::{Malformed, Offset, Timestamp, take};
use tracing::debug;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::slots::Cause;
use self::slots::{Place, SLOT_BYTES, Slot, Slots};
use crate::command::{Admission, Command, Head, Span, Verdict};
use crate::ids::{KeyHash, Lease, WorkerId};
use crate::limits::{CLAIM_MAX, HEARTBEAT_NS, MEMBERS_MAX, OPEN_MAX, SILENCE_NS};
use crate::settings::Settings;

const _: () =
    assert!(OPEN_MAX as usize * SLOT_BYTES + MEMBERS_MAX * 16 + 4 * KIB <= ENTRY_BYTES_MAX);

/// The dead records that one claim takes on, beside those that it asks for.
const CLAIM_DEAD_MAX: u64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Counters {
    /// The source's first offset that has not been admitted.
    frontier: Offset,
    /// Of the last command.
    timestamp: Timestamp,
    /// The group's clock. It moves with the log's time, or with the workers' while that stands still.
    now_ns: u64,
    /// The same, but it passes a heartbeat at most between two commands. So an outage makes no worker seem dead.
    active_ns: u64,
    dead: u64,
}

/// A record that a command has given to its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub offset: Offset,
    pub lease: Lease,
    /// From 1.
    pub attempt: u32,
    /// It is not for the program: the worker is to write its dead letter.
    pub is_dead: bool,
    pub cause: Cause,
}

fn grants_of(slot: &Slot) -> impl Iterator<Item = Grant> + use<> {
    let Slot { lease, attempts: attempt, is_dead, cause, .. } = *slot;
    (slot.offset.0..slot.end().0).map(move |offset| Grant {
        offset: Offset(offset),
        lease,
        attempt,
        is_dead,
        cause,
    })
}

/// What an operator sees of a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub in_flight: u64,
    pub workers: u64,
    pub dead: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    counters: Counters,
    settings: Settings,
    /// Each with `active_ns` as of its last command.
    members: BTreeMap<WorkerId, u64>,
    slots: Slots,
}

impl State {
    pub fn new(settings: Settings, start: Offset) -> Self {
        let counters = Counters { frontier: start, ..Counters::default() };
        Self { counters, settings, members: BTreeMap::new(), slots: Slots::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The source's first offset that has not been admitted.
    pub fn frontier(&self) -> Offset {
        self.counters.frontier
    }

    /// Every record below this is done or dead.
    pub fn floor(&self) -> Offset {
        self.slots.range(..).next().map_or(self.frontier(), |slot| slot.offset)
    }

    pub fn open_count(&self) -> u64 {
        self.slots.records()
    }

    pub fn ready_count(&self) -> u64 {
        self.slots.ready_records()
    }

    /// About what a checkpoint takes.
    pub fn bytes(&self) -> usize {
        self.slots.len() * SLOT_BYTES
    }

    /// The group's clock, as of the last command.
    pub fn clock_ns(&self) -> u64 {
        self.counters.now_ns
    }

    /// From when on a claim finds a record, unless none is to come by time.
    pub fn due_ns(&self) -> Option<u64> {
        (self.ready_count() > 0)
            .then_some(0)
            .or_else(|| self.slots.timed().next().map(|slot| slot.due_ns))
    }

    pub fn awaits_dead_letter(&self, offset: Offset) -> bool {
        self.slots.covering(offset).is_some_and(|slot| slot.is_dead)
    }

    /// The records that a worker has for its program, with their leases.
    pub fn held_by(&self, worker: WorkerId) -> Vec<(Lease, Offset)> {
        let own = self
            .slots
            .timed()
            .filter(|slot| (slot.place, slot.worker, slot.is_dead) == (Place::Held, worker, false));
        own.flat_map(grants_of).map(|grant| (grant.lease, grant.offset)).collect()
    }

    /// Whether each record below `until` is done, dead, or with this worker under a lease from `first` on.
    pub fn is_finished_but_for(&self, until: Offset, worker: WorkerId, first: Lease) -> bool {
        self.frontier() >= until
            && self.slots.range(..until).all(|slot| {
                (slot.place, slot.worker, slot.is_dead) == (Place::Held, worker, false)
                    && slot.lease >= first
                    && slot.due_ns > self.counters.now_ns
            })
    }

    pub fn census(&self, now: Timestamp) -> Census {
        let Counters { timestamp, now_ns, active_ns, dead, .. } = self.counters;
        let quiet_ns = now.since(timestamp);
        let is_alive =
            |seen_ns: &&u64| (active_ns - **seen_ns).saturating_add(quiet_ns) < SILENCE_NS;
        let in_flight = self.slots.timed().filter(|slot| {
            slot.place == Place::Held
                && slot.due_ns > now_ns.saturating_add(quiet_ns)
                && self.members.get(&slot.worker).is_none_or(|seen_ns| is_alive(&seen_ns))
        });
        let workers = self.members.values().filter(is_alive).count() as u64;
        Census { in_flight: in_flight.map(Slot::count).sum(), workers, dead }
    }

    /// Applies the command that has the offset `at`, and adds what it gives its worker to `grants`. Returns
    /// false if it names a record that its lease no longer covers.
    pub fn apply(
        &mut self,
        (at, timestamp): (Offset, Timestamp),
        Head { worker, clock_ns, .. }: Head,
        command: &Command,
        grants: &mut Vec<Grant>,
    ) -> bool {
        self.advance(timestamp, clock_ns, worker);
        match command {
            Command::Heartbeat | Command::Checkpoint { .. } => {}
            Command::Leave => self.dismiss(worker),
            Command::Configure(settings) => {
                let is_ordered = self.settings.is_ordered;
                self.settings = Settings { is_ordered, ..settings.clone() };
            }
            Command::Admit(admission) => self.admit(admission),
            Command::Claim(count) => self.claim(Lease(at.0), worker, *count, grants),
            Command::Settle(verdict, spans) => {
                let misses = spans.iter().filter(|&&span| !self.settle(*verdict, span, grants));
                return misses.count() == 0;
            }
        }
        true
    }

    fn advance(&mut self, timestamp: Timestamp, clock_ns: u64, worker: WorkerId) {
        let counters = &mut self.counters;
        let passed_ns =
            timestamp.since(counters.timestamp).max(clock_ns.saturating_sub(counters.now_ns));
        let before_ns = counters.active_ns;
        counters.timestamp = timestamp;
        counters.now_ns = counters.now_ns.saturating_add(passed_ns);
        counters.active_ns = before_ns.saturating_add(passed_ns.min(HEARTBEAT_NS));
        let active_ns = counters.active_ns;
        if self.members.len() < MEMBERS_MAX || self.members.contains_key(&worker) {
            self.members.insert(worker, active_ns);
        }
        if before_ns / HEARTBEAT_NS != active_ns / HEARTBEAT_NS {
            let silent =
                self.members.iter().filter(|(_, seen_ns)| active_ns - **seen_ns >= SILENCE_NS);
            for worker in Vec::from_iter(silent.map(|(&worker, _)| worker)) {
                debug!(name: "WorkerSilent", %worker, "a group gives a silent worker up");
                self.dismiss(worker);
            }
        }
    }

    /// Its records are overdue at once.
    fn dismiss(&mut self, worker: WorkerId) {
        self.members.remove(&worker);
        let held =
            self.slots.timed().filter(|slot| (slot.place, slot.worker) == (Place::Held, worker));
        for offset in Vec::from_iter(held.map(|slot| slot.offset)) {
            self.slots.change(offset, |slot| slot.due_ns = 0);
        }
    }

    /// Several workers may tell of the same records.
    fn admit(&mut self, Admission { after, first, count, keys }: &Admission) {
        let frontier = &mut self.counters.frontier;
        if after > frontier {
            return;
        }
        *frontier = *first.max(frontier);
        let end = first.plus(*count).min(frontier.plus(OPEN_MAX - self.slots.records()));
        while *frontier < end {
            let (count, key) = match keys.get(frontier.since(*first) as usize) {
                Some(&key) => (1, key),
                None => (end.since(*frontier), KeyHash::NONE),
            };
            self.slots.open(*frontier, count as u32, key);
            *frontier = frontier.plus(count);
        }
    }

    /// A lease ends only here, when some worker wants a record. Until then a late answer is as good as any.
    fn end_waits(&mut self) {
        let (now_ns, attempts_max) = (self.counters.now_ns, self.settings.attempts_max);
        let due = self.slots.timed().take_while(|slot| slot.due_ns <= now_ns);
        for offset in Vec::from_iter(due.map(|slot| slot.offset)) {
            self.slots.change(offset, |slot| {
                if slot.place == Place::Held && !slot.is_dead {
                    debug!(name: "LeaseOverdue", %offset, attempt = slot.attempts, "a record's worker has not answered");
                    (slot.cause, slot.is_dead) = (Cause::Overdue, slot.attempts >= attempts_max);
                }
                slot.place = Place::Ready;
            });
        }
    }

    fn lease_end_ns(&self) -> u64 {
        let lease_ns = self.settings.ack_wait_ns.saturating_add(self.settings.grace_ns());
        self.counters.now_ns.saturating_add(lease_ns)
    }

    fn claim(&mut self, lease: Lease, worker: WorkerId, count: u64, grants: &mut Vec<Grant>) {
        self.end_waits();
        let (wanted, due_ns) = (count.min(CLAIM_MAX as u64), self.lease_end_ns());
        let (mut given, mut dead) = (0, 0);
        while given < wanted
            && dead < CLAIM_DEAD_MAX
            && let Some(&first @ Slot { offset, is_dead, cause, .. }) = self.slots.first_ready()
        {
            // It may be what has killed its worker, and must not take others along to their last attempt.
            let goes_alone = cause == Cause::Overdue && !is_dead;
            let most = match (is_dead, goes_alone) {
                (true, _) => CLAIM_DEAD_MAX - dead,
                (_, true) if given > 0 => break,
                (_, true) => 1,
                _ => wanted - given,
            };
            self.slots.split(offset.plus(most.min(first.count())));
            let slot = self.slots.change(offset, |slot| {
                (slot.place, slot.lease, slot.worker) = (Place::Held, lease, worker);
                (slot.due_ns, slot.attempts) =
                    (due_ns, slot.attempts.saturating_add((!is_dead).into()));
            });
            grants.extend(grants_of(slot));
            match (is_dead, goes_alone) {
                (true, _) => dead += slot.count(),
                (_, true) => break,
                _ => given += slot.count(),
            }
        }
    }

    /// Returns whether it has found every record of the span.
    fn settle(&mut self, verdict: Verdict, span: Span, grants: &mut Vec<Grant>) -> bool {
        let is_meant = |slot: &&Slot| {
            let has_lease = span.lease != Lease::NONE && slot.lease == span.lease;
            slot.place != Place::Queued
                && match verdict {
                    Verdict::Dead => slot.is_dead,
                    Verdict::Absent => has_lease,
                    _ => has_lease && !slot.is_dead,
                }
        };
        self.slots.split(span.from);
        self.slots.split(span.until);
        let meant = self.slots.range(span.from..span.until.max(span.from)).filter(is_meant);
        let meant = Vec::from_iter(meant.map(|slot| (slot.offset, slot.count())));
        meant.iter().for_each(|&(offset, _)| self.settle_slot(verdict, offset, grants));
        meant.iter().map(|(_, count)| count).sum::<u64>() == span.until.since(span.from)
    }

    fn settle_slot(&mut self, verdict: Verdict, offset: Offset, grants: &mut Vec<Grant>) {
        let (now_ns, lease_end_ns, settings) =
            (self.counters.now_ns, self.lease_end_ns(), &self.settings);
        match verdict {
            Verdict::Done | Verdict::Absent => _ = self.slots.close(offset),
            Verdict::Dead => {
                self.counters.dead = self.counters.dead.saturating_add(self.slots.close(offset))
            }
            Verdict::Refused(delay_ns) => {
                let slot = self.slots.change(offset, |slot| {
                    (slot.cause, slot.is_dead) =
                        (Cause::Refused, slot.attempts >= settings.attempts_max);
                    let delay_ns = delay_ns.unwrap_or(settings.delay_ns(slot.attempts));
                    (slot.place, slot.lease, slot.due_ns) = match slot.is_dead {
                        true => (Place::Held, slot.lease, lease_end_ns),
                        false => (Place::Delayed, Lease::NONE, now_ns.saturating_add(delay_ns)),
                    };
                });
                grants.extend(grants_of(slot).filter(|grant| grant.is_dead));
            }
            Verdict::Extended(span_ns) => {
                let due_ns = now_ns.saturating_add(span_ns.unwrap_or(settings.ack_wait_ns));
                self.slots.change(offset, |slot| {
                    (slot.place, slot.due_ns) = (Place::Held, slot.due_ns.max(due_ns))
                });
            }
            Verdict::Released => {
                self.slots.change(offset, |slot| {
                    (slot.place, slot.lease) = (Place::Ready, Lease::NONE);
                    slot.attempts = slot.attempts.saturating_sub(1);
                });
            }
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.counters.as_bytes().to_vec();
        self.settings.encode(&mut bytes);
        bytes.extend_from_slice((self.members.len() as u64).as_bytes());
        for (worker, seen_ns) in &self.members {
            bytes.extend_from_slice([worker.0, *seen_ns].as_bytes());
        }
        self.slots.encode(&mut bytes);
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Malformed> {
        let (counters, settings): (Counters, _) =
            (take(&mut bytes)?, Settings::decode(&mut bytes)?);
        let members: BTreeMap<_, u64> = (0..take::<u64>(&mut bytes)?)
            .map(|_| Ok((take(&mut bytes)?, take(&mut bytes)?)))
            .collect::<Result<_, Malformed>>()?;
        let slots = Slots::decode(bytes, counters.frontier)?;
        if slots.records() > OPEN_MAX
            || members.len() > MEMBERS_MAX
            || members.values().any(|&seen_ns| seen_ns > counters.active_ns)
        {
            return Err(Malformed("a group's checkpoint that is past a limit"));
        }
        Ok(Self { counters, settings, members, slots })
    }
}
