//! What a primary decides by itself: where a head switches, where a source's drain ends, and that a
//! source is silent.
//!
//! The last two need the input's tail. A reader that gets nothing may only be cut off from the shards.

use tailrace_flow_plan::Logic;
use tailrace_wire::probe::{Rare, reached};
use tailrace_wire::{Monotonic, Offset};

use super::Orders;
use super::runner::Runner;
use crate::{Context, Program, Script};

pub(super) struct Cues {
    /// For the tail, with the drain that was wanted before it asked.
    asking: Option<Script<(u32, Offset)>>,
    drain: Option<(u32, Offset)>,
    /// Where it has been since when.
    resting: (Offset, Monotonic),
}

impl Cues {
    pub fn new(now: Monotonic) -> Self {
        Self { asking: None, drain: None, resting: (Offset::MAX, now) }
    }

    pub fn exchange(
        &mut self,
        runner: &mut Runner,
        orders: &Orders,
        latest: &Program,
        context: &mut Context,
    ) {
        runner.awaits_cue = !runner.is_halted && runner.is_head_of(latest);
        if runner.awaits_cue && runner.is_at_rest() {
            runner.add_cue(runner.output.signal.drains, latest.edition);
        }
        if runner.is_halted {
            return;
        }
        let Logic::Source(source) = &runner.head().logic else { return };
        let (offset, signal) = (runner.spot().offset, runner.output.signal);
        if self.resting.0 != offset {
            self.resting = (offset, context.now);
        }
        let idle_at = source.idle.map(|idle| self.resting.1.plus(idle.as_nanos() as u64));
        let is_silent =
            signal.is_idle == 0 && idle_at.is_some_and(|time| context.has_reached(time));
        let is_drain_new =
            orders.flow.drains > self.drain.map_or(signal.drains, |(drains, _)| drains);
        if self.asking.is_none() && (is_silent || is_drain_new) {
            let (input, drains) = (runner.program.tasks[runner.number].input, orders.flow.drains);
            self.asking = Some(Script::new(async move |log| {
                // An input that is gone has nothing more to give.
                Ok((drains, log.tail(input).await.map_or(Offset(0), |(_, offsets)| offsets.end)))
            }));
        }
        if let Some(Ok((drains, tail))) = Script::poll_slot(&mut self.asking, context) {
            self.drain = self.drain.filter(|its| its.0 >= drains).or(Some((drains, tail)));
            if is_silent && offset >= tail && runner.is_at_rest() {
                reached(Rare::SourceIdle);
                runner.output.signal.is_idle = 1;
            } else if is_silent {
                self.resting.1 = context.now;
            }
        }
        if let Some((drains, tail)) = self.drain
            && drains > signal.drains
            && offset >= tail
            && runner.is_at_rest()
        {
            runner.add_cue(drains, signal.edition);
        }
    }

    pub fn close(&mut self, context: &mut Context) {
        self.asking.take().into_iter().for_each(|script| script.cancel(context));
    }
}
