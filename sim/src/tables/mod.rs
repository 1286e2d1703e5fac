//! A run with a table: clients write, read and look up while it is indexed, split and moved. Then
//! the faults stop, and every index has to come to equal a scan.

mod rows;
mod user;

use std::ops::Bound;

use tailrace_client_machines::jobs::{CatchingUp, Job};
use tailrace_client_machines::{Answer, Query};
use tailrace_history::tables::{Action, History, Lookup, Outcome};
use tailrace_tables_session::key::KeyRange;
use tailrace_tables_session::{
    Pages, Table, TableAdmin, TableCalls, TableRequest, Tables, Tallies,
};
use tailrace_wire::StreamId;

use self::rows::{GIVEN, TABLE};
use self::user::{Call, Habits};
pub(crate) use self::user::{User, drain_pages};
use crate::trial::{Failure, PATIENCE};
use crate::world::{MS, Party, World};

const WRITES_MIN: usize = 100;

impl World {
    /// Makes the table, and adds clients that use it until [`judge_tables`](Self::judge_tables).
    pub fn add_users(&mut self) {
        let spec = rows::table_spec(TABLE, self.random.pick(&[1, 2, 3, 5]));
        let client = self.add_patient_client();
        self.await_job(client, |session| {
            TableAdmin::start(session, TableRequest::CreateTable(spec))
        })
        .and_then(|made| made.map_err(Failure::Call))
        .expect("a cluster without faults makes a table");
        let table = self.table().id;
        for field in [0, 1, GIVEN] {
            let spec = rows::draw_index(field, format!("first-{field}"), &mut self.random);
            if !self.random.one_in(3) {
                let table_request = TableRequest::CreateIndex(table, spec);
                let made =
                    self.await_job(client, |session| TableAdmin::start(session, table_request));
                assert_eq!(made, Ok(Ok(())), "a cluster without faults makes an index");
            }
        }
        let (rows, padding_bytes) = (self.random.pick(&[4, 24]), self.random.pick(&[2, 200, 2000]));
        let administers = !self.random.one_in(4);
        for _ in 0..2 + self.random.below(3) {
            let (client, pause) = self.add_any_client();
            self.client(client).user =
                Some(User::new(Habits { rows, padding_bytes, pause: pause / 2, administers }));
        }
    }

    pub fn table_history(&self) -> &History {
        &self.observer.tables
    }

    pub(crate) fn table_writes(&self) -> usize {
        let is_done = |action: &&Action| {
            matches!(
                action,
                Action::Put { outcome: Outcome::Done(_), .. }
                    | Action::Delete { outcome: Outcome::Done(_), .. }
            )
        };
        self.observer
            .tables
            .operations
            .iter()
            .map(|operation| &operation.action)
            .filter(is_done)
            .count()
    }

    pub fn table(&self) -> &Table {
        Tables::of(&self.state()).named(TABLE).expect("it is never dropped")
    }

    fn users(&mut self) -> impl Iterator<Item = &mut User> {
        self.clients.iter_mut().flat_map(|client| &mut client.user)
    }

    /// Runs a call of a client to its end.
    pub fn await_job<J: Job<TableCalls>>(
        &mut self,
        client: Party,
        start: impl FnOnce(&mut tailrace_tables_session::Session) -> J,
    ) -> Result<J::Output, Failure> {
        let (mut job, mut output) = (start(self.session(client)), None);
        self.expect("a call on a table ends", |world| {
            output = job.poll(world.session(client));
            output.is_some()
        })?;
        Ok(output.expect("it has ended"))
    }

    /// Ends the users of a world whose faults are healed, and runs every checker.
    pub fn judge_tables(&mut self) -> Result<(), Failure> {
        let live = self.recover_tables().and_then(|()| self.compare_indexes());
        if let Some(gap) = self.observer.wrong_gap.take() {
            return Err(Failure::Gap(gap));
        }
        if let Some(violation) = self.observer.tables.violations().into_iter().next() {
            return Err(Failure::Table(violation));
        }
        self.net
            .malformed
            .first()
            .map_or(Ok(()), |&malformed| Err(Failure::Protocol(malformed)))?;
        let complaint = self.users().find_map(|user| user.complaint.take());
        complaint.map_or(live, |failure| Err(Failure::Call(failure)))
    }

