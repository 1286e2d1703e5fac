//! The control plane's decisions, without I/O, clock or randomness. Internal to Tailrace.
//!
//! Every node has a [`Warden`]. It trades a [`Pulse`] with each other warden on every tick, passes
//! the cluster's state on to its node's roles, and calls an election when there is no controller.
//! The warden whose node leads Raft is also the controller, which makes every change of state.
//!
//! Raft is outside this crate. It is used as one register with compare-and-swap: see
//! [`RaftRequest`].

mod changes;
mod clocks;
mod controller;
mod cores;
mod election;
mod lease;
mod memo;
mod output;
mod pulse;
mod raft;
mod roll;
mod warden;

pub use controller::{Candidate, Placement, Policy, Rank, Round, Unfit, pick_share};
pub use memo::Memo;
pub use output::Output;
pub use pulse::{Identity, Pulse};
pub use raft::{LogEnd, RaftRequest, RaftStatus, Term, Voters};
pub use warden::Warden;
