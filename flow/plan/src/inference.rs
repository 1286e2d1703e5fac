//! Works out each operator's [`Properties`]: from its inputs on a pass forwards, and from its
//! consumers on a pass backwards.

use crate::{Contents, Fold, Join, Logic, Mistake, Operator, Plan, Properties, Sink, Standby};

impl Operator {
    fn depends_on_order(&self) -> bool {
        match self.logic {
            Logic::Sink(Sink::Table { .. }) | Logic::Wasm(_, Some(_)) => true,
            Logic::Aggregate(_) | Logic::Top(_) | Logic::Distinct(_) => !self.closes_windows(),
            // Without a window, a pair has the time of the record that came second.
            Logic::Join(_) => {
                self.properties.takes == Contents::Rows
                    || !self.closes_windows() && self.properties.leads_to_window
            }
            _ => false,
        }
    }

    fn depends_on_times(&self) -> bool {
        let is_timed = |fold: &Fold| matches!(fold, Fold::First | Fold::Last | Fold::Collect);
        match &self.logic {
            logic if logic.window().is_some() || logic.span_ms().or(self.ttl_ms).is_some() => true,
            Logic::Aggregate(aggregate) => {
                aggregate.values.iter().any(|(_, fold, _)| is_timed(fold))
            }
            Logic::Distinct(_) => self.properties.takes != Contents::Events,
            other => matches!(other, Logic::Top(_)),
        }
    }

    /// Whether all its state is made of records that a later watermark leaves behind.
    fn can_be_replayed(&self) -> bool {
        self.closes_windows() && (self.logic.window().is_some() || !self.gives_early())
    }

