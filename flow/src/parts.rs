//! The entries of a store beside one for each key. Each is small, so a checkpoint writes only what has changed.
//!
//! ```text
//! part     │ 4 │ key bytes: 2 │ key │ Part: 1 │ name … │
//! timer    │ 5 │ due: 8 │ key │                            →  nothing
//! seen     │ 6 │ key │                                     →  │ time: 8 │ is_forgotten: 1 │
//! ```
//!
//! A part that holds a record ends in what tells it from others of its name, and has the value of a [`Held`]:
//!
//! ```text
//! │ number: 4 │ 0 │     if it counts for good
//! │ Member: 21 │ 1 │    if it can be withdrawn. That contribution's value is its `Part` and name.
//! ```
//!
//! Times and numbers in keys are big-endian, so that they sort.

use tailrace_wire::{take, take_bytes};
use zerocopy::{FromBytes, IntoBytes};

use crate::contributions::{Contribution, Member};
use crate::envelope::{Id, Role};
use crate::sorted::{PART, TIMER};
use crate::state::State;
use crate::store::{FOR_EVER, Store};

const SEEN: u8 = 6;
/// The pane of all timers.
const TIMERS: i64 = FOR_EVER - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// An element of an aggregate's set.
    Element,
    /// What has been given, and may have to be replaced.
    Given,
    /// A piece of a session, or a record that is ranked or waits for its turn.
    Record,
    /// A ranked record that can be withdrawn.
    Current,
    /// A record of a join, by its side.
    Left,
    Right,
}

/// The value of a part that holds a record.
#[derive(Clone, Copy)]
pub(crate) struct Held<'a> {
    /// A time, or a flag.
    pub number: i64,
    pub kept: &'a [u8],
}

/// When a key has last had a record, or its last session has ended.
#[derive(Clone, Copy)]
pub(crate) struct Seen {
    pub time: i64,
    pub is_forgotten: bool,
}

