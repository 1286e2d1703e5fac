//! How a task turns to new logic.
//!
//! A head switches at a cue. Any other member does when each channel from inside its component has
//! shown the marker, which is a signal with the new edition. Until then it holds back what follows
//! a marker, and gives that to the new logic in the same step as the switch.

use std::rc::Rc;

use tailrace_flow_plan::{Logic, Method, Sink};
use tailrace_wire::probe::{Bug, Rare, has_bug, reached_if};
use tailrace_wire::{Edition, Malformed};

use super::runner::Runner;
use crate::Program;
use crate::chain::carry_over;

impl Runner {
    /// Whether it has that at hand. If not, it takes no step until it has [learnt](Self::learn) it.
    pub(super) fn knows(&mut self, edition: Edition) -> bool {
        let is_known = edition == self.output.signal.edition
            || self.next.as_ref().is_some_and(|its| its.edition == edition);
        self.wanted = (!is_known).then_some(edition);
        is_known
    }

    pub(super) fn learn(&mut self, program: Rc<Program>) -> Result<(), Malformed> {
        self.wanted = None;
        // Only a restart may have another layout.
        let is_alike = program.restarts()
            || program.plan.reshaping(&self.program.plan).is_none()
                && program.plan.order() == self.program.plan.order();
        if !is_alike {
            return Err(Malformed("a definition that does not fit its flow"));
        }
        match program.edition == self.output.signal.edition {
            true => self.install(program),
            false => self.next = Some(program),
        }
        Ok(())
    }

    /// For each of its channels, whether a marker of this edition has to come on it.
    fn awaits(&self, program: &Program) -> impl Iterator<Item = bool> {
        // A table sink has no logic to switch, and rows that it held back would share a request id.
        let aligns =
            !matches!(self.head().logic, Logic::Sink(Sink::Table(_))) && !has_bug(Bug::NoMarkers);
        let update = program.update.as_ref().filter(|_| program.restarts() || aligns);
        self.channels.iter().map(move |channel| {
            let ends = [self.head().inputs[channel.input].operator, self.head];
            update.is_some_and(|its| {
                its.method == Method::Restart || ends.iter().all(|&at| its.is_member(at))
            })
        })
    }

    /// Whether it has yet to switch to this edition, and waits for no marker.
    pub(super) fn is_head_of(&self, program: &Program) -> bool {
        let restarts = program.restarts();
        // A successor could not tell what it has been left to skip.
        let is_free = !restarts || self.skips.iter().all(|&stop| stop <= self.spot().offset);
        program.edition > self.output.signal.edition
            && (restarts || program.involves(self.number))
            && is_free
            && !self.awaits(program).any(|is_awaited| is_awaited)
    }

    pub(super) fn is_aligned(&self, edition: Edition) -> bool {
        self.next.as_ref().filter(|next| next.edition == edition).is_some_and(|next| {
            self.awaits(next)
                .zip(&self.heard)
                .all(|(is_awaited, heard)| !is_awaited || heard.edition >= next.edition)
        })
    }

    /// Its signal has just turned to the next edition.
    pub(super) fn switch(&mut self) {
        let (old, next) = (self.program.clone(), self.next.take().expect("it has been asked for"));
        reached_if(self.output.is_replaying(), Rare::SwitchReplayed);
        self.install(next);
        // Nothing but signals follows the marker of a restart.
        if self.is_halted {
            self.held.clear();
        }
        if let Some((at, update)) =
            self.keeper.zip(self.program.update.as_ref()).filter(|_| !self.is_halted)
        {
            let (old, new) = (&old.plan.operators[at].logic, &self.program.plan.operators[at]);
            for error in carry_over(
                &mut self.store,
                old,
                new,
                update.carry(at),
                self.program.plan.state_bytes_max,
            ) {
                self.output.error(self.wiring.errors, &error);
            }
        }
    }

    /// The plan of a restart is for other tasks, and this one only passes the marker on.
    fn install(&mut self, program: Rc<Program>) {
        self.is_halted = program.restarts() && program.edition != self.birth;
        let update =
            program.update.as_ref().filter(|_| program.restarts() || !has_bug(Bug::NoMarkers));
        for pipe in &mut self.output.pipes {
            pipe.has_markers = update
                .is_some_and(|its| self.is_halted || pipe.edge.iter().all(|&at| its.is_member(at)));
        }
        if !self.is_halted {
            self.program = program;
        }
    }
}
