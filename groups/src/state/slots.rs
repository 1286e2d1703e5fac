//! The records that a group has open, each in one of four places. A slot stands for consecutive records that are
//! alike, so a batch without keys costs no more than one record.
//!
//! ```text
//!          key is free       claim
//! Queued ──────────────► Ready ────► Held ──► done, or dead
//!                          ▲  ◄────    │
//!                          │  overdue  ▼ refused
//!                          └────── Delayed
//!
//! 0        8     16      24       32       40         44      48      49      50        51     56
//! ┌────────┬─────┬───────┬────────┬────────┬──────────┬───────┬───────┬───────┬─────────┬──────┐
//! │ offset │ key │ lease │ worker │ due_ns │ attempts │ count │ place │ cause │ is_dead │ zero │
//! └────────┴─────┴───────┴────────┴────────┴──────────┴───────┴───────┴───────┴─────────┴──────┘
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use tailrace_wire::{Malformed, Offset};
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::ids::{KeyHash, Lease, WorkerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub(super) enum Place {
    /// Behind an earlier record of its key.
    Queued,
    Ready,
    Held,
    Delayed,
}

/// How a record's last attempt has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Cause {
    None,
    Refused,
    /// Its worker died, left, or took too long.
    Overdue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Slot {
    pub offset: Offset,
    key: KeyHash,
    /// An overdue lease is still good until the record goes to another.
    pub lease: Lease,
    pub worker: WorkerId,
    /// When it stops being held or delayed, by the group's clock.
    pub due_ns: u64,
    pub attempts: u32,
    /// From 1. A record with a key has a slot to itself.
    count: u32,
    pub place: Place,
    pub cause: Cause,
    /// It has had its last attempt. Whoever holds it writes its dead letter.
    pub is_dead: bool,
    zero: [u8; 5],
}

impl Slot {
    pub fn count(&self) -> u64 {
        self.count.into()
    }

    pub fn end(&self) -> Offset {
        self.offset.plus(self.count())
    }
}

pub(super) const SLOT_BYTES: usize = size_of::<Slot>();
const _: () = assert!(SLOT_BYTES == 56);

/// Which slots can be claimed, and which wait for a time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Schedule {
    ready: BTreeSet<Offset>,
    ready_records: u64,
    timers: BTreeSet<(u64, Offset)>,
}

impl Schedule {
    #[inline]
    fn add(&mut self, slot: &Slot) {
        match slot.place {
            Place::Queued => {}
            Place::Ready => {
                self.ready.insert(slot.offset);
                self.ready_records += slot.count();
            }
            Place::Held | Place::Delayed => _ = self.timers.insert((slot.due_ns, slot.offset)),
        }
    }

    #[inline]
    fn remove(&mut self, slot: &Slot) {
        match slot.place {
            Place::Queued => {}
            Place::Ready => {
                self.ready.remove(&slot.offset);
                self.ready_records -= slot.count();
            }
            Place::Held | Place::Delayed => _ = self.timers.remove(&(slot.due_ns, slot.offset)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Slots {
    all: BTreeMap<Offset, Slot>,
    records: u64,
    schedule: Schedule,
    by_key: BTreeSet<(KeyHash, Offset)>,
}

impl Slots {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn ready_records(&self) -> u64 {
        self.schedule.ready_records
    }

    pub fn covering(&self, offset: Offset) -> Option<&Slot> {
        self.all
            .range(..=offset)
            .next_back()
            .map(|(_, slot)| slot)
            .filter(|slot| offset < slot.end())
    }

    /// Those that begin at these offsets.
    pub fn range(&self, offsets: impl RangeBounds<Offset>) -> impl Iterator<Item = &Slot> {
        self.all.range(offsets).map(|(_, slot)| slot)
    }

    /// Those that are held or delayed, soonest first.
    pub fn timed(&self) -> impl Iterator<Item = &Slot> {
        self.schedule.timers.iter().map(|(_, offset)| &self.all[offset])
    }

    pub fn first_ready(&self) -> Option<&Slot> {
        self.schedule.ready.first().map(|offset| &self.all[offset])
    }

    fn first_of(&self, key: KeyHash) -> Option<Offset> {
        self.by_key.range((key, Offset(0))..=(key, Offset::MAX)).next().map(|&(_, offset)| offset)
    }

    /// `offset` lies past all others.
    pub fn open(&mut self, offset: Offset, count: u32, key: KeyHash) {
        assert!(
            count == 1 || count > 1 && key == KeyHash::NONE,
            "only records without a key share a slot"
        );
        self.insert(Slot {
            offset,
            key,
            lease: Lease::NONE,
            worker: WorkerId(0),
            due_ns: 0,
            attempts: 0,
            count,
            place: if self.first_of(key).is_some() { Place::Queued } else { Place::Ready },
            cause: Cause::None,
            is_dead: false,
            zero: [0; 5],
        });
    }

    /// Has a slot begin at this offset, if the record is open.
    pub fn split(&mut self, at: Offset) {
        let Some(&whole) = self.covering(at).filter(|slot| slot.offset < at) else { return };
        let count = at.since(whole.offset) as u32;
        self.change(whole.offset, |slot| slot.count = count);
        self.records -= u64::from(whole.count - count);
        self.insert(Slot { offset: at, count: whole.count - count, ..whole });
    }

    fn insert(&mut self, slot: Slot) {
        self.records += slot.count();
        self.schedule.add(&slot);
        self.by_key.extend((slot.key != KeyHash::NONE).then_some((slot.key, slot.offset)));
        assert!(self.all.insert(slot.offset, slot).is_none(), "a record is opened once");
    }

    /// Returns the slot as it then is.
    #[inline]
    pub fn change(&mut self, offset: Offset, change: impl FnOnce(&mut Slot)) -> &Slot {
        let slot = self.all.get_mut(&offset).expect("only open records are changed");
        self.schedule.remove(slot);
        change(slot);
        self.schedule.add(slot);
        slot
    }

    /// The next record of its key is then ready. Returns how many records it had.
    pub fn close(&mut self, offset: Offset) -> u64 {
        let slot = self.all.remove(&offset).expect("only open records are closed");
        self.schedule.remove(&slot);
        self.records -= slot.count();
        if self.by_key.remove(&(slot.key, offset))
            && slot.place != Place::Queued
            && let Some(next) = self.first_of(slot.key)
        {
            self.change(next, |next| next.place = Place::Ready);
        }
        slot.count()
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        self.all.values().for_each(|slot| bytes.extend_from_slice(slot.as_bytes()));
    }

    /// All have to lie below `frontier`.
    pub fn decode(bytes: &[u8], frontier: Offset) -> Result<Self, Malformed> {
        let (mut slots, mut next) = (Self::default(), Offset(0));
        for bytes in bytes.chunks(SLOT_BYTES) {
            let is_sound = |slot: &Slot| {
                (next..frontier).contains(&slot.offset)
                    && (1..=frontier.since(slot.offset)).contains(&slot.count())
                    && (slot.count == 1 || slot.key == KeyHash::NONE)
                    && (slot.place == Place::Queued) == slots.first_of(slot.key).is_some()
            };
            let slot = Slot::try_read_from_bytes(bytes).ok().filter(is_sound);
            let slot = slot.ok_or(Malformed("a group's checkpoint that contradicts itself"))?;
            next = slot.end();
            slots.insert(slot);
        }
        Ok(slots)
    }
}
