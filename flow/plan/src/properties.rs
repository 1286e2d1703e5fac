//! What follows for an operator from those before and after it: whether its input can be withdrawn,
//! and whether it has to take that in the log's order.

use crate::{Logic, Mistake, Operator, Plan, Sink, Standby};

/// What the records on an edge stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contents {
    /// Each counts for good.
    #[default]
    Events,
    /// Most do, but one that a drain has given is replaced if its window changes.
    Results,
    /// A table's current rows, or what comes of them. They have no order of time.
    Rows,
}

/// Sources by their operators' numbers, a bit for each.
pub type Sources = u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Properties {
    /// The most changeable of its inputs.
    pub takes: Contents,
    pub gives: Contents,
    /// Those whose watermarks its output follows.
    pub clocks: Sources,
    /// Whether it takes its input in the log's order, for its own sake or for that of a later operator.
    pub is_ordered: bool,
    /// Whether it or a later operator is ordered, and so has to hear how far the sources have read.
    pub needs_positions: bool,
    /// Whether a withdrawal has to reach it.
    pub needs_withdrawals: bool,
    /// Whether it is a stream sink, or leads to one through no state.
    pub needs_tombstones: bool,
    /// The same, for a table sink or a join of a stream with a table.
    pub needs_repeats: bool,
    /// Whether an operator that takes its output needs repeats.
    pub feeds_repeats: bool,
    /// The same, for withdrawals.
    pub feeds_withdrawals: bool,
    leads_to_window: bool,
    leads_to_table_join: bool,
}

impl Operator {
    pub fn is_table_sink(&self) -> bool {
        matches!(self.logic, Logic::Sink(Sink::Table { .. }))
    }

    /// Whether it keeps what each record has contributed, to undo that when the record is withdrawn.
    pub fn remembers(&self) -> bool {
        self.properties.takes != Contents::Events
            && matches!(
                self.logic,
                Logic::Aggregate(_)
                    | Logic::Join(..)
                    | Logic::Sink(Sink::Table { key_field: Some(_), .. })
            )
    }

    /// Whether it joins a stream with a table.
    #[inline]
    pub fn looks_up(&self) -> bool {
        self.properties.takes == Contents::Rows && self.properties.gives != Contents::Rows
    }

    /// Whether it has windows that the watermark closes.
    pub fn closes_windows(&self) -> bool {
        self.logic.window().is_some() && self.properties.takes != Contents::Rows
    }

    /// Whether it gives nothing for a change until it has had all that came of that change.
    pub fn awaits_whole_changes(&self) -> bool {
        self.remembers() && !self.closes_windows() && !matches!(self.logic, Logic::Join(..))
    }

    /// Whether its checkpoints have its state. What a table sink remembers never expires, so a replay
    /// could not bring it back.
    pub fn saves_state(&self) -> bool {
        self.standby.saves_state() || self.standby == Standby::Upstream && self.is_table_sink()
    }

    fn depends_on_order(&self) -> bool {
        match self.logic {
            Logic::Sink(Sink::Table { .. }) | Logic::Wasm(_, Some(_)) => true,
            Logic::Aggregate(_) => !self.closes_windows(),
            // Without a window, a pair has the time of the record that came second.
            Logic::Join(_, ref window) => {
                self.properties.takes == Contents::Rows
                    || window.is_none() && self.properties.leads_to_window
            }
            _ => false,
        }
    }

    fn check_input(&self) -> Result<(), Mistake> {
        let takes = self.properties.takes;
        let cause = match self.logic {
            Logic::Wasm(_, Some(_)) if takes == Contents::Rows => {
                "a guest's state cannot take back a row that is changed or deleted. \
                 Set as = \"changes\" on the table's source"
            }
            Logic::Join(_, Some(_)) if self.looks_up() => {
                "a record meets the table's row as it was when the record was appended, \
                 so there is nothing for a `window` to do. Remove it"
            }
            _ if self.standby != Standby::Upstream
                || !self.logic.has_state()
                || self.closes_windows() =>
            {
                return Ok(());
            }
            _ if takes == Contents::Rows => {
                "its state is a table's and never expires, so `upstream` would keep all input \
                 for ever. Give it standby = \"passive\""
            }
            _ => {
                "its state never expires, so `upstream` would keep all input for ever. \
                 Give it a `window`, or standby = \"passive\""
            }
        };
        Err(self.mistake(cause))
    }
}

