//! Joins. A record is kept, and paired at once with all that the other side has. Where only one
//! side is a table's rows, that side is only kept, and the other is only paired.
//!
//! ```text
//! │ 0 │ key │                     →  │ left records: 4 │ right records: 4 │
//! │ 1 + side │ number: 4 │ key │  →  │ kept record … │
//! ```
//!
//! Those are the records that count for good, and the others are contributions. With an entry for each
//! record, a checkpoint writes only those that are new.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Contents, Join};
use zerocopy::{FromBytes, IntoBytes};

use super::cells::{Kept, shown};
use super::given::Outlet;
use super::keys::GroupKey;
use super::{Chain, Record};
use crate::batch::RECORD_BYTES_MAX;
use crate::contributions::{Contribution, Member};
use crate::envelope::{Envelope, Id, Role};
use crate::store::{FOR_EVER, Key};

pub(super) const SIDES: [&str; 2] = ["left", "right"];

/// One record of one side.
#[derive(Clone, Copy)]
enum Partner {
    Settled(u32),
    Current(Member),
}

impl Partner {
    fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Settled(number) => number.as_bytes(),
            Self::Current(member) => member.as_bytes(),
        }
    }

    fn entry_key(self, side: usize, key: &[u8]) -> Vec<u8> {
        match self {
            Self::Settled(number) => record_key(side, number, key, &mut Vec::new()).into(),
            Self::Current(member) => member.entry_key(key),
        }
    }

    /// `None` if neither of the two can be withdrawn.
    fn pair_id(self, side: usize, other: Self, pane: i64, key: &[u8]) -> Option<Id> {
        let [left, right] = if side == 0 { [self, other] } else { [other, self] };
        let is_settled = matches!([left, right], [Self::Settled(_), Self::Settled(_)]);
        (!is_settled).then(|| Id::of(&[left.as_bytes(), right.as_bytes(), pane.as_bytes(), key]))
    }
}

/// That of a record without a match. It is named by what the key of the record's entry has before the join's key.
pub(super) fn outlet_of(at: usize, pane: i64, entry_key: &[u8]) -> Outlet<'_> {
    let (name, key) = entry_key.split_at(entry_key.len() - split_key(entry_key).1.len());
    Outlet { at, pane, key, name }
}

impl<'a> Chain<'a> {
    /// The side that has the table, in a join of a stream with one.
    #[inline]
    fn table_side(&self, at: usize) -> Option<usize> {
        let looks_up = self.plan.operators[at].looks_up();
        looks_up.then(|| usize::from(self.plan.input_of(at, 1).gives == Contents::Rows))
    }

