//! Rankings. A key's records are [parts](crate::parts) whose names sort by rank:
//!
//! ```text
//! │ sort key of `by` │ time: 8 │ position: 8 │ the record's start │ digest: 16, if that is not all of it │ 0 │
//! ```
//!
//! Of those that count for good it keeps only as many as it ranks, and the key's own entry says how many those are.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Contents, Top};
use zerocopy::{FromBytes, IntoBytes};

use super::cells::Kept;
use super::given::Outlet;
use super::keys::spelled;
use super::{Chain, Record};
use crate::batch::RECORD_BYTES_MAX;
use crate::envelope::{Envelope, Id, Role};
use crate::parts::{Held, Part, bare_name, key_of, name_of, sortable};
use crate::store::{Entry, FOR_EVER};

/// Records that are alike for so long are ordered by their digests.
const START_BYTES: usize = 96;

/// Beside its name and its key, a record has to fit one record of a checkpoint.
pub(super) const RANKED_BYTES_MAX: usize = RECORD_BYTES_MAX - (12 << 10);

/// Ends a name with what orders records that tie in all else.
pub(super) fn put_tie_breaker(name: &mut Vec<u8>, packed: &[u8]) {
    name.extend_from_slice(&packed[..packed.len().min(START_BYTES)]);
    if packed.len() > START_BYTES {
        name.extend_from_slice(Id::of(&[packed]).as_bytes());
    }
    name.push(0);
}

