//! How a task turns to new logic.
//!
//! A head switches at a determinant. Any other member does when each channel from inside its component has
//! shown the marker, which is a signal with the new revision. Until then it holds back what follows
//! a marker.

use std::rc::Rc;

use tailrace_flow_plan::{Method, Plan, Update};
use tailrace_wire::Malformed;
use tracing::debug;

use super::due::Due;
use super::runner::Runner;
use crate::chain::{carry_over, give_again};
use crate::{Program, Revision};

/// Whether a task's first operator has to wait for this update's marker on one of its inputs.
pub(super) fn awaits_marker(plan: &Plan, update: &Update, head: usize, input: usize) -> bool {
    has_markers(plan, update, [plan.operators[head].inputs[input].operator, head])
}

fn has_markers(plan: &Plan, update: &Update, edge: [usize; 2]) -> bool {
    // A table sink has no logic to switch.
    let aligns = !plan.operators[edge[1]].is_table_sink();
    update.method == Method::Restart || aligns && edge.iter().all(|&at| update.is_member(at))
}

impl Runner {
    /// Whether it has that at hand. If not, it takes no step until it has [learnt](Self::learn) it.
    pub(super) fn knows(&mut self, revision: Revision) -> bool {
        let is_known = revision == self.output.signal.revision
            || self.next.as_ref().is_some_and(|program| program.revision == revision);
        self.wanted = (!is_known).then_some(revision);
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
        match program.revision == self.output.signal.revision {
            true => {
                self.install(program);
                self.reindex();
            }
            false => self.next = Some(program),
        }
        Ok(())
    }

    /// Whether a marker of this revision has to come on the channel.
    pub(super) fn awaits(&self, program: &Program, channel: usize) -> bool {
        let (plan, input) = (&self.program.plan, self.inbox.input_of(channel));
        program.update.as_ref().is_some_and(|update| awaits_marker(plan, update, self.head, input))
    }

    /// Whether it has yet to switch to this revision, and waits for no marker.
    pub(super) fn is_head_of(&self, program: &Program) -> bool {
        program.revision > self.output.signal.revision
            && (program.restarts() || program.involves(self.number))
            && !(0..self.inbox.count()).any(|channel| self.awaits(program, channel))
    }

    pub(super) fn is_aligned(&self, revision: Revision) -> bool {
        self.next.as_ref().filter(|next| next.revision == revision).is_some_and(|next| {
            let mut heard = self.inbox.heard().enumerate();
            heard.all(|(channel, heard)| heard.revision >= revision || !self.awaits(next, channel))
        })
    }

    /// Its signal has just turned to the next revision.
    pub(super) fn switch(&mut self) {
        let (old, next) = (self.program.clone(), self.next.take().expect("it has been asked for"));
        assert_eq!(next.revision, self.output.signal.revision, "it switches to what it has learnt");
        debug!(flow = old.plan.name, number = self.number, to = %next.revision, halts = next.restarts(), "switching");
        if self.output.is_replaying() {
            debug!(name: "SwitchReplayed", "replaying a switch");
        }
        self.install(next);
        // Nothing but signals follows the marker of a restart.
        if self.is_halted {
            self.inbox.clear();
        }
        if let Some((at, update)) =
            self.keeper.zip(self.program.update.as_ref()).filter(|_| !self.is_halted)
        {
            let (old, new) = (&old.plan.operators[at], &self.program.plan.operators[at]);
            for error in carry_over(
                &mut self.state.store,
                [old, new],
                update.carry(at),
                (self.output.signal.watermark, self.program.plan.state_bytes_max),
            ) {
                self.output.error(self.wiring.errors, &error);
            }
            if update.gives_again.contains(&at) {
                give_again(&mut self.state.store, new);
            }
            if update.states.iter().any(|&(operator, _)| operator == at) {
                self.reindex();
            }
        }
    }

    /// The plan of a restart is for other tasks, and this one only passes the marker on.
    fn install(&mut self, program: Rc<Program>) {
        self.is_halted = program.restarts() && program.revision != self.first_revision;
        for pipe in &mut self.output.pipes {
            let update = program.update.as_ref();
            pipe.has_markers =
                update.is_some_and(|update| has_markers(&self.program.plan, update, pipe.edge));
        }
        if !self.is_halted {
            self.due = Due::new(&program.plan, program.plan.stage_of(self.number));
            self.program = program;
        }
    }
}
