//! A run with flows: clients feed a drawn flow, while they stop, drain and update it. At the end, what it
//! has written is compared with a batch evaluation of the input that the log has.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;
use tailrace_client_machines::{Answer, Paths, Query};
use tailrace_flow::schema::Flows;
use tailrace_flow::{Log, Script, Tuning, admin};
use tailrace_flow_plan::{Logic, Origin};
use tailrace_wire::StreamId;

use super::clients::{PATIENCE, check_frames, wait_until};
use crate::failure::Failure;
use crate::flows::{
    Comparison, FlowFile, Input, Kind, Records, Recovery, Run, Shared, VIEW, WALL_MS, Written,
    check, commands, kinds, routines,
};
use crate::party::{Party, node_of};
use crate::random::Random;
use crate::time::MS;
use crate::world::World;

const RECORDS_MIN: usize = 300;

fn blame(file: &FlowFile) -> impl Fn(String) -> Failure {
    |why| Failure::Flow(format!("{}: {why}", file.name))
}

fn draw_tuning(segment_bytes: usize, random: &mut Random) -> Tuning {
    Tuning {
        // A batch is one record, which has to fit in a shard's segment.
        batch_bytes: random.pick(&[100, 400, (segment_bytes / 2).min(64 << 10)]),
        entry_bytes: random.pick(&[1, 500, 8 << 10]),
        window_bytes: random.pick(&[300, 4 << 20]),
        dead_bytes: random.pick(&[0, 1000]),
        slice_units: random.pick(&[1, 500, 200_000]),
        release_ns: random.pick(&[MS, 500 * MS]),
    }
}

impl World {
    pub fn add_workers(&mut self, tuning: Tuning) {
        for node in 0..self.nodes().len() {
            let locals = Vec::from_iter((!self.random().one_in(3)).then_some(node_of(node)));
            let client = self.add_client(Paths { locals, direct: true }, u32::MAX - 1);
            self.client(client).flow_host().assign(node, tuning);
        }
    }

    /// Starts flows of this kind, and adds clients that feed them until [`judge_flows`](Self::judge_flows).
    pub fn add_flows(&mut self, kind: Kind, standby: Option<&'static str>) {
        // A record's time can be days before its append only if the clocks are well past 1970.
        self.set_clocks_ahead(WALL_MS as u64 * MS);
        let segment_bytes = self.shape().tuning.segment_bytes as usize;
        let random = self.random();
        let tuning = draw_tuning(segment_bytes, random);
        let drawn = kinds::draw(kind, standby, random);
        // After a rollback, a late record may be counted once and be an error the other time.
        let records = Records::new(drawn.flow.recovery == Recovery::Precise, random);
        let (name, text) = (drawn.flow.name.clone(), &drawn.flow.text);
        self.trace(format_args!("{tuning:?}\n{records:?}\n{text}"));
        let shared = Rc::new(Shared::new(records, Random::new(self.random().any())));
        let operators = commands::parse(text, None).1.operators.into_iter();
        let origins = Vec::from_iter(operators.filter_map(|operator| match operator.logic {
            Logic::Source(source) => Some(source.origin),
            _ => None,
        }));

        self.add_workers(tuning);
        let (client, sources) = (self.add_patient_client(), origins.clone());
        let begin = async move |log: &Log| Run::begin(log, drawn, sources, shared).await;
        let run = self.perform(client, "the flows start", begin);
        let run = run.expect("a cluster without faults starts a flow");

        for origin in origins {
            let shared = run.shared.enlist();
            add_routine(self, move |life| match origin.clone() {
                Origin::Stream(name) => routines::feeder(shared.clone(), name, life),
                Origin::Table(name) => routines::table_writer(shared.clone(), name),
            });
        }
        if kind == Kind::Drains
            || self.random().one_in(if Kind::ANALYTICS.contains(&kind) { 2 } else { 3 })
        {
            let (shared, name) = (run.shared.enlist(), name.clone());
            let is_busy = kind == Kind::Drains || self.random().one_in(3);
            let pause = if is_busy { 600 * MS } else { 4000 * MS };
            add_routine(self, move |_| routines::operator(shared.clone(), name.clone(), pause));
        }
        if kind == Kind::Versions || self.random().one_in(2) {
            let shared = run.shared.enlist();
            add_routine(self, move |_| routines::updater(shared.clone(), name.clone()));
        }
        self.set_flows(run);
    }

    /// Ends the clients of a world whose faults are healed, and runs the checker.
    pub fn judge_flows(&mut self) -> Result<(), Failure> {
        let run = self.flows().cloned().expect("it has flows");
        end_flow_clients(self, &run)?;
        let (client, Run { drawn, .. }) = (self.add_patient_client(), run.clone());
        // Records that were on the disks may be gone then, the definition among them.
        if self.observer().may_have_lost_stored() && !self.state().gaps.is_empty() {
            let mut files = [&drawn.flow].into_iter().chain(&drawn.follower);
            return match files.try_for_each(|file| drain_flow(self, client, file).map(drop)) {
                Err(Failure::Flow(text)) if text.contains("is lost") => Ok(()),
                result => result,
            };
        }
        let read = async move |log: &Log| run.read_input(log).await;
        let input = self.perform(client, "the input is read", read)?;
        trace_input(self, &input);
        let unclosed = await_closed_windows(self, client, &drawn.flow, &input)?;
        let written = drain_flow(self, client, &drawn.flow)?;
        let comparison = Comparison::new(&drawn.flow, &input, &written);
        let tables = BTreeMap::from([(VIEW.into(), comparison.table_writes())]);
        comparison.check().map_err(blame(&drawn.flow))?;
        // A total that is wrong is missing too, and the comparison has said more about that.
        if let Some(total) = unclosed {
            return Err(blame(&drawn.flow)(format!("only a drain has given {total}")));
        }
        if let Some(follower) = &drawn.follower {
            let copied = drain_flow(self, client, follower)?;
            check(follower, &Input { tables, ..Input::default() }, &copied)
                .map_err(blame(follower))?;
        }
        if drawn.flow.writes_table() {
            compare_snapshot(self, client, &written)?;
        }
        delete_flows(self, client)
    }
}

