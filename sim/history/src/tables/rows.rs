//! What is known of each row: its states in version order, and when each can have begun.
//!
//! An Unknown write whose value nobody read is *hidden*. It can have taken effect only in a *slot*,
//! the stretch from one known state to the next.
//!
//! This is lenient in two ways:
//! - Each hidden write explains at most one thing, but we do not work out what follows from the
//!   choice. One that must have been spent still excuses a lookup that misses the row.
//! - A rollback has no one moment. Each write that it may lose can vanish at any time from `safe`
//!   on, and stays lost once an older version is read. Next to it, hidden writes ignore conditions.
//!   From `safe` until the row's next write that cannot be lost, a lookup may miss such a row.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::{mem, ptr};

use super::{Action, Checked, History, Key, Operation, Outcome, Rollback};

#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub began: u64,
    pub ended: u64,
    /// 0 if the row was absent.
    pub version: u64,
    /// An unmet condition shows none.
    pub value: Option<u64>,
}

pub(super) struct Row<'a> {
    pub key: &'a [u8],
    operations: Vec<&'a Operation>,
    /// By operations and by lookups.
    reads: Vec<Read>,
    pub timeline: Result<Timeline<'a>, Fault>,
}

pub(super) enum Fault {
    Operations(String),
    /// The operations agree, but not with what lookups returned.
    Lookups(String),
}

pub(super) struct Timeline<'a> {
    /// The first is the absence before any write, with version 0.
    states: Vec<State<'a>>,
    hidden: Vec<&'a Operation>,
    rollbacks: &'a [Rollback],
}

struct State<'a> {
    version: u64,
    /// None if only the version was seen.
    write: Option<&'a Operation>,
    /// Bounds on when the write took effect.
    earliest: u64,
    latest: u64,
    /// When the last read of it began.
    last_read: u64,
    /// From when a rollback may have lost it.
    losable: Option<u64>,
}

/// Something that only a hidden write explains.
struct Need {
    is_delete: bool,
    slots: RangeInclusive<usize>,
    by: u64,
}

/// The row certainly had this secondary key at all times strictly between the two.
pub(super) struct Holding<'a> {
    pub key: &'a Key,
    pub after: u64,
    pub before: u64,
}

