//! All that a node's cores measure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_dataplane_machines::metrics::Metrics;
use tailrace_tables::TableMetrics;
use tailrace_wire::meter::{ClientUsage, Usage};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeMetrics {
    pub log: Metrics,
    pub tables: TableMetrics,
    pub clients: Vec<ClientUsage>,
    /// By name.
    pub tokens: BTreeMap<String, Usage>,
    /// From the leader, for each token with a limit on its storage.
    pub stored_bytes: BTreeMap<String, u64>,
}

impl NodeMetrics {
    /// Adds the next core's.
    pub(crate) fn add(&mut self, core: Self) {
        self.log.add(core.log);
        self.tables.add(&core.tables);
    }
}
