//! A run with flows: clients feed them under faults. Then the faults stop, the flows are drained, and a
//! second cluster runs them again without faults, on the input that the first one's log has.

mod compare;
mod crew;
mod files;
mod routines;
mod versions;

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_client_machines::{Answer, Question};
use tailrace_flow::{Files, Log, Program, Trouble, Tuning, admin};
use tailrace_flow_plan::{Method, Surroundings};
use tailrace_wire::tables::{TableSpec, Wish};
use tailrace_wire::{Durability, StreamId, probe};

pub use self::compare::Written;
pub(crate) use self::crew::Crew;
pub use self::files::{FlowFile, Recovery};
use self::files::{SOURCES, TABLE};
pub(crate) use self::routines::Shared;
use crate::random::Random;
use crate::trial::Failure;
use crate::world::{MS, Party, Shape, World};

const RECORDS_MIN: usize = 300;
const TABLETS: u16 = 2;
pub const KINDS: usize = 6;

struct OneTable;

impl Surroundings for OneTable {
    fn module(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err("there are none".into())
    }

    fn tablets(&mut self, _: &str) -> Result<usize, String> {
        Ok(TABLETS.into())
    }

    fn key_field(&mut self, _: &str) -> Option<String> {
        Some("key".into())
    }
}

pub async fn start(log: &Log, text: &str) -> Result<(), Trouble> {
    let (files, plan) =
        Files::plan(text, &mut OneTable).unwrap_or_else(|why| panic!("{why}\n{text}"));
    admin::start(log, files, &plan, String::new()).await.map(drop)
}

/// Returns once the update is recorded, if the flow is still at the version that `text` was made `from`.
pub async fn update(
    log: &Log,
    text: &str,
    method: Method,
    from: u32,
) -> Result<Option<Program>, Trouble> {
    let (files, plan) =
        Files::plan(text, &mut OneTable).unwrap_or_else(|why| panic!("{why}\n{text}"));
    match admin::Proposal::new(log, (files, plan), method, None).await? {
        Some(proposal) if proposal.flow.version == from => {
            proposal.submit(log, String::new()).await.map(Some)
        }
        _ => Ok(None),
    }
}

pub async fn read(log: &Log, name: &str) -> Result<Vec<String>, Trouble> {
    let stream = log.stream(name.into()).await?;
    let (tail, offsets) = log.tail(stream).await?;
    let values = log.read(stream, offsets, tail).await?;
    Ok(values
        .into_iter()
        .map(|value| String::from_utf8(value).expect("all is text here"))
        .collect())
}

pub async fn append(log: &Log, name: &str, lines: &[String]) -> Result<(), Trouble> {
    let writer = routines::open(log, name, u32::MAX).await?;
    for lines in lines.chunks(50) {
        routines::append(log, writer, lines.iter().map(|line| line.clone().into()).collect())
            .await?;
    }
    Ok(())
}

/// Resumes the flow if need be, and returns what it has written.
pub async fn drain(log: &Log, name: &str) -> Result<Written, Trouble> {
    let flow = admin::find(log, name).await?;
    admin::resume(log, &flow).await?;
    let number = admin::drain(log, &flow, u64::from(flow.drains) + 1).await?;
    admin::await_drain(log, name, number, u64::MAX).await?;
    let history = admin::history(log, &*admin::find(log, name).await?).await?;
    Ok(Written {
        output: read(log, &format!("{name}.out")).await?,
        errors: read(log, &format!("{name}.errors")).await?,
        updates: history.into_iter().map(|its| (its.version, its.changed)).collect(),
    })
}

impl World {
    /// Starts flows of this kind, and adds clients that feed them until [`judge_flows`](Self::judge_flows).
    pub fn add_flows(&mut self, kind: usize, standby: Option<&'static str>) {
        let random = &mut self.random;
        let tuning = Tuning {
            pack_bytes: random.pick(&[100, 400, 64 << 10]),
            entry_bytes: random.pick(&[1, 500, 8 << 10]),
            window_bytes: random.pick(&[300, 4 << 20]),
            dead_bytes: random.pick(&[0, 1000]),
            slice_units: random.pick(&[1, 500, 200_000]),
            release_ns: random.pick(&[MS, 500 * MS]),
        };
        let files = files::draw(kind, standby, random);
        let (random, (records, rush_until, is_ending)) =
            (Random::new(random.any()).into(), Default::default());
        let has_operator = self.random.one_in(3);
        let has_updater = self.random.one_in(2) || files[0].name == versions::NAME;
        let running = (SOURCES.len() + usize::from(has_operator) + usize::from(has_updater)).into();
        let shared = Rc::new(Shared { random, records, rush_until, is_ending, running });
        self.observer.trace(self.now, format_args!("{tuning:?}"));
        files
            .iter()
            .for_each(|file| self.observer.trace(self.now, format_args!("\n{}", file.text)));
        self.start_flows(tuning, &files).expect("a cluster without faults starts a flow");
        for name in SOURCES {
            let shared = shared.clone();
            self.add_routine(move |life| routines::feeder(shared.clone(), name, life));
        }
        if has_operator {
            let (shared, FlowFile { name, text, .. }) = (shared.clone(), files[0].clone());
            let drains = name == "joins" || !text.contains("window =");
            self.add_routine(move |_| routines::operator(shared.clone(), name.clone(), drains));
        }
        if has_updater {
            let (shared, name) = (shared.clone(), files[0].name.clone());
            self.add_routine(move |_| routines::updater(shared.clone(), name.clone()));
        }
        self.flows = Some((files, shared));
    }

