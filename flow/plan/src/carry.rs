//! What an update is to do to each operator's state, and when it has to read the tables again.

use serde::{Deserialize, Serialize};

use crate::{Carry, Contents, Logic, Mistake, Operator, Plan, Start};

/// Who says what becomes of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// The new file, and for the rest this, if it is given.
    File(Option<Carry>),
    /// This goes for all state. What the file says was meant for another change.
    Override(Carry),
}

/// Which sources a restart begins again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rewind {
    #[default]
    None,
    /// Those that stand for a table's rows. What the rows have contributed so far is dropped.
    Tables,
    /// All, with empty state and no watermarks.
    All,
}

impl Operator {
    /// Its `reset` or `migrate`, in a form to compare.
    pub(crate) fn one_time_order(&self) -> Option<String> {
        let carry = self.carry.filter(|&carry| carry != Carry::Keep);
        carry.map(|carry| format!("{carry:?} {:?}", self.migration))
    }

    /// Whether this file is the first to give it its `reset` or `migrate`. Only then does that act.
    pub(crate) fn has_new_order(&self, old: &Plan) -> bool {
        let former = old.named(&self.name).and_then(|(_, former)| former.one_time_order());
        self.one_time_order().is_some_and(|order| Some(order) != former)
    }

    /// What its state is arranged by.
    pub(crate) fn arrangement(&self) -> Option<String> {
        let logic = &self.logic;
        let rows = [self.properties.takes, self.properties.gives]
            .map(|contents| contents == Contents::Rows);
        let choices = match logic {
            Logic::Join(join) => join.is_outer,
            Logic::Top(top) => [top.is_ascending; 2],
            _ => [self.closes_windows(); 2],
        };
        let facts = (
            logic.kind(),
            logic.key(0),
            logic.key(1),
            logic.window(),
            logic.span_ms(),
            choices,
            rows,
        );
        logic.has_state().then(|| format!("{facts:?}"))
    }
}

impl Plan {
    /// The operator of the `old` plan whose state this one can take over.
    pub fn forebear(&self, operator: usize, old: &Self) -> Option<usize> {
        let own = &self.operators[operator];
        let (at, former) = old.named(&own.name)?;
        let is_alike = match own.is_table_sink() {
            true => own.logic.ends() == former.logic.ends(),
            false => own.logic.has_state() && own.arrangement() == former.arrangement(),
        };
        is_alike.then_some(at)
    }

