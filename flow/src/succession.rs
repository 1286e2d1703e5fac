//! The second half of a restart: from tasks that have halted to those of the new plan.
//!
//! The first of the old tasks does this, so it ends without the client. It may be done again after any
//! failure, and then writes the same.

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_client_machines::{FencingToken, Query};
use tailrace_flow_plan::{Carry, Contents, Logic, Origin, Plan, Rewind, Source, Stage};
use tailrace_wire::{Claim, Epoch, Offset, Position};
use tracing::debug;

use crate::admin::{hold_sources, last_commit};
use crate::batch::Signal;
use crate::chain::{carry_over, comes_of_rows, give_again, owner_of};
use crate::checkpoint::{Loader, Mark, Saver};
use crate::contributions::Member;
use crate::definition::Streams;
use crate::envelope::{Id, LIVE};
use crate::prefix;
use crate::progress::{Counts, InputPlace, InputPosition, Saved};
use crate::schema::{Flow, FlowRequest};
use crate::store::Store;
use crate::{Log, Program, Revision, Trouble, Tuning};

const LOOK_NS: u64 = 2_000_000;

/// Waits until a task has halted, and returns its last checkpoint.
async fn final_checkpoint(
    log: &Log,
    streams: Streams,
    revision: Revision,
) -> Result<(Mark, Store), Trouble> {
    let counts = loop {
        let facts = last_commit(log, streams.progress).await?.facts;
        if facts.has_ended_at(revision) {
            break facts.counts;
        }
        log.pause(LOOK_NS).await;
    };
    loop {
        let (tail, left) = log.tail(streams.state).await?;
        let mut loader = Loader::new(left.start);
        log.read(streams.state, left.clone(), tail)
            .await?
            .iter()
            .try_for_each(|record| loader.take(record))?;
        if log.tail(streams.state).await?.1.start == left.start {
            let (mark, store) = loader.finish();
            return Ok((Mark { counts, ..mark.unwrap_or_default() }, store));
        }
    }
}

/// The programs are the one before the restart's, and that. All state passes through this node, which has
/// `free_bytes` for it.
pub(crate) async fn hand_over(
    log: &Log,
    (flow, epoch): (&Flow, Epoch),
    [old, new]: [Rc<Program>; 2],
    tuning: Tuning,
    mut free_bytes: u64,
) -> Result<(), Trouble> {
    let (mut marks, mut stores) = (Vec::new(), Vec::new());
    for &streams in &old.tasks {
        let (mark, store) = final_checkpoint(log, streams, new.revision).await?;
        free_bytes = free_bytes.checked_sub(store.bytes).ok_or(
            "a restart takes the flow's whole state through this node, and that does not fit its memory. Raise `memory`",
        )?;
        marks.push(mark);
        stores.push(store);
    }
    if let Some(latest) = latest_watermark(&old.plan, &new.plan) {
        for Mark { signal, source, .. } in &mut marks {
            signal.watermark = signal.watermark.min(latest);
            source.held_time.take_if(|time| *time > latest);
        }
    }
    let rewind = new.update.as_ref().map_or(Rewind::None, |update| update.rewind);
    let restart = Restart { old: &old, new: &new, rewind, marks };
    let mut tasks = Vec::from_iter((0..new.tasks.len()).map(|task| restart.streams(task)));
    hold_sources(log, &new.plan, &mut tasks, |task| flow.cursor(new.version, task)).await?;
    let (errors, counts) = (log.stream(new.plan.errors_stream()).await?, restart.counts());
    for stage in &new.plan.stages {
        let mut state = restart.divide(stage, &mut stores);
        for (share, task) in stage.tasks.clone().enumerate() {
            let streams = tasks[task];
            let mark =
                Mark { counts: counts[task], ..restart.mark(task, streams, state.watermark) };
            let end = log.tail(streams.state).await?.1.end;
            // An earlier try has written them, before its checkpoint.
            let rejected = state.rejected.drain(..).filter(|_| end == Offset(0));
            let mut store = state.stores.remove(&share).unwrap_or_default();
            let records = Saver::new(end).save(&mark, &mut store, &mut Saved::default(), tuning);
            let entries = rejected
                .map(|record| (errors, record))
                .chain(records.into_iter().map(|record| (streams.state, record)))
                .map(|record| vec![record]);
            let claim = Query::OpenByEpoch(FencingToken {
                stream: streams.progress,
                claim: Claim(epoch.0),
            });
            let last = log.write(claim, entries.collect()).await?;
            if task + 1 == new.tasks.len() {
                log.stored(streams.state, last.next()).await?;
            }
        }
    }
    debug!(flow = flow.name, revision = %new.revision, tasks = tasks.len(), "the successors have their state");
    Ok(log.request(FlowRequest::Replace(flow.id, new.revision)).await.map(drop)?)
}

