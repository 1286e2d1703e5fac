//! A run with a worker group: one client appends jobs, while workers take them. Then the faults stop, and
//! every job has to end.

use std::cell::Cell;
use std::rc::Rc;

use tailrace_flow::Script;
use tailrace_groups::{Choices, Group, State, Tuning, admin};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::record::{Draft, Record, encode_entry};
use tailrace_wire::{Offset, StreamId};

use super::clients::{PATIENCE, add_any_client, check_frames, read_all, wait_until};
use crate::failure::Failure;
use crate::group_user::{GroupUser, Habits, POISON};
use crate::party::Party;
use crate::random::Random;
use crate::time::MS;
use crate::world::World;

const JOBS_MIN: u64 = 150;
const DEAD_LETTERS: &str = "jobs.workers.dead";

/// What the judge needs of a run.
pub struct GroupRun {
    group: Group,
    is_ordered: bool,
    /// The jobs that the producer knows to have appended, and how many it is to.
    appended: Rc<Cell<u64>>,
    limit: Rc<Cell<u64>>,
    has_stopped: Rc<Cell<bool>>,
}

impl World {
    /// Makes a stream, and adds its producer and its workers.
    pub fn add_group(&mut self) -> GroupRun {
        let client = self.add_patient_client();
        let source = self
            .perform(client, "a stream is made", async |log| Ok(log.stream("jobs".into()).await?));
        let group = Group::new(source.expect("there are no faults yet"), "jobs", "workers")
            .expect("it is a name");
        let (is_ordered, attempts_max) = (self.random().one_in(2), self.random().pick(&[1, 3, 10]));
        let choices = Choices {
            ack_wait_ns: Some(self.random().pick(&[1000 * MS, 4000 * MS, 20_000 * MS])),
            backoff_ns: Some(self.random().pick(&[0, 5 * MS])),
            attempts_max: Some(attempts_max),
            is_ordered,
            follows: true,
            ..Choices::default()
        };
        self.observer_mut().groups.attempts_max = attempts_max;
        let tuning = Tuning {
            checkpoint_bytes: self.random().pick(&[500, 4000, 1 << 18]),
            admission_records: self.random().pick(&[1, 16]),
        };
        for _ in 0..1 + self.random().below(4) {
            let ((client, _), jobs_max) =
                (add_any_client(self), self.random().pick(&[1, 1, 3, 20]));
            let habits =
                Habits { group: group.clone(), choices: choices.clone(), tuning, jobs_max };
            self.client(client).set_group_user(GroupUser::new(habits));
        }
        let (appended, has_stopped) = Default::default();
        let run = GroupRun { group, is_ordered, appended, limit: Rc::new(300.into()), has_stopped };
        let ((client, pause), seed) = (add_any_client(self), self.random().any());
        let producer = Producer {
            source: run.group.source,
            pause,
            appended: run.appended.clone(),
            limit: run.limit.clone(),
            has_stopped: run.has_stopped.clone(),
        };
        self.client(client)
            .flow_host()
            .run_always(move |life| producer.clone().script(seed ^ u64::from(life)));
        run
    }

