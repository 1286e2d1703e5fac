//! One task on one worker, as its primary or as its standby.
//!
//! | File          | Job                                                            |
//! |---------------|----------------------------------------------------------------|
//! | `runner`      | Keeps what a task has between two steps                        |
//! | `step`        | Takes steps                                                    |
//! | `source`      | Begins a step with a record of a stream or a change of a table |
//! | `snapshot`    | Finds the rows that a table had at the source's start          |
//! | `event_clock` | Moves a source's watermark by its records                      |
//! | `batches`     | Begins a step with an item from another task                   |
//! | `open_batch`  | Reads a batch item by item                                     |
//! | `inbox`       | Holds items back, and combines the channels' signals           |
//! | `due`         | Gives the windows that a step has made due                     |
//! | `follow`      | Loads the last checkpoint and commit, and takes the task over  |
//! | `lead`        | Appends output and commits, and keeps near its receivers       |
//! | `holds`       | Writes checkpoints, and lets go of what they have passed       |
//! | `decisions`   | Ends a source's drain, and reports its progress in silence     |
//! | `ticks`       | Moves a source's watermark in silence                          |
//! | `siblings`    | Lets a silent tablet follow the others' watermark              |
//! | `agreement`   | Places a head's switch                                         |
//! | `switch`      | Turns to new logic                                             |
//! | `rows`        | Writes to a table                                              |
//! | `rehearsal`   | Runs a flow's tasks on streams in memory, for `flow test`      |
//! | `footprint`   | Keeps its state within the node's memory budget                |
//!
//! Whatever goes wrong, a task drops all that it has in memory and starts again from the log.

mod agreement;
mod batches;
mod decisions;
mod due;
mod event_clock;
mod feed;
mod follow;
mod footprint;
mod holds;
mod inbox;
mod lead;
mod open_batch;
mod outcomes;
mod rehearsal;
mod rows;
mod runner;
mod selection;
mod siblings;
mod snapshot;
mod source;
mod step;
mod stream_clocks;
mod switch;
mod ticks;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use tailrace_flow_plan::{Logic, Origin, Source};
use tailrace_tables_session::{Tables, refusal};
use tailrace_wire::memory::Charge;
use tailrace_wire::{Epoch, Monotonic, Offset};
use tracing::debug;

use self::follow::Follower;
use self::footprint::Footprint;
use self::lead::Lead;
pub use self::rehearsal::{Given, Keyed, rehearse};
use self::runner::Runner;
use self::snapshot::Snapshot;
use crate::definition::Programs;
use crate::envelope::LIVE;
use crate::schema::Flow;
use crate::succession::hand_over;
use crate::{Context, Program, Script, TaskId, Trouble, Tuning};

const RETRY_NS: u64 = 1_000_000_000;

/// What the cluster's state says of a task.
#[derive(Clone, Debug)]
pub(crate) struct Orders {
    pub id: TaskId,
    pub flow: Arc<Flow>,
    pub number: usize,
    /// `None` for a standby.
    pub epoch: Option<Epoch>,
}

/// A runner without state, the flow's latest program, and the offsets of its progress and state streams.
type Opened = (Runner, Rc<Program>, [Range<Offset>; 2]);

enum Phase {
    Resting,
    Opening(Script<Opened>),
    Following(Box<Runner>, Box<Follower>),
    Leading(Box<Runner>, Box<Lead>),
}

pub(crate) struct Task {
    pub orders: Orders,
    phase: Phase,
    /// The last that it has heard of, once it has opened.
    latest: Option<Rc<Program>>,
    fetching: Option<Script<Rc<Program>>>,
    handing_over: Option<Script<()>>,
    reading_snapshot: Option<Script<Snapshot>>,
    /// What `compute` has run into.
    halt: Option<Trouble>,
    last_trouble: Option<String>,
    /// It starts again no sooner.
    retry_at: Monotonic,
    footprint: Footprint,
    tuning: Tuning,
}

impl Task {
    pub fn new(orders: Orders, tuning: Tuning, charge: Charge) -> Self {
        let (latest, fetching, handing_over, halt, last_trouble, retry_at) = Default::default();
        Self {
            orders,
            phase: Phase::Resting,
            latest,
            fetching,
            handing_over,
            reading_snapshot: None,
            halt,
            last_trouble,
            retry_at,
            footprint: Footprint::new(charge),
            tuning,
        }
    }

