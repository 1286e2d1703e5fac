//! What the primary of a source's task decides by itself: where a drain ends, that the source is idle,
//! and how far it has got while nothing comes.
//!
//! All of that needs the input's tail. A reader that gets nothing may only be cut off from the shards.

use std::collections::VecDeque;

use tailrace_flow_plan::{Logic, Origin, Source};
use tailrace_wire::{Monotonic, Offset, Position};
use tracing::{debug, trace};

use super::runner::Runner;
use super::siblings::Siblings;
use super::stream_clocks::{EMPTY_WAIT_MS, Silence};
use super::ticks::{LogClock, review};
use crate::batch::Signal;
use crate::progress::Demand;
use crate::{Context, Script, Trouble};

/// How long a task rests before it looks at its siblings' records.
const REVIEW_AFTER_NS: u64 = 50_000_000;
const FOLLOW_EVERY_NS: u64 = 1_000_000_000;

/// Once the task has read up to `end`, its signal may say this.
#[derive(Clone, Copy)]
struct Tail {
    end: Offset,
    signal: Signal,
    /// Where it was when it asked, if it was silent then.
    silent_at: Option<Offset>,
    /// Whether its watermark holds only if nothing has come since.
    is_advancing: bool,
}

pub(super) struct Decisions {
    asking: Option<Script<Tail>>,
    tails: VecDeque<Tail>,
    /// The last drain for which it has asked.
    drains: u32,
    /// Where it has been since when.
    resting: (Offset, Monotonic),
    pub log_clock: LogClock,
    reviewing: Option<Script<i64>>,
    reviewed_until: Offset,
    reviewed_watermark: i64,
    /// Of a prefix: where it has last looked at its streams' clocks, and when it next follows them unasked.
    followed_at: Option<(Offset, Silence)>,
    follows_at: Monotonic,
    siblings: Option<Siblings>,
}

impl Decisions {
    pub fn new(now: Monotonic) -> Self {
        let (asking, tails, drains, log_clock, reviewing, reviewed_until) = Default::default();
        Self {
            asking,
            tails,
            drains,
            resting: (Offset::MAX, now),
            log_clock,
            reviewing,
            reviewed_until,
            reviewed_watermark: i64::MIN,
            followed_at: None,
            follows_at: now,
            siblings: None,
        }
    }

    /// `drains` is how many the flow has been asked for.
    pub fn exchange(
        &mut self,
        runner: &mut Runner,
        drains: u32,
        context: &mut Context,
    ) -> Result<(), Trouble> {
        let program = runner.program.clone();
        let Logic::Source(source) = &program.plan.operators[runner.head].logic else {
            return Ok(());
        };
        if runner.is_halted {
            return Ok(());
        }
        if self.resting.0 != runner.input_position().offset {
            self.resting = (runner.input_position().offset, context.now);
        }
        if source.timing.idle.is_none() && runner.is_at_rest() {
            runner.set_idle(false);
        }
        self.take_tails(runner, source, context);
        let demand = runner.demand();
        let followed = self.follow_siblings(runner, source, demand, context)?;
        if self.asking.is_none() {
            self.ask(runner, source, (demand, drains, followed), context);
            self.take_tails(runner, source, context);
        }
        match source.timing.time {
            Some(_) if runner.selection().is_some() => {
                self.follow_streams(runner, source, demand, context)
            }
            Some(_) if runner.share.turns > 1 => self.review(runner, demand, context),
            // A restart may have made it of several tasks, with the least of their watermarks.
            Some(_) if matches!(source.origin, Origin::Stream(_)) => self.review(
                runner,
                if self.reviewed_until == Offset(0) { demand } else { Demand::NONE },
                context,
            ),
            _ => {}
        }
        Ok(())
    }

    /// A prefix takes its streams' watermark at once if a window waits for that, and otherwise now and then.
    fn follow_streams(
        &mut self,
        runner: &mut Runner,
        source: &Source,
        demand: Demand,
        context: &mut Context,
    ) {
        let Some(selection) = runner.selection().filter(|_| runner.is_at_rest()) else { return };
        let (signal, (offset, since)) = (runner.output.signal, self.resting);
        let silence = match signal.idle {
            1.. => Silence::Idle,
            0 if context.has_reached(since.plus(EMPTY_WAIT_MS as u64 * 1_000_000)) => {
                Silence::PastEmptyWait
            }
            0 => Silence::Short,
        };
        if self.followed_at.replace((offset, silence)) != Some((offset, silence)) {
            self.reviewed_watermark = selection.clocks.watermark(&source.timing, silence);
        }
        let watermark = self.reviewed_watermark;
        if watermark > signal.watermark
            && (watermark >= demand.watermark || context.has_reached(self.follows_at))
        {
            self.follows_at = context.now.plus(FOLLOW_EVERY_NS);
            runner.add_determinant(Signal { watermark, ..Signal::default() });
        }
    }

    /// The watermark that an idle tablet may take from the others.
    fn follow_siblings(
        &mut self,
        runner: &Runner,
        source: &Source,
        demand: Demand,
        context: &mut Context,
    ) -> Result<Option<i64>, Trouble> {
        let has_own_times = !source.gives_rows && source.timing.time.is_some();
        let (Origin::Table(_), Some(idle), true) =
            (&source.origin, source.timing.idle, has_own_times)
        else {
            self.siblings.take().inspect(|siblings| siblings.close(context));
            return Ok(None);
        };
        let siblings = self.siblings.get_or_insert_with(|| Siblings::open(runner, context));
        let watermark = siblings.poll_watermark(idle, demand.watermark, context)?;
        Ok(watermark.filter(|_| runner.output.signal.idle != 0))
    }

