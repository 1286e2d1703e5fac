//! A client of the table. It has several calls under way, and records what each is told.

use std::ops::Bound;

use tailrace_client_machines::jobs::Job;
use tailrace_client_machines::{Failure, Fate};
use tailrace_history::tables::{Action, History, Lookup, Operation, Outcome};
use tailrace_tables_session::note::HeldKey;
use tailrace_tables_session::{
    EntryId, Gets, Index, Pages, Row, RowVersion, Session, Table, TableAdmin, TableRequest, Tables,
    Write, Writing, refusal,
};
use tailrace_wire::{Malformed, Refusal};

use super::rows::{self, FIELDS, GIVEN, TABLE};
use crate::random::Random;
use crate::time::{MS, US};

const CALLS_MAX: usize = 6;
const INDEXES_MAX: usize = 5;
/// More would only make a run slower.
const INDEXLETS_MAX: usize = 12;

#[derive(Clone, Copy)]
pub(crate) struct Habits {
    pub rows: usize,
    pub padding_bytes: u64,
    /// The longest between two calls.
    pub pause: u64,
    /// Whether it also makes, drops, splits and moves.
    pub administers: bool,
}

pub(crate) enum Call {
    /// With its place in the history.
    Write(Writing, usize),
    Get(Gets, Vec<Vec<u8>>, u64),
    Scan(Pages, Vec<Row>, u64),
    /// With the rows that it has asked for.
    Lookup(Pages, Lookup, u64),
    Admin(TableAdmin),
}

pub(crate) struct User {
    pub(crate) habits: Habits,
    calls: Vec<Call>,
    /// The last that it has seen of each row, for conditions.
    versions: Vec<u64>,
    due: u64,
    rush_until: u64,
    pub(crate) is_ending: bool,
    /// When its last acknowledged write began.
    pub(crate) last_success: u64,
    /// A failure that no fault explains.
    pub(crate) complaint: Option<Failure>,
}

impl User {
    pub(crate) fn new(habits: Habits) -> Self {
        let (calls, due, rush_until, is_ending, last_success, complaint) = Default::default();
        let versions = vec![0; habits.rows];
        Self { habits, calls, versions, due, rush_until, is_ending, last_success, complaint }
    }

    pub fn rush(&mut self, time: u64) {
        (self.rush_until, self.due) = (time, 0);
    }

