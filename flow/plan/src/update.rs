//! What it takes to get from a running plan to a new one.

use serde::{Deserialize, Serialize};
use tailrace_flow_logic::Window;
use tailrace_wire::time::TimeReset;

use crate::{
    Carry, Component, Contents, Graph, Instruction, Logic, Mistake, Operator, Plan, Rewind, Sink,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Markers go only through the components.
    Fries,
    /// The whole graph is one component.
    Epoch,
    /// The same, but the tasks end at the marker, and new ones take over.
    Restart,
}

/// Operators are numbered as in the new plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    pub method: Method,
    pub changed: Vec<usize>,
    pub components: Vec<Component>,
    /// Of each operator that has had state, and that a change leads to.
    pub states: Vec<(usize, Carry)>,
    #[serde(default)]
    pub rewind: Rewind,
    /// The operators with windows that lead to a change. What a drain has given has met the old logic.
    #[serde(default)]
    pub gives_again: Vec<usize>,
}

impl Method {
    pub const NAMES: [(&str, Self); 3] =
        [("fries", Self::Fries), ("epoch", Self::Epoch), ("restart", Self::Restart)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

impl Update {
    pub fn is_member(&self, operator: usize) -> bool {
        self.components.iter().any(|component| component.members.contains(&operator))
    }

    pub fn carry(&self, operator: usize) -> Carry {
        self.states.iter().find(|&&(at, _)| at == operator).map_or(Carry::Keep, |&(_, carry)| carry)
    }
}

impl Logic {
    /// All that decides what it makes of a record, and can be changed while it runs.
    fn behaviour(&self) -> String {
        let own = match self {
            Self::Source(source) => format!("{:?}", (source.is_text, &source.timing)),
            Self::Filter(expression) | Self::Map(expression) | Self::FlatMap(expression) => {
                format!("{expression:?}")
            }
            Self::Route(routes) => format!("{routes:?}"),
            Self::Aggregate(aggregate) => format!("{:?}", aggregate.values),
            Self::Top(top) => format!("{:?}", (&top.by, top.count)),
            Self::Wasm(guest, _) => format!("{guest:?}"),
            Self::Sink(Sink::Stream(_, key)) => format!("{key:?}"),
            Self::Union | Self::Join(..) | Self::Distinct(_) | Self::Sink(Sink::Table { .. }) => {
                String::new()
            }
        };
        format!("{} {own}", self.kind())
    }

    /// What it reads, writes or chooses among.
    pub(crate) fn ends(&self) -> String {
        match self {
            Self::Source(source) => format!("{:?}", (&source.origin, source.gives_rows)),
            Self::Sink(Sink::Stream(name, _)) => format!("to the stream {name}"),
            Self::Sink(Sink::Table { name, key_field }) => format!("to {:?}", (name, key_field)),
            Self::Route(routes) => {
                format!("{:?}", Vec::from_iter(routes.iter().map(|(name, _)| name)))
            }
            _ => String::new(),
        }
    }

    fn multiplies(&self) -> bool {
        matches!(self, Self::FlatMap(_) | Self::Join(..) | Self::Top(_) | Self::Wasm(..))
            || self.window().is_some_and(Window::is_sliding)
    }
}

impl Plan {
    pub fn named(&self, name: &str) -> Option<(usize, &Operator)> {
        self.operators.iter().enumerate().find(|(_, operator)| operator.name == name)
    }

    pub(crate) fn inputs_by_name(&self, operator: &Operator) -> Vec<(&str, usize)> {
        operator
            .inputs
            .iter()
            .map(|output| (&*self.operators[output.operator].name, output.route))
            .collect()
    }

    /// The first difference that only a restart can make.
    pub fn reshaping(&self, old: &Self) -> Option<Mistake> {
        let whole = |cause: String| Mistake { line: 1, operator: None, cause };
        let differences = self.operators.iter().filter_map(|own| {
            let Some((_, former)) = old.named(&own.name) else {
                return Some(own.mistake("it is new"));
            };
            let is_first = |plan: &Self, operator: &Operator| {
                plan.head(&plan.stages[operator.stage]).name == operator.name
            };
            let differences = [
                (self.inputs_by_name(own) != old.inputs_by_name(former), "its input is another"),
                (
                    own.logic.ends() != former.logic.ends(),
                    "its stream, table, `as` or routes are others",
                ),
                (own.arrangement() != former.arrangement(), "its state, key or window is another"),
                (
                    own.properties.is_ordered != former.properties.is_ordered,
                    "the order of its records has come to matter, or no longer does",
                ),
                (own.parallelism != former.parallelism, "its parallelism is another"),
                (
                    (own.standby, own.checkpoint) != (former.standby, former.checkpoint),
                    "its standby or checkpoint is another",
                ),
                (is_first(self, own) != is_first(old, former), "it is chained in another way"),
            ];
            differences.iter().find(|(differs, _)| *differs).map(|&(_, why)| own.mistake(why))
        });
        let gone = old.operators.iter().filter(|operator| self.named(&operator.name).is_none());
        let gone = gone.map(|operator| whole(format!("the operator {:?} is gone", operator.name)));
        let terms = ((self.is_precise, self.state_bytes_max)
            != (old.is_precise, old.state_bytes_max))
            .then(|| whole("`recovery` or `state_limit` is another".into()));
        let time = self.new_time_reset(old).map(|_| whole("the log's time has been reset".into()));
        differences.chain(gone).chain(terms).chain(time).next()
    }

    pub fn new_time_reset(&self, old: &Self) -> Option<TimeReset> {
        self.time_resets.last().copied().filter(|reset| !old.time_resets.contains(reset))
    }

    /// A source that goes on does so from where it is.
    fn check_starts(&self, old: &Self) -> Result<(), Mistake> {
        let is_moved = |own: &&Operator| match (&own.logic, old.named(&own.name)) {
            (Logic::Source(new), Some((_, Operator { logic: Logic::Source(former), .. }))) => {
                new.origin == former.origin && new.start != former.start
            }
            _ => false,
        };
        self.operators.iter().find(is_moved).map_or(Ok(()), |source| {
            Err(source.mistake(format!(
                "an update cannot change `from`. Put it back. \
                 `tailrace flow reset {} --from …` empties the state, and reads again from there",
                self.name
            )))
        })
    }

    fn changed_operators(&self, old: &Self, instruction: Instruction) -> Vec<usize> {
        let facts = |plan: &Self, operator: &Operator| {
            let (logic, inputs) = (&operator.logic, plan.inputs_by_name(operator));
            format!(
                "{:?}",
                (logic.behaviour(), logic.ends(), operator.arrangement(), operator.ttl_ms, inputs)
            )
        };
        let is_changed = |&at: &usize| {
            let own = &self.operators[at];
            old.named(&own.name).is_none_or(|(_, former)| facts(self, own) != facts(old, former))
                || matches!(instruction, Instruction::File(_)) && own.has_new_order(old)
        };
        (0..self.operators.len()).filter(is_changed).collect()
    }

    /// `None` if there is no difference. It is a restart, whatever the `method`, if tables have to be read
    /// again.
    ///
    /// Unless the method is a restart, both must have been parsed in the same order.
    pub fn update_from(
        &self,
        old: &Self,
        method: Method,
        instruction: Instruction,
    ) -> Result<Option<Update>, Mistake> {
        self.check_starts(old)?;
        let reshaping = self.reshaping(old);
        if let Some(mistake) = reshaping.clone().filter(|_| method != Method::Restart) {
            return Err(Mistake {
                cause: format!("{}. Only --method restart can change that", mistake.cause),
                ..mistake
            });
        }
        let mut changed = self.changed_operators(old, instruction);
        // A file that only drops a `reset` or a `migrate` is stored too, so that a later one can
        // add it anew.
        let drops_order = old.operators.iter().any(|former| former.has_new_order(self));
        if changed.is_empty() && reshaping.is_none() && !drops_order {
            return Ok(None);
        }
        if matches!(instruction, Instruction::File(None | Some(Carry::Keep))) {
            self.check_renaming(old)?;
        }
        let (graph, mut states) = (self.graph(old), Vec::new());
        let reach = graph.reach();
        for (at, own) in self.operators.iter().enumerate() {
            let had_state =
                old.named(&own.name).is_some_and(|(_, former)| former.logic.has_state());
            let cause = changed.iter().rfind(|&&cause| reach[cause] >> at & 1 != 0);
            if let Some(&cause) = cause.filter(|_| had_state && own.logic.has_state()) {
                states.push((at, self.choose_carry([at, cause], old, instruction)?));
            } else if cause.is_some()
                && own.is_table_sink()
                && own.properties.takes == Contents::Rows
            {
                let resets = matches!(
                    instruction,
                    Instruction::File(Some(Carry::Reset)) | Instruction::Override(Carry::Reset)
                );
                states.push((at, if resets { Carry::Reset } else { Carry::Keep }));
            }
        }
        // Its state has to turn between the same two records as the logic before it.
        changed.extend(states.iter().filter(|(_, carry)| *carry != Carry::Keep).map(|&(at, _)| at));
        changed.sort_unstable();
        changed.dedup();
        let rewind = self.choose_rewind(old, &states)?;
        self.check_resets(old, &states, &reach, rewind)?;
        let method = if rewind == Rewind::None { method } else { Method::Restart };
        let components = match method {
            Method::Fries => self.components(&graph, changed.clone()),
            Method::Epoch | Method::Restart => vec![self.as_component()],
        };
        let gives_again = (0..self.operators.len()).filter(|&at| {
            let own = &self.operators[at];
            own.gives_early()
                && changed.iter().any(|&later| later != at && reach[at] >> later & 1 != 0)
        });
        let gives_again = gives_again.collect();
        Ok(Some(Update { method, changed, components, states, rewind, gives_again }))
    }

    /// The restart that empties all state and begins each source again.
    pub fn reset(&self) -> Update {
        let stateful = (0..self.operators.len()).filter(|&at| self.operators[at].logic.has_state());
        Update {
            method: Method::Restart,
            changed: Vec::new(),
            components: vec![self.as_component()],
            states: stateful.map(|at| (at, Carry::Reset)).collect(),
            rewind: Rewind::All,
            gives_again: Vec::new(),
        }
    }

    /// All markers must reach a task that merges at one position. A member on their way keeps them so
    /// only if each of its inputs has markers too, so those become members.
    fn components(&self, graph: &Graph, mut ends: Vec<usize>) -> Vec<Component> {
        let reach = graph.reach();
        let merges = |&at: &usize| {
            let (own, stage) = (&self.operators[at], &self.stages[self.operators[at].stage]);
            stage.operators[0] == at
                && !own.is_table_sink()
                && stage.tasks.clone().any(|task| self.merges(task))
        };
        loop {
            let (components, mut missing) = (graph.components(&ends), Vec::new());
            for Component { members, heads } in &components {
                let merging =
                    members.iter().copied().filter(merges).fold(0, |all, at| all | 1 << at);
                let is_on_the_way =
                    |&&at: &&usize| !heads.contains(&at) && reach[at] & merging & !(1 << at) != 0;
                let inputs =
                    members.iter().filter(is_on_the_way).flat_map(|&at| &self.operators[at].inputs);
                missing
                    .extend(inputs.map(|input| input.operator).filter(|at| !members.contains(at)));
            }
            if missing.is_empty() {
                return components;
            }
            ends.extend(missing);
        }
    }

    fn as_component(&self) -> Component {
        let members = Vec::from_iter(0..self.operators.len());
        let heads = members.iter().copied().filter(|&at| self.operators[at].inputs.is_empty());
        Component { heads: heads.collect(), members }
    }

    fn graph(&self, old: &Self) -> Graph {
        // Records of either version may be behind an operator, so either may make it one-to-many.
        let multiplies = |own: &Operator| {
            own.logic.multiplies()
                || old.named(&own.name).is_some_and(|(_, former)| former.logic.multiplies())
        };
        let all = self.operators.iter().enumerate();
        Graph {
            edges: all
                .flat_map(|(at, own)| own.inputs.iter().map(move |&from| (from, at)))
                .collect(),
            multiplies: self.operators.iter().map(multiplies).collect(),
        }
    }
}
