//! A node's HTTP routes and its console, on the node's own port.
//!
//! The dataplane's acceptor hands each connection to a [`Server`], which has a thread of its own. It carries a request out as an
//! ordinary client of the cluster, with the caller's token. So the nodes enforce rights, scopes and quotas, and nothing here does.

mod answer;
mod callers;
mod console;
mod gate;
mod limits;
mod parameters;
mod problem;
mod routes;
mod server;
mod settings;
mod socket;
mod upload;

pub use server::{Server, Visits, port};
pub use settings::{Exporter, Settings};