impl<'a> Chain<'a> {
    pub(super) fn rank(
        &mut self,
        (at, top): (usize, &'a Top),
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let (key, by) = (
            self.key(top.key.as_ref(), record, envelope)?,
            self.evaluate(&top.by, record, envelope)?,
        );
        if matches!(by, Value::Null | Value::Text("")) {
            return Ok(());
        }
        let (operator, mut name) = (&self.plan.operators[at], Vec::with_capacity(2 * START_BYTES));
        by.put_sort_key(top.is_ascending, &mut name).map_err(|why| format!("`by`: {why}"))?;
        name.extend(sortable(if operator.properties.takes == Contents::Rows {
            0
        } else {
            envelope.time
        }));
        name.extend(self.firm_position(at, envelope).0.to_be_bytes());
        self.renew(at, key.bytes, envelope.time)?;
        let (is_current, has_room, mut kept) =
            (matches!(envelope.role, Role::Current(_)), self.has_room(), None);
        self.for_panes(at, envelope.time, |chain, pane| {
            let last = chain.last_ranked(top, (pane, key.bytes)).filter(|_| !is_current);
            if last.is_some_and(|last| name_of(last.key()) < &name[..]) {
                return Ok(());
            }
            let freed_bytes = last.map_or(0, |last| last.value().len());
            let kept: &Vec<u8> = match &mut kept {
                Some(kept) => kept,
                none => {
                    let body = chain.packed(record, RANKED_BYTES_MAX)?;
                    put_tie_breaker(&mut name, body);
                    none.insert(Kept { given: None, spelling: key.spelling, body }.to_vec())
                }
            };
            chain.pay_for(kept.len(), has_room || kept.len() < freed_bytes)?;
            let held = Held { number: envelope.time, kept };
            if !is_current {
                chain.add_settled(top, (pane, key.bytes), &name, held);
            } else {
                chain.state.hold(
                    (0, envelope.role),
                    (pane, key.bytes),
                    (Part::Current, &name),
                    held,
                );
            }
            if !operator.closes_windows() {
                chain.state.touch(pane, key.bytes, envelope.time);
            } else if chain.state.store.get(pane, key.bytes).is_none() {
                // A window fires the keys that have an entry.
                chain.state.store.put(pane, key.bytes, &[]);
            }
            Ok(())
        })
    }

    fn count_settled(&self, (pane, key): (i64, &[u8])) -> usize {
        self.state
            .store
            .get(pane, key)
            .and_then(|count| u64::read_from_bytes(count).ok())
            .unwrap_or(0) as usize
    }

    /// The record that a better one would push out.
    #[inline]
    fn last_ranked(&self, top: &Top, (pane, key): (i64, &[u8])) -> Option<&Entry> {
        (self.count_settled((pane, key)) >= top.count)
            .then(|| self.state.store.starting_with(pane, &Part::Record.of(key, &[])).next_back())?
    }

    fn add_settled(&mut self, top: &Top, (pane, key): (i64, &[u8]), name: &[u8], held: Held) {
        let count = self.count_settled((pane, key)) + 1;
        self.state.hold((0, Role::Event), (pane, key), (Part::Record, name), held);
        let all = self.state.store.starting_with(pane, &Part::Record.of(key, &[]));
        for entry_key in Vec::from_iter(
            all.rev().take(count.saturating_sub(top.count)).map(|last| last.key().to_vec()),
        ) {
            self.state.store.remove(pane, &entry_key);
        }
        self.state.store.put(pane, key, (count.min(top.count) as u64).as_bytes());
    }

    /// Takes a withdrawal or a settlement.
    pub(super) fn notify_top(&mut self, (at, top): (usize, &Top), id: Id, notice: &Envelope) {
        for (pane, entry_key) in self.state.held_by(0, id) {
            let (value, key) =
                (self.state.release(pane, &entry_key), key_of(&entry_key).unwrap_or_default());
            if let Role::Settlement(_) = notice.role {
                self.add_settled(top, (pane, key), bare_name(&entry_key), Held::take(&value));
            } else if !self.plan.operators[at].closes_windows() {
                self.state.touch(pane, key, notice.time);
            }
        }
    }

    /// The first ranks, each with its version and its entry's value, unless it has been given so and need not be again.
    fn changed_ranks(
        &self,
        (at, top): (usize, &Top),
        (pane, key): (i64, &[u8]),
    ) -> Vec<Option<(Id, Vec<u8>)>> {
        let store = &self.state.store;
        let first = |part: Part| {
            store
                .starting_with(pane, &part.of(key, &[]))
                .filter(|entry| !Held::take(entry.value()).kept.is_empty())
                .take(top.count)
        };
        let mut ranked = Vec::from_iter(first(Part::Record).chain(first(Part::Current)));
        ranked.sort_by_key(|entry| bare_name(entry.key()));
        ranked.truncate(top.count);
        let (mut given, closes) = (
            store.starting_with(pane, &Part::Given.of(key, &[])),
            self.plan.operators[at].closes_windows(),
        );
        let has_timed_reader = self.plan.operators[at].properties.leads_to_window && !closes;
        let change = |entry: &Entry| {
            let version = Id::quick(if has_timed_reader {
                entry.value()
            } else {
                Held::take(entry.value()).kept
            });
            let is_same = given
                .next()
                .is_some_and(|given| !closes && given.value().ends_with(version.as_bytes()));
            (!is_same).then(|| (version, entry.value().to_vec()))
        };
        ranked.into_iter().map(change).collect()
    }

    pub(super) fn give_ranks(
        &mut self,
        (at, top): (usize, &'a Top),
        (pane, key): (i64, &[u8]),
        is_final: bool,
    ) {
        let result = |chain: &Self, key, rank: u16, record| {
            let heading = chain.heading(key, chain.bounds(at, pane))?;
            chain.object(
                heading
                    .into_iter()
                    .chain([("rank", Value::Integer(rank.into())), ("record", record)]),
            )
        };
        let ranks = self.changed_ranks((at, top), (pane, key));
        let past = Part::Given.of(key, &(ranks.len() as u16 + 1).to_be_bytes());
        for (rank, (version, value)) in
            (1_u16..).zip(ranks).filter_map(|(rank, change)| Some((rank, change?)))
        {
            let Held { number, kept } = Held::take(&value);
            let time = if pane == FOR_EVER { number } else { pane - 1 };
            self.for_key(at, key, time, |chain, key| {
                chain.give_through(
                    Outlet { at, pane, key, name: &rank.to_be_bytes() },
                    (time, version.as_bytes()),
                    is_final,
                    |chain| {
                        let Kept { spelling, body, .. } = Kept::take(chain.scope.bytes(kept)?)?;
                        result(
                            chain,
                            spelled(key, spelling, chain.scope)?,
                            rank,
                            Value::unpack(body, chain.scope)?,
                        )
                    },
                )
            });
        }
        let vacant = self
            .state
            .store
            .between(pane, &past, &Part::Record.of(key, &[]))
            .filter_map(|given| name_of(given.key()).try_into().ok());
        for name in Vec::<[u8; 2]>::from_iter(vacant) {
            self.take_back(Outlet { at, pane, key, name: &name }, |chain, _| {
                let key = Value::unpack(chain.scope.bytes(key).ok()?, chain.scope).ok()?;
                result(chain, key, u16::from_be_bytes(name), Value::Null).ok()
            });
        }
    }
}
