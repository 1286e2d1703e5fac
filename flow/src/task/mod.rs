//! One task on one worker, as its primary or as its standby.
//!
//! | File     | Job                                                              |
//! |----------|------------------------------------------------------------------|
//! | `runner` | Takes steps, and fires windows                                   |
//! | `intake` | Turns input into records and signals                             |
//! | `follow` | Loads the last checkpoint and commit, and takes the task over    |
//! | `lead`   | Appends output and commits, and keeps near its receivers         |
//! | `holds`  | Writes checkpoints, and lets go of what they have passed         |
//! | `cues`   | Ends a drain, and notices a silent source                        |
//! | `rows`   | Writes to a table                                                |
//!
//! Whatever goes wrong, a task drops all that it has in memory and starts again from the log.

mod cues;
mod feed;
mod follow;
mod holds;
mod intake;
mod lead;
mod rows;
mod runner;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::{Rc, Weak};

use tailrace_wire::flows::Filed;
use tailrace_wire::{Epoch, Monotonic, Offset, TaskId};

use self::follow::Follower;
pub(crate) use self::follow::claim;
use self::lead::Lead;
use self::runner::Runner;
use crate::definition::Definition;
use crate::{Context, Program, Script, Trouble, Tuning};

const RETRY_NS: u64 = 1_000_000_000;

/// What the cluster's state says of a task.
#[derive(Clone, Debug)]
pub(crate) struct Orders {
    pub id: TaskId,
    pub flow: String,
    pub filed: Filed,
    pub number: usize,
    pub cursor: String,
    /// `None` for a standby.
    pub epoch: Option<Epoch>,
    pub run: u64,
    pub drains: u32,
}

/// Those that a worker's tasks have compiled.
pub(crate) type Programs = Rc<RefCell<Vec<(Filed, Weak<Program>)>>>;

enum Phase {
    Resting,
    Opening(Script<(Runner, [Range<Offset>; 2])>),
    Following(Box<(Runner, Follower)>),
    Leading(Box<(Runner, Lead)>),
}

pub(crate) struct Task {
    pub orders: Orders,
    phase: Phase,
    /// What `compute` has run into.
    halt: Option<Trouble>,
    last_trouble: Option<String>,
    /// It starts again no sooner.
    retry_at: Monotonic,
    tuning: Tuning,
}

impl Task {
    pub fn new(orders: Orders, tuning: Tuning) -> Self {
        let (halt, last_trouble, retry_at) = Default::default();
        Self { orders, phase: Phase::Resting, halt, last_trouble, retry_at, tuning }
    }

    /// Returns whether `compute` has anything to do.
    pub fn exchange(
        &mut self,
        programs: &Programs,
        notes: &mut Vec<String>,
        context: &mut Context,
    ) -> bool {
        let result = self.halt.take().map_or_else(|| self.advance(programs, context), Err);
        result.unwrap_or_else(|trouble| {
            let (text, Orders { flow, number, .. }) = (trouble.to_string(), &self.orders);
            if self.last_trouble.as_ref() != Some(&text) {
                notes.push(format!("task {number} of the flow {flow:?} starts again: {text}"));
            }
            self.last_trouble = Some(text).filter(|_| self.orders.epoch.is_some());
            self.close(context);
            context.has_reached(self.retry_at)
        })
    }

    fn advance(&mut self, programs: &Programs, context: &mut Context) -> Result<bool, Trouble> {
        loop {
            self.phase = match &mut self.phase {
                Phase::Resting if !context.has_reached(self.retry_at) => return Ok(false),
                Phase::Resting => {
                    self.retry_at = context.now.plus(RETRY_NS);
                    Phase::Opening(open(&self.orders, programs.clone(), self.tuning))
                }
                Phase::Opening(script) => {
                    let Some((runner, offsets)) = script.poll(context).transpose()? else {
                        return Ok(false);
                    };
                    let follower = Follower::new(&runner, offsets, context);
                    Phase::Following((runner, follower).into())
                }
                Phase::Following(both) => {
                    let (runner, follower) = &mut **both;
                    let Some(title) = follower.exchange(runner, self.orders.epoch, context)? else {
                        runner.input.as_mut().map(|input| input.refill(context)).transpose()?;
                        return Ok(follower.refill(context)? || runner.can_step(false));
                    };
                    follower.close(context);
                    let terms = (&self.orders, self.last_trouble.clone(), self.tuning);
                    let lead = Lead::new(runner, title, follower, terms, context);
                    let Phase::Following(both) = std::mem::replace(&mut self.phase, Phase::Resting)
                    else {
                        unreachable!("it was so just now")
                    };
                    Phase::Leading((both.0, lead).into())
                }
                Phase::Leading(both) => {
                    let (runner, lead) = &mut **both;
                    let failure =
                        runner.input.as_mut().and_then(|input| input.refill(context).err());
                    let trouble = failure
                        .map(|its| format!("it cannot read its input: {}", Trouble::from(its)));
                    lead.exchange(runner, &self.orders, trouble, context)?;
                    return Ok(runner.can_step(true));
                }
            };
        }
    }

    /// Does a slice of work.
    pub fn compute(&mut self) {
        let units = self.tuning.slice_units;
        let result = match &mut self.phase {
            Phase::Following(both) => {
                both.1.load(4 * units).and_then(|()| both.0.run(false, units))
            }
            Phase::Leading(both) => both.0.run(true, units),
            Phase::Resting | Phase::Opening(_) => Ok(()),
        };
        self.halt = result.err();
    }

    pub fn close(&mut self, context: &mut Context) {
        let runner = match std::mem::replace(&mut self.phase, Phase::Resting) {
            Phase::Resting => return,
            Phase::Opening(script) => return script.cancel(context),
            Phase::Following(mut both) => {
                both.1.close(context);
                both.0
            }
            Phase::Leading(mut both) => {
                both.1.close(context);
                both.0
            }
        };
        runner.input.inspect(|input| input.close(context));
    }
}

/// Gives a runner without state, and the offsets of its progress and state streams.
fn open(
    orders: &Orders,
    programs: Programs,
    tuning: Tuning,
) -> Script<(Runner, [Range<Offset>; 2])> {
    let (filed, number) = (orders.filed, orders.number);
    Script::new(async move |log| {
        let definition = Definition::read(log, filed).await?;
        let known =
            programs.borrow().iter().find(|its| its.0 == filed).and_then(|its| its.1.upgrade());
        let program = known.map_or_else(|| definition.compile().map(Rc::new), Ok)?;
        programs.borrow_mut().retain(|its| its.0 != filed && its.1.strong_count() > 0);
        programs.borrow_mut().push((filed, Rc::downgrade(&program)));
        let streams = *program.tasks.get(number).ok_or("its definition has no such task")?;
        let mut runner = Runner::new(program.clone(), number, tuning);
        runner.wiring.find_streams(log, &program, number).await?;
        Ok((runner, [log.tail(streams.progress).await?.1, log.tail(streams.state).await?.1]))
    })
}
