//! Where a head switches.
//!
//! Mostly that is at once. But a task that merges can take its channels both in the log's order and
//! marker by marker only if all markers have one position. So each head before it stops, commits an
//! *offer* of the position that it has reached, and reads on to the highest of all offers.

use tailrace_flow_plan::{Plan, Update};
use tailrace_wire::{Position, StreamId};
use tracing::debug;

use super::runner::Runner;
use super::switch::awaits_marker;
use crate::admin::last_commit;
use crate::batch::Signal;
use crate::progress::Offer;
use crate::{Context, Program, Revision, Script, Trouble};

/// The least and the most between two looks at another head's commits.
const PAUSES_NS: [u64; 2] = [200_000, 50_000_000];

#[derive(Default)]
pub(super) struct Agreement {
    asking: Option<Script<Position>>,
}

/// The tasks that have to switch to `next` at one position.
fn parties(plan: &Plan, next: &Program, update: &Update) -> Vec<usize> {
    let is_member = |task: usize| {
        plan.channels(task).iter().any(|channel| {
            awaits_marker(plan, update, plan.stage_of(task).operators[0], channel.input)
        })
    };
    let all = 0..plan.tasks();
    if !all.clone().any(|task| plan.merges(task) && is_member(task)) {
        return Vec::new();
    }
    let is_party = |&task: &usize| {
        let head = plan.head(plan.stage_of(task));
        (next.restarts() || next.involves(task))
            && !is_member(task)
            && head.properties.needs_positions
            && !head.is_table_sink()
    };
    all.filter(is_party).collect()
}

fn highest_offer(commits: Vec<StreamId>, revision: Revision) -> Script<Position> {
    Script::new(async move |log| {
        let mut highest = Position(0);
        for stream in commits {
            let mut pause_ns = PAUSES_NS[0];
            loop {
                let facts = last_commit(log, stream).await?.facts;
                if facts.offer.revision == revision {
                    highest = highest.max(facts.offer.position);
                }
                if facts.offer.revision.max(facts.revision) >= revision {
                    break;
                }
                log.pause(pause_ns).await;
                pause_ns = (2 * pause_ns).min(PAUSES_NS[1]);
            }
        }
        Ok(highest)
    })
}

impl Agreement {
    pub fn exchange(
        &mut self,
        runner: &mut Runner,
        latest: &Program,
        context: &mut Context,
    ) -> Result<(), Trouble> {
        let is_head = !runner.is_halted && runner.is_head_of(latest);
        // A successor could not tell what it has been left to skip.
        runner.must_catch_up = is_head
            && latest.restarts()
            && runner.source.skips.iter().any(|&stop| stop > runner.read_until());
        runner.awaits_switch = is_head && !runner.must_catch_up;
        let Some(update) =
            latest.update.as_ref().filter(|_| runner.awaits_switch && runner.is_at_rest())
        else {
            return Ok(());
        };
        if self.asking.is_none() && runner.switch_at.is_none() {
            let parties = parties(&runner.program.plan, latest, update);
            if parties.len() > 1 && parties.contains(&runner.number) {
                runner.offer(latest.revision);
                let commits = parties.iter().map(|&task| runner.program.tasks[task].progress);
                self.asking = Some(highest_offer(commits.collect(), latest.revision));
            } else {
                runner.switch_at = Some(Position(0));
            }
        }
        if let Some(position) = Script::poll_slot(&mut self.asking, context).transpose()? {
            debug!(name: "SwitchAgreed", flow = latest.plan.name, number = runner.number, %position, "the heads have agreed where to switch");
            runner.switch_at = Some(position);
        }
        if let Some(position) = runner.switch_at.filter(|_| runner.is_ready_to_switch()) {
            (runner.switch_at, runner.has_stopped_for_switch) = (None, false);
            runner.add_determinant(Signal {
                revision: latest.revision,
                position,
                ..Signal::default()
            });
        }
        Ok(())
    }

    pub fn close(&mut self, context: &mut Context) {
        self.asking.take().into_iter().for_each(|script| script.cancel(context));
    }
}

impl Runner {
    /// One that a predecessor has committed stands.
    fn offer(&mut self, revision: Revision) {
        if self.output.commit.facts.offer.revision < revision {
            let position = self.output.signal.position.min(self.after_last_record);
            debug!(flow = self.program.plan.name, number = self.number, %revision, %position, "offering to switch");
            self.output.commit.facts.offer = Offer { revision, position };
            self.output.needs_commit = true;
        }
    }

    fn is_ready_to_switch(&self) -> bool {
        self.has_stopped_for_switch
            || self.switch_at.is_some_and(|position| position <= self.output.signal.position)
    }

    /// Whether it takes no more input until it knows where to switch, or has the determinant for that.
    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        (self.awaits_switch
            || self.output.commit.facts.offer.revision > self.output.signal.revision)
            && self.is_at_rest()
            && (self.switch_at.is_none() || self.is_ready_to_switch())
    }

    /// Whether a record with this position is for the next revision.
    #[inline]
    pub(super) fn stops_at(&mut self, position: Position) -> bool {
        self.has_stopped_for_switch = self.switch_at.is_some_and(|at| position >= at);
        self.has_stopped_for_switch
    }
}
