//! A broker of Kafka's protocol. Internal to Tailrace, and without I/O, clock or randomness.
//!
//! A [`Broker`] is a client of the log. The bytes of its connections go in, and [`Output`]s come out. It leads the
//! partitions and coordinates the groups of the *slots* that the cluster's state gives to its node.

mod api;
pub mod batch;
mod broker;
mod call;
mod catalog;
mod connection;
mod connections;
mod grant;
mod group;
pub mod limits;
mod metrics;
mod registrar;
mod rejection;
mod request;
mod sasl;
mod server;
mod settings;
mod slot;
mod tails;

pub use broker::Broker;
pub use call::ConnectionId;
pub use connections::Output;
pub use metrics::Metrics;
pub use rejection::Rejection;
pub use settings::{Settings, Tuning};
use tailrace_client_machines::script;
use tailrace_tables_session::TableCalls;

pub type Context<'a> = script::Context<'a, TableCalls>;
type Log = script::Log<TableCalls>;
type Script<T> = script::Script<T, TableCalls>;
