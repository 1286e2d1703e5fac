//! The control plane's decisions, without I/O, clock or randomness. Internal to Tailrace.
//!
//! Every node has a [`Monitor`]. It trades a [`Heartbeat`] with each other monitor on every tick, passes
//! the cluster's state on to its node's roles, and calls an election when there is no controller.
//! The monitor whose node leads Raft is also the controller, which makes every change of state.
//!
//! Raft is outside this crate. It is used as one register with compare-and-swap: see
//! [`RaftRequest`].

mod changes;
mod clocks;
mod controller;
mod cores;
mod detector;
mod election;
mod heartbeat;
mod lease;
mod memo;
mod monitor;
mod output;
mod pace;
mod raft;

pub use controller::{Candidate, Placement, Policy, Rank, Round, Unfit, pick_share};
pub use heartbeat::{Heartbeat, Identity};
pub use memo::Memo;
pub use monitor::Monitor;
pub use output::Output;
pub use raft::{LogEnd, RaftRequest, RaftStatus, Term, Voters};