    pub(super) fn join(
        &mut self,
        at: usize,
        (side, join): (usize, &'a Join),
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let key = self.key(Some(&join.keys[side]), record, envelope)?;
        // As in SQL, null equals nothing.
        let is_null = key.value.holds_null();
        if is_null && !join.is_outer[side] {
            return Ok(());
        }
        let (table_side, counts_key) = (self.table_side(at), self.counts_key(key.bytes)?);
        if table_side.is_some_and(|table_side| table_side != side) {
            return self.look_up(
                (at, side),
                (key, counts_key),
                join.is_outer[side],
                record,
                envelope,
            );
        }
        if let Role::Repeat(_) = envelope.role {
            return Ok(());
        }
        let mut kept = self.packed(record, RECORD_BYTES_MAX)?;
        if !key.spelling.is_empty() {
            kept = self
                .scope
                .bytes(&Kept { given: None, spelling: key.spelling, body: kept }.to_vec())?;
        }
        if let Some(within_ms) = join.within_ms {
            return self.join_within((at, join), (side, within_ms), (key, kept), record, envelope);
        }
        let has_room = self.has_room();
        self.for_panes(at, envelope.time, |chain, pane| {
            chain.pay_for(kept.len(), has_room)?;
            let state = &mut *chain.state;
            let (counts_slot, counts) = state.store.find(pane, counts_key);
            let mut counts = read_counts(counts);
            let own = if let Role::Current(id) = envelope.role {
                let group = (pane, key.bytes);
                Partner::Current(state.contributions.insert(
                    &mut state.store,
                    (side, id),
                    group,
                    kept,
                ))
            } else {
                let number = counts[side];
                counts[side] = number.saturating_add(1);
                state.store.fill(counts_slot, counts.as_bytes());
                state.store.put(pane, record_key(side, number, key.bytes, chain.scratch), kept);
                Partner::Settled(number)
            };
            if chain.plan.operators[at].awaits_whole_changes() {
                let is_only = chain.count_up_to_two(side, (pane, key.bytes)) == 1;
                chain.touch_unmatched(
                    at,
                    (pane, &own.entry_key(side, key.bytes)),
                    is_only,
                    envelope.time,
                );
            }
            if is_null
                || table_side.is_some()
                || counts[1 - side] == 0 && chain.state.contributions.is_empty()
            {
                return Ok(());
            }
            let time = if pane == FOR_EVER { envelope.time } else { pane - 1 };
            let others = chain.partners(1 - side, (pane, key.bytes), counts)?;
            chain.pair((at, side), (pane, key), others, record, |other| {
                let role =
                    own.pair_id(side, other, pane, key.bytes).map_or(Role::Event, Role::Current);
                Envelope::regrouped(role, time, envelope.position, counts_key.lane())
            })
        })
    }

    /// The pairs keep the envelope of the stream's record.
    fn look_up(
        &mut self,
        (at, side): (usize, usize),
        (key, counts_key): (GroupKey<'a>, Key),
        is_outer: bool,
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let counts = read_counts(self.state.store.find(FOR_EVER, counts_key).1);
        let rows = self.partners(1 - side, (FOR_EVER, key.bytes), counts)?;
        let mut role = envelope.role;
        // Its withdrawal comes to every task, and only this one may pass it on.
        if let Role::Current(id) | Role::Repeat(id) = role {
            let met = Id::of(&Vec::from_iter(rows.iter().map(|&(_, row)| row)));
            if role == Role::Current(id)
                || self.forget_outdated((at, side), id, (key.bytes, met), envelope)
            {
                self.pay_for(key.bytes.len(), role != Role::Current(id) || self.has_room())?;
                let (state, group) = (&mut *self.state, (FOR_EVER, key.bytes));
                state.contributions.insert(
                    &mut state.store,
                    (side, id),
                    group,
                    &Kept { given: Some(met), ..Kept::default() }.to_vec(),
                );
                role = Role::Current(id);
            }
        }
        let envelope = Envelope { role: role.within(key.bytes), ..*envelope };
        if is_outer && rows.is_empty() {
            return self.pass(
                at,
                0,
                Record::new(self.alone((side, key.value), None, record.value)?),
                &envelope,
            );
        }
        self.pair((at, side), (FOR_EVER, key), rows, record, |_| envelope)
    }

    /// Returns whether a record that is repeated has `met` other rows than it does now, and then takes
    /// its pairs back. All with one id and key go together, so the first does that for all.
    fn forget_outdated(
        &mut self,
        (at, side): (usize, usize),
        id: Id,
        (key, met): (&[u8], Id),
        envelope: &Envelope<'a>,
    ) -> bool {
        let mut all = self.state.contributions.of(side, id);
        all.retain(|contribution| *contribution.key == *key);
        let is_outdated = |contribution: &&Contribution| {
            let kept = self.state.store.get(FOR_EVER, &contribution.member.entry_key(key));
            !Kept::take(kept.unwrap_or_default()).is_ok_and(|kept| kept.given == Some(met))
        };
        let outdated = Vec::from_iter(all.iter().filter(is_outdated));
        let Some(first) = outdated.first() else { return false };
        self.state.contributions.remove(&mut self.state.store, first);
        if outdated.len() == all.len() {
            self.notify_next(at, &Envelope { role: Role::Withdrawal(id).within(key), ..*envelope });
        }
        true
    }

    /// The records that one side has of a key, each as it is kept.
    fn partners(
        &mut self,
        side: usize,
        (pane, key): (i64, &[u8]),
        counts: [u32; 2],
    ) -> Result<&'a [(Partner, &'a [u8])], Fault> {
        let (scope, store, scratch) = (self.scope, &self.state.store, &mut *self.scratch);
        let settled = (0..counts[side]).map(Partner::Settled);
        let current = self.state.contributions.members(pane, key, side).map(Partner::Current);
        scope.collect(settled.chain(current).filter_map(|partner| {
            let kept = match partner {
                Partner::Settled(number) => store.get(pane, record_key(side, number, key, scratch)),
                Partner::Current(member) => store.get(pane, &member.entry_key(key)),
            };
            // A migration that fails leaves nothing of a record.
            kept.filter(|kept| !kept.is_empty()).map(|kept| Ok((partner, scope.bytes(kept)?)))
        }))
    }