#[inline]
pub(crate) fn sortable(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

/// Of bytes that start with a [`sortable`] one.
#[inline]
pub(crate) fn time_in(bytes: &[u8]) -> i64 {
    bytes.first_chunk().map_or(0, |time| i64::from_be_bytes(*time) ^ i64::MIN)
}

/// What all parts of a key start with.
#[inline]
pub(crate) fn prefix(key: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(key.len() + 80);
    [&[PART], (key.len() as u16).as_bytes(), key]
        .iter()
        .for_each(|own| bytes.extend_from_slice(own));
    bytes
}

impl Part {
    pub const SIDES: [Self; 2] = [Self::Left, Self::Right];

    #[inline]
    pub fn of(self, key: &[u8], name: &[u8]) -> Vec<u8> {
        let mut bytes = prefix(key);
        bytes.push(self as u8);
        bytes.extend_from_slice(name);
        bytes
    }

    /// The key, the part and the name. `None` for any other entry.
    #[inline]
    pub fn split(entry_key: &[u8]) -> Option<(&[u8], Self, &[u8])> {
        let mut rest = entry_key.strip_prefix(&[PART])?;
        let key =
            take::<u16>(&mut rest).and_then(|length| take_bytes(&mut rest, length.into())).ok()?;
        let all =
            [Self::Element, Self::Given, Self::Record, Self::Current, Self::Left, Self::Right];
        Some((key, *all.get(usize::from(*rest.split_off_first()?))?, rest))
    }
}

#[inline]
pub(crate) fn name_of(entry_key: &[u8]) -> &[u8] {
    Part::split(entry_key).map_or(&[], |(.., name)| name)
}

/// The key that a part, a timer or a `Seen` is of.
pub(crate) fn key_of(entry_key: &[u8]) -> Option<&[u8]> {
    match entry_key {
        [TIMER, rest @ ..] => rest.get(8..),
        [SEEN, key @ ..] => Some(key),
        _ => Part::split(entry_key).map(|(key, ..)| key),
    }
}

/// Of a part that holds a record.
#[inline]
pub(crate) fn member_of(entry_key: &[u8]) -> Option<Member> {
    Member::read_from_suffix(entry_key.strip_suffix(&[1])?).ok().map(|(_, member)| member)
}

/// The name of such a part, without what tells it from others of that name.
#[inline]
pub(crate) fn bare_name(entry_key: &[u8]) -> &[u8] {
    let name = name_of(entry_key);
    let suffix_bytes =
        1 + if name.ends_with(&[1]) { size_of::<Member>() } else { size_of::<u32>() };
    &name[..name.len().saturating_sub(suffix_bytes)]
}

impl<'a> Held<'a> {
    #[inline]
    pub fn take(mut value: &'a [u8]) -> Self {
        Self { number: take(&mut value).unwrap_or(0), kept: value }
    }

    #[inline]
    pub fn to_vec(self) -> Vec<u8> {
        [self.number.as_bytes(), self.kept].concat()
    }
}

/// Gives its due time and its key.
#[inline]
fn split_timer(timer: &[u8]) -> (i64, &[u8]) {
    (time_in(&timer[1..]), key_of(timer).unwrap_or_default())
}

impl Store {
    /// Has the key looked at, once the watermark has reached `due`.
    pub fn set_timer(&mut self, due: i64, key: &[u8]) {
        let timer = [&[TIMER], &sortable(due)[..], key].concat();
        if self.get(TIMERS, &timer).is_none() {
            self.put(TIMERS, &timer, &[]);
        }
    }

    #[inline]
    pub fn first_timer(&self) -> Option<i64> {
        self.first_sorted(TIMERS, &[TIMER]).map(|timer| split_timer(timer).0)
    }

    pub fn last_timer(&self) -> Option<i64> {
        self.starting_with(TIMERS, &[TIMER]).next_back().map(|timer| split_timer(timer.key()).0)
    }

    pub fn pop_timer(&mut self) -> Option<(i64, Vec<u8>)> {
        let timer = self.first_sorted(TIMERS, &[TIMER])?.to_vec();
        self.remove(TIMERS, &timer);
        let (due, key) = split_timer(&timer);
        Some((due, key.into()))
    }

    pub fn timer_after(&self, (due, key): &(i64, Vec<u8>)) -> Option<(i64, Vec<u8>)> {
        let from = [&[TIMER], &sortable(*due)[..], key, &[0]].concat();
        let (due, key) = split_timer(self.between(TIMERS, &from, &[TIMER + 1]).next()?.key());
        Some((due, key.into()))
    }

    pub fn seen(&self, key: &[u8]) -> Option<Seen> {
        let Held { number: time, kept } = Held::take(self.get(FOR_EVER, &[&[SEEN], key].concat())?);
        Some(Seen { time, is_forgotten: kept == [1] })
    }

    pub fn set_seen(&mut self, key: &[u8], seen: Option<Seen>) {
        let entry_key = [&[SEEN], key].concat();
        match seen {
            Some(Seen { time, is_forgotten }) => self.put(
                FOR_EVER,
                &entry_key,
                &Held { number: time, kept: &[is_forgotten.into()] }.to_vec(),
            ),
            None => _ = self.remove(FOR_EVER, &entry_key),
        }
    }

    pub fn keys_starting_with(&self, pane: i64, prefix: &[u8]) -> Vec<Vec<u8>> {
        self.starting_with(pane, prefix).map(|entry| entry.key().into()).collect()
    }

    pub fn remove_starting_with(&mut self, pane: i64, prefix: &[u8]) {
        self.keys_starting_with(pane, prefix).iter().for_each(|key| _ = self.remove(pane, key));
    }
}

impl State {
    /// Keeps a record beside any others of its part and name. Returns the key of its entry.
    pub fn hold(
        &mut self,
        (side, role): (usize, Role),
        (pane, key): (i64, &[u8]),
        (part, name): (Part, &[u8]),
        held: Held,
    ) -> Vec<u8> {
        let mut entry_key = part.of(key, name);
        if let Role::Current(id) = role {
            let link = [&[part as u8], name].concat();
            entry_key.extend(
                self.contributions
                    .insert(&mut self.store, (side, id), (pane, key), &link)
                    .as_bytes(),
            );
            entry_key.push(1);
        } else {
            let mut others = self
                .store
                .starting_with(pane, &entry_key)
                .rev()
                .filter(|other| member_of(other.key()).is_none());
            let last =
                others.next().and_then(|last| last.key()[entry_key.len()..].first_chunk().copied());
            entry_key.extend(
                last.map_or(0, |last| u32::from_be_bytes(last).saturating_add(1)).to_be_bytes(),
            );
            entry_key.push(0);
        }
        self.store.put(pane, &entry_key, &held.to_vec());
        entry_key
    }

    /// The pane and the key of each entry that holds a record with this id.
    pub fn held_by(&self, side: usize, id: Id) -> Vec<(i64, Vec<u8>)> {
        let entry_key = |Contribution { member, pane, key }: Contribution| {
            let link = self.store.get(pane, &member.entry_key(&key)).unwrap_or_default();
            (pane, [&prefix(&key), link, member.as_bytes(), &[1]].concat())
        };
        self.contributions.of(side, id).into_iter().map(entry_key).collect()
    }

    /// Returns the entry's value.
    pub fn release(&mut self, pane: i64, entry_key: &[u8]) -> Vec<u8> {
        if let Some((member, key)) = member_of(entry_key).zip(key_of(entry_key))
            && self.store.get(pane, &member.entry_key(key)).is_some()
        {
            self.contributions
                .remove(&mut self.store, &Contribution { member, pane, key: key.into() });
        }
        self.store.remove(pane, entry_key).unwrap_or_default()
    }
}
