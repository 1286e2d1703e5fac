//! A node of a Tailrace cluster, as a library. `tailrace node` is a few lines around it.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! use tailrace_node::{Node, Options};
//!
//! let node = Node::start("tailrace.toml".as_ref(), 1, Options::default())?;
//! node.stop()?;
//! # Ok(()) }
//! ```
//!
//! A node whose invariant is broken must not go on, so build its program with `panic = "abort"`. It logs by `tracing`.

mod catalog_copy;
pub mod config;
mod control;
mod cpus;
pub mod credentials;
pub mod data_dir;
mod heap;
mod jetstream;
#[cfg_attr(not(feature = "kafka"), path = "no_kafka.rs")]
mod kafka;
pub mod listen;
mod memory;
mod metrics;
mod node;
mod page;
mod salvage;
mod values;
mod workers;

pub use control::{End, Stopper};
pub use cpus::choose_cpus;
pub use heap::share_heap_if_addresses_are_limited;
pub use node::{MEMLOCK_BYTES_USUAL, Node, Options};
pub use salvage::{Salvaged, salvage};
pub use tailrace_dataplane::{NodeMetrics, cpus as host_cpus};
pub use tailrace_dataplane_machines::metrics::{Histogram, Metrics};
pub use values::{check_address, size};
