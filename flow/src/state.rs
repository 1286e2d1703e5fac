//! All that a task's operator keeps from one record to the next.

use std::collections::BTreeMap;

use tailrace_flow_plan::{Logic, Operator};

use crate::chain::merges;
use crate::contributions::Contributions;
use crate::envelope::Id;
use crate::store::Store;

/// A group that the change in hand has touched.
pub(crate) struct Touched {
    /// An aggregate's summary from before the change, if the group had any record.
    pub before: Option<Vec<u8>>,
    pub time: i64,
}

#[derive(Default)]
pub(crate) struct State {
    pub store: Store,
    pub contributions: Contributions,
    /// By pane and key. A change may come as many records, and only its whole effect is given. No
    /// checkpoint is taken while there is any.
    pub touched: BTreeMap<(i64, Box<[u8]>), Touched>,
    /// Whether a table sink has rows from before the tables were read again.
    pub has_stale_rows: bool,
}

impl State {
    /// For an operator that needs to know nothing of what the key was like before.
    pub fn touch(&mut self, pane: i64, key: &[u8], time: i64) {
        self.touched.entry((pane, key.into())).or_insert(Touched { before: None, time });
    }

    /// After the store has been replaced or rewritten.
    pub fn reindex(&mut self, keeper: Option<&Operator>) {
        let Some(keeper) = keeper else { return };
        let merges = match &keeper.logic {
            Logic::Aggregate(aggregate) if aggregate.gap_ms.is_none() => {
                Some(merges(aggregate).map(|(_, merge)| merge).collect())
            }
            _ => None,
        };
        self.contributions = Contributions::index(&self.store, merges);
        self.has_stale_rows = !self.contributions.of(0, Id::STALE).is_empty();
    }
}
