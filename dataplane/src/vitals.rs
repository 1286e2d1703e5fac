//! All that a node's cores measure.

use serde::{Deserialize, Serialize};
use tailrace_dataplane_machines::vitals::Vitals;
use tailrace_tables::TableVitals;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeVitals {
    pub log: Vitals,
    pub tables: TableVitals,
}

impl NodeVitals {
    /// Adds the next core's.
    pub(crate) fn add(&mut self, core: Self) {
        self.log.add(core.log);
        self.tables.add(&core.tables);
    }
}
