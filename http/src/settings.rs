//! What the server needs of its node.

use tailrace_client::Builder;
use tailrace_dataplane::{Handle, NodeMetrics};
use tailrace_wire::NodeStatus;
use tailrace_wire::meter::Meters;

pub struct Settings {
    pub dataplane: Handle,
    /// It has every right.
    pub own_client: Builder,
    /// It has the cluster's authority, and no right until it gets a token. `None` if the cluster has no credentials.
    pub token_client: Option<Builder>,
    pub meters: Meters,
    pub exporter: Box<dyn Exporter>,
}

/// Writes the page at `/metrics`. It may block.
pub trait Exporter: Send + Sync {
    /// `scoped` is the caller's way to the cluster, if the caller may not see all of it.
    fn export(
        &self,
        node_status: &NodeStatus,
        metrics: &NodeMetrics,
        scoped: Option<Builder>,
    ) -> String;
}
