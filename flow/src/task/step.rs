//! A task's steps. They follow from its input and its determinants alone, on a primary, on a standby
//! and in a replay.

use std::ops::Range;

use tailrace_client_machines::{Absence, Step};
use tailrace_wire::Offset;
use tracing::{debug, trace};

use super::runner::{Ending, Runner, chain};
use crate::Trouble;
use crate::batch::Signal;
use crate::chain::{Chain, gap};
use crate::envelope::{Id, LIVE, Role};
use crate::progress::{InputPosition, Progress};

/// What a step costs before it does anything, in a scope's units.
const STEP_UNITS: u64 = 16;

impl Runner {
    #[inline]
    fn next_release(&self) -> Option<usize> {
        let is_awaited =
            |channel| self.next.as_ref().is_some_and(|next| self.awaits(next, channel));
        self.inbox.next_release(&self.output.signal, is_awaited).filter(|_| self.requeue.is_none())
    }

    #[inline]
    pub fn is_starved(&mut self) -> bool {
        self.ending.is_none()
            && self.batch.is_used_up()
            && self.input.as_mut().is_none_or(|input| input.step() == Step::Starved)
            && self.next_release().is_none()
    }

    /// A standby never passes its primary's last commit.
    #[inline]
    pub fn can_step(&mut self, leads: bool) -> bool {
        let (input_position, committed) =
            (self.input_position(), self.output.commit.facts.progress.input_position);
        let has_determinant = self.ending.is_none()
            && self.requeue.is_none()
            && self
                .next_determinant()
                .is_some_and(|determinant| determinant.input_position <= input_position);
        let is_urgent = self.must_catch_up || self.awaits_switch && self.ending.is_some();
        (leads || input_position < committed && self.input.is_some())
            && !(self.is_halted
                || self.wanted.is_some()
                || self.is_paused()
                || self.lacks_snapshot())
            && (has_determinant || self.output.has_room(is_urgent) && !self.is_starved())
    }

    /// Takes steps for about so many units.
    pub fn run(&mut self, leads: bool, units: u64) -> Result<(), Trouble> {
        let mut spent = 0;
        while spent < units && self.can_step(leads) {
            spent += STEP_UNITS;
            if let Some(requeue) = self.requeue.take() {
                self.requeue(requeue)?;
                continue;
            }
            let Some(mut ending) =
                self.ending.map_or_else(|| self.begin(), |ending| Ok(Some(ending)))?
            else {
                break;
            };
            spent += self.scope.reset();
            self.ending = self.give_next_due(&mut ending.signal).then_some(ending);
            if self.ending.is_none() {
                self.end_step(ending);
                if leads && self.share.turns > 1 {
                    self.pass_others();
                }
            }
        }
        assert!(leads || self.output.sealed.is_empty(), "a standby only replays");
        Ok(())
    }

    /// Gives `None` if it has to know another revision first, or to switch.
    #[inline]
    fn begin(&mut self) -> Result<Option<Ending>, Trouble> {
        let (input_position, facts) = (self.input_position(), &self.output.commit.facts);
        // The next checkpoint builds on its primary's.
        if self.is_second && input_position == facts.saved.input_position {
            self.state.store.take_changes(|_, _| {});
        }
        let (input_position, signal) = match self.next_determinant() {
            Some(determinant) if determinant.input_position <= input_position => {
                if self.output.is_replaying() {
                    trace!(name: "DeterminantReplayed", "replaying a determinant");
                }
                (
                    InputPosition {
                        determinants: input_position.determinants + 1,
                        ..input_position
                    },
                    self.output.signal.at_least(determinant.signal),
                )
            }
            None if input_position.determinants < facts.progress.input_position.determinants
                && self.is_second =>
            {
                return Err("it has missed a determinant".into());
            }
            // They have gone with a checkpoint that is lost.
            None if input_position.determinants < facts.progress.input_position.determinants => (
                InputPosition {
                    determinants: facts.progress.input_position.determinants,
                    ..input_position
                },
                Signal { revision: facts.revision.max(self.first_revision), ..self.output.signal },
            ),
            _ => return self.take_input(),
        };
        if !self.knows(signal.revision) {
            return Ok(None);
        }
        self.raise_clock(signal.watermark);
        Ok(Some(Ending { input_position, signal, batch: None }))
    }

