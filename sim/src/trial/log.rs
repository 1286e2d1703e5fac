//! A run with the log alone: clients write and read, and at the end all that they were told is checked.

use std::ops::Range;

use tailrace_client_machines::{Answer, Query, ReadRange};
use tailrace_history::{Item, Reading};
use tailrace_wire::catalog::{Amendment, Listed, Retention};
use tailrace_wire::message::{Refused, Verified, Verify};
use tailrace_wire::{Frames, Message, Offset, Position, RequestId, StreamId, ViewNumber};

use super::clients::{PATIENCE, add_any_client, check_frames, inquire, wait_until};
use crate::failure::Failure;
use crate::node::WALL_OFFSET_MAX;
use crate::party::{Party, party_of};
use crate::time::MS;
use crate::workload::{Habits, Workload, take_items};
use crate::world::World;

const APPENDS_MIN: usize = 200;

impl World {
    /// Adds clients that write and read until [`judge`](Self::judge) is called.
    pub fn add_workloads(&mut self) {
        // All that a writer has in flight must fit under half a step of the ceiling.
        let entry_records =
            self.random().pick(&[8, 150]).min(self.shape().policy.ceiling_step / 32);
        let habits = Habits {
            value_bytes: self.random().pick(&[100, 600, 6000]),
            entry_records,
            splits: self.random().one_in(2),
            trims: self.random().one_in(2),
            contends: self.random().one_in(3),
        };
        self.observer_mut().note_splits(habits.splits);
        for _ in 0..2 + self.random().below(3) {
            let (client, pause) = add_any_client(self);
            self.client(client).set_workload(Workload::new(client, pause, habits));
        }
    }

    /// Ends the workloads of a world whose faults are healed, and runs every checker.
    pub fn judge(&mut self) -> Result<(), Failure> {
        let live = recover(self);
        let read = read_everything(self);
        if let Some(gap) = self.observer_mut().take_wrong_gap() {
            return Err(Failure::Gap(gap));
        }
        if read.is_ok()
            && let Some(violation) = self.observer().history.violations().into_iter().next()
        {
            return Err(Failure::Promise(violation));
        }
        check_frames(self)?;
        let missed =
            Vec::from_iter(self.workloads().flat_map(|workload| workload.missed().to_vec()));
        let trims = &self.observer().history.trims;
        if missed
            .iter()
            .any(|(stream, offset)| trims.get(&stream.0).is_none_or(|trim| offset.0 >= trim.first))
        {
            return Err(Failure::Replicas("a reader found a record on no shard".into()));
        }
        if self.workloads().any(|workload| workload.was_stopped()) {
            return Err(Failure::Liveness("an expired writer goes on"));
        }
        compare_replicas(self, live.and(read)?)
    }
}

/// The liveness checker.
fn recover(world: &mut World) -> Result<(), Failure> {
    let calm = world.now();
    world.trace(format_args!("the faults have stopped"));
    wait_until(world, "every client appends", |world| {
        world.workloads().all(|workload| workload.last_success() > calm)
    })?;
    world.workloads().for_each(|workload| workload.set_pause(4 * MS));
    let has_workloads = world.workloads().next().is_some();
    wait_until(world, "appends go on", |world| {
        world.history().acknowledged() >= APPENDS_MIN || !has_workloads
    })?;
    world.workloads().for_each(Workload::end);
    world.net().wake_all();
    wait_until(world, "every append ends", |world| {
        world.workloads().all(|workload| workload.has_ended())
    })?;
    world.set_rough(false);
    wait_until(world, "memory drains", |world| {
        world.state().members.keys().all(|&id| world.held_bytes(party_of(id)) == 0)
    })?;
    wait_until(world, "every node rejoins, and every replica catches up", World::is_whole)
}

/// Returns the tail.
fn read_everything(world: &mut World) -> Result<Position, Failure> {
    let client = world.add_patient_client();
    let streams = end_trims(world, client)?;
    let (log, tail) = read_whole(world, client, StreamId::LOG, 1)?;
    let is_loss_accepted = world.observer().is_loss_accepted();
    for Listed { stream, .. } in streams {
        let reading = read_whole(world, client, stream, 1)?.0;
        let history = &mut world.observer_mut().history;
        // Trim points that went with every journal are known only by what has been cleaned.
        // If that was a stream's end, a reader cannot tell it from the gap.
        if let Some(trim) = history.trims.get_mut(&stream.0).filter(|_| is_loss_accepted) {
            let ends = reading.items.iter().filter_map(|item| match item {
                Item::Trimmed(offsets) => Some(offsets.end),
                Item::Lost(offsets) => Some(offsets.end.min(trim.asked)),
                _ => None,
            });
            trim.first = ends.fold(trim.first, u64::max);
        }
        history.readings.push(reading);
    }
    let resets = Vec::from_iter(
        world
            .state()
            .time_resets
            .iter()
            .map(|time_reset| (time_reset.position.0, time_reset.timestamp.0)),
    );
    let timestamp_max =
        (!world.observer().have_all_clocks_jumped()).then_some(world.now() + WALL_OFFSET_MAX);
    let history = &mut world.observer_mut().history;
    (history.log, history.time_resets, history.timestamp_max) = (log, resets, timestamp_max);
    Ok(tail)
}