pub(super) fn gather<'a>(history: &'a History, returned: &[(&'a [u8], Read)]) -> Vec<Row<'a>> {
    let mut by_key: BTreeMap<&[u8], (Vec<_>, Vec<_>)> = BTreeMap::new();
    for operation in &history.operations {
        by_key.entry(&operation.key).or_default().0.push(operation);
    }
    for &(key, read) in returned {
        by_key.entry(key).or_default().1.push(read);
    }
    let row = |(key, (operations, returned)): (_, (Vec<&'a Operation>, Vec<Read>))| {
        let mut reads: Vec<_> = operations.iter().copied().filter_map(as_read).collect();
        let by_operations = reads.len();
        reads.extend(returned);
        let timeline = |reads| Timeline::new(&operations, reads, &history.rollbacks);
        let timeline = timeline(&reads).map_err(|text| {
            timeline(&reads[..by_operations]).err().map_or(Fault::Lookups(text), Fault::Operations)
        });
        Row { key, operations, reads, timeline }
    };
    by_key.into_iter().map(row).collect()
}

fn as_read(operation: &Operation) -> Option<Read> {
    let (version, value) = match (&operation.action, operation.outcome()) {
        (Action::Get(Some(found)), _) => (found.version, Some(found.value)),
        (Action::Get(None), _) => (0, None),
        (_, Some(Outcome::Unmet(version))) => (version, None),
        _ => return None,
    };
    Some(Read { began: operation.began, ended: operation.ended, version, value })
}

/// Each key's operations fit one order that keeps real time, and no write applies twice.
pub(super) fn linearizable(rows: &[Row]) -> Checked {
    for row in rows {
        let key = row.key.escape_ascii();
        let written = row.operations.iter().filter_map(|put| match put.outcome()? {
            Outcome::Done(version) => Some((put.value()?, version)),
            _ => None,
        });
        let read = row.reads.iter().filter_map(|read| Some((read.value?, read.version)));
        let mut versions = BTreeMap::new();
        for (value, version) in written.chain(read) {
            let first = *versions.entry(value).or_insert(version);
            require!(first == version, "{key}: value {value} has versions {first} and {version}");
        }
        if let Err(Fault::Operations(text)) = &row.timeline {
            return Err(format!("{key}: {text}"));
        }
    }
    Ok(())
}

/// An outcome agrees with its own condition.
fn check_outcome(write: &Operation) -> Checked {
    let is_possible = match write.outcome() {
        Some(Outcome::Done(version)) => {
            version > 0 && !(write.is_delete() && write.condition() == Some(0))
        }
        Some(Outcome::Unmet(0)) if write.is_delete() => true,
        Some(Outcome::Unmet(version)) => write.condition().is_some_and(|number| number != version),
        _ => true,
    };
    require!(is_possible, "{write:?} cannot end like that");
    Ok(())
}

impl State<'_> {
    fn new(version: u64) -> Self {
        State { version, write: None, earliest: 0, latest: u64::MAX, last_read: 0, losable: None }
    }

    fn is_absent(&self) -> bool {
        self.version == 0 || self.write.is_some_and(Operation::is_delete)
    }

    fn began(&self) -> u64 {
        self.write.map_or(0, |write| write.began)
    }

    fn condition(&self) -> Option<u64> {
        self.write?.condition()
    }

    fn may_be_lost_by(&self, time: u64) -> bool {
        self.losable.is_some_and(|from| from <= time)
    }
}

impl<'a> Timeline<'a> {
    fn new(
        operations: &[&'a Operation],
        reads: &[Read],
        rollbacks: &'a [Rollback],
    ) -> Result<Self, String> {
        let mut timeline = Self::collect(operations, reads, rollbacks)?;
        timeline.bound_times();
        timeline.check_reads(reads)?;
        timeline.check_writes()?;
        timeline.check_hidden(reads)?;
        Ok(timeline)
    }

    /// Makes a state for each version that was written, read, or required by an applied write.
    fn collect(
        operations: &[&'a Operation],
        reads: &[Read],
        rollbacks: &'a [Rollback],
    ) -> Result<Self, String> {
        let mut states = BTreeMap::from([(0, State::new(0))]);
        let mut note = |version, write: Option<&'a Operation>, began, ended: u64| {
            let state = states.entry(version).or_insert(State::new(version));
            if let Some(write) = write {
                let first = *state.write.get_or_insert(write);
                require!(first == write, "{first:?} and {write:?} both have version {version}");
            }
            state.last_read = state.last_read.max(began);
            state.latest = state.latest.min(ended);
            Ok(())
        };
        let mut puts = BTreeMap::new();
        for &write in operations {
            check_outcome(write)?;
            match write.outcome() {
                Some(Outcome::Done(version)) => note(version, Some(write), 0, write.ended)?,
                Some(Outcome::Unknown) => {}
                _ => continue,
            }
            puts.extend(write.value().map(|value| (value, write)));
        }
        for read in reads.iter().filter(|read| read.version > 0 || read.value.is_some()) {
            let put = read.value.and_then(|value| puts.get(&value).copied());
            let is_written = read.version > 0 && put.is_some() == read.value.is_some();
            require!(is_written, "nobody wrote what {read:?} saw");
            note(read.version, put, read.began, read.ended)?;
        }
        for version in states.values().filter_map(State::condition).collect::<Vec<_>>() {
            states.entry(version).or_insert(State::new(version));
        }
        let seen: BTreeSet<_> = reads.iter().filter_map(|read| read.value).collect();
        let is_hidden = |write: &&Operation| {
            write.outcome() == Some(Outcome::Unknown)
                && write.value().is_none_or(|value| !seen.contains(&value))
        };
        let hidden = operations.iter().copied().filter(is_hidden).collect();
        Ok(Timeline { states: states.into_values().collect(), hidden, rollbacks })
    }

    fn bound_times(&mut self) {
        let mut latest = u64::MAX;
        for state in self.states[1..].iter_mut().rev() {
            latest = latest.min(state.latest);
            state.latest = latest;
        }
        let (mut earliest, mut last_read) = (0, 0);
        for state in &mut self.states[1..] {
            // An Unknown write is not over until it has taken effect.
            let ended = state.write.map_or(u64::MAX, |write| write.ended.max(state.latest));
            let may_lose =
                |rollback: &&Rollback| rollback.safe <= ended && state.began() <= rollback.recorded;
            state.losable =
                self.rollbacks.iter().filter(may_lose).map(|rollback| rollback.safe).min();
            earliest = earliest.max(state.began());
            if state.losable.is_none() {
                earliest = earliest.max(last_read);
            }
            state.earliest = earliest;
            last_read = last_read.max(state.last_read);
        }
    }

    fn place(&self, version: u64) -> usize {
        self.states.partition_point(|state| state.version < version)
    }

    /// A read of a row misses an earlier write only if that is lost, and then it stays lost.
    fn check_reads(&self, reads: &[Read]) -> Checked {
        for read in reads.iter().filter(|read| read.version > 0) {
            let at = self.place(read.version);
            require!(!self.states[at].is_absent(), "{read:?} saw the version of a delete");
            for missed in self.states[at + 1..].iter().take_while(|state| state.latest < read.began)
            {
                let State { version, latest, last_read, .. } = *missed;
                require!(
                    missed.may_be_lost_by(read.ended),
                    "{read:?} is stale: version {version} was there by {latest}"
                );
                require!(
                    last_read <= read.ended,
                    "version {version} was lost for {read:?}, and back at {last_read}"
                );
            }
        }
        Ok(())
    }

    /// Versions keep real time, and a write follows the version that it required.
    fn check_writes(&self) -> Checked {
        for (at, state) in self.states.iter().enumerate() {
            let State { version, write, earliest, latest, .. } = *state;
            require!(
                earliest <= latest,
                "version {version} came at {earliest} or later, yet by {latest}: {write:?}"
            );
            if let Some(required @ 1..) = state.condition() {
                let from = self.place(required);
                let is_met = from < at
                    && !self.states[from].is_absent()
                    && self.states[from + 1..at].iter().all(|state| state.may_be_lost_by(latest));
                require!(is_met, "version {version} was applied against its condition: {write:?}");
            }
        }
        Ok(())
    }

    /// What no known write explains has a hidden write of its own.
    fn check_hidden(&self, reads: &[Read]) -> Checked {
        let mut needs = Vec::new();
        for read in reads.iter().filter(|read| read.version == 0) {
            let last = self.states.partition_point(|state| state.earliest <= read.ended) - 1;
            let need = self.absence(last, read.began, read.ended);
            needs.extend(need.map(|need| (need, format!("the absence that {read:?} saw"))));
        }
        for (slot, (before, state)) in self.states.iter().zip(&self.states[1..]).enumerate() {
            let State { version, write, latest, .. } = *state;
            let deletes_nothing =
                state.is_absent() && before.is_absent() && before.losable.is_none();
            let need = if write.is_none() || deletes_nothing {
                Some(Need { is_delete: false, slots: slot..=slot, by: latest })
            } else if state.condition() == Some(0) {
                self.absence(slot, u64::MAX, latest)
            } else {
                None
            };
            needs.extend(need.map(|need| (need, format!("version {version} at {latest}"))));
        }
        needs.sort_by_key(|(need, _)| (need.is_delete, *need.slots.end(), need.by));
        let (mut choices, mut owners) = (Vec::new(), vec![None; self.hidden.len()]);
        let mut taken = None;
        for (need, what) in needs {
            let fits = |&at: &usize| {
                let write = self.hidden[at];
                let is_in_time =
                    |slot| self.chance(slot, write).is_some_and(|number| number <= need.by);
                write.is_delete() == need.is_delete && need.slots.clone().any(is_in_time)
            };
            let fitting: Vec<_> = (0..self.hidden.len()).filter(fits).collect();
            require!(!fitting.is_empty(), "no write explains {what}");
            // Needs that share a slot may share a write.
            if taken < Some((need.is_delete, *need.slots.start())) {
                taken = Some((need.is_delete, *need.slots.end()));
                choices.push(fitting);
                let tried = &mut vec![false; owners.len()];
                require!(
                    assign(choices.len() - 1, &choices, &mut owners, tried),
                    "only a write that applied twice explains {what}"
                );
            }
        }
        Ok(())
    }

    /// What it takes for the row to be absent between two times, in slot `last` or before.
    fn absence(&self, last: usize, began: u64, ended: u64) -> Option<Need> {
        let mut first = last;
        while !self.states[first].is_absent() {
            let state = &self.states[first];
            if state.latest < began && !state.may_be_lost_by(ended) {
                return Some(Need { is_delete: true, slots: first..=last, by: ended });
            }
            first -= 1;
        }
        None
    }

    /// The earliest that a hidden write can have taken effect in a slot, if it can.
    fn chance(&self, slot: usize, write: &Operation) -> Option<u64> {
        let (state, next) = (&self.states[slot], self.states.get(slot + 1));
        let end = next.map_or(u64::MAX, |next| next.latest);
        let mut earliest = write.began.max(state.earliest);
        let is_calm = state.losable.is_none()
            && next.is_none_or(|next| next.losable.is_none())
            && !self
                .rollbacks
                .iter()
                .any(|rollback| state.began() <= rollback.recorded && rollback.safe <= end);
        if is_calm {
            earliest = earliest.max(state.last_read);
            let another = |is_delete| {
                self.hidden.iter().any(|&operation| {
                    operation.is_delete() == is_delete && !ptr::eq(operation, write)
                })
            };
            let fits_before = match write.condition() {
                None => true,
                Some(0) => !write.is_delete() && (state.is_absent() || another(true)),
                Some(required) if required <= state.version => required == state.version,
                Some(required) => {
                    next.is_none_or(|state| required < state.version) && another(false)
                }
            };
            let fits_after = next.is_none_or(|next| match next.condition() {
                None => !(next.is_absent() && write.is_delete()) || another(false),
                Some(0) => write.is_delete() || another(true),
                Some(_) => false,
            });
            if !(fits_before && fits_after) {
                return None;
            }
        }
        (earliest <= end).then_some(earliest)
    }

    pub(super) fn holdings(&self, field: usize) -> Vec<Holding<'a>> {
        let key_of = |state: &State<'a>| state.write?.secondary_key(field);
        let (mut holdings, mut since) = (Vec::new(), None);
        for (slot, state) in self.states.iter().enumerate() {
            let Some(key) = key_of(state) else { continue };
            let after = since.take().unwrap_or(state.latest);
            let others =
                self.hidden.iter().filter(|operation| operation.secondary_key(field) != Some(key));
            let doubt = others
                .filter_map(|operation| self.chance(slot, operation))
                .chain(state.losable)
                .min();
            let next = self.states.get(slot + 1);
            if doubt.is_none() && next.and_then(key_of) == Some(key) {
                since = Some(after);
            } else {
                let end = next.map_or(u64::MAX, |next| next.earliest);
                holdings.push(Holding { key, after, before: end.min(doubt.unwrap_or(end)) });
            }
        }
        holdings
    }
}

/// Gives a need one of its choices, moving other needs to theirs if it must.
fn assign(
    need: usize,
    choices: &[Vec<usize>],
    owners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    for &write in &choices[need] {
        if !mem::replace(&mut tried[write], true)
            && owners[write].is_none_or(|owner| assign(owner, choices, owners, tried))
        {
            owners[write] = Some(need);
            return true;
        }
    }
    false
}
