//! Tables on a node, without I/O, clock or randomness. Internal to Tailrace.
//!
//! Each core has a [`TableHost`], which runs the tablets and indexlets that the cluster's state
//! gives it, as a client of the log. [`TablePlacement`] is the part of the controller that decides
//! which those are.

mod finding;
mod indexlet;
mod metrics;
mod partition;
mod placement;
mod table_host;
mod tablet;
mod tuning;

pub use metrics::TableMetrics;
pub use placement::TablePlacement;
pub use table_host::{TableHost, TableHostSetup};
pub use tuning::Tuning;

/// Marks a partition's charge on the memory budget.
const WORK_KIND: u8 = 1;