    /// The operators of the `old` plan whose state has no place in this one.
    pub fn dropped_state<'a>(&self, old: &'a Self) -> impl Iterator<Item = &'a Operator> {
        let has_state = |name| self.named(name).is_some_and(|(_, own)| own.logic.has_state());
        old.operators
            .iter()
            .filter(move |operator| operator.logic.has_state() && !has_state(&operator.name))
    }

    /// State goes by name, so a new name must not lose it unnoticed.
    pub(crate) fn check_renaming(&self, old: &Self) -> Result<(), Mistake> {
        let new = old.dropped_state(self).find(|own| own.carry != Some(Carry::Reset));
        self.dropped_state(old).next().zip(new).map_or(Ok(()), |(gone, new)| {
            Err(new.mistake(format!(
                "it starts empty, and the state of {:?} is dropped. \
                 Keep that name, or say state = \"reset\"",
                gone.name
            )))
        })
    }

    /// For an operator with state, which the change of `cause` leads to.
    pub(crate) fn choose_carry(
        &self,
        [at, cause]: [usize; 2],
        old: &Self,
        instruction: Instruction,
    ) -> Result<Carry, Mistake> {
        let own = &self.operators[at];
        let cause = match cause == at {
            true => "it".into(),
            false => format!("{:?} before it", self.operators[cause].name),
        };
        let carry = match (instruction, own.carry) {
            (Instruction::Override(carry), _) => carry,
            (Instruction::File(flag), Some(order)) if own.has_new_order(old) => {
                if flag.is_some_and(|flag| flag != order) {
                    let order = order.name();
                    return Err(own.mistake(format!("it says {order}, and --state says otherwise")));
                }
                order
            }
            (Instruction::File(Some(flag)), _) => flag,
            (_, Some(Carry::Keep)) => Carry::Keep,
            (_, Some(order)) => {
                return Err(own.mistake(format!(
                    "it has state, and {cause} changes. Its `{}` was in the last file too, and acts \
                     only once. Write state = \"keep\" in its place, or pass --state keep or --state reset",
                    order.name()
                )));
            }
            (_, None) => {
                return Err(own.mistake(format!(
                    "it has state, and {cause} changes. Say what becomes of that: state = \"keep\", \
                     state = \"reset\", or migrate = \"an expression\""
                )));
            }
        };
        self.check_carry(at, carry, old).map(|()| carry)
    }

    fn check_carry(&self, at: usize, carry: Carry, old: &Self) -> Result<(), Mistake> {
        let own = &self.operators[at];
        match (carry, self.forebear(at, old).map(|at| &old.operators[at].logic), &own.logic) {
            (Carry::Reset, ..) => Ok(()),
            (_, None, _) => Err(own.mistake(
                "with another kind, key, window, type or order, or another `as` before it, \
                 its state can only be reset",
            )),
            (Carry::Migrate, ..) if own.properties.is_tabular => Err(own.mistake(
                "its state is a table's rows, which cannot be migrated. \
                 With state = \"reset\" it reads them again",
            )),
            (_, Some(Logic::Top(old)), Logic::Top(new)) if new.count > old.count => Err(own.mistake(
                "it has kept no record for the new ranks, so with a higher `count` its state can only be reset",
            )),
            (Carry::Keep, Some(Logic::Aggregate(old)), Logic::Aggregate(new)) => {
                let clash = new.values.iter().find(|new| {
                    old.values.iter().any(|old| old.0 == new.0 && !old.1.is_like(new.1))
                });
                clash.map_or(Ok(()), |(name, ..)| {
                    Err(own.mistake(format!(
                        "`{name}` has another function, so it cannot be kept. \
                         Rename, reset or migrate it"
                    )))
                })
            }
            _ => Ok(()),
        }
    }

    /// Rows that come of a stream cannot be read again. So the state that gives them and all that holds them are kept or begin anew together.
    pub(crate) fn check_resets(
        &self,
        old: &Self,
        states: &[(usize, Carry)],
        reach: &[u64],
        rewind: Rewind,
    ) -> Result<(), Mistake> {
        let is_fresh =
            |at: usize| states.contains(&(at, Carry::Reset)) || self.forebear(at, old).is_none();
        let is_rewired = |own: &Operator| {
            old.named(&own.name)
                .is_none_or(|(_, former)| old.inputs_by_name(former) != self.inputs_by_name(own))
        };
        let all = || self.operators.iter().enumerate();
        for (first, giver) in all().filter(|(_, own)| {
            own.logic.has_state()
                && own.properties.gives == Contents::Rows
                && !own.properties.is_tabular
        }) {
            let follows = |at: usize| at != first && reach[first] >> at & 1 != 0;
            for (at, holder) in all().filter(|&(at, own)| {
                follows(at) && own.remembers() && own.properties.takes == Contents::Rows
            }) {
                let is_disturbed = rewind == Rewind::Tables && holder.properties.is_tabular
                    || all().any(|(between, own)| {
                        follows(between) && reach[between] >> at & 1 != 0 && is_rewired(own)
                    });
                let is_whole = match holder.is_table_sink() {
                    true => {
                        is_fresh(first)
                            || !(rewind == Rewind::Tables && holder.properties.is_tabular)
                    }
                    false => is_fresh(first) == is_fresh(at) && (is_fresh(first) || !is_disturbed),
                };
                if !is_whole {
                    return Err(holder.mistake(format!("it holds the results of {:?}, which cannot be given again. Give both state = \"reset\"", giver.name)));
                }
            }
        }
        Ok(())
    }

    /// A source that begins at its table's end is not to read the rows that are there, now or later.
    pub(crate) fn choose_rewind(
        &self,
        old: &Self,
        states: &[(usize, Carry)],
    ) -> Result<Rewind, Mistake> {
        let starting = |start: Start| {
            let starts = move |logic: &Logic| matches!(logic, Logic::Source(source) if source.gives_rows && source.start == start);
            self.operators.iter().find(|operator| starts(&operator.logic))
        };
        match (starting(Start::Beginning), starting(Start::End)) {
            _ if !self.needs_rereading(old, states) => Ok(Rewind::None),
            (None, _) => Ok(Rewind::None),
            (_, None) => Ok(Rewind::Tables),
            (_, Some(source)) => Err(source.mistake(
                "this update has to read the flow's tables again, and with from = \"end\" this one \
                 would lose its rows. Start the new file as another flow",
            )),
        }
    }

    /// Whether some operator would lack the rows that a table already has, or could not tell any more
    /// which of them a withdrawal means.
    fn needs_rereading(&self, old: &Self, states: &[(usize, Carry)]) -> bool {
        let wiring = |plan: &Self, operator: &Operator| {
            let before = operator.inputs.iter().map(|input| &plan.operators[input.operator]);
            let ends =
                Vec::from_iter(before.chain([operator]).map(|operator| operator.logic.ends()));
            let takes = (operator.properties.takes, operator.remembers());
            format!("{:?}", (plan.inputs_by_name(operator), ends, takes))
        };
        self.operators.iter().enumerate().any(|(at, own)| {
            let former = old.named(&own.name).map(|(_, former)| wiring(old, former));
            own.properties.takes == Contents::Rows
                && own.properties.is_tabular
                && own.properties.needs_withdrawals
                && (former != Some(wiring(self, own)) || states.contains(&(at, Carry::Reset)))
        })
    }
}
