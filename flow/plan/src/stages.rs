//! Which operators share a task, and which tasks feed which.
//!
//! Running flows are laid out by these rules, so a change to them needs a new version of the stored
//! definition.

use std::ops::Range;

use crate::limits::{FLOW_TASKS_MAX, PARALLELISM_MAX};
use crate::{Aggregate, Logic, Mistake, Operator, Plan, Top};

/// A tree of operators. Only the first has inputs from outside, and one at most has state.
pub struct Stage {
    pub operators: Vec<usize>,
    pub tasks: Range<usize>,
}

/// One task's way into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    pub from: usize,
    /// Of the receiver's first operator.
    pub input: usize,
}

impl Plan {
    pub(crate) fn make_stages(&mut self) -> Result<(), Mistake> {
        for at in 0..self.operators.len() {
            self.operators[at].parallelism = self.parallelism(&self.operators[at])?;
            let stage = self.chained_to(&self.operators[at]).unwrap_or(self.stages.len());
            if stage == self.stages.len() {
                let tasks = self.tasks()..self.tasks() + self.operators[at].parallelism;
                if tasks.end > FLOW_TASKS_MAX {
                    let cause = format!("the flow would have more than {FLOW_TASKS_MAX} tasks");
                    return Err(self.operators[at].mistake(cause));
                }
                self.stages.push(Stage { operators: Vec::new(), tasks });
            }
            self.stages[stage].operators.push(at);
            self.operators[at].stage = stage;
        }
        Ok(())
    }

    /// The same, with one task for each stage.
    pub fn serial(mut self) -> Self {
        self.operators.iter_mut().for_each(|operator| operator.parallelism = 1);
        self.stages.clear();
        self.make_stages().expect("it has no more tasks than it had");
        self
    }

    fn parallelism(&self, operator: &Operator) -> Result<usize, Mistake> {
        let inputs = operator.inputs.iter().map(|input| self.operators[input.operator].parallelism);
        let inherited = inputs.max().unwrap_or(1);
        match (&operator.logic, operator.parallelism) {
            (
                Logic::Aggregate(Aggregate { key: None, .. }) | Logic::Top(Top { key: None, .. }),
                0 | 1,
            ) => Ok(1),
            (
                Logic::Aggregate(Aggregate { key: None, .. }) | Logic::Top(Top { key: None, .. }),
                _,
            ) => Err(operator.mistake("it needs a `key` to run in parallel")),
            (_, 0) => Ok(inherited.min(PARALLELISM_MAX)),
            (_, tasks) => Ok(tasks),
        }
    }

    fn chained_to(&self, own: &Operator) -> Option<usize> {
        let [input] = own.inputs[..] else { return None };
        let before = &self.operators[input.operator];
        let terms = |operator: &Operator| {
            (operator.may_chain, operator.parallelism, operator.standby, operator.checkpoint)
        };
        let needs_own = own.logic.has_state()
            && (own.parallelism > 1 || self.keeper(&self.stages[before.stage]).is_some());
        let chains =
            own.may_chain && terms(own) == terms(before) && !needs_own && !own.is_table_sink();
        chains.then_some(before.stage)
    }

    pub fn tasks(&self) -> usize {
        self.stages.last().map_or(0, |stage| stage.tasks.end)
    }

    pub fn stage_of(&self, task: usize) -> &Stage {
        &self.stages[self.stages.partition_point(|stage| stage.tasks.end <= task)]
    }

    pub fn head(&self, stage: &Stage) -> &Operator {
        &self.operators[stage.operators[0]]
    }

    /// The operator that has the stage's state.
    pub fn keeper(&self, stage: &Stage) -> Option<usize> {
        let has_state = |operator: &Operator| operator.logic.has_state() || operator.remembers();
        stage.operators.iter().copied().find(|&at| has_state(&self.operators[at]))
    }

    /// Whether a task has to hold input back, to put that in order or to find where a change ends.
    pub fn merges(&self, task: usize) -> bool {
        let stage = self.stage_of(task);
        let awaits = self.keeper(stage).is_some_and(|at| self.operators[at].awaits_whole_changes());
        self.head(stage).properties.is_ordered && self.channels(task).len() > usize::from(!awaits)
    }

    /// The tasks of an operator that the task `from` sends to. Without keys it keeps to one, and so
    /// keeps its records' order, unless that would leave some idle.
    pub fn receivers(&self, from: usize, operator: usize) -> Range<usize> {
        let (own, operator) = (&self.stage_of(from).tasks, &self.operators[operator]);
        let all = self.stages[operator.stage].tasks.clone();
        let only = all.start + (from - own.start) % all.len();
        if operator.logic.is_keyed() || own.len() < all.len() { all } else { only..only + 1 }
    }

    pub fn channels(&self, task: usize) -> Vec<Channel> {
        let head = self.stage_of(task).operators[0];
        let inputs = self.operators[head].inputs.iter().enumerate();
        let all = inputs.flat_map(|(input, output)| {
            let senders = self.stages[self.operators[output.operator].stage].tasks.clone();
            senders.map(move |from| Channel { from, input })
        });
        all.filter(|channel| self.receivers(channel.from, head).contains(&task)).collect()
    }
}