/// After a reset of the log's time, the furthest that a watermark which follows it may have got.
fn latest_watermark(old: &Plan, new: &Plan) -> Option<i64> {
    let reset_ms = (new.new_time_reset(old)?.timestamp.0 / 1_000_000) as i64;
    let timings = new.operators.iter().filter_map(|operator| match &operator.logic {
        Logic::Source(source) => Some(&source.timing),
        _ => None,
    });
    let following = timings.filter(|timing| {
        timing.time.is_none() || !timing.allows_future || timing.advances_when_idle
    });
    following.map(|timing| reset_ms - timing.lateness_ms).min()
}

/// Works out what each new task begins with.
struct Restart<'a> {
    old: &'a Program,
    new: &'a Program,
    rewind: Rewind,
    /// Of the old tasks.
    marks: Vec<Mark>,
}

/// The state of one new stage.
struct Division {
    /// By the task's place in the stage.
    stores: BTreeMap<usize, Store>,
    watermark: i64,
    /// The errors of a migration.
    rejected: Vec<Vec<u8>>,
}

impl Restart<'_> {
    /// The marks of the old tasks that have read a source's task's input, under the same name.
    fn former_readers(&self, task: usize) -> Vec<&Mark> {
        let (old, head) = (self.old, self.new.plan.head(self.new.plan.stage_of(task)));
        let former = old.plan.named(&head.name);
        let tasks = former.map_or(0..0, |(_, former)| old.plan.stages[former.stage].tasks.clone());
        let tasks = tasks.filter(|&former| {
            old.tasks[former].input == self.new.tasks[task].input
                && prefix::of(old.plan.head(old.plan.stage_of(former))) == prefix::of(head)
        });
        tasks.map(|former| &self.marks[former]).collect()
    }

    /// The same, if it goes on from where they have halted.
    fn predecessors(&self, task: usize) -> Vec<&Mark> {
        let begins_again = match self.rewind {
            Rewind::None => false,
            Rewind::Tables => self.gives_rows(task),
            Rewind::All => true,
        };
        if begins_again { Vec::new() } else { self.former_readers(task) }
    }

    fn gives_rows(&self, task: usize) -> bool {
        let plan = &self.new.plan;
        matches!(&plan.head(plan.stage_of(task)).logic, Logic::Source(source) if source.gives_rows)
    }

    /// Whether every row of its tables is about to come again.
    fn rereads(&self) -> bool {
        let mut tasks = (0..self.new.tasks.len()).filter(|&task| self.gives_rows(task));
        self.rewind != Rewind::None && tasks.all(|task| self.new.tasks[task].takes_snapshot)
    }

    fn streams(&self, task: usize) -> Streams {
        let streams = self.new.tasks[task];
        let start = self.predecessors(task).iter().map(|mark| mark.input_position.offset).min();
        start.map_or(streams, |start| Streams { start, takes_snapshot: false, ..streams })
    }

    fn mark(&self, task: usize, streams: Streams, watermark: i64) -> Mark {
        let drains = self.marks.iter().map(|mark| mark.signal.drains).min().unwrap_or(0);
        let signal = Signal { drains, revision: self.new.revision, ..Signal::default() };
        let channels = self.new.plan.channels(task).len();
        let mut mark = Mark {
            input_position: InputPosition { offset: streams.start, ..InputPosition::default() },
            signal: Signal { watermark, ..signal },
            source: streams.source_mark(),
            heard: vec![signal; channels],
            waiting: vec![InputPlace::MAX; channels],
            ..Mark::default()
        };
        // Streams go on from where they were, so their records have to meet the rows as of then.
        if let [former] = self.former_readers(task)[..]
            && self.rewind == Rewind::Tables
            && self.gives_rows(task)
        {
            let halted_at = Position(former.signal.position.since(LIVE));
            mark.source.snapshot_until = former.source.snapshot_until.max(halted_at);
        }
        // The tasks that have shared a stream have each halted at an offset of their own.
        let readers = self.predecessors(task);
        if let Some(first) = readers.iter().min_by_key(|reader| reader.input_position.offset) {
            let least = readers.iter().map(|reader| reader.signal.watermark).min();
            mark.signal.watermark = watermark.max(least.unwrap_or(i64::MIN));
            let stops = Vec::from_iter(readers.iter().map(|reader| reader.input_position.offset));
            let is_uneven = stops.iter().any(|&stop| stop > streams.start);
            mark.source = first.source.clone();
            let plan = &self.new.plan;
            if !matches!(
                plan.head(plan.stage_of(task)).logic,
                Logic::Source(Source { origin: Origin::Table(_), .. })
            ) {
                mark.source.skips = if is_uneven { stops } else { Vec::new() };
            }
            mark.source.held_time.take_if(|_| readers.len() > 1);
        }
        mark
    }

    /// By new task. Each old task's go to one that has its first operator. Without such, only its errors
    /// still count.
    fn counts(&self) -> Vec<Counts> {
        let (old, new) = (&self.old.plan, &self.new.plan);
        let mut all = vec![Counts::default(); new.tasks()];
        for (task, Mark { counts, .. }) in self.marks.iter().enumerate() {
            let stage = old.stage_of(task);
            let successor =
                new.named(&old.head(stage).name).map(|(at, own)| (at, &new.stages[own.stage]));
            let tasks = successor.map_or(0..1, |(_, stage)| stage.tasks.clone());
            let is_first = successor.is_some_and(|(at, stage)| stage.operators[0] == at);
            let counts = if is_first {
                *counts
            } else {
                Counts { errors: counts.errors, ..Counts::default() }
            };
            all[tasks.start + (task - stage.tasks.start) % tasks.len()].add(counts);
        }
        all
    }

    /// Takes the state for a new stage out of the old tasks' `stores`.
    fn divide(&self, stage: &Stage, stores: &mut [Store]) -> Division {
        let (old, new) = (&self.old.plan, &self.new.plan);
        let mut division =
            Division { stores: BTreeMap::new(), watermark: i64::MIN, rejected: Vec::new() };
        let Some((at, was)) = new.keeper(stage).and_then(|at| Some((at, new.forebear(at, old)?)))
        else {
            return division;
        };
        let (own, was) = (&new.operators[at], &old.operators[was]);
        let carry = self.new.update.as_ref().map_or(Carry::Keep, |update| update.carry(at));
        let rereads = own.properties.takes == Contents::Rows
            && (own.properties.is_tabular || self.rewind == Rewind::All)
            && self.rereads();
        let is_row = |member: Member| {
            let side = usize::from(member.side);
            rereads
                && side < own.inputs.len()
                && new.input_of(at, side).gives == Contents::Rows
                && (new.input_of(at, side).is_tabular || self.rewind == Rewind::All)
        };
        // The times of a new input may begin before the old watermark.
        let is_new =
            |task: usize| new.channels(task).is_empty() && self.predecessors(task).is_empty();
        let keeps_watermark =
            carry != Carry::Reset && !own.is_table_sink() || !(0..new.tasks()).any(is_new);
        for task in old.stages[was.stage].tasks.clone() {
            let mut store = std::mem::take(&mut stores[task]);
            if store.keys > 0 && own.parallelism != was.parallelism {
                debug!(name: "StateRedivided", keys = store.keys, "dividing state among new tasks");
            }
            if rereads {
                debug!(name: "TableReread", "a source reads its table again");
            }
            division.rejected.extend(carry_over(
                &mut store,
                [was, own],
                carry,
                (self.marks[task].signal.watermark, new.state_bytes_max),
            ));
            if self.rewind == Rewind::All && !own.is_table_sink() {
                store.clear();
            } else if self
                .new
                .update
                .as_ref()
                .is_some_and(|update| update.gives_again.contains(&at))
            {
                give_again(&mut store, own);
            }
            for (pane, entry) in store.all() {
                let store = division.stores.entry(owner_of(own, entry.key())).or_default();
                match Member::split(entry.key()).filter(|&(member, _)| is_row(member)) {
                    // Such a row is deleted, unless what is read again writes it again.
                    Some((member, row)) if own.is_table_sink() => {
                        store.put(pane, &Member { id: Id::STALE, ..member }.entry_key(row), &[])
                    }
                    Some(_) => {}
                    None if rereads && comes_of_rows(entry.key(), is_row) => {}
                    None => store.put(pane, entry.key(), entry.value()),
                }
            }
            if keeps_watermark {
                division.watermark = division.watermark.max(self.marks[task].signal.watermark);
            }
        }
        division
    }
}
