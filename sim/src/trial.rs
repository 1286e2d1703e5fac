//! One seed's run: faults under load, then calm, then judgement.

use std::fmt;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use tailrace_client_machines::{Answer, Paths, Query, ReadRange};
use tailrace_control_machines::Policy;
use tailrace_dataplane_machines::Tuning;
use tailrace_history::{History, Item, Reading, Violation, tables};
use tailrace_wire::catalog::{Amendment, Listed, Retention};
use tailrace_wire::message::{Refused, Verified, Verify};
use tailrace_wire::probe::{self, Bug};
use tailrace_wire::{
    Durability, Duty, Frames, Malformed, Member, Message, NodeId, Offset, Position, RequestId,
    StreamId, ViewNumber,
};

use crate::nemesis::Nemesis;
use crate::node::WALL_OFFSET_MAX;
use crate::random::Random;
use crate::workload::{Habits, Workload, take_items};
use crate::world::{Event, MS, Party, SERVICES, Shape, World, node_of, party_of};
use crate::{Counts, rare};

const APPENDS_MIN: usize = 200;
/// For each thing that has to happen once the faults have stopped.
pub(crate) const PATIENCE: u64 = 60_000 * MS;

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Promise(Violation),
    Table(tables::Violation),
    /// A call on a table has failed in a way that no fault explains.
    Call(tailrace_client_machines::Failure),
    /// A flow has not written what it should.
    Flow(String),
    /// Records were given up that the faults do not account for.
    Gap(String),
    /// This did not happen after the faults had stopped.
    Liveness(&'static str),
    Replicas(String),
    /// One machine took another's message for a bad one.
    Protocol(Malformed),
    Panic(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Promise(violation) => violation.fmt(formatter),
            Self::Table(violation) => violation.fmt(formatter),
            Self::Call(failure) => write!(formatter, "a call has failed: {failure:?}"),
            Self::Flow(text) => write!(formatter, "a flow is wrong: {text}"),
            Self::Gap(gap) => write!(formatter, "a gap without cause: {gap}"),
            Self::Liveness(what) => write!(formatter, "the faults stopped, and yet not: {what}"),
            Self::Replicas(sums) => write!(formatter, "replicas are not whole and alike: {sums}"),
            Self::Protocol(malformed) => write!(formatter, "a message was refused: {malformed}"),
            Self::Panic(text) => write!(formatter, "a panic: {text}"),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub result: Result<(), Failure>,
    pub acknowledged: usize,
    pub faults: usize,
    pub views: u64,
    pub simulated_ms: u64,
    pub reached: Counts,
    pub digest: u64,
}

/// Tries the log. With `trace`, it tells on standard error what happens.
pub fn run(seed: u64, bug: Option<Bug>, trace: bool) -> Outcome {
    run_with(seed, bug, trace, false, |world| {
        world.add_workloads();
        world.suffer();
        world.judge()
    })
}

/// Tries a table and its indexes, in the same way.
pub fn run_tables(seed: u64, bug: Option<Bug>, trace: bool) -> Outcome {
    run_with(seed, bug, trace, true, |world| {
        world.add_users();
        world.suffer();
        world.judge_tables()
    })
}

/// Tries flows, in the same way. One run in four has no faults.
pub fn run_flows(seed: u64, bug: Option<Bug>, trace: bool) -> Outcome {
    run_with(seed, bug, trace, true, |world| {
        let kind = world.random.pick(&crate::flows::Kind::DRAWN);
        world.add_flows(kind, None);
        if world.random.one_in(4) {
            world.rush_now_and_then()
        } else {
            world.suffer()
        }
        world.judge_flows()
    })
}

fn run_with(
    seed: u64,
    bug: Option<Bug>,
    trace: bool,
    has_large_messages: bool,
    trial: fn(&mut World) -> Result<(), Failure>,
) -> Outcome {
    probe::set_bug(bug);
    rare::subscribe(trace);
    rare::take_counts();
    let mut random = Random::new(seed);
    let (mut shape, world_seed) = (draw_shape(&mut random), random.any());
    shape.tables = tailrace_tables::Tuning {
        checkpoint_bytes: random.pick(&[1 << 10, 16 << 10]),
        slice_rows: random.pick(&[1, 3, 512]),
        dedup_records_max: random.pick(&[4, 65_536, 65_536]),
        stream_collector_ticks: 40,
        ..shape.tables
    };
    shape.spare_hosts = random.pick(&[0, 0, 0, 3]);
    // A message has to fit in a journal, and its records under half a step of the ceiling.
    if has_large_messages {
        shape.policy.ceiling_step = shape.policy.ceiling_step.max(40_000);
        shape.tuning.journal_bytes *= 2;
        // So does all that a sequencer admits, as it does with the real sizes.
        shape.tuning.window_bytes =
            shape.tuning.window_bytes.min(shape.tuning.journal_bytes as usize / 4);
    }
    let mut world = World::new(shape, world_seed);
    world.observer.is_tracing = trace;
    world.observer.trace(0, format_args!("{:?}", world.shape));
    let result = panic::catch_unwind(AssertUnwindSafe(|| trial(&mut world)));
    probe::set_bug(None);
    let text = |panic: Box<dyn std::any::Any + Send>| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        text.unwrap_or_default().to_owned()
    };
    Outcome {
        result: result.unwrap_or_else(|panic| Err(Failure::Panic(text(panic)))),
        acknowledged: world.observer.history.acknowledged()
            + world.table_writes()
            + world.flow_records(),
        faults: world.nemesis.as_ref().map_or(0, |nemesis| nemesis.faults),
        views: world.state().attempt.0,
        simulated_ms: world.now / MS,
        reached: rare::take_counts(),
        digest: world.observer.digest,
    }
}

