//! The benchmarks of the log.

pub mod apps;
pub mod costs;
pub mod crash;
pub mod curves;
pub mod failover;
pub mod idle;
pub mod jetstream;
pub mod large_log;
pub mod latency;
pub mod model;
pub mod placement;
pub mod reads;
pub mod retention;
pub mod saturation;
pub mod sustained;
pub mod tail;
pub mod teams;
pub mod tls;
