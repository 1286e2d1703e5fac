//! Frames over shared-memory rings, RDMA, TCP and core-to-core pipes, behind one interface.
//!
//! This crate is internal. The ring's layout is public, and carries its own version.
//!
//! A [`Connection`] is made off the cores, with plain sockets: by [`dial`] or a [`Network`] on the
//! calling side, and by an [`Entrance`] on the answering side. A core then adopts it into its
//! [`Nic`], which runs on io_uring. A client adopts it into its [`Links`], which need no io_uring.
//! Both are an [`Outbox`](tailrace_wire::Outbox), and both hand what arrives to a [`Receiver`].
//! They share one table of links, and differ in how they drive its sockets.

mod buffers;
mod caller;
mod channel;
mod connection;
pub mod dial;
mod entrance;
mod idle;
mod link;
mod links;
mod memfd;
mod network;
mod nic;
pub mod rdma;
pub mod ring;
mod shared;
pub mod tls;
mod waker;

pub use buffers::{Closed, Receiver};
pub use caller::{Caller, Proof, Visitor, WebCall};
pub use channel::pipe::Pipe;
pub use connection::Connection;
pub use entrance::Entrance;
pub use idle::{Clock, Idler, Polling, Rest, uptime};
pub use links::{Links, Watch};
pub use network::{Network, Transport};
pub use nic::{Nic, Side};
pub use waker::Waker;