    /// Returns whether `compute` has anything to do.
    pub fn exchange(
        &mut self,
        programs: &Programs,
        notes: &mut Vec<String>,
        context: &mut Context,
    ) -> bool {
        self.weigh();
        if self.footprint.is_over() && matches!(self.phase, Phase::Following(..)) {
            debug!(task = %self.orders.id, "a task does not fit the memory, and drops what it has loaded");
            self.close(context);
            self.footprint.give_up();
        }
        let result = self.halt.take().map_or_else(|| self.advance(programs, context), Err);
        result.unwrap_or_else(|trouble| {
            let (text, Orders { flow, number, .. }) = (trouble.to_string(), &self.orders);
            debug!(task = %self.orders.id, trouble = text, "a task starts again");
            if self.last_trouble.as_ref() != Some(&text) {
                notes.push(format!(
                    "task {number} of the flow {:?} starts again: {text}",
                    flow.name
                ));
            }
            self.last_trouble = Some(text).filter(|_| self.orders.epoch.is_some());
            self.close(context);
            context.has_reached(self.retry_at)
        })
    }

    fn weigh(&mut self) {
        self.footprint.set(match &self.phase {
            Phase::Following(runner, follower) => {
                runner.state.store.bytes + follower.loaded_bytes()
            }
            Phase::Leading(runner, _) => runner.state.store.bytes,
            Phase::Resting | Phase::Opening(_) => 0,
        });
    }

    fn advance(&mut self, programs: &Programs, context: &mut Context) -> Result<bool, Trouble> {
        loop {
            self.fetch(programs, context)?;
            self.phase = match &mut self.phase {
                Phase::Resting
                    if self.footprint.must_wait(context) || !context.has_reached(self.retry_at) =>
                {
                    return Ok(false);
                }
                Phase::Resting => {
                    self.retry_at = context.now.plus(RETRY_NS);
                    Phase::Opening(open(&self.orders, programs.clone(), self.tuning))
                }
                Phase::Opening(script) => {
                    let Some((runner, latest, offsets)) = script.poll(context).transpose()? else {
                        return Ok(false);
                    };
                    self.latest = Some(latest);
                    debug!(task = %self.orders.id, ?offsets, "loading a task's commits and checkpoints");
                    let follower = Follower::new(&runner, offsets, context);
                    Phase::Following(runner.into(), follower.into())
                }
                Phase::Following(runner, follower) => {
                    let Some(ownership) = follower.exchange(runner, self.orders.epoch, context)?
                    else {
                        runner.input.as_mut().map(|input| input.refill(context)).transpose()?;
                        read_snapshot(&mut self.reading_snapshot, runner, context)?;
                        // Its checkpoint may have named a program.
                        let is_new = runner.wanted.is_some() && self.fetching.is_none();
                        return Ok(follower.refill(context)? || runner.can_step(false) || is_new);
                    };
                    follower.close(context);
                    let terms = (&self.orders, self.last_trouble.clone(), self.tuning);
                    let lead = Lead::new(runner, ownership, follower, terms, context);
                    let Phase::Following(runner, _) =
                        std::mem::replace(&mut self.phase, Phase::Resting)
                    else {
                        unreachable!("it was so just now")
                    };
                    Phase::Leading(runner, lead.into())
                }
                Phase::Leading(runner, lead) => {
                    let (latest, trouble) =
                        (self.latest.as_ref().expect("it has opened"), refill(runner, context));
                    let must_wait = self.footprint.must_wait(context);
                    let trouble =
                        trouble.or_else(|| must_wait.then(|| refusal::OUT_OF_MEMORY.to_string()));
                    read_snapshot(&mut self.reading_snapshot, runner, context)?;
                    lead.exchange(runner, (&self.orders, latest), trouble, context)?;
                    if let Some(epoch) =
                        self.orders.epoch.filter(|_| runner.is_halted && runner.number == 0)
                    {
                        let (flow, programs, revision, tuning) = (
                            self.orders.flow.clone(),
                            programs.clone(),
                            runner.output.signal.revision,
                            self.tuning,
                        );
                        let free_bytes = self.footprint.free_bytes();

                        self.handing_over.get_or_insert_with(|| {
debug!(flow = flow.name, %revision, "handing the state to a restart's tasks");
                            Script::new(async move |log| {
                                let new = programs.fetch(log, &flow, revision).await?;
                                let old = programs
                                    .fetch(log, &flow, new.previous.ok_or("a restart of nothing")?)
                                    .await?;
                                hand_over(log, (&flow, epoch), [old, new], tuning, free_bytes)
                                    .await?;
                                // The next state ends this task.
                                log.until(|_| None).await
                            })
                        });
                        Script::poll_slot(&mut self.handing_over, context).transpose()?;
                    }
                    return Ok(!must_wait && runner.can_step(true));
                }
            };
        }
    }