impl Plan {
    /// Those of what comes to an operator on one of its inputs.
    pub fn input_of(&self, operator: usize, input: usize) -> Properties {
        self.operators[self.operators[operator].inputs[input].operator].properties
    }

    pub(crate) fn derive_properties(&mut self) -> Result<(), Mistake> {
        for at in 0..self.operators.len() {
            self.operators[at].properties = self.derive_from_inputs(at);
            self.operators[at].check_input()?;
        }
        (0..self.operators.len()).rev().for_each(|at| self.derive_from_consumers(at));
        Ok(())
    }

    fn derive_from_inputs(&self, at: usize) -> Properties {
        let operator = &self.operators[at];
        let inputs = || (0..operator.inputs.len()).map(|input| self.input_of(at, input));
        let takes = inputs().map(|input| input.gives).max().unwrap_or_default();
        let gives = match &operator.logic {
            Logic::Source(source) if source.gives_rows => Contents::Rows,
            Logic::Aggregate(aggregate) if aggregate.window.is_some() => {
                takes.max(Contents::Results)
            }
            Logic::Join(..) if takes == Contents::Rows => {
                inputs().map(|input| input.gives).min().unwrap_or_default()
            }
            Logic::Wasm(_, Some(_)) => Contents::Events,
            _ => takes,
        };
        let clocks = match operator.logic {
            _ if gives == Contents::Rows => 0,
            Logic::Source(_) => 1 << at,
            _ => inputs().fold(0, |all, input| all | input.clocks),
        };
        Properties { takes, gives, clocks, ..Properties::default() }
    }

    fn derive_from_consumers(&mut self, at: usize) {
        let any = |is_so: fn(&Operator) -> bool| {
            self.consumers(at).any(|(consumer, _)| is_so(&self.operators[consumer]))
        };
        let feeds_order = any(|next| next.properties.is_ordered);
        let feeds_positions = any(|next| next.properties.needs_positions);
        let feeds_withdrawals = any(|next| next.properties.needs_withdrawals);
        let feeds_tombstones = any(|next| next.properties.needs_tombstones);
        let feeds_repeats = any(|next| next.properties.needs_repeats);
        let leads_to_window =
            any(|next| next.logic.window().is_some() || next.properties.leads_to_window);

        let leads_to_table_join =
            any(|next| next.looks_up() || next.properties.leads_to_table_join);

        let operator = &mut self.operators[at];
        (operator.properties.leads_to_window, operator.properties.leads_to_table_join) =
            (leads_to_window, leads_to_table_join);
        let is_stateless = !operator.logic.has_state();
        // A window's results leave in order, however its records came. To meet a table, they also need
        // the position of the record that has closed it.
        let restores_order = matches!(operator.logic, Logic::Aggregate(_))
            && operator.closes_windows()
            && !leads_to_table_join;
        let is_ordered = operator.depends_on_order() || feeds_order && !restores_order;
        operator.properties = Properties {
            is_ordered,
            needs_positions: is_ordered || feeds_positions,
            needs_withdrawals: operator.remembers() || is_stateless && feeds_withdrawals,
            needs_tombstones: matches!(operator.logic, Logic::Sink(Sink::Stream(..)))
                || is_stateless && feeds_tombstones,
            needs_repeats: operator.is_table_sink() && operator.remembers()
                || operator.looks_up()
                || is_stateless && feeds_repeats,
            feeds_repeats,
            feeds_withdrawals,
            ..operator.properties
        };
    }
}
