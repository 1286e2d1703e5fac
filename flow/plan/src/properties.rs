//! What follows for an operator from those before and after it: whether its input can be withdrawn,
//! and whether it has to take that in the log's order.

/// What the records on an edge stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contents {
    /// Each counts for good.
    #[default]
    Events,
    /// Most do, but one that a drain has given is replaced if its window changes.
    Results,
    /// A table's current rows, a ranking without a window, or what comes of those. They have no order of time.
    Rows,
}

/// Sources by their operators' numbers, a bit for each.
pub type Sources = u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Properties {
    /// The most changeable of its inputs.
    pub takes: Contents,
    pub gives: Contents,
    /// Whether it takes or gives rows that a restart could read again from a table.
    pub is_tabular: bool,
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
    /// Whether the times of its records matter to a later operator.
    pub leads_to_window: bool,
    pub(crate) leads_to_table_join: bool,
}
