//! Joins with `within`. Each side's records are [parts](crate::parts) of their key, by time.
//!
//! A record is paired at once. One of an outer side that has no match is given when the watermark has passed its time by `within`. Records are
//! kept for as long again, so that this can be told from the others alone, whatever has been withdrawn.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::Join;

use super::cells::Kept;
use super::firing::Review;
use super::given::Outlet;
use super::keys::GroupKey;
use super::{Chain, Record};
use crate::envelope::{Envelope, Id, Role};
use crate::parts::{Held, Part, key_of, member_of, name_of, sortable, time_in};
use crate::store::{Entry, FOR_EVER, Key};

/// A record's number, once it has been given for good without a match.
const UNMATCHED: i64 = 1;

/// `None` if neither of the two can be withdrawn.
fn pair_id(one: &[u8], other: &[u8]) -> Option<Id> {
    member_of(one).or(member_of(other)).map(|_| Id::of(&[one.min(other), one.max(other)]))
}

impl<'a> Chain<'a> {
    /// One side's records from one time to below another.
    fn in_span(&self, (key, side): (&[u8], usize), span: [i64; 2]) -> impl Iterator<Item = &Entry> {
        let [from, until] = span.map(|time| Part::SIDES[side].of(key, &sortable(time)));
        self.state.store.between(FOR_EVER, &from, &until)
    }

    fn matches(
        &self,
        (key, side): (&[u8], usize),
        time: i64,
        within_ms: i64,
    ) -> impl Iterator<Item = &Entry> {
        let span = [time.saturating_sub(within_ms), time.saturating_add(within_ms + 1)];
        // A migration that fails leaves nothing of a record.
        self.in_span((key, 1 - side), span)
            .filter(|entry| !Held::take(entry.value()).kept.is_empty())
    }

    pub(super) fn join_within(
        &mut self,
        (at, join): (usize, &Join),
        (side, within_ms): (usize, i64),
        (key, kept): (GroupKey<'a>, &[u8]),
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let (time, scope, is_null) = (envelope.time, self.scope, key.value.holds_null());
        let others = self.matches((key.bytes, side), time, within_ms).take_while(|_| !is_null);
        let others = scope.collect(others.map(|other| {
            Ok((scope.bytes(other.key())?, Held::take(scope.bytes(other.value())?)))
        }))?;
        if time + within_ms < self.watermark
            || others.iter().any(|(_, other)| other.number == UNMATCHED)
        {
            return Err(self.late(time, "its matches have stopped waiting"));
        }
        self.pay_for(kept.len(), self.has_room())?;
        let own = self.state.hold(
            (side, envelope.role),
            (FOR_EVER, key.bytes),
            (Part::SIDES[side], &sortable(time)),
            Held { number: 0, kept },
        );
        if join.is_outer[side] {
            self.state.store.set_timer(time + within_ms + 1, key.bytes);
        }
        // Records that are near each other share the timer that frees them.
        let step_ms = (within_ms / 2).max(1);
        self.state
            .store
            .set_timer(((time + 2 * within_ms).div_euclid(step_ms) + 1) * step_ms, key.bytes);
        let lane = Key::new(key.bytes).lane();
        self.pass_all(at, others.len(), |chain, number| {
            let (entry_key, other) = others[number];
            let role = pair_id(&own, entry_key).map_or(Role::Event, Role::Current);
            let envelope = Envelope::regrouped(
                role,
                time.max(time_in(name_of(entry_key))),
                envelope.position,
                lane,
            );
            Ok((chain.pair_of((side, key), &[], record.value, Kept::take(other.kept)?)?, envelope))
        })
    }

    pub(super) fn withdraw_from_interval(
        &mut self,
        (at, side): (usize, usize),
        within_ms: i64,
        id: Id,
        notice: &Envelope,
    ) {
        for (_, entry_key) in self.state.held_by(side, id) {
            let (key, time) =
                (key_of(&entry_key).unwrap_or_default(), time_in(name_of(&entry_key)));
            self.state.release(FOR_EVER, &entry_key);
            self.take_back(outlet_of(at, &entry_key), |_, _| None);
            for id in Vec::from_iter(
                self.matches((key, side), time, within_ms)
                    .filter_map(|other| pair_id(&entry_key, other.key())),
            ) {
                self.notify_next(
                    at,
                    &Envelope::regrouped(
                        Role::Withdrawal(id),
                        notice.time,
                        notice.position,
                        Key::new(key).lane(),
                    ),
                );
            }
        }
    }

    pub(super) fn review_interval(
        &mut self,
        (at, join): (usize, &Join),
        (due, key): (i64, &[u8]),
        review: Review,
    ) {
        let (within_ms, is_final) = (join.within_ms.unwrap_or(0), review != Review::Whole);
        let time = due.saturating_sub(within_ms + 1);
        for side in (0..2).filter(|&side| join.is_outer[side]) {
            for entry in Vec::from_iter(self.in_span((key, side), [time, time + 1]).cloned()) {
                let (outlet, kept) = (outlet_of(at, entry.key()), Held::take(entry.value()).kept);
                self.for_key(at, key, due - 1, |chain, key| {
                    let is_null = Value::unpack(key, chain.scope)?.holds_null();
                    if kept.is_empty()
                        || !is_null && chain.matches((key, side), time, within_ms).next().is_some()
                    {
                        chain.take_back(outlet, |_, _| None);
                        return Ok(());
                    }
                    if is_final {
                        chain.state.store.put(
                            FOR_EVER,
                            entry.key(),
                            &Held { number: UNMATCHED, kept }.to_vec(),
                        );
                    }
                    chain.give_through(outlet, (due - 1, &[]), is_final, |chain| {
                        chain.unmatched((side, key), None, kept)
                    })
                });
            }
        }
        for side in (0..2).filter(|_| is_final) {
            let old = self.in_span((key, side), [i64::MIN, due.saturating_sub(2 * within_ms)]);
            for entry_key in Vec::from_iter(old.map(|entry| entry.key().to_vec())) {
                self.state.release(FOR_EVER, &entry_key);
            }
        }
    }
}

/// It is named by the record's side and name.
fn outlet_of(at: usize, entry_key: &[u8]) -> Outlet<'_> {
    let name = &entry_key[entry_key.len().saturating_sub(name_of(entry_key).len() + 1)..];
    Outlet { at, pane: FOR_EVER, key: key_of(entry_key).unwrap_or_default(), name }
}