    /// Ends a run whose faults are healed, and runs every checker.
    pub fn judge_group(&mut self, run: &GroupRun) -> Result<(), Failure> {
        self.trace(format_args!("the faults have stopped"));
        self.group_users().for_each(|user| user.is_calm = true);
        run.limit.set(JOBS_MIN.max(run.appended.get() + 10));
        wait_until(self, "jobs are appended", |_| {
            run.has_stopped.get() && run.appended.get() >= run.limit.get()
        })?;
        self.set_rough(false);
        wait_until(self, "every node rejoins, and every replica catches up", World::is_whole)?;
        let client = self.add_patient_client();
        let tail = await_end(self, client, &run.group)?;

        let (source, is_ordered) = (run.group.source, run.is_ordered);
        let records = self.perform(client, "the jobs are read", async move |log| {
            let key = move |record: Record| record.key().filter(|_| is_ordered).map(<[u8]>::to_vec);
            Ok(read_all(log, source, move |record| (record.header.offset.0, key(record))).await?)
        })?;
        let dead = self.perform(client, "the dead letters are read", async |log| {
            Ok(read_all(log, log.stream(DEAD_LETTERS.into()).await?, offset_in_header).await?)
        })?;
        let (has_gap, have_clocks_jumped) =
            (!self.state().gaps.is_empty(), self.observer().have_all_clocks_jumped());
        let history = &mut self.observer_mut().groups;
        (history.records, history.dead) = (records.into_iter().collect(), dead);
        (history.has_gap, history.have_clocks_jumped) = (has_gap, have_clocks_jumped);
        if let Some(violation) = history.violations().into_iter().next() {
            return Err(Failure::Group(violation));
        }
        check_frames(self)?;
        if let Some(failure) = self.group_users().find_map(|user| user.complaint.take()) {
            return Err(Failure::Call(failure));
        }
        await_release(self, client, source, tail)
    }
}

#[derive(Clone)]
struct Producer {
    source: StreamId,
    pause: u64,
    appended: Rc<Cell<u64>>,
    limit: Rc<Cell<u64>>,
    has_stopped: Rc<Cell<bool>>,
}

impl Producer {
    fn script(self, seed: u64) -> Script<()> {
        Script::new(async move |log| {
            let (mut random, keys) = (Random::new(seed), [2, 30][seed as usize % 2]);
            loop {
                self.has_stopped.set(self.appended.get() >= self.limit.get());
                log.pause(random.spread(self.pause / 20..self.pause)).await;
                if self.appended.get() >= self.limit.get() {
                    continue;
                }
                self.has_stopped.set(false);
                let (mut entry, count) = (Vec::new(), 1 + random.below(8));
                for _ in 0..count {
                    let key = [random.below(keys) as u8];
                    let value = if random.one_in(25) { POISON } else { b"job" };
                    let draft = Draft::new(self.source, (!random.one_in(8)).then_some(&key), value);
                    encode_entry(&mut entry, [draft].into_iter(), false);
                }
                if let Ok((_, offsets)) = log.tail(self.source).await
                    && log.append_if(entry, offsets.end).await == Ok(true)
                {
                    self.appended.update(|appended| appended + count as u64);
                }
            }
        })
    }
}

/// Waits until the group has nothing open, and returns its source's tail.
fn await_end(world: &mut World, client: Party, group: &Group) -> Result<Offset, Failure> {
    let (mut deadline, mut floor) = (0, None);
    loop {
        let group = group.clone();
        let (state, tail) = world.perform(client, "a group is loaded", async move |log| {
            Ok((admin::load(log, &group).await?, log.tail(group.source).await?.1.end))
        })?;
        match state.as_ref().map(State::floor) {
            Some(floor) if floor == tail => return Ok(tail),
            now if deadline == 0 || now != floor => {
                (deadline, floor) = (world.now() + PATIENCE, now)
            }
            _ if world.now() > deadline => {
                world.trace(format_args!("the tail is {tail}, and the group has {state:?}"));
                return Err(Failure::Liveness("every job ends"));
            }
            _ => {}
        }
        world.run_for(500 * MS);
    }
}

/// Trims the source, which the group has to allow by and by.
fn await_release(
    world: &mut World,
    client: Party,
    source: StreamId,
    tail: Offset,
) -> Result<(), Failure> {
    world.perform(client, "a group lets its source be trimmed", async move |log| {
        log.amend(source, Amendment::Trim(tail)).await?;
        while log.tail(source).await?.1.start < tail {
            log.pause(100 * MS).await;
        }
        Ok(())
    })
}

fn offset_in_header(letter: Record) -> u64 {
    let (_, value) =
        letter.extras().headers().find(|&(name, _)| name == "tailrace-offset").expect("it has one");
    String::from_utf8_lossy(value.unwrap_or_default()).parse().expect("it is a number")
}