    /// Gets the program that its runner has to know, and the flow's latest.
    fn fetch(&mut self, programs: &Programs, context: &mut Context) -> Result<(), Trouble> {
        let (runner, latest) = match (&mut self.phase, &mut self.latest) {
            (Phase::Following(runner, _) | Phase::Leading(runner, _), Some(latest)) => {
                (runner, latest)
            }
            _ => return Ok(()),
        };
        let flow = &self.orders.flow;
        while let Some(revision) =
            runner.wanted.or((latest.revision < flow.revision).then_some(flow.revision))
        {
            self.fetching.get_or_insert_with(|| {
                let (programs, flow) = (programs.clone(), flow.clone());
                Script::new(async move |log| programs.fetch(log, &flow, revision).await)
            });
            let Some(program) = Script::poll_slot(&mut self.fetching, context).transpose()? else {
                break;
            };
            if program.revision == flow.revision {
                *latest = program.clone();
            }
            if runner.wanted == Some(program.revision) {
                runner.learn(program)?;
            }
        }
        Ok(())
    }

    /// Does a slice of work.
    pub fn compute(&mut self) {
        let units = self.tuning.slice_units;
        let result = match &mut self.phase {
            _ if self.footprint.is_over() => return,
            Phase::Following(runner, follower) => {
                follower.load(4 * units).and_then(|()| runner.run(false, units))
            }
            Phase::Leading(runner, _) => runner.run(true, units),
            Phase::Resting | Phase::Opening(_) => Ok(()),
        };
        self.halt = result.err();
    }

    pub fn close(&mut self, context: &mut Context) {
        self.fetching.take().into_iter().for_each(|script| script.cancel(context));
        self.handing_over.take().into_iter().for_each(|script| script.cancel(context));
        self.reading_snapshot.take().into_iter().for_each(|script| script.cancel(context));
        let runner = match std::mem::replace(&mut self.phase, Phase::Resting) {
            Phase::Resting => return,
            Phase::Opening(script) => return script.cancel(context),
            Phase::Following(runner, mut follower) => {
                follower.close(context);
                runner
            }
            Phase::Leading(runner, mut lead) => {
                lead.close(context);
                runner
            }
        };
        runner.input.inspect(|input| input.close(context));
    }
}

fn read_snapshot(
    reading: &mut Option<Script<Snapshot>>,
    runner: &mut Runner,
    context: &mut Context,
) -> Result<(), Trouble> {
    if runner.lacks_snapshot() {
        let (input, from) =
            (runner.program.tasks[runner.number].input, runner.input_position().offset);
        reading.get_or_insert_with(|| Snapshot::read(input, from, &runner.source));
    }
    if let Some(snapshot) = Script::poll_slot(reading, context).transpose()? {
        runner.snapshot = Some(snapshot);
    }
    runner.snapshot.take_if(|_| runner.output.signal.position >= LIVE);
    Ok(())
}

/// Feeds a primary's input, and says what is wrong with that.
fn refill(runner: &mut Runner, context: &mut Context) -> Option<String> {
    if let Err(failure) = runner.input.as_mut()?.refill(context) {
        return Some(format!("it cannot read its input: {}", Trouble::from(failure)));
    }
    let Logic::Source(Source { origin: Origin::Table(name), .. }) = &runner.head().logic else {
        return None;
    };
    let (input, tables) =
        (runner.program.tasks[runner.number].input, Tables::of(context.session.cluster()));
    let tablet = tables.named(name).and_then(|table| table.tablets.get(runner.place_in_stage));
    let is_there = tablet.is_some_and(|other| other.stream.is_none_or(|stream| stream == input));
    (!is_there).then(|| format!("its table {name:?} has been dropped. Make it again and reset the flow, or delete the flow"))
}

fn open(
    Orders { flow, number, .. }: &Orders,
    programs: Programs,
    tuning: Tuning,
) -> Script<Opened> {
    let (flow, number) = (flow.clone(), *number);
    Script::new(async move |log| {
        let (first, latest) = (
            programs.fetch(log, &flow, flow.first_revision).await?,
            programs.fetch(log, &flow, flow.revision).await?,
        );
        let streams = *first.tasks.get(number).ok_or("its definition has no such task")?;
        let mut runner =
            Runner::new(first.clone(), number, |task| flow.cursor(flow.generation, task), tuning);
        runner.wiring.find_streams(log, &first, number).await?;
        Ok((
            runner,
            latest,
            [log.tail(streams.progress).await?.1, log.tail(streams.state).await?.1],
        ))
    })
}
