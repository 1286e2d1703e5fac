//! The limits of flows. `docs/reference.md` lists them.

use tailrace_wire::limits::KIB;

pub const FLOWS_MAX: usize = 256;
/// Of all flows. Each is in the cluster's state.
pub const TASKS_MAX: usize = 1024;
/// Of one flow.
pub const FLOW_TASKS_MAX: usize = 512;
pub const FLOW_FILE_BYTES_MAX: usize = 256 * KIB;
pub const OPERATORS_MAX: usize = 64;
pub const PARALLELISM_MAX: usize = 64;
