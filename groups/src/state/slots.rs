//! The records that a group has open, each in one of four places.
//!
//! ```text
//!          key is free       claim
//! Queued ──────────────► Ready ────► Held ──► done, or dead
//!                          ▲  ◄────    │
//!                          │  overdue  ▼ refused
//!                          └────── Delayed
//!
//! 0        8     16      24       32       40         44      45      46        47     48
//! ┌────────┬─────┬───────┬────────┬────────┬──────────┬───────┬───────┬─────────┬──────┐
//! │ offset │ key │ lease │ worker │ due_ns │ attempts │ place │ cause │ is_dead │ zero │
//! └────────┴─────┴───────┴────────┴────────┴──────────┴───────┴───────┴─────────┴──────┘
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
    pub place: Place,
    pub cause: Cause,
    /// It has had its last attempt. Whoever holds it writes its dead letter.
    pub is_dead: bool,
    zero: u8,
}

pub(super) const SLOT_BYTES: usize = size_of::<Slot>();
const _: () = assert!(SLOT_BYTES == 48);

/// Which slots can be claimed, and which wait for a time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Schedule {
    ready: BTreeSet<Offset>,
    timers: BTreeSet<(u64, Offset)>,
}

impl Schedule {
    #[inline]
    fn add(&mut self, slot: &Slot) {
        match slot.place {
            Place::Queued => {}
            Place::Ready => _ = self.ready.insert(slot.offset),
            Place::Held | Place::Delayed => _ = self.timers.insert((slot.due_ns, slot.offset)),
        }
    }

    #[inline]
    fn remove(&mut self, slot: &Slot) {
        match slot.place {
            Place::Queued => {}
            Place::Ready => _ = self.ready.remove(&slot.offset),
            Place::Held | Place::Delayed => _ = self.timers.remove(&(slot.due_ns, slot.offset)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Slots {
    all: BTreeMap<Offset, Slot>,
    schedule: Schedule,
    by_key: BTreeSet<(KeyHash, Offset)>,
}

impl Slots {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn ready_count(&self) -> usize {
        self.schedule.ready.len()
    }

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
    pub fn open(&mut self, offset: Offset, key: KeyHash) {
        self.insert(Slot {
            offset,
            key,
            lease: Lease::NONE,
            worker: WorkerId(0),
            due_ns: 0,
            attempts: 0,
            place: if self.first_of(key).is_some() { Place::Queued } else { Place::Ready },
            cause: Cause::None,
            is_dead: false,
            zero: 0,
        });
    }

    fn insert(&mut self, slot: Slot) {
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

    /// The next record of its key is then ready.
    pub fn close(&mut self, offset: Offset) {
        let slot = self.all.remove(&offset).expect("only open records are closed");
        self.schedule.remove(&slot);
        if self.by_key.remove(&(slot.key, offset))
            && slot.place != Place::Queued
            && let Some(next) = self.first_of(slot.key)
        {
            self.change(next, |next| next.place = Place::Ready);
        }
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
                    && (slot.place == Place::Queued) == slots.first_of(slot.key).is_some()
            };
            let slot = Slot::try_read_from_bytes(bytes).ok().filter(is_sound);
            let slot = slot.ok_or(Malformed("a group's checkpoint that contradicts itself"))?;
            next = slot.offset.next();
            slots.insert(slot);
        }
        Ok(slots)
    }
}