    fn start_flows(&mut self, tuning: Tuning, files: &[FlowFile]) -> Result<Party, Failure> {
        self.add_workers(tuning);
        let (client, files) = (self.add_patient_client(), files.to_vec());
        let started = self.perform(client, "the flows start", async move |log| {
            if files.len() > 1 {
                let (name, key_field) = (TABLE.into(), Some("key".into()));
                let spec =
                    TableSpec { name, key_field, tablets: Some(TABLETS), tablet_bytes: 1 << 30 };
                log.wish(Some(Wish::CreateTable(spec))).await?;
            }
            for file in &files {
                start(log, &file.text).await?;
            }
            Ok(())
        });
        started.map(|()| client)
    }

    pub(crate) fn flow_records(&self) -> usize {
        self.flows.as_ref().map_or(0, |(_, shared)| shared.records.get())
    }

    fn drain_all(&mut self, client: Party, files: &[FlowFile]) -> Result<Vec<Written>, Failure> {
        let mut drain_one = |FlowFile { name, .. }: &FlowFile| {
            let own = name.clone();
            let drained =
                self.perform(client, "a flow drains", async move |log| drain(log, &own).await);
            drained.inspect_err(|_| (0..2).for_each(|_| self.trace_tasks(name.clone())))
        };
        files.iter().map(&mut drain_one).collect()
    }

    fn trace_tasks(&mut self, name: String) {
        let client = self.add_patient_client();
        let reports = self.perform(client, "the tasks report", async move |log| {
            log.pause(1000 * MS).await;
            Ok(admin::look(log, &name).await?.reports)
        });
        reports
            .iter()
            .flatten()
            .for_each(|its| self.observer.trace(self.now, format_args!("{its:?}")));
    }

    /// Ends the clients of a world whose faults are healed, and runs the checker.
    pub fn judge_flows(&mut self) -> Result<(), Failure> {
        let (files, shared) = self.flows.clone().expect("it has flows");
        self.observer.trace(self.now, format_args!("the faults have stopped"));
        shared.rush_until.set(self.now + 20 * MS);
        self.expect("the input goes on", |_| shared.records.get() >= RECORDS_MIN)?;
        shared.is_ending.set(true);
        self.expect("every client ends", |_| shared.running.get() == 0)?;
        self.set_rough(false);
        self.expect("every node rejoins, and every replica catches up", Self::is_whole)?;
        self.net
            .malformed
            .first()
            .map_or(Ok(()), |&malformed| Err(Failure::Protocol(malformed)))?;
        self.observer.wrong_gap.take().map_or(Ok(()), |gap| Err(Failure::Gap(gap)))?;
        let client = self.add_patient_client();
        let written = self.drain_all(client, &files);
        // Records that were on the disks may be gone then, the definition among them.
        if self.observer.may_have_lost_stored() && !self.state().gaps.is_empty() {
            let is_excused = |failure: &Failure| matches!(failure, Failure::Flow(text) if text.contains("is lost"));
            return written
                .map(drop)
                .or_else(|failure| if is_excused(&failure) { Ok(()) } else { Err(failure) });
        }
        let read_input =
            async |log: &Log| Ok([read(log, SOURCES[0]).await?, read(log, SOURCES[1]).await?]);
        let (written, input) = (written?, self.perform(client, "the input is read", read_input)?);
        for ((file, own), wanted) in files.iter().zip(&written).zip(&reference(&files, input)?) {
            let check = if file.name == versions::NAME { versions::check } else { Written::check };
            check(own, wanted, file.recovery)
                .map_err(|why| Failure::Flow(format!("{}: {why}", file.name)))?;
        }
        written.get(1).map_or(Ok(()), |changes| self.compare_snapshot(client, changes))?;
        self.delete_flows(client)
    }

    /// A flow that starts now has to come to the same rows, from a checkpoint of the table.
    fn compare_snapshot(&mut self, client: Party, changes: &Written) -> Result<(), Failure> {
        let file = files::changes("late", &mut self.random);
        let late = self.perform(client, "a late flow drains", async move |log| {
            start(log, &file.text).await?;
            drain(log, &file.name).await
        })?;
        let rows = |written: &Written| {
            let row = |text: &String| (text.split(',').next().map(String::from), text.clone());
            BTreeMap::from_iter(written.output.iter().map(row))
        };
        (rows(&late) == rows(changes))
            .then_some(())
            .ok_or(Failure::Flow(format!("a snapshot gives {:?}", late.output)))
    }

    fn delete_flows(&mut self, client: Party) -> Result<(), Failure> {
        self.perform(client, "nothing is left of deleted flows", async |log| {
            for flow in &log.wish(None).await?.flows.all {
                admin::delete(log, flow).await?;
            }
            let list = Question::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
            while let Answer::Streams { page, .. } = log.ask(list.clone()).await?
                && page.iter().any(|its| its.name.starts_with("_flow") || its.holder.is_some())
            {
                log.pause(50 * MS).await;
            }
            Ok(())
        })
    }
}

/// What the flows write without faults, without planted bugs, and with the real sizes.
fn reference(files: &[FlowFile], input: [Vec<String>; 2]) -> Result<Vec<Written>, Failure> {
    probe::aside(|| {
        let mut world = World::new(Shape::new(Durability::Memory, 0), 0);
        let client = world.start_flows(Tuning::default(), files)?;
        world.perform(client, "the input is appended", async move |log| {
            append(log, SOURCES[0], &input[0]).await?;
            append(log, SOURCES[1], &input[1]).await
        })?;
        world.drain_all(client, files)
    })
}