    fn pair(
        &mut self,
        (at, side): (usize, usize),
        (pane, key): (i64, GroupKey<'a>),
        others: &'a [(Partner, &'a [u8])],
        record: Record<'a>,
        envelope: impl Fn(Partner) -> Envelope<'a>,
    ) -> Result<(), Fault> {
        if others.is_empty() {
            return Ok(());
        }
        let heading = self.heading(key.value, self.bounds(at, pane))?;
        self.pass_all(at, others.len(), |chain, number| {
            let (other, kept) = others[number];
            Ok((
                chain.pair_of((side, key), &heading[1..], record.value, Kept::take(kept)?)?,
                envelope(other),
            ))
        })
    }

    /// `bounds` are the fields of its window.
    #[inline]
    pub(super) fn pair_of(
        &self,
        (side, key): (usize, GroupKey<'a>),
        bounds: &[(&'a str, Value<'a>)],
        record: Value<'a>,
        other: Kept<'a>,
    ) -> Result<Value<'a>, Fault> {
        let mut pair = [Value::unpack(other.body, self.scope)?; 2];
        pair[side] = record;
        let key = ("key", key.shown_with(shown(key.spelling, other.spelling), self.scope)?);
        self.object(
            [key].into_iter().chain(bounds.iter().copied()).chain(SIDES.into_iter().zip(pair)),
        )
    }

    fn each_partner(
        &self,
        side: usize,
        (pane, key): (i64, &[u8]),
    ) -> impl Iterator<Item = Partner> {
        let settled = 0..read_counts(self.state.store.get(pane, &[&[0], key].concat()))[side];
        settled
            .map(Partner::Settled)
            .chain(self.state.contributions.members(pane, key, side).map(Partner::Current))
    }

    pub(super) fn count_up_to_two(&self, side: usize, (pane, key): (i64, &[u8])) -> usize {
        let is_there = |partner: &Partner| {
            self.state
                .store
                .get(pane, &partner.entry_key(side, key))
                .is_some_and(|kept| !kept.is_empty())
        };
        self.each_partner(side, (pane, key)).filter(is_there).take(2).count()
    }

    pub(super) fn entry_keys(&self, side: usize, (pane, key): (i64, &[u8])) -> Vec<Vec<u8>> {
        self.each_partner(side, (pane, key)).map(|partner| partner.entry_key(side, key)).collect()
    }

    /// Takes a withdrawal or a settlement.
    pub(super) fn notify_join(
        &mut self,
        (at, side): (usize, usize),
        id: Id,
        notice: &Envelope<'a>,
    ) {
        let table_side = self.table_side(at);
        let is_looked_up = table_side.is_some_and(|table_side| table_side != side);
        // A record that has been paired stays under the name that its pairs know.
        if matches!(notice.role, Role::Settlement(_)) && !is_looked_up {
            return;
        }
        if let Some(within_ms) = self.plan.operators[at].logic.span_ms() {
            return self.withdraw_from_interval((at, side), within_ms, id, notice);
        }
        for contribution in self.state.contributions.of(side, id) {
            self.state.contributions.remove(&mut self.state.store, &contribution);
            if is_looked_up {
                let role = notice.role.within(&contribution.key);
                self.notify_next(at, &Envelope { role, ..*notice });
            } else if table_side.is_none() {
                self.withdraw_pairs(at, &contribution, notice);
            }
        }
    }

    fn withdraw_pairs(&mut self, at: usize, contribution: &Contribution, notice: &Envelope) {
        let &Contribution { member, pane, ref key } = contribution;
        let (side, counts_key) = (usize::from(member.side), [&[0], &**key].concat());
        let counts_key = Key::new(&counts_key);
        let entry_key = member.entry_key(key);
        self.take_back(outlet_of(at, pane, &entry_key), |_, _| None);
        self.touch_unmatched(
            at,
            (pane, &entry_key),
            self.count_up_to_two(side, (pane, key)) == 0,
            notice.time,
        );
        if Value::unpack(key, self.scope).is_ok_and(Value::holds_null) {
            return;
        }
        let pairs = self
            .each_partner(1 - side, (pane, key))
            .filter_map(|other| Partner::Current(member).pair_id(side, other, pane, key));
        for id in Vec::from_iter(pairs) {
            let Envelope { time, position, .. } = *notice;
            let role = Role::Withdrawal(id);
            self.notify_next(at, &Envelope::regrouped(role, time, position, counts_key.lane()));
        }
    }

    #[inline]
    fn counts_key(&mut self, key: &[u8]) -> Result<Key<'a>, Fault> {
        self.scratch.clear();
        self.scratch.extend([0].iter().chain(key));
        self.scope.bytes(self.scratch).map(Key::new)
    }
}

#[inline]
fn read_counts(counts: Option<&[u8]>) -> [u32; 2] {
    counts.and_then(|counts| <[u32; 2]>::read_from_bytes(counts).ok()).unwrap_or_default()
}

fn record_key<'a>(side: usize, number: u32, key: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    [&[1 + side as u8], number.as_bytes(), key]
        .iter()
        .for_each(|part| buffer.extend_from_slice(part));
    buffer
}

/// The side of a record's entry, and the key that any entry is for.
pub(super) fn split_key(key: &[u8]) -> (Option<usize>, &[u8]) {
    match (Member::split(key), key) {
        (Some((member, key)), _) => {
            (Some(member.side.into()).filter(|&side| side < SIDES.len()), key)
        }
        (_, &[side @ (1 | 2), _, _, _, _, ref key @ ..]) => (Some(usize::from(side) - 1), key),
        _ => (None, key.get(1..).unwrap_or_default()),
    }
}
