//! Where the outputs of one task's operators go.

use std::ops::Range;

use tailrace_flow_plan::{Channel, Logic, Sink};
use tailrace_wire::StreamId;

use crate::output::Pipe;
use crate::{Log, Program, Trouble};

pub(super) struct Link {
    pub route: usize,
    pub operator: usize,
    pub input: usize,
    /// To each of that operator's tasks that this one sends to. None if it is chained.
    pub pipes: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Wiring {
    /// By operator.
    pub(super) links: Vec<Vec<Link>>,
    pub(super) sinks: Vec<StreamId>,
    pub errors: StreamId,
}

impl Wiring {
    pub fn new(Program { plan, tasks, .. }: &Program, task: usize) -> (Self, Vec<Pipe>) {
        let (stage, mut pipes) = (plan.stage_of(task), Vec::new());
        let mut links = Vec::from_iter(plan.operators.iter().map(|_| Vec::new()));
        for &at in &stage.operators {
            for (operator, input) in plan.consumers(at) {
                let (first, own) = (pipes.len(), Channel { from: task, input });
                let is_chained = stage.operators.contains(&operator);
                for to in plan.receivers(task, operator).filter(|_| !is_chained) {
                    let channel = plan.channels(to).iter().position(|&channel| channel == own);
                    let channel = channel.expect("both ends have it");
                    let pipe =
                        pipes.push_mut(Pipe::new(to, tasks[to].input, channel, [at, operator]));
                    pipe.has_positions = plan.operators[operator].properties.needs_positions;
                }
                let route = plan.operators[operator].inputs[input].route;
                links[at].push(Link { route, operator, input, pipes: first..pipes.len() });
            }
        }
        (Self { links, ..Self::default() }, pipes)
    }

    /// Has each sink write the stream with its operator's number, and errors go to `errors`.
    pub fn number_streams(&mut self, errors: StreamId) {
        (self.sinks, self.errors) =
            ((0..self.links.len()).map(|at| StreamId(at as _)).collect(), errors);
    }

    /// Users' streams are found by name, and so made again if they have been deleted.
    pub async fn find_streams(
        &mut self,
        log: &Log,
        program: &Program,
        task: usize,
    ) -> Result<(), Trouble> {
        let plan = &program.plan;
        self.errors = log.stream(plan.errors_stream()).await?;
        self.sinks = vec![StreamId::LOG; plan.operators.len()];
        for &at in &plan.stage_of(task).operators {
            if let Logic::Sink(Sink::Stream(name, _)) = &plan.operators[at].logic {
                self.sinks[at] = log.stream(name.clone()).await?;
            }
        }
        Ok(())
    }
}