    fn ask(
        &mut self,
        runner: &mut Runner,
        source: &Source,
        (demand, drains, followed): (Demand, u32, Option<i64>),
        context: &mut Context,
    ) {
        let (signal, is_free) = (runner.output.signal, self.tails.is_empty());
        let has_clock = is_free && !source.gives_rows;
        let idle_at = source.timing.idle.map(|idle| self.resting.1.plus(idle.as_nanos() as u64));
        let is_silent =
            has_clock && signal.idle == 0 && idle_at.is_some_and(|time| context.has_reached(time));
        let clock = runner.source.clock(signal.watermark, runner.share);
        let wanted = if has_clock { demand.watermark } else { i64::MAX };
        let tick = self.log_clock.poll_watermark(&source.timing, (clock, signal.idle != 0), wanted);
        if tick.is_err_and(|due| due.is_some_and(|due| context.has_reached(due))) {
            self.log_clock.wants_reading = true;
        }
        let tick = tick.ok().max(followed.filter(|_| is_free));
        let is_wanted = is_free && demand.position > Position(0) && runner.is_starved();
        if !(is_silent || tick.is_some() || is_wanted || drains > self.drains.max(signal.drains)) {
            return;
        }
        self.drains = drains;
        let is_advancing = tick.is_some() && source.timing.time.is_some();
        let silent_at = (is_silent || is_advancing).then_some(runner.input_position().offset);
        let (streams, watermark) = (runner.program.tasks[runner.number], tick.unwrap_or(i64::MIN));
        self.asking = Some(Script::new(async move |log| {
            let (position, end) = match log.tail(streams.input).await {
                Ok((position, offsets)) => (position, offsets.end),
                // An input that is gone has nothing more to give.
                Err(_) => (
                    log.tail(streams.progress).await.map_or(Position(0), |(position, _)| position),
                    Offset(0),
                ),
            };
            Ok(Tail {
                end,
                signal: Signal { watermark, position, drains, ..Signal::default() },
                silent_at,
                is_advancing,
            })
        }));
    }

    fn take_tails(&mut self, runner: &mut Runner, source: &Source, context: &mut Context) {
        self.tails.extend(Script::poll_slot(&mut self.asking, context).and_then(Result::ok));
        let (offset, own) = (runner.input_position().offset, runner.output.signal);
        while let Some(Tail { mut signal, silent_at, is_advancing, .. }) =
            self.tails.pop_front_if(|tail| tail.end <= runner.read_until() && runner.is_at_rest())
        {
            if is_advancing && silent_at != Some(offset) {
                signal.watermark = i64::MIN;
            }
            if silent_at == Some(offset) && own.idle == 0 {
                debug!(name: "SourceIdle", flow = runner.program.plan.name, number = runner.number, %offset, "a source is idle");
                runner.set_idle(true);
            }
            if signal.watermark > own.watermark {
                trace!(name: "ClockTicked", "the log's clock moves a watermark");
            }
            // A replay needs a determinant only for what may change its output. The log's clock
            // makes no record late.
            let signal = Signal { position: runner.source.position_of(signal.position), ..signal };
            let first_window = runner.due.first_window(&runner.state.store);
            let closes = first_window.is_some_and(|end| end <= signal.watermark);
            if signal.drains > own.drains
                || signal.watermark > own.watermark && (closes || source.timing.time.is_some())
                || !runner.state.touched.is_empty()
            {
                runner.add_determinant(signal);
            } else {
                runner.output.signal = runner.output.signal.at_least(signal);
            }
        }
    }

    fn review(&mut self, runner: &mut Runner, demand: Demand, context: &mut Context) {
        let offset = runner.input_position().offset;
        if self.reviewing.is_none()
            && demand.watermark != i64::MAX
            && offset > self.reviewed_until
            && (runner.source.held_time.is_some()
                || context.has_reached(self.resting.1.plus(REVIEW_AFTER_NS)))
        {
            // The last that it has seen may still have to be borne out.
            self.reviewing = Some(review(runner, Offset(self.reviewed_until.0.saturating_sub(1))));
            self.reviewed_until = offset;
        }
        match Script::poll_slot(&mut self.reviewing, context) {
            Some(Ok(watermark)) => {
                // An earlier review's may not have been taken yet.
                self.reviewed_watermark = self.reviewed_watermark.max(watermark);
                // More may have come meanwhile.
                context.due = context.now;
            }
            Some(Err(_)) => self.reviewed_until = Offset(0),
            None => {}
        }
        if self.reviewed_watermark > runner.output.signal.watermark && runner.is_at_rest() {
            runner.add_determinant(Signal {
                watermark: self.reviewed_watermark,
                ..Signal::default()
            });
        }
    }

    pub fn close(&mut self, context: &mut Context) {
        self.asking.take().into_iter().for_each(|script| script.cancel(context));
        self.siblings.take().inspect(|siblings| siblings.close(context));
        self.reviewing.take().into_iter().for_each(|script| script.cancel(context));
    }
}