    #[inline]
    fn take_input(&mut self) -> Result<Option<Ending>, Trouble> {
        if let Some(channel) = self.next_release() {
            return Ok(self.release(channel));
        }
        let Some((why, until)) = self.absence() else {
            return if self.is_source() { self.take_record() } else { self.take_item() };
        };
        self.input.as_mut().expect("it is not starved").merge.take_skip();
        self.report_absence(why, self.input_position().offset..until)?;
        let input_position = InputPosition { offset: until, item: 0, ..self.input_position() };
        Ok(Some(Ending { input_position, signal: self.output.signal, batch: None }))
    }

    /// Why and up to where its next input is not there, if so.
    #[inline]
    pub fn absence(&mut self) -> Option<(Absence, Offset)> {
        let input = self.input.as_mut().filter(|_| self.batch.is_used_up())?;
        if let Step::Skip(why, _, until) = input.step() { Some((why, until)) } else { None }
    }

    pub fn report_absence(&mut self, why: Absence, offsets: Range<Offset>) -> Result<(), Trouble> {
        debug!(
            flow = self.program.plan.name,
            number = self.number,
            ?why,
            ?offsets,
            "input is absent"
        );
        let report = |reason| gap(&self.head().name, reason, offsets);
        match why {
            Absence::Trimmed if self.is_second => {
                debug!(name: "StandbyOvertaken", "a standby has fallen behind a trim");
                return Err("it has fallen behind its primary's checkpoint".into());
            }
            Absence::Trimmed => {
                let report = report("this input was trimmed, though the flow still needed it");
                self.output.notice(self.wiring.errors, &report);
            }
            // With what it took from an inbox, a gap has also taken the sender's commit.
            Absence::Lost if !self.is_source() => {}
            Absence::Lost => {
                let report = report("the log has a gap, and any input at these offsets is lost");
                self.output.error(self.wiring.errors, &report);
            }
        }
        Ok(())
    }

    /// Gives the next thing that a step has made due: the effect of a change that is now whole, or a
    /// window's results. `signal` is the task's after the step. Returns whether there was anything.
    #[inline]
    fn give_next_due(&mut self, signal: &mut Signal) -> bool {
        let Some(keeper) = self.keeper else { return false };
        let drains = signal.drains > self.output.signal.drains;
        let has_fired = self.due.fire(&mut chain!(self, signal.watermark), keeper, drains);
        if has_fired || self.due.closes_windows() {
            return has_fired;
        }
        if signal.position >= LIVE && std::mem::take(&mut self.state.has_stale_rows) {
            chain!(self, signal.watermark).notify_table(Role::Withdrawal(Id::STALE));
        }
        let halts = || {
            signal.revision > self.output.signal.revision
                && self.next.as_ref().is_some_and(|next| next.restarts())
        };
        // The rows that a table began with are one change, however they came to be there.
        let is_whole = signal.position > self.output.signal.position && signal.position >= LIVE;
        let is_due = !self.state.touched.is_empty() && (is_whole || halts());
        if is_due {
            chain!(self, signal.watermark).finish_change(keeper);
        } else if !self.state.touched.is_empty() {
            // More of the change may be on its way, so a drain ends only after it.
            signal.drains = self.output.signal.drains;
        }
        is_due
    }

    #[inline]
    fn end_step(&mut self, ending: Ending) {
        assert!(ending.signal.watermark >= self.output.signal.watermark, "a watermark went back");
        assert!(ending.signal.position >= self.output.signal.position, "a position went back");
        let revision = std::mem::replace(&mut self.output.signal, ending.signal).revision;
        if revision != ending.signal.revision {
            self.switch();
        }
        if let Some(head) = ending.batch.filter(|_| !self.output.is_replaying()) {
            self.output.commit.seen[head.channel as usize] = head.sent;
        }
        self.output.progress = Progress { input_position: ending.input_position, outputs: 0 };
    }
}
