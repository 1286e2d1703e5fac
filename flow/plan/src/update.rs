//! What it takes to get from a running plan to a new one.

use serde::{Deserialize, Serialize};

use crate::{Component, Graph, Logic, Mistake, Operator, Plan, Sink};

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

/// What becomes of an operator's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Carry {
    Keep,
    Reset,
    Migrate,
}

/// Operators are numbered as in the new plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    pub method: Method,
    pub changed: Vec<usize>,
    pub components: Vec<Component>,
    /// Of each operator that has had state, and that a change leads to.
    pub states: Vec<(usize, Carry)>,
}

impl Method {
    pub const NAMES: [(&str, Self); 3] =
        [("fries", Self::Fries), ("epoch", Self::Epoch), ("restart", Self::Restart)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

impl Carry {
    pub const NAMES: [(&str, Self); 3] =
        [("keep", Self::Keep), ("reset", Self::Reset), ("migrate", Self::Migrate)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

impl Update {
    pub fn is_member(&self, operator: usize) -> bool {
        self.components.iter().any(|its| its.members.contains(&operator))
    }

    pub fn carry(&self, operator: usize) -> Carry {
        self.states.iter().find(|its| its.0 == operator).map_or(Carry::Keep, |its| its.1)
    }
}

impl Logic {
    /// All that decides what it makes of a record, and can be changed while it runs.
    fn behaviour(&self) -> String {
        let own = match self {
            Self::Source(its) => {
                format!("{:?}", (its.is_text, &its.time, its.lateness_ms, its.idle))
            }
            Self::Filter(its) | Self::Map(its) | Self::FlatMap(its) => format!("{its:?}"),
            Self::Route(routes) => format!("{routes:?}"),
            Self::Aggregate(its) => format!("{:?}", its.values),
            Self::Wasm(guest, _) => format!("{guest:?}"),
            Self::Sink(Sink::Stream(_, key)) => format!("{key:?}"),
            Self::Union | Self::Join(..) | Self::Sink(Sink::Table(_)) => String::new(),
        };
        format!("{} {own}", self.kind())
    }

    /// What its state is arranged by.
    fn arrangement(&self) -> Option<String> {
        self.has_state()
            .then(|| format!("{:?}", (self.kind(), self.key(0), self.key(1), self.window())))
    }

    /// What it reads, writes or chooses among.
    fn ends(&self) -> String {
        match self {
            Self::Source(its) => format!("{:?}", its.origin),
            Self::Sink(Sink::Stream(name, _)) => format!("to the stream {name}"),
            Self::Sink(Sink::Table(name)) => format!("to the table {name}"),
            Self::Route(routes) => format!("{:?}", Vec::from_iter(routes.iter().map(|its| &its.0))),
            _ => String::new(),
        }
    }

    fn multiplies(&self) -> bool {
        matches!(self, Self::FlatMap(_) | Self::Join(..) | Self::Wasm(..))
            || self.window().is_some_and(|its| its.slide_ms < its.size_ms)
    }
}

impl Plan {
    pub fn named(&self, name: &str) -> Option<(usize, &Operator)> {
        self.operators.iter().enumerate().find(|(_, its)| its.name == name)
    }

    /// The operator of the `old` plan whose state this one can take over.
    pub fn forebear(&self, operator: usize, old: &Self) -> Option<usize> {
        let own = &self.operators[operator];
        let is_alike =
            |(_, its): &(usize, &Operator)| its.logic.arrangement() == own.logic.arrangement();
        old.named(&own.name).filter(|its| own.logic.has_state() && is_alike(its)).map(|(at, _)| at)
    }

    fn sources_of(&self, operator: &Operator) -> Vec<(&str, usize)> {
        operator.inputs.iter().map(|its| (&*self.operators[its.operator].name, its.route)).collect()
    }

    /// The first difference that only a restart can make.
    pub fn reshaping(&self, old: &Self) -> Option<Mistake> {
        let whole = |cause: String| Mistake { line: 1, operator: None, cause };
        let differences = self.operators.iter().filter_map(|own| {
            let Some((_, its)) = old.named(&own.name) else {
                return Some(own.mistake("it is new"));
            };
            let is_first =
                |plan: &Self, its: &Operator| plan.head(&plan.stages[its.stage]).name == its.name;
            let differences = [
                (self.sources_of(own) != old.sources_of(its), "its input is another"),
                (own.logic.ends() != its.logic.ends(), "its stream, table or routes are others"),
                (
                    own.logic.arrangement() != its.logic.arrangement(),
                    "its state, key or window is another",
                ),
                (own.parallelism != its.parallelism, "its parallelism is another"),
                (
                    (own.standby, own.checkpoint) != (its.standby, its.checkpoint),
                    "its standby or checkpoint is another",
                ),
                (is_first(self, own) != is_first(old, its), "it is chained in another way"),
            ];
            differences.iter().find(|its| its.0).map(|its| own.mistake(its.1))
        });
        let gone = old.operators.iter().filter(|its| self.named(&its.name).is_none());
        let gone = gone.map(|its| whole(format!("the operator {:?} is gone", its.name)));
        let terms = ((self.is_precise, self.state_bytes_max)
            != (old.is_precise, old.state_bytes_max))
            .then(|| whole("`recovery` or `state_limit` is another".into()));
        differences.chain(gone).chain(terms).next()
    }

    /// `None` if there is no difference. With `carry`, that goes for all state, whatever the file says.
    ///
    /// Unless it is a restart, both must have been parsed in the same order.
    pub fn update_from(
        &self,
        old: &Self,
        method: Method,
        carry: Option<Carry>,
    ) -> Result<Option<Update>, Mistake> {
        let reshaping = self.reshaping(old);
        if let Some(mistake) = reshaping.clone().filter(|_| method != Method::Restart) {
            return Err(Mistake {
                cause: format!("{}. Only --method restart can change that", mistake.cause),
                ..mistake
            });
        }
        let all = || self.operators.iter().enumerate();
        let is_changed = |own: &Operator| {
            let facts = |plan: &Self, its: &Operator| {
                format!(
                    "{:?}",
                    (
                        its.logic.behaviour(),
                        its.logic.ends(),
                        its.logic.arrangement(),
                        plan.sources_of(its)
                    )
                )
            };
            let order = |its: &Operator| format!("{:?}", (its.carry, &its.migration));
            let is_ordered = |its| {
                carry.is_none()
                    && own.carry.is_some_and(|it| it != Carry::Keep)
                    && order(own) != order(its)
            };
            old.named(&own.name)
                .is_none_or(|(_, its)| facts(self, own) != facts(old, its) || is_ordered(its))
        };
        let mut changed =
            Vec::from_iter(all().filter(|(_, own)| is_changed(own)).map(|(at, _)| at));
        if changed.is_empty() && reshaping.is_none() {
            return Ok(None);
        }
        if carry.is_none() {
            self.check_renaming(old)?;
        }
        // Records of either version may be behind an operator, so either may make it one-to-many.
        let multiplies = |own: &Operator| {
            own.logic.multiplies()
                || old.named(&own.name).is_some_and(|its| its.1.logic.multiplies())
        };
        let graph = Graph {
            edges: all()
                .flat_map(|(at, own)| own.inputs.iter().map(move |&from| (from, at)))
                .collect(),
            multiplies: self.operators.iter().map(multiplies).collect(),
        };
        let (reach, mut states) = (graph.reach(), Vec::new());
        for (at, own) in
            all().filter(|(_, own)| old.named(&own.name).is_some_and(|its| its.1.logic.has_state()))
        {
            if let Some(&cause) =
                changed.iter().rfind(|&&cause| reach[cause] >> at & 1 != 0 && own.logic.has_state())
            {
                states.push((at, self.check_carry(at, cause, old, carry.or(own.carry))?));
            }
        }
        // Its state has to turn between the same two records as the logic before it.
        changed.extend(states.iter().filter(|its| its.1 != Carry::Keep).map(|its| its.0));
        changed.sort_unstable();
        changed.dedup();
        let components = match method {
            Method::Fries => graph.components(&changed),
            Method::Epoch | Method::Restart => {
                let heads =
                    all().filter(|(_, own)| own.inputs.is_empty()).map(|(at, _)| at).collect();
                vec![Component { members: (0..self.operators.len()).collect(), heads }]
            }
        };
        Ok(Some(Update { method, changed, components, states }))
    }

    /// State goes by name, so a new name must not lose it unnoticed.
    fn check_renaming(&self, old: &Self) -> Result<(), Mistake> {
        let is_only = |own: &&Operator, other: &Self| {
            own.logic.has_state()
                && other.named(&own.name).is_none_or(|its| !its.1.logic.has_state())
        };
        let gone = old.operators.iter().find(|its| is_only(its, self));
        let new =
            self.operators.iter().find(|own| is_only(own, old) && own.carry != Some(Carry::Reset));
        gone.zip(new).map_or(Ok(()), |(gone, new)| {
            Err(new.mistake(format!("it starts empty, and the state of {:?} is dropped. Keep that name, or say state = \"reset\"", gone.name)))
        })
    }

    fn check_carry(
        &self,
        at: usize,
        cause: usize,
        old: &Self,
        carry: Option<Carry>,
    ) -> Result<Carry, Mistake> {
        let own = &self.operators[at];
        let carry = carry.ok_or_else(|| {
            let cause = if cause == at { "it".into() } else { format!("{:?} before it", self.operators[cause].name) };
            own.mistake(format!(
                "it has state, and {cause} changes. Say what becomes of that: state = \"keep\", state = \"reset\", or migrate = \"an expression\""
            ))
        })?;
        match (carry, self.forebear(at, old).map(|at| &old.operators[at].logic), &own.logic) {
            (Carry::Reset, ..) => Ok(carry),
            (_, None, _) => {
                Err(own.mistake("with another kind, key or window, its state can only be reset"))
            }
            (Carry::Keep, Some(Logic::Aggregate(old)), Logic::Aggregate(new)) => {
                let clash = new
                    .values
                    .iter()
                    .find(|new| old.values.iter().any(|old| old.0 == new.0 && old.1 != new.1));
                clash.map_or(Ok(carry), |(name, ..)| {
                    Err(own.mistake(format!("`{name}` has another function, so it cannot be kept. Rename, reset or migrate it")))
                })
            }
            _ => Ok(carry),
        }
    }
}