fn draw_shape(random: &mut Random) -> Shape {
    let (nodes, faults) = random.pick(&[
        (3, 1),
        (3, 1),
        (3, 1),
        (3, 1),
        (3, 1),
        (5, 2),
        (5, 2),
        (4, 1),
        (5, 1),
        (1, 0),
    ]);
    let tuning = Tuning {
        journal_bytes: random.pick(&[128 << 10, 256 << 10]),
        segment_bytes: random.pick(&[32 << 10, 128 << 10]),
        // It has to take the largest message that a client makes.
        spool_bytes: 132 << 10,
        window_bytes: random.pick(&[16 << 10, 1 << 20]),
        image_part_bytes: 256,
        writer_ticks: random.pick(&[8, 40]),
        scrub_bytes_per_tick: 32 << 10,
        scrub_rest_ticks: random.pick(&[20, 200]),
        clean_bytes_per_tick: random.pick(&[64 << 10, 4 << 20]),
        clean_patience_rounds: random.pick(&[0, 1]),
        ..Tuning::new(Durability::Disk)
    };
    let policy = Policy {
        ceiling_step: random.pick(&[400, 100_000_000]),
        shun_ticks: random.pick(&[100, 600]),
        ..Shape::new(Durability::Disk, 0).policy
    };
    let durability = random.pick(&[Durability::Disk, Durability::Memory]);
    Shape {
        nodes,
        spare_hosts: 0,
        faults,
        shards: random.pick(&[1, 1, 2, 3]),
        durability,
        tuning,
        tables: tailrace_tables::Tuning::new(tuning.segment_bytes),
        policy,
    }
}

impl World {
    /// Adds clients that write and read until [`judge`](Self::judge) is called.
    pub fn add_workloads(&mut self) {
        // All that a writer has in flight must fit under half a step of the ceiling.
        let entry_records = self.random.pick(&[8, 150]).min(self.shape.policy.ceiling_step / 32);
        let habits = Habits {
            value_bytes: self.random.pick(&[100, 600, 6000]),
            entry_records,
            splits: self.random.one_in(2),
            trims: self.random.one_in(2),
            contends: self.random.one_in(3),
        };
        self.observer.has_splits = habits.splits;
        for _ in 0..2 + self.random.below(3) {
            let (client, pause) = self.add_any_client();
            self.client(client).workload = Some(Workload::new(client, pause, habits));
        }
    }

    /// Returns it with the longest pause that it should make.
    pub(crate) fn add_any_client(&mut self) -> (Party, u64) {
        let locals = match self.random.below(4) {
            0 => vec![node_of(self.random.below(self.shape.nodes))],
            1 => (0..self.nodes.len()).map(node_of).collect(),
            _ => Vec::new(),
        };
        // Its host's only node may be removed.
        let is_stranded = locals.len() <= usize::from(self.shape.spare_hosts > 0);
        let (direct, patience) =
            (is_stranded || self.random.one_in(2), self.random.pick(&[5, 30, 100]));
        (self.add_client(Paths { locals, direct }, patience), self.random.spread(60 * MS..600 * MS))
    }

    pub fn history(&self) -> &History {
        &self.observer.history
    }

    fn workloads(&mut self) -> impl Iterator<Item = &mut Workload> {
        self.clients.iter_mut().flat_map(|client| &mut client.workload)
    }

    pub(crate) fn set_rough(&mut self, is_rough: bool) {
        self.net.is_rough = is_rough;
        self.nodes.iter_mut().for_each(|node| node.disk.is_rough = is_rough);
    }

