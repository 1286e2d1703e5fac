//! A node's cores. Internal to Tailrace.
//!
//! A [`Host`] holds the roles of one core: the log's machines, and the tables'. It has no I/O, so the simulator runs it
//! too. [`Dataplane`] runs hosts on pinned threads, each with its own io_uring.

mod host;
mod metrics;
mod reactor;

pub use host::{Call, Host, RoleIndex, founding_roles, open_role};
pub use metrics::NodeMetrics;
pub use reactor::{
    Adapter, ControlPort, Dataplane, DataplaneError, Handle, Permit, Settings, WebPort, WebVisit,
    cpus,
};
