//! A run with a table: clients write, read and look up while it is indexed, split and moved. Then
//! the faults stop, and every index has to come to equal a scan.

use std::ops::Bound;

use tailrace_client_machines::jobs::CatchingUp;
use tailrace_client_machines::{Answer, Query};
use tailrace_history::tables::{Action, History, Lookup, Outcome};
use tailrace_tables_session::key::KeyRange;
use tailrace_tables_session::{Pages, Table, TableAdmin, TableRequest, Tables, Tallies};
use tailrace_wire::StreamId;

use super::clients::{PATIENCE, add_any_client, check_frames, inquire, wait_until};
use crate::failure::Failure;
use crate::party::Party;
use crate::tables::rows::{self, GIVEN, TABLE};
use crate::tables::{Call, Habits, User};
use crate::time::MS;
use crate::world::World;

const WRITES_MIN: usize = 100;

impl World {
    /// Makes the table, and adds clients that use it until [`judge_tables`](Self::judge_tables).
    pub fn add_users(&mut self) {
        let spec = rows::table_spec(TABLE, self.random().pick(&[1, 2, 3, 5]));
        let client = self.add_patient_client();
        self.await_job(client, |session| {
            TableAdmin::start(session, TableRequest::CreateTable(spec))
        })
        .and_then(|made| made.map_err(Failure::Call))
        .expect("a cluster without faults makes a table");
        let table = self.table().id;
        for field in [0, 1, GIVEN] {
            let spec = rows::draw_index(field, format!("first-{field}"), self.random());
            if !self.random().one_in(3) {
                let request = TableRequest::CreateIndex(table, spec);
                let made = self.await_job(client, |session| TableAdmin::start(session, request));
                assert_eq!(made, Ok(Ok(())), "a cluster without faults makes an index");
            }
        }
        let (rows, padding_bytes) =
            (self.random().pick(&[4, 24]), self.random().pick(&[2, 200, 2000]));
        let administers = !self.random().one_in(4);
        for _ in 0..2 + self.random().below(3) {
            let (client, pause) = add_any_client(self);
            self.client(client).set_user(User::new(Habits {
                rows,
                padding_bytes,
                pause: pause / 2,
                administers,
            }));
        }
    }

    pub fn table(&self) -> &Table {
        Tables::of(self.state()).named(TABLE).expect("it is never dropped")
    }

    /// Ends the users of a world whose faults are healed, and runs every checker.
    pub fn judge_tables(&mut self) -> Result<(), Failure> {
        let live = recover_tables(self).and_then(|()| compare_indexes(self));
        if let Some(gap) = self.observer_mut().take_wrong_gap() {
            return Err(Failure::Gap(gap));
        }
        if let Some(violation) = self.observer().tables.violations().into_iter().next() {
            return Err(Failure::Table(violation));
        }
        check_frames(self)?;
        let complaint = self.users().find_map(|user| user.complaint.take());
        complaint.map_or(live, |failure| Err(Failure::Call(failure)))
    }
}

pub(super) fn table_writes(world: &World) -> usize {
    let is_done = |action: &&Action| {
        matches!(
            action,
            Action::Put { outcome: Outcome::Done(_), .. }
                | Action::Delete { outcome: Outcome::Done(_), .. }
        )
    };
    world
        .observer()
        .tables
        .operations
        .iter()
        .map(|operation| &operation.action)
        .filter(is_done)
        .count()
}

fn recover_tables(world: &mut World) -> Result<(), Failure> {
    let calm = world.now();
    world.trace(format_args!("the faults have stopped"));
    world.users().for_each(|user| user.habits.pause = user.habits.pause.min(40 * MS));
    wait_until(world, "every client writes", |world| {
        world.users().all(|user| user.last_success > calm)
    })?;
    world.users().for_each(|user| user.habits.pause = 4 * MS);
    wait_until(world, "writes go on", |world| table_writes(world) >= WRITES_MIN)?;
    world.users().for_each(|user| user.is_ending = true);
    wait_until(world, "every call ends", |world| world.users().all(|user| user.is_idle()))?;
    world.set_rough(false);
    wait_until(world, "every node rejoins, and every replica catches up", World::is_whole)
}

/// A write that its client has given up may still land, so it looks until all agrees.
fn compare_indexes(world: &mut World) -> Result<(), Failure> {
    let habits = world.users().next().expect("there are users").habits;
    let (client, deadline, mut user) =
        (world.add_patient_client(), world.now() + PATIENCE, User::new(habits));
    user.is_ending = true;
    world.client(client).set_user(user);
    loop {
        match find_difference(world, client)? {
            Some(what) if world.now() > deadline => return Err(Failure::Liveness(what)),
            Some(_) => world.run_for(200 * MS),
            None => return Ok(()),
        }
    }
}

fn run_call(world: &mut World, client: Party, call: Call) -> Result<(), Failure> {
    world.client(client).user().expect("it has one").add(call);
    wait_until(world, "a read ends", |world| {
        world.client(client).user().is_none_or(|user| user.is_idle())
    })
}

fn find_difference(world: &mut World, client: Party) -> Result<Option<&'static str>, Failure> {
    world.await_job(client, CatchingUp::start)?.map_err(Failure::Call)?;
    let table =
        Tables::of(world.session(client).cluster()).named(TABLE).expect("it is there").clone();
    let (before, began) = (world.observer().tables.operations.len(), world.now());
    let scan = Pages::scan(world.session(client), table.id, u64::MAX);
    run_call(world, client, Call::Scan(scan, Vec::new(), began))?;
    let tallies = world.await_job(client, |session| Tallies::start(session, &table))?;
    let tallies = tallies.map_err(Failure::Call)?.concat();
    for index in table.listed() {
        let (field, from, to) = (rows::field_of(&index.spec), Bound::Unbounded, Bound::Unbounded);
        let (began, rows) = (world.now(), Vec::new());
        let lookup = Lookup { field, from, to, began, ended: began, rows, is_complete: false };
        let pages = Pages::lookup(
            world.session(client),
            (table.id, index.id),
            KeyRange::default(),
            u64::MAX,
        );
        run_call(world, client, Call::Lookup(pages, lookup, u64::MAX))?;
        let History { operations, lookups, .. } = &world.observer().tables;
        let mut expected = Vec::from_iter(operations[before..].iter().filter_map(|read| {
            let Action::Get(Some(found)) = read.action else { return None };
            let Action::Put { keys, .. } = &operations[found.value as usize].action else {
                return None;
            };
            Some((keys[field].as_ref()?, (read.key.clone(), found)))
        }));
        expected.sort_by_key(|(key, (primary, _))| (*key, primary.clone()));
        if !expected.iter().map(|(_, row)| row).eq(&lookups.last().expect("it has ended").rows) {
            return Ok(Some("every index equals a scan"));
        }
        let entries =
            tallies.iter().filter(|tally| tally.index == index.id).map(|tally| tally.items);
        if !index.is_quiet() || entries.sum::<u64>() != expected.len() as u64 {
            return Ok(Some("stale entries go to zero"));
        }
    }
    let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
    let Answer::Streams { page, .. } = inquire(world, client, list)? else {
        return Err(Failure::Liveness("the streams are listed"));
    };
    let is_left = page.iter().any(|stream| Tables::of(world.state()).has_outlived(&stream.name));
    Ok(is_left.then_some("the streams of partitions that are gone are deleted"))
}