    fn suffer(&mut self) {
        self.set_rough(true);
        self.net.weight = self.random.pick(&[1, 1, 200]);
        self.net.are_cores_late = self.random.one_in(3);
        let uses_memory = self.workloads().next().is_none();
        self.nemesis =
            Some(Nemesis::new(self.shape.nodes, self.shape.faults, uses_memory, &mut self.random));
        let delay = self.random.spread(60 * MS..1500 * MS);
        self.plan(delay, Event::Strike);
        if self.shape.spare_hosts > 0 {
            self.plan(delay / 2, Event::Operate);
        }
        let is_done = |world: &mut Self| {
            world.nemesis.as_ref().is_some_and(|nemesis| nemesis.is_done(world.now))
        };
        assert!(self.run_until(10 * PATIENCE, is_done), "the faults never end");
    }

    pub(crate) fn expect(
        &mut self,
        what: &'static str,
        is_so: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), Failure> {
        if self.run_until(PATIENCE, is_so) {
            return Ok(());
        }
        self.observer
            .trace(self.now, format_args!("waited in vain until {what}, with {:?}", self.state()));
        for (node, report) in &self.observer.reports {
            self.observer.trace(self.now, format_args!("node {}: {report:?}", node_of(*node)));
        }
        for workload in self.clients.iter().flat_map(|client| &client.workload) {
            self.observer.trace(self.now, format_args!("{workload}"));
        }
        Err(Failure::Liveness(what))
    }

    /// Ends the workloads of a world whose faults are healed, and runs every checker.
    pub fn judge(&mut self) -> Result<(), Failure> {
        let live = self.recover();
        let read = self.read_everything();
        if let Some(gap) = self.observer.wrong_gap.take() {
            return Err(Failure::Gap(gap));
        }
        if read.is_ok()
            && let Some(violation) = self.observer.history.violations().into_iter().next()
        {
            return Err(Failure::Promise(violation));
        }
        self.net
            .malformed
            .first()
            .map_or(Ok(()), |&malformed| Err(Failure::Protocol(malformed)))?;
        let missed =
            Vec::from_iter(self.workloads().flat_map(|workload| workload.missed().to_vec()));
        let trims = &self.observer.history.trims;
        if missed
            .iter()
            .any(|(stream, offset)| trims.get(&stream.0).is_none_or(|trim| offset.0 >= trim.first))
        {
            return Err(Failure::Replicas("a reader found a record on no shard".into()));
        }
        if self.workloads().any(|workload| workload.was_stopped()) {
            return Err(Failure::Liveness("an expired writer goes on"));
        }
        self.compare_replicas(live.and(read)?)
    }

    /// The liveness checker.
    fn recover(&mut self) -> Result<(), Failure> {
        let calm = self.now;
        self.observer.trace(calm, format_args!("the faults have stopped"));
        self.expect("every client appends", |world| {
            world.workloads().all(|workload| workload.last_success() > calm)
        })?;
        self.workloads().for_each(|workload| workload.set_pause(4 * MS));
        let has_workloads = self.workloads().next().is_some();
        self.expect("appends go on", |world| {
            world.history().acknowledged() >= APPENDS_MIN || !has_workloads
        })?;
        self.workloads().for_each(Workload::end);
        self.net.wake_all();
        self.expect("every append ends", |world| {
            world.workloads().all(|workload| workload.has_ended())
        })?;
        self.set_rough(false);
        self.expect("memory drains", |world| {
            world.state().members.keys().all(|&id| world.held_bytes(party_of(id)) == 0)
        })?;
        self.expect("every node rejoins, and every replica catches up", Self::is_whole)
    }

    pub fn is_whole(&mut self) -> bool {
        let (state, mut replicas) =
            (self.state(), self.state().layout.shards.iter().flat_map(|shard| &shard.replicas));
        let is_member = |(&id, member): (&NodeId, &Member)| {
            let node = &self.nodes[party_of(id)];
            (!member.down && node.is_running() && member.incarnation == Some(node.incarnation))
                && (member.duty == Duty::Serving
                    || member.duty == Duty::Draining && SERVICES.role_of(&state, id).is_none())
        };
        state.has_view()
            && state.members.iter().all(is_member)
            && replicas.all(|replica| replica.complete)
    }