/// Takes all retention away, and notes where each stream then starts.
fn end_trims(world: &mut World, client: Party) -> Result<Vec<Listed>, Failure> {
    let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
    let Answer::Streams { version, page, .. } = inquire(world, client, list)? else {
        return Err(Failure::Liveness("the streams are listed"));
    };
    let streams = Vec::from_iter(page.into_iter().map(|listed| listed.facts));
    let mut retained = streams.iter().filter(|listed| listed.retention != Retention::default());
    if let Some(&Listed { stream, .. }) = retained.next() {
        inquire(
            world,
            client,
            Query::amend(stream, version, Amendment::Retain(Retention::default())),
        )?;
        return end_trims(world, client);
    }
    let trims = &mut world.observer_mut().history.trims;
    trims.values_mut().for_each(|trim| trim.first = u64::MAX);
    streams
        .iter()
        .for_each(|listed| trims.entry(listed.stream.0).or_default().first = listed.first.0);
    Ok(streams)
}

fn read_whole(
    world: &mut World,
    client: Party,
    stream: StreamId,
    tries_left: u32,
) -> Result<(Reading, Position), Failure> {
    let Answer::Tail(tail, Range { start: first, end: until }) =
        inquire(world, client, Query::CheckTail(stream))?
    else {
        return Err(Failure::Liveness("the tail is known"));
    };
    let (id, mut merge) =
        world.session(client).add_reader(ReadRange { stream, from: Offset(0), until, tail });
    let (mut items, mut ended) = (Vec::new(), None);
    wait_until(world, "a read ends", |world| {
        ended = take_items(world.session(client), id, &mut merge, &mut items);
        ended.is_some()
    })?;
    if let Some(Err(why)) = ended {
        // A replica that has restarted tells of a trim only after the controller's next round.
        if matches!(why, tailrace_client_machines::Failure::Missing(offset) if offset < first)
            && tries_left > 0
        {
            world.run_for(1000 * crate::MS);
            return read_whole(world, client, stream, tries_left - 1);
        }
        world.trace(format_args!("a read of {stream:?} failed: {why:?}"));
        return Err(Failure::Liveness("the log can be read"));
    }
    let (session, outbox) = world.session_and_outbox(client);
    session.remove_reader(id, outbox);
    Ok((
        Reading {
            stream: (stream != StreamId::LOG).then_some(stream.0),
            from: 0,
            items,
            is_whole: true,
        },
        tail,
    ))
}

/// Does what `tailrace verify` does, until no replica is damaged or behind.
fn compare_replicas(world: &mut World, until: Position) -> Result<(), Failure> {
    let (client, deadline) = (world.parties() - 1, world.now() + PATIENCE);
    let trims = world.observer().history.trims.iter();
    let points = trims.flat_map(|(&stream, trim)| [stream, trim.first]);
    let points = Vec::from_iter(points.flat_map(u64::to_le_bytes));
    loop {
        let (replicas, mut sums) = (Vec::from_iter(world.state().replicas()), Vec::new());
        for &replica in &replicas {
            let link = world.open_bare(client, replica, None);
            let verify = Verify { request: RequestId(1), until };
            world.session_and_outbox(client).1.send(link, ViewNumber(0), &verify, &points);
            let mut sum = None;
            wait_until(world, "a replica verifies", |world| {
                sum =
                    Frames(world.bare_frames(client, link)).flatten().find_map(|frame| match frame
                        .kind
                    {
                        Refused::KIND => Some(None),
                        _ => frame
                            .head()
                            .ok()
                            .filter(|verified: &Verified| verified.done != 0)
                            .map(|verified| Some((verified.records, verified.checksum))),
                    });
                sum.is_some()
            })?;
            sums.push(sum.flatten());
        }
        let is_whole = sums.iter().all(Option::is_some);
        let shards = Vec::from_iter(replicas.iter().map(|endpoint| endpoint.service).zip(&sums));
        if is_whole && shards.windows(2).all(|two| two[0].0 != two[1].0 || two[0] == two[1]) {
            return Ok(());
        }
        if is_whole || world.now() > deadline {
            return Err(Failure::Replicas(format!("{sums:?}")));
        }
        world.run_for(500 * MS);
    }
}