/// Adds a client that runs this script, and again after each of its crashes.
fn add_routine(world: &mut World, make: impl Fn(u32) -> Script<()> + 'static) {
    let client = world.add_patient_client();
    world.client(client).flow_host().run_always(make);
}

fn end_flow_clients(world: &mut World, Run { shared, .. }: &Run) -> Result<(), Failure> {
    world.trace(format_args!("the faults have stopped"));
    shared.rush_until.set(world.now() + 20 * MS);
    shared.has_long_pauses.set(false);
    wait_until(world, "the input goes on", |_| shared.record_count() >= RECORDS_MIN)?;
    shared.is_ending.set(true);
    wait_until(world, "every client ends", |_| shared.running.get() == 0)?;
    world.set_rough(false);
    wait_until(world, "every node rejoins, and every replica catches up", World::is_whole)?;
    check_frames(world)?;
    world.observer_mut().take_wrong_gap().map_or(Ok(()), |gap| Err(Failure::Gap(gap)))
}

/// Waits for the windows that have to close with no drain. Returns the total of one that does not.
fn await_closed_windows(
    world: &mut World,
    client: Party,
    file: &FlowFile,
    input: &Input,
) -> Result<Option<Json>, Failure> {
    let mut pause = 100 * MS;
    while ["window =", "gap ="].iter().any(|setting| file.text.contains(setting)) {
        let name = file.name.clone();
        let written = world.perform(client, "the output is read", async move |log| {
            admin::resume(log, &*admin::find(log, &name).await?).await?;
            commands::written(log, &name).await
        })?;
        match Comparison::new(file, input, &written).missing_window() {
            Some(_) if pause < PATIENCE => world.run_for(pause),
            missing => return Ok(missing.inspect(|_| _ = trace_tasks(world, &file.name))),
        }
        pause *= 2;
    }
    Ok(None)
}

/// With the smallest sizes a flow is slow, so it gets more time for as long as it takes records.
fn drain_flow(world: &mut World, mut client: Party, file: &FlowFile) -> Result<Written, Failure> {
    let mut taken = 0;
    loop {
        let name = file.name.clone();
        let drain = async move |log: &Log| commands::drain(log, &name).await;
        let failure = match world.perform(client, "a flow drains", drain) {
            Err(failure @ Failure::Liveness(_)) => failure,
            result => return result,
        };
        let before = std::mem::replace(&mut taken, trace_tasks(world, &file.name));
        if taken <= before {
            return Err(failure);
        }
        client = world.add_patient_client();
    }
}

fn trace_input(world: &World, Input { streams, tables, start }: &Input) {
    world.trace(format_args!("the flow has started at position {start}"));
    for (name, records) in streams {
        records.iter().for_each(|record| world.trace(format_args!("{name}: {record:?}")));
    }
    for (name, changes) in tables {
        changes.iter().for_each(|change| world.trace(format_args!("{name}: {change:?}")));
    }
}

/// Returns how many records they have taken.
fn trace_tasks(world: &mut World, name: &str) -> u64 {
    let (client, name) = (world.add_patient_client(), name.to_owned());
    let reports = world.perform(client, "the tasks report", async move |log| {
        log.pause(1000 * MS).await;
        Ok(admin::look(log, &name).await?.reports)
    });
    for report in reports.iter().flatten() {
        world.trace(format_args!("{report:?}"));
    }
    reports.iter().flatten().map(|report| report.counts.records_in).sum()
}

/// A flow that starts now has to come to the same rows, from a checkpoint of the table.
fn compare_snapshot(world: &mut World, client: Party, written: &Written) -> Result<(), Failure> {
    let file = kinds::changes("late", "[record.key, record.row]", world.random());
    let late = world.perform(client, "a late flow drains", async move |log| {
        commands::start(log, &file.text).await?;
        commands::drain(log, &file.name).await
    })?;
    let change = |text: &String| serde_json::from_str(text).expect("it is a key and a row");
    let mut rows = BTreeMap::<String, Json>::from_iter(late.output.iter().map(change));
    rows.retain(|_, row| !row.is_null());
    let parse = |(key, row): (&String, &String)| (key.clone(), row.parse().expect("it is JSON"));
    (rows == written.rows.iter().map(parse).collect())
        .then_some(())
        .ok_or_else(|| Failure::Flow(format!("a snapshot gives {:?}", late.output)))
}

fn delete_flows(world: &mut World, client: Party) -> Result<(), Failure> {
    world.perform(client, "nothing is left of deleted flows", async |log| {
        for flow in &Flows::of(&*log.state().await?).all {
            admin::delete(log, flow).await?;
        }
        let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
        while let Answer::Streams { page, .. } = log.ask(list.clone()).await?
            && page.iter().any(|listed| listed.name.starts_with("_flow") || listed.holder.is_some())
        {
            log.pause(50 * MS).await;
        }
        Ok(())
    })
}
