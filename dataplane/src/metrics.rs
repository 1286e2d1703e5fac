//! All that a node's cores measure.

use serde::{Deserialize, Serialize};
use tailrace_dataplane_machines::metrics::Metrics;
use tailrace_tables::TableMetrics;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeMetrics {
    pub log: Metrics,
    pub tables: TableMetrics,
}

impl NodeMetrics {
    /// Adds the next core's.
    pub(crate) fn add(&mut self, core: Self) {
        self.log.add(core.log);
        self.tables.add(&core.tables);
    }
}