    fn recover_tables(&mut self) -> Result<(), Failure> {
        let calm = self.now;
        self.observer.trace(calm, format_args!("the faults have stopped"));
        self.users().for_each(|user| user.habits.pause = user.habits.pause.min(40 * MS));
        self.expect("every client writes", |world| {
            world.users().all(|user| user.last_success > calm)
        })?;
        self.users().for_each(|user| user.habits.pause = 4 * MS);
        self.expect("writes go on", |world| world.table_writes() >= WRITES_MIN)?;
        self.users().for_each(|user| user.is_ending = true);
        self.expect("every call ends", |world| world.users().all(|user| user.is_idle()))?;
        self.set_rough(false);
        self.expect("every node rejoins, and every replica catches up", Self::is_whole)
    }

    /// A write that its client has given up may still land, so it looks until all agrees.
    fn compare_indexes(&mut self) -> Result<(), Failure> {
        let habits = self.users().next().expect("there are users").habits;
        let (client, deadline, mut user) =
            (self.add_patient_client(), self.now + PATIENCE, User::new(habits));
        user.is_ending = true;
        self.client(client).user = Some(user);
        loop {
            match self.find_difference(client)? {
                Some(what) if self.now > deadline => return Err(Failure::Liveness(what)),
                Some(_) => self.run_for(200 * MS),
                None => return Ok(()),
            }
        }
    }

    fn run_call(&mut self, client: Party, call: Call) -> Result<(), Failure> {
        self.client(client).user.as_mut().expect("it has one").add(call);
        self.expect("a read ends", |world| world.client(client).user.iter().all(User::is_idle))
    }

    fn find_difference(&mut self, client: Party) -> Result<Option<&'static str>, Failure> {
        self.await_job(client, CatchingUp::start)?.map_err(Failure::Call)?;
        let table =
            Tables::of(self.session(client).cluster()).named(TABLE).expect("it is there").clone();
        let (before, began) = (self.observer.tables.operations.len(), self.now);
        let scan = Pages::scan(self.session(client), table.id, u64::MAX);
        self.run_call(client, Call::Scan(scan, Vec::new(), began))?;
        let tallies = self.await_job(client, |session| Tallies::start(session, &table))?;
        let tallies = tallies.map_err(Failure::Call)?.concat();
        for index in table.listed() {
            let (field, from, to) =
                (rows::field_of(&index.spec), Bound::Unbounded, Bound::Unbounded);
            let (began, rows) = (self.now, Vec::new());
            let lookup = Lookup { field, from, to, began, ended: began, rows, is_complete: false };
            let pages = Pages::lookup(
                self.session(client),
                (table.id, index.id),
                KeyRange::default(),
                u64::MAX,
            );
            self.run_call(client, Call::Lookup(pages, lookup, u64::MAX))?;
            let History { operations, lookups, .. } = &self.observer.tables;
            let mut expected = Vec::from_iter(operations[before..].iter().filter_map(|read| {
                let Action::Get(Some(found)) = read.action else { return None };
                let Action::Put { keys, .. } = &operations[found.value as usize].action else {
                    return None;
                };
                Some((keys[field].as_ref()?, (read.key.clone(), found)))
            }));
            expected.sort_by_key(|(key, (primary, _))| (*key, primary.clone()));
            if !expected.iter().map(|(_, row)| row).eq(&lookups.last().expect("it has ended").rows)
            {
                return Ok(Some("every index equals a scan"));
            }
            let entries =
                tallies.iter().filter(|tally| tally.index == index.id).map(|tally| tally.items);
            if !index.is_quiet() || entries.sum::<u64>() != expected.len() as u64 {
                return Ok(Some("stale entries go to zero"));
            }
        }
        let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
        let Answer::Streams { page, .. } = self.inquire(client, list)? else {
            return Err(Failure::Liveness("the streams are listed"));
        };
        let is_left =
            page.iter().any(|stream| Tables::of(&self.state()).has_outlived(&stream.name));
        Ok(is_left.then_some("the streams of parts that are gone are deleted"))
    }
}