    /// Its session is gone.
    pub fn forget(&mut self) {
        self.calls.clear();
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    pub(crate) fn add(&mut self, call: Call) {
        self.calls.push(call);
    }

    /// Returns when it next has something to do.
    pub fn poll(
        &mut self,
        session: &mut Session,
        history: &mut History,
        random: &mut Random,
        now: u64,
    ) -> u64 {
        let before = self.last_success;
        for mut call in std::mem::take(&mut self.calls) {
            if self.advance(&mut call, session, history, now).is_none() {
                self.calls.push(call);
            }
        }
        let Some(table) =
            Tables::of(session.cluster()).named(TABLE).cloned().filter(|_| !self.is_ending)
        else {
            return u64::MAX;
        };
        // The hardest test of a write is a lookup right after it.
        let is_testing = self.last_success > before && random.one_in(3);
        if (now >= self.due || is_testing) && self.calls.len() < CALLS_MAX {
            let call = match if is_testing { 19 } else { random.below(20) } {
                0..10 => Some(self.write(&table, session, history, random, now)),
                10..13 => Some(self.get(&table, session, random, now)),
                13 => Some(Call::Scan(Pages::scan(session, table.id, u64::MAX), Vec::new(), now)),
                14 if self.habits.administers => self.administer(&table, session, random, now),
                _ => draw_index(&table, random)
                    .map(|index| lookup(&table, index, session, random, now)),
            };
            self.calls.extend(call);
            let pause = self.habits.pause;
            self.due = now
                + random.spread(if now < self.rush_until { 20 * US..MS } else { pause / 8..pause });
            return now + 1;
        }
        if self.due > now { self.due } else { u64::MAX }
    }

    fn write(
        &self,
        table: &Table,
        session: &mut Session,
        history: &mut History,
        random: &mut Random,
        now: u64,
    ) -> Call {
        let rows = if random.one_in(2) { 2 } else { self.habits.rows };
        let (row, id) = (random.below(rows), history.operations.len());
        let condition =
            random.one_in(5).then(|| random.pick(&[0, self.versions[row], self.versions[row]]));
        let given = table.listed().find(|index| index.spec.field.is_none());
        let has_key =
            |field, random: &mut Random| !random.one_in(8) && (field != GIVEN || given.is_some());
        let keys = Vec::from_iter(
            (0..FIELDS.len())
                .map(|field| has_key(field, random).then(|| rows::draw_key(field, random))),
        );
        let value =
            rows::value(id as u64, &keys, random.spread(1..self.habits.padding_bytes) as usize);
        let (key, mut held, deletes) = (rows::primary_key(row), Vec::new(), random.one_in(8));
        if let Some((index, key)) = given.zip(keys[GIVEN].as_ref()) {
            HeldKey { index: index.id, id: EntryId(0), key: &rows::encode(key) }.put(&mut held);
        }
        let (value, outcome) = ((!deletes).then_some(&value[..]), Outcome::Unknown);
        let write = Write { key: &key, value, given: &held, condition: condition.map(RowVersion) };
        let writing = Writing::start(session, table.id, write).expect("it is within the limits");
        let action = match deletes {
            true => Action::Delete { condition, outcome },
            false => Action::Put { value: id as u64, keys, condition, outcome },
        };
        history.operations.push(Operation { key, began: now, ended: now, action });
        Call::Write(writing, id)
    }

    fn get(&self, table: &Table, session: &mut Session, random: &mut Random, now: u64) -> Call {
        let rows = (0..1 + random.below(4))
            .map(|turn| random.below(if turn == 0 { 2 } else { self.habits.rows }));
        let keys = Vec::from_iter(rows.map(rows::primary_key));
        let gets = Gets::start(session, table.id, keys.iter().map(|key| &key[..]));
        Call::Get(gets.expect("they are within the limits"), keys, now)
    }

    fn administer(
        &self,
        table: &Table,
        session: &mut Session,
        random: &mut Random,
        now: u64,
    ) -> Option<Call> {
        let (cluster, index) = (session.cluster(), draw_index(table, random));
        let at =
            index.map(|index| rows::encode(&rows::draw_key(rows::field_of(&index.spec), random)));
        let request = match (random.below(8), index.zip(at)) {
            (0, _) => match Tables::of(cluster).named("other") {
                Some(other) => TableRequest::DropTable(other.id),
                None => TableRequest::CreateTable(rows::table_spec("other", 2)),
            },
            (1..4, _) if table.listed().count() < INDEXES_MAX => TableRequest::CreateIndex(
                table.id,
                rows::draw_index(random.below(GIVEN), format!("at-{now}"), random),
            ),
            (1..4, Some((index, _))) if index.spec.field.is_some() => {
                TableRequest::DropIndex(table.id, index.id)
            }
            (4..6, Some((index, at))) if table.indexlets().count() < INDEXLETS_MAX => {
                TableRequest::Split(table.id, index.id, at)
            }
            (_, Some((index, at))) => {
                let node = random.pick(&Vec::from_iter(cluster.members.keys().copied()));
                TableRequest::Move(table.id, index.id, at, node)
            }
            (_, None) => return None,
        };
        let is_administering = self.calls.iter().any(|call| matches!(call, Call::Admin(_)));
        (!is_administering).then(|| Call::Admin(TableAdmin::start(session, request)))
    }

    fn note_failure(&mut self, failure: Failure) {
        let refusal = match &failure {
            Failure::Refused(refusal) => Some(*refusal),
            Failure::Objected(objection) => Some(objection.0),
            Failure::Garbled(_) | Failure::Missing(_) => Some(Refusal::Other(0)),
            Failure::TimedOut | Failure::NoView | Failure::Unreachable(..) => None,
        };
        let is_expected = |refusal| {
            use Refusal::*;
            matches!(
                refusal,
                DiskFull
                    | refusal::OUT_OF_MEMORY
                    | refusal::FORGOTTEN
                    | refusal::NO_SUCH_INDEX
                    | NameTaken
                    | BadDefinition
                    | Damaged
            )
        };
        if !refusal.is_none_or(is_expected) {
            self.complaint = Some(failure);
        }
    }

    fn note_read(
        &mut self,
        key: Vec<u8>,
        row: Option<&Row>,
        began: u64,
        history: &mut History,
        now: u64,
    ) {
        let number = (0..self.habits.rows).find(|&number| rows::primary_key(number) == key);
        self.versions[number.expect("it is one of ours")] = row.map_or(0, |row| row.version.0);
        history.operations.push(Operation {
            key,
            began,
            ended: now,
            action: Action::Get(row.map(rows::found)),
        });
    }

    /// Returns `None` while the call is under way.
    fn advance(
        &mut self,
        call: &mut Call,
        session: &mut Session,
        history: &mut History,
        now: u64,
    ) -> Option<()> {
        let (topic, result) = match call {
            Call::Write(writing, at) => {
                let (result, operation) = (writing.poll(session)?, &mut history.operations[*at]);
                if let Action::Put { outcome, .. } | Action::Delete { outcome, .. } =
                    &mut operation.action
                {
                    *outcome = match result {
                        Ok(Ok(version)) => Outcome::Done(version.0),
                        Ok(Err(version)) => Outcome::Unmet(version.0),
                        Err((_, Fate::NotWritten)) => Outcome::NotWritten,
                        Err((_, Fate::Unknown)) => Outcome::Unknown,
                    };
                }
                operation.ended = now;
                if matches!(result, Ok(Ok(_))) {
                    self.last_success = self.last_success.max(operation.began);
                }
                (writing.topic(), result.map(drop).map_err(|(failure, _)| failure))
            }
            Call::Get(gets, keys, began) => {
                let result = gets.poll(session)?;
                for (key, row) in keys.drain(..).zip(result.iter().flatten()) {
                    self.note_read(key, row.as_ref(), *began, history, now);
                }
                (gets.topic(), result.map(drop))
            }
            Call::Scan(pages, seen, began) => {
                let result = drain_pages(pages, session, |row| seen.push(row))?;
                for key in (0..self.habits.rows).map(rows::primary_key).filter(|_| result.is_ok()) {
                    let mut rows = seen.iter().filter(|row| row.key == key);
                    let row = rows.next();
                    if rows.next().is_some() {
                        self.note_failure(Malformed("a scan has given a row twice").into());
                    }
                    self.note_read(key, row, *began, history, now);
                }
                (pages.topic(), result)
            }
            Call::Lookup(pages, lookup, count) => {
                let result = drain_pages(pages, session, |row| {
                    lookup.rows.push((row.key.clone(), rows::found(&row)))
                })?;
                let is_complete = result.is_ok() && (lookup.rows.len() as u64) < *count;
                history.lookups.push(Lookup { ended: now, is_complete, ..lookup.clone() });
                (pages.topic(), result)
            }
            Call::Admin(admin) => (admin.topic(), admin.poll(session)?),
        };
        session.end_job(topic);
        result.err().into_iter().for_each(|failure| self.note_failure(failure));
        Some(())
    }
}

pub(crate) fn drain_pages(
    pages: &mut Pages,
    session: &mut Session,
    mut take: impl FnMut(Row),
) -> Option<Result<(), Failure>> {
    while !pages.has_ended() {
        match pages.poll(session)? {
            Ok(rows) => rows.into_iter().for_each(&mut take),
            Err(failure) => return Some(Err(failure)),
        }
    }
    Some(Ok(()))
}

fn draw_index<'a>(table: &'a Table, random: &mut Random) -> Option<&'a Index> {
    table.listed().nth(random.below(table.listed().count().max(1)))
}

fn lookup(
    table: &Table,
    index: &Index,
    session: &mut Session,
    random: &mut Random,
    now: u64,
) -> Call {
    let field = rows::field_of(&index.spec);
    let mut draw_end = || match (random.below(4), rows::draw_key(field, random)) {
        (0, key) => Bound::Included(key),
        (1, key) => Bound::Excluded(key),
        _ => Bound::Unbounded,
    };
    let (from, to) = (draw_end(), draw_end());
    let count = random.pick(&[3, u64::MAX, u64::MAX, u64::MAX]);
    let mut pages = Pages::lookup(session, (table.id, index.id), rows::range(&from, &to), count);
    pages.page_rows = random.pick(&[1, 4, 1000, 1000]);
    let lookup =
        Lookup { field, from, to, began: now, ended: now, rows: Vec::new(), is_complete: false };
    Call::Lookup(pages, lookup, count)
}
