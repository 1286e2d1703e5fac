//! De-duplication.
//!
//! Events are taken in the log's order, and the first passes at once. Results and rows have no such order, and may be withdrawn. They
//! are kept as [parts](crate::parts), by time: a result until the watermark has passed it, and a row for as long as it is there.

use tailrace_flow_logic::{Expression, Fault, Value};
use tailrace_flow_plan::Contents;

use super::expiry::is_alive;
use super::firing::Review;
use super::given::Outlet;
use super::top::put_tie_breaker;
use super::{Chain, Record};
use crate::batch::RECORD_BYTES_MAX;
use crate::envelope::{Envelope, Id};
use crate::parts::{Held, Part, Seen, bare_name, key_of, name_of, sortable, time_in};
use crate::store::FOR_EVER;

impl<'a> Chain<'a> {
    pub(super) fn deduplicate(
        &mut self,
        (at, key): (usize, &'a Expression),
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let (key, operator, time) =
            (self.key(Some(key), record, envelope)?.bytes, &self.plan.operators[at], envelope.time);
        let last = self.state.store.seen(key).map(|last| last.time);
        if operator.properties.takes != Contents::Rows && self.is_repeat(at, last, time) {
            return Ok(());
        }
        if last.is_none_or(|last| time < last) {
            self.check_remembered(at, time)?;
        }
        if operator.properties.takes == Contents::Events {
            self.pay_for(key.len(), last.is_some() || self.has_room())?;
            self.note_first(at, key, time);
            return self.pass(at, 0, record, envelope);
        }
        let (kept, mut name) = (self.packed(record, RECORD_BYTES_MAX)?, sortable(time).to_vec());
        self.pay_for(kept.len(), self.has_room())?;
        put_tie_breaker(&mut name, kept);
        self.state.hold(
            (0, envelope.role),
            (FOR_EVER, key),
            (Part::Record, &name),
            Held { number: time, kept },
        );
        match operator.closes_windows() {
            true => self.state.store.set_timer(time + 1, key),
            false => self.state.touch(FOR_EVER, key, time),
        }
        Ok(())
    }

    fn is_repeat(&self, at: usize, last: Option<i64>, time: i64) -> bool {
        last.is_some_and(|last| {
            self.plan.operators[at].ttl_ms.is_none_or(|ttl_ms| is_alive(last, time, ttl_ms))
        })
    }

    fn note_first(&mut self, at: usize, key: &[u8], time: i64) {
        self.state.store.set_seen(key, Some(Seen { time, is_forgotten: false }));
        self.set_expiry(at, key, time);
    }

    pub(super) fn withdraw_from_distinct(&mut self, at: usize, id: Id, time: i64) {
        for (_, entry_key) in self.state.held_by(0, id) {
            self.state.release(FOR_EVER, &entry_key);
            if !self.plan.operators[at].closes_windows() {
                self.state.touch(FOR_EVER, key_of(&entry_key).unwrap_or_default(), time);
            }
        }
    }

    pub(super) fn review_distinct(&mut self, at: usize, key: &[u8], review: Review) {
        let (until, is_final) =
            if let Review::Timer(due) = review { (due, true) } else { (i64::MAX, false) };
        let (store, [from, end]) = (
            &self.state.store,
            [i64::MIN, until].map(|time| Part::Record.of(key, &sortable(time))),
        );
        let (mut last, mut firsts) = (store.seen(key).map(|last| last.time), Vec::new());
        for entry in store.between(FOR_EVER, &from, &end) {
            let Held { number: time, kept } = Held::take(entry.value());
            if !self.is_repeat(at, last, time) && !kept.is_empty() {
                last = Some(time);
                firsts.push((bare_name(entry.key()).to_vec(), kept.to_vec()));
            } else if last.is_some() && self.plan.operators[at].ttl_ms.is_none() {
                break;
            }
        }
        let [given_from, given_end] =
            [i64::MIN, until].map(|time| Part::Given.of(key, &sortable(time)));
        let given = store
            .between(FOR_EVER, &given_from, &given_end)
            .map(|given| name_of(given.key()).to_vec());
        for name in Vec::from_iter(
            given.filter(|name| firsts.binary_search_by(|(first, _)| first.cmp(name)).is_err()),
        ) {
            self.take_back(Outlet { at, pane: FOR_EVER, key, name: &name }, |_, _| None);
        }
        for (name, packed) in &firsts {
            self.for_key(at, key, time_in(name), |chain, key| {
                let value = |chain: &Self| Value::unpack(chain.scope.bytes(packed)?, chain.scope);
                chain.give_through(
                    Outlet { at, pane: FOR_EVER, key, name },
                    (time_in(name), &[]),
                    is_final,
                    value,
                )
            });
        }
        if is_final {
            firsts.last().inspect(|(name, _)| self.note_first(at, key, time_in(name)));
            for entry_key in Vec::from_iter(
                self.state.store.between(FOR_EVER, &from, &end).map(|entry| entry.key().to_vec()),
            ) {
                self.state.release(FOR_EVER, &entry_key);
            }
            self.expire(at, key, until);
        }
    }
}
