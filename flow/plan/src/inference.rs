//! Works out each operator's [`Properties`]: from its inputs on a pass forwards, and from its
//! consumers on a pass backwards.

use crate::{Contents, Logic, Mistake, Operator, Plan, Properties, Sink, Standby};

impl Operator {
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
