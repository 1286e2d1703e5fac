//! Sessions: a key's records up to a pause of more than the gap.
//!
//! A key's state is *pieces*, by their first time. A record that counts for good joins the piece before it if that is near enough, and
//! any other is a piece of its own. Pieces are never merged: a session is a run of them, and is added up only when it is given. So a record
//! may bridge two sessions, and its withdrawal may part them again.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::Aggregate;
use tailrace_tables_session::key::after;
use tracing::trace;
use zerocopy::IntoBytes;

use super::Chain;
use super::aggregate::{cells_in, merge_into, settled};
use super::cells::Kept;
use super::firing::Review;
use super::folds::merges;
use super::given::{Outlet, Standing};
use super::keys::{GroupKey, spelled};
use super::sets::Sets;
use super::totals::{Cell, Totals};
use crate::envelope::{Envelope, Id, Role};
use crate::parts::{Held, Part, Seen, key_of, member_of, name_of, sortable, time_in};
use crate::store::FOR_EVER;

struct Session {
    start: i64,
    /// The last time at which a record would still join it.
    end: i64,
    /// The keys of their entries. Each holds its last time.
    pieces: Vec<Vec<u8>>,
}

impl<'a> Chain<'a> {
    pub(super) fn add_to_session(
        &mut self,
        (at, aggregate): (usize, &'a Aggregate),
        gap_ms: i64,
        key: GroupKey<'a>,
        cells: &[Cell<'a>],
        &Envelope { time, role, .. }: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let closes = self.plan.operators[at].closes_windows();
        if closes && time < self.watermark && self.may_have_closed(key.bytes, time, gap_ms) {
            return Err(self.late(time, "its session may have closed"));
        }
        let is_new = if let Role::Current(_) = role {
            let kept = self.kept_cells(key.spelling, cells)?;
            self.pay_for(kept.len(), self.has_room())?;
            self.state.hold(
                (0, role),
                (FOR_EVER, key.bytes),
                (Part::Record, &sortable(time)),
                Held { number: time, kept },
            );
            true
        } else {
            self.add_to_piece(
                (aggregate, gap_ms),
                (key.bytes, key.spelling),
                cells,
                (time, self.has_room()),
            )?
        };
        if !closes {
            self.state.touch(FOR_EVER, key.bytes, time);
        } else if is_new {
            self.state.store.set_timer(time + gap_ms + 1, key.bytes);
        }
        Ok(())
    }

    /// All sessions that have closed lie before the key's first piece, and the last is remembered for another gap.
    fn may_have_closed(&self, key: &[u8], time: i64, gap_ms: i64) -> bool {
        let store = &self.state.store;
        let first = store.starting_with(FOR_EVER, &Part::Record.of(key, &[])).next();
        first.is_none_or(|first| time < time_in(name_of(first.key())))
            && (time + gap_ms < self.watermark
                || store.seen(key).is_some_and(|last| time <= last.time))
    }

    /// Returns whether it may begin a session that has no timer.
    fn add_to_piece(
        &mut self,
        (aggregate, gap_ms): (&Aggregate, i64),
        (key, spelling): (&[u8], &[u8]),
        cells: &[Cell],
        (time, has_room): (i64, bool),
    ) -> Result<bool, Fault> {
        let (store, own) = (&self.state.store, Part::Record.of(key, &sortable(time)));
        let before = store
            .between(FOR_EVER, &own[..own.len() - 8], &after(&own))
            .rfind(|piece| member_of(piece.key()).is_none());
        let near = before
            .map(|piece| (piece.key(), Held::take(piece.value())))
            .filter(|(_, held)| time <= held.number.saturating_add(gap_ms));
        merge_into(
            self.scratch,
            Kept::take(near.map_or(&[], |(_, held)| held.kept))?,
            spelling,
            settled(cells),
        )?;
        let sets = Sets {
            pane: FOR_EVER,
            key,
            piece: near.map_or(time, |(entry_key, _)| time_in(name_of(entry_key))),
        };
        sets.check_lists(store, aggregate, cells)?;
        let is_followed = || {
            store
                .between(
                    FOR_EVER,
                    &own,
                    &Part::Record.of(key, &sortable(time.saturating_add(gap_ms + 1))),
                )
                .next()
                .is_some_and(|next| member_of(next.key()).is_none())
        };
        let begins_session = near.is_none() && !is_followed();
        let fits = has_room
            || near.is_some_and(|(_, held)| held.kept.len() >= self.scratch.len())
                && !sets.would_grow(store, aggregate, cells);
        let near = near.map(|(entry_key, held)| (entry_key.to_vec(), held.number.max(time)));
        self.pay_for(self.scratch.len(), fits)?;
        match &near {
            Some((entry_key, last)) => self.state.store.put(
                FOR_EVER,
                entry_key,
                &Held { number: *last, kept: self.scratch }.to_vec(),
            ),
            None => {
                _ = self.state.hold(
                    (0, Role::Event),
                    (FOR_EVER, key),
                    (Part::Record, &sortable(time)),
                    Held { number: time, kept: self.scratch },
                )
            }
        }
        sets.add(&mut self.state.store, aggregate, cells);
        Ok(begins_session)
    }

    /// Takes a withdrawal or a settlement.
    pub(super) fn notify_sessions(
        &mut self,
        (at, aggregate): (usize, &'a Aggregate),
        gap_ms: i64,
        id: Id,
        notice: &Envelope,
    ) {
        for (_, entry_key) in self.state.held_by(0, id) {
            let key = key_of(&entry_key).unwrap_or_default();
            if let Role::Settlement(_) = notice.role {
                let value = self.state.store.get(FOR_EVER, &entry_key).unwrap_or_default().to_vec();
                let Held { number: time, kept } = Held::take(&value);
                let added = Kept::take(kept).and_then(|Kept { spelling, body, .. }| {
                    let cells = cells_in(aggregate, body).collect::<Result<Vec<_>, _>>()?;
                    self.add_to_piece((aggregate, gap_ms), (key, spelling), &cells, (time, true))
                });
                if added.is_err() {
                    continue;
                }
            }
            self.state.release(FOR_EVER, &entry_key);
            if !self.plan.operators[at].closes_windows() {
                self.state.touch(FOR_EVER, key, notice.time);
            }
        }
    }

    /// The key's sessions that end before `until`, and one more.
    fn sessions(&self, key: &[u8], gap_ms: i64, until: i64) -> Vec<Session> {
        let mut all = Vec::<Session>::new();
        for piece in self.state.store.starting_with(FOR_EVER, &Part::Record.of(key, &[])) {
            let (start, end) = (
                time_in(name_of(piece.key())),
                Held::take(piece.value()).number.saturating_add(gap_ms),
            );
            match all.last_mut() {
                Some(last) if start <= last.end => {
                    last.end = last.end.max(end);
                    last.pieces.push(piece.key().into());
                }
                Some(last) if last.end >= until => break,
                _ => all.push(Session { start, end, pieces: vec![piece.key().into()] }),
            }
        }
        all
    }

    fn add_up(
        &self,
        aggregate: &Aggregate,
        key: &[u8],
        session: &Session,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let (mut whole, mut next, mut sets, mut totals) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        for entry_key in &session.pieces {
            let kept =
                Held::take(self.state.store.get(FOR_EVER, entry_key).unwrap_or_default()).kept;
            if member_of(entry_key).is_some() {
                totals
                    .get_or_insert_with(|| {
                        Totals::new(&Vec::from_iter(merges(aggregate).map(|(_, merge)| merge)))
                    })
                    .add(kept);
            } else {
                let Kept { spelling, body, .. } = Kept::take(kept)?;
                merge_into(&mut next, Kept::take(&whole)?, spelling, cells_in(aggregate, body))?;
                std::mem::swap(&mut whole, &mut next);
                sets.push(Sets { pane: FOR_EVER, key, piece: time_in(name_of(entry_key)) });
            }
        }
        self.summarize(aggregate, Kept::take(&whole)?, &sets, totals.as_ref())
    }

    fn give_session(
        &mut self,
        (at, aggregate): (usize, &'a Aggregate),
        key: &[u8],
        session: &Session,
        is_final: bool,
    ) {
        let outlet = Outlet { at, pane: FOR_EVER, key, name: &sortable(session.start) };
        self.for_key(at, key, session.end, |chain, key| {
            let summary = chain
                .add_up(aggregate, key, session)
                .inspect_err(|_| chain.take_back(outlet, |_, _| None))?
                .unwrap_or_default();
            let version = Id::of(&[&summary, session.end.as_bytes()]);
            chain.give_through(outlet, (session.end, version.as_bytes()), is_final, |chain| {
                let Kept { spelling, body, .. } = Kept::take(chain.scope.bytes(&summary)?)?;
                chain.result(
                    aggregate,
                    spelled(key, spelling, chain.scope)?,
                    Some((session.start, session.end)),
                    body,
                )
            })
        });
    }

    /// Takes back the sessions that have been given, end before `until`, and are no longer among these.
    fn take_back_gone(
        &mut self,
        (at, aggregate): (usize, &'a Aggregate),
        key: &[u8],
        sessions: &[Session],
        until: i64,
    ) {
        let given = self.state.store.starting_with(FOR_EVER, &Part::Given.of(key, &[]));
        let starts = given
            .filter(|given| Held::take(given.value()).number < until)
            .map(|given| time_in(name_of(given.key())));
        for start in
            Vec::from_iter(starts.filter(|start| {
                sessions.binary_search_by_key(start, |session| session.start).is_err()
            }))
        {
            trace!(name: "SessionTakenBack", "a session that was given has become part of another");
            self.take_back(
                Outlet { at, pane: FOR_EVER, key, name: &sortable(start) },
                |chain, end| {
                    let key = Value::unpack(chain.scope.bytes(key).ok()?, chain.scope).ok()?;
                    chain.result(aggregate, key, Some((start, end)), &[]).ok()
                },
            );
        }
    }

    pub(super) fn review_sessions(
        &mut self,
        (at, aggregate): (usize, &'a Aggregate),
        gap_ms: i64,
        key: &[u8],
        review: Review,
    ) {
        let until = if let Review::Timer(due) = review { due } else { i64::MAX };
        let sessions = self.sessions(key, gap_ms, until);
        self.take_back_gone((at, aggregate), key, &sessions, until);
        if review == Review::Whole {
            for session in &sessions {
                self.give_session((at, aggregate), key, session, false);
                if self.plan.operators[at].closes_windows() {
                    self.state.store.set_timer(session.end.saturating_add(1), key);
                }
            }
            return;
        }
        if self.state.store.seen(key).is_some_and(|last| last.time.saturating_add(gap_ms) < until) {
            self.state.store.set_seen(key, None);
        }
        for session in &sessions {
            if session.end >= until {
                self.state.store.set_timer(session.end.saturating_add(1), key);
                return self.withdraw_if_outgrown(
                    Outlet { at, pane: FOR_EVER, key, name: &sortable(session.start) },
                    until,
                );
            }
            self.give_session((at, aggregate), key, session, true);
            for entry_key in &session.pieces {
                self.state.release(FOR_EVER, entry_key);
                let sets = Sets { pane: FOR_EVER, key, piece: time_in(name_of(entry_key)) };
                self.state.store.remove_starting_with(FOR_EVER, &sets.prefix());
            }
            self.state.store.set_seen(key, Some(Seen { time: session.end, is_forgotten: true }));
            self.state.store.set_timer(session.end.saturating_add(gap_ms + 1), key);
        }
    }

    /// A drain may have given a session that has gone on since. No later window may close with that result in it.
    fn withdraw_if_outgrown(&mut self, outlet: Outlet, due: i64) {
        let (entry_key, matters) =
            (outlet.entry_key(), self.plan.operators[outlet.at].properties.leads_to_window);
        let given = self
            .state
            .store
            .get(FOR_EVER, &entry_key)
            .filter(|given| matters && Held::take(given).number < due);
        if let Some((time, outdated)) =
            given.map(|given| (Held::take(given).number, Standing::Outdated.put_into(given)))
        {
            self.withdraw(outlet, time);
            self.state.store.put(FOR_EVER, &entry_key, &outdated);
        }
    }
}
