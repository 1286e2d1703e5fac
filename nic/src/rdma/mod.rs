//! Links over RDMA: reliable-connected queue pairs that carry a stream of bytes in pieces.
//!
//! Two ends `meet` over TCP, on threads that may block. Each takes a slot in one of its owner's
//! [`Pools`], which gives it registered buffers and room in a completion queue. The resulting
//! [`Pair`] goes to its owner, a core or a client, whose `Poller` hands it its completions. A
//! [`Window`] decides what may be sent.
//!
//! Only two-sided sends are used, and no memory is open to remote access. Only `verbs` is unsafe,
//! and only it differs with the `rdma` feature.

mod counts;
mod device;
pub(crate) mod meet;
mod pair;
mod poller;
mod pool;
pub mod ports;
pub(crate) mod probe;
mod sealing;
#[cfg_attr(not(feature = "rdma"), path = "verbs/absent.rs")]
mod verbs;
mod window;
pub mod work;

pub use self::counts::counts;
pub use self::device::examine;
pub use self::pair::Pair;
pub(crate) use self::poller::Poller;
pub(crate) use self::pool::Pool;
pub use self::pool::Pools;
pub use self::ports::Settings;
pub use self::window::{Message, Window};

/// Why RDMA cannot be used, and the remedy if there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

impl Fault {
    fn no_answer() -> Self {
        Self(
            "RDMA packets get no answer. Check that both ends' GIDs are on one network, and that it \
             passes their MTU and, for RoCE, UDP port 4791"
                .into(),
        )
    }
}

impl From<Fault> for tailrace_wire::handshake::Denial {
    fn from(Fault(cause): Fault) -> Self {
        Self::NoRdma(cause)
    }
}