    fn check_input(&self) -> Result<(), Mistake> {
        let takes = self.properties.takes;
        let cause = match self.logic {
            Logic::Wasm(_, Some(_)) if takes == Contents::Rows => {
                "a guest's state cannot take back a row that is changed or deleted. \
                 Set as = \"changes\" on the table's source"
            }
            Logic::Join(Join { window: Some(_), .. }) if self.looks_up() => {
                "a record meets the table's row as it was when the record was appended, \
                 so there is nothing for a `window` to do. Remove it"
            }
            Logic::Join(Join { within_ms: Some(_), .. }) if takes == Contents::Rows => {
                "rows have no order of time, so there is nothing for `within` or `ttl` to do. Remove it"
            }
            Logic::Join(Join { is_outer, .. })
                if self.properties.takes != Contents::Rows
                    && !self.closes_windows()
                    && is_outer.contains(&true) =>
            {
                "a match might come at any time. Say for how long a record waits for one: within = \"10m\", or a `window`"
            }
            Logic::Top(_)
                if self.logic.window().is_some()
                    && takes == Contents::Rows
                    && !self.properties.is_tabular =>
            {
                "it takes running results or ranks, each of which replaces the last and would leave that one's window. Give the operator that makes them the same `window`"
            }
            _ if self.ttl_ms.is_some()
                && takes == Contents::Rows
                && !self.properties.is_tabular =>
            {
                "its state lasts as long as the results or ranks that it takes. Give the `ttl` to the operator that makes those"
            }
            _ if self.ttl_ms.is_some() && takes == Contents::Rows => {
                "its state lasts as long as the rows that it comes of. Give their table a --ttl, or its source as = \"changes\""
            }
            Logic::Aggregate(_) | Logic::Top(_)
                if self.ttl_ms.is_some() && takes == Contents::Results =>
            {
                "a drain gives it results that may be replaced, which a `ttl` cannot allow for. Give it a `window`, \
                 or read those results from a stream in another flow"
            }
            _ if self.standby != Standby::Upstream
                || !self.logic.has_state()
                || self.can_be_replayed() =>
            {
                return Ok(());
            }
            _ if self.has_timers() => {
                "its state may depend on input of any age, so `upstream` could not bring it back. Give it standby = \"passive\""
            }
            _ if takes == Contents::Rows => {
                "its state is that of rows or ranks and never expires, so `upstream` would keep all input \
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
            self.operators[at].check_input().and_then(|()| self.check_outer_sides(at))?;
        }
        (0..self.operators.len()).rev().for_each(|at| self.derive_from_consumers(at));
        (0..self.operators.len()).try_for_each(|at| self.check_expiring_rows(at))
    }

    /// They go when the watermark comes, which is at no fixed place among other records.
    fn check_expiring_rows(&self, at: usize) -> Result<(), Mistake> {
        let (own, mut reached) = (&self.operators[at], 1_u64 << at);
        let depends_on_place = |(later, next): (usize, &Operator)| {
            let is_reached = next.inputs.iter().any(|input| reached >> input.operator & 1 != 0);
            reached |= u64::from(is_reached) << later;
            is_reached
                && (next.looks_up()
                    || next.logic.window().is_some()
                    || next.logic.span_ms().is_some())
        };
        match own.ttl_ms.is_some() && own.properties.gives == Contents::Rows && self.operators.iter().enumerate().any(depends_on_place) {
            true => Err(own.mistake("when its ranks expire depends on timing, and a later window or join would show that. Remove `ttl`, or write them to a table and read that in another flow")),
            false => Ok(()),
        }
    }

    fn check_outer_sides(&self, at: usize) -> Result<(), Mistake> {
        let own = &self.operators[at];
        match own.logic {
            Logic::Join(Join { is_outer, .. }) if own.looks_up() && (0..2).any(|side| is_outer[side] && self.input_of(at, side).gives == Contents::Rows) => {
                Err(own.mistake("a row is only looked up, and is never given by itself. Its `type` may name only the stream's side"))
            }
            _ => Ok(()),
        }
    }

    /// Through no state.
    fn leads_to_top(&self, at: usize) -> bool {
        let mut reached = 1_u64 << at;
        self.operators.iter().enumerate().skip(at + 1).any(|(later, own)| {
            let is_reached = own.inputs.iter().any(|input| reached >> input.operator & 1 != 0);
            reached |= u64::from(is_reached && !own.logic.has_state()) << later;
            is_reached && matches!(own.logic, Logic::Top(_))
        })
    }

    fn derive_from_inputs(&self, at: usize) -> Properties {
        let operator = &self.operators[at];
        let inputs = || (0..operator.inputs.len()).map(|input| self.input_of(at, input));
        let takes = inputs().map(|input| input.gives).max().unwrap_or_default();
        let gives = match &operator.logic {
            Logic::Source(source) if source.gives_rows => Contents::Rows,
            logic @ (Logic::Aggregate(_) | Logic::Top(_))
                if logic.window().is_some() || logic.span_ms().is_some() =>
            {
                takes.max(Contents::Results)
            }
            Logic::Top(_) => Contents::Rows,
            // A ranking is of each group's latest result, and not of all that it has had.
            Logic::Aggregate(_) if self.leads_to_top(at) => Contents::Rows,
            Logic::Join(..) if takes == Contents::Rows => {
                inputs().map(|input| input.gives).min().unwrap_or_default()
            }
            Logic::Join(join) if join.is_outer.contains(&true) => Contents::Results,
            Logic::Wasm(_, Some(_)) => Contents::Events,
            _ => takes,
        };
        let clocks = match operator.logic {
            _ if gives == Contents::Rows => 0,
            Logic::Source(_) => 1 << at,
            _ => inputs().fold(0, |all, input| all | input.clocks),
        };
        let is_tabular = matches!(&operator.logic, Logic::Source(source) if source.gives_rows)
            || inputs().any(|input| input.is_tabular && input.gives == Contents::Rows);
        Properties { takes, gives, is_tabular, clocks, ..Properties::default() }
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
            any(|next| next.depends_on_times() || next.properties.leads_to_window);

        let leads_to_table_join =
            any(|next| next.looks_up() || next.properties.leads_to_table_join);

        let operator = &mut self.operators[at];
        (operator.properties.leads_to_window, operator.properties.leads_to_table_join) =
            (leads_to_window, leads_to_table_join);
        let is_stateless = !operator.logic.has_state();
        // A window's results leave in order, however its records came. To meet a table, they also need
        // the position of the record that has closed it.
        let restores_order = !matches!(operator.logic, Logic::Join(_))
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
