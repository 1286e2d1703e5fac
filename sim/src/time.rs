//! The units of simulated time, which is counted in nanoseconds.

pub const US: u64 = 1000;
pub const MS: u64 = 1000 * US;
/// The time between two ticks of a node's monitor.
pub(crate) const TICK: u64 = 50 * MS;