    /// Returns the tail.
    fn read_everything(&mut self) -> Result<Position, Failure> {
        let client = self.add_client(Paths { locals: Vec::new(), direct: true }, u32::MAX - 1);
        let streams = self.end_trims(client)?;
        let (log, tail) = self.read_whole(client, StreamId::LOG)?;
        let is_loss_accepted = self.observer.is_loss_accepted;
        for Listed { stream, .. } in streams {
            let reading = self.read_whole(client, stream)?.0;
            let history = &mut self.observer.history;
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
            self.state()
                .time_resets
                .iter()
                .map(|time_reset| (time_reset.position.0, time_reset.timestamp.0)),
        );
        let history = &mut self.observer.history;
        (history.log, history.time_resets) = (log, resets);
        history.timestamp_max =
            (!self.observer.have_all_clocks_jumped).then_some(self.now + WALL_OFFSET_MAX);
        Ok(tail)
    }

    pub(crate) fn inquire(&mut self, client: Party, query: Query) -> Result<Answer, Failure> {
        let (request, mut answer) = (self.session(client).ask(query), None);
        self.expect("a query is answered", |world| {
            answer = world.session(client).take_answer(request);
            answer.is_some()
        })?;
        answer.and_then(Result::ok).ok_or(Failure::Liveness("a query is granted"))
    }

    /// Takes all retention away, and notes where each stream then starts.
    fn end_trims(&mut self, client: Party) -> Result<Vec<Listed>, Failure> {
        let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
        let Answer::Streams { version, page, .. } = self.inquire(client, list)? else {
            return Err(Failure::Liveness("the streams are listed"));
        };
        let streams = Vec::from_iter(page.into_iter().map(|listed| listed.facts));
        let mut retained = streams.iter().filter(|listed| listed.retention != Retention::default());
        if let Some(&Listed { stream, .. }) = retained.next() {
            self.inquire(
                client,
                Query::amend(stream, version, Amendment::Retain(Retention::default())),
            )?;
            return self.end_trims(client);
        }
        let trims = &mut self.observer.history.trims;
        trims.values_mut().for_each(|deleted| deleted.first = u64::MAX);
        streams
            .iter()
            .for_each(|listed| trims.entry(listed.stream.0).or_default().first = listed.first.0);
        Ok(streams)
    }

    fn read_whole(
        &mut self,
        client: Party,
        stream: StreamId,
    ) -> Result<(Reading, Position), Failure> {
        let Answer::Tail(tail, Range { end: until, .. }) =
            self.inquire(client, Query::CheckTail(stream))?
        else {
            return Err(Failure::Liveness("the tail is known"));
        };
        let (id, mut merge) =
            self.session(client).add_reader(ReadRange { stream, from: Offset(0), until, tail });
        let (mut items, mut ended) = (Vec::new(), None);
        self.expect("a read ends", |world| {
            ended = take_items(world.session(client), id, &mut merge, &mut items);
            ended.is_some()
        })?;
        if let Some(Err(why)) = ended {
            self.observer.trace(self.now, format_args!("a read of {stream:?} failed: {why:?}"));
            return Err(Failure::Liveness("the log can be read"));
        }
        let (session, outbox) = self.session_and_outbox(client);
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
    fn compare_replicas(&mut self, until: Position) -> Result<(), Failure> {
        let (client, deadline) = (self.net.ports.len() - 1, self.now + PATIENCE);
        let trims = self.observer.history.trims.iter();
        let points = trims.flat_map(|(&stream, trim)| [stream, trim.first]);
        let points = Vec::from_iter(points.flat_map(u64::to_le_bytes));
        loop {
            let (replicas, mut sums) = (Vec::from_iter(self.state().replicas()), Vec::new());
            for &replica in &replicas {
                let link = self.open_bare(client, replica, None);
                let verify = Verify { request: RequestId(1), until };
                self.session_and_outbox(client).1.send(link, ViewNumber(0), &verify, &points);
                let mut sum = None;
                self.expect("a replica verifies", |world| {
                    sum = Frames(world.bare_frames(client, link)).flatten().find_map(|frame| {
                        match frame.kind {
                            Refused::KIND => Some(None),
                            _ => frame
                                .head()
                                .ok()
                                .filter(|verified: &Verified| verified.done != 0)
                                .map(|verified| Some((verified.records, verified.checksum))),
                        }
                    });
                    sum.is_some()
                })?;
                sums.push(sum.flatten());
            }
            let is_whole = sums.iter().all(Option::is_some);
            let shards =
                Vec::from_iter(replicas.iter().map(|endpoint| endpoint.service).zip(&sums));
            if is_whole && shards.windows(2).all(|two| two[0].0 != two[1].0 || two[0] == two[1]) {
                return Ok(());
            }
            if is_whole || self.now > deadline {
                return Err(Failure::Replicas(format!("{sums:?}")));
            }
            self.run_for(500 * MS);
        }
    }
}
