//! The verbs of a build without the `rdma` feature. No device opens, so nothing else can be made.

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::Fault;
use super::ports::Port;
use super::work::{Completed, Limits, Piece, Receive, Route};

pub struct Context(Infallible);
pub struct Region(Infallible);
pub struct CompletionQueue(Infallible);
pub struct QueuePair(Infallible);

/// Methods of a type that has no value.
macro_rules! unreachable_methods {
    ($type:ty { $(fn $name:ident($($argument:ty),*) -> $result:ty;)* }) => {
        impl $type {
            $(pub fn $name(&self, $(_: $argument),*) -> $result {
                match self.0 {}
            })*
        }
    };
}

impl Context {
    pub fn check_host() -> Result<(), Fault> {
        Err(Fault("this build has no RDMA. Build it with `--features rdma`".into()))
    }

    pub fn open_all(_: Option<&str>) -> Result<Vec<Self>, Fault> {
        Self::check_host().map(|()| Vec::new())
    }
}

unreachable_methods!(Context {
    fn name() -> &str;
    fn limits() -> Limits;
    fn numa_node() -> Option<usize>;
    fn ports() -> Vec<Port>;
    fn take_events() -> bool;
    fn fail(String) -> ();
    fn failure() -> Option<&str>;
});

impl Region {
    pub fn new(context: &Arc<Context>, _: usize) -> Result<Self, Fault> {
        match context.0 {}
    }
}

unreachable_methods!(Region {
    fn read(usize, usize, &mut Vec<u8>) -> ();
});

impl CompletionQueue {
    pub fn new(context: &Arc<Context>, _: usize, _: u64) -> Result<Self, Fault> {
        match context.0 {}
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.0 {}
    }
}

unreachable_methods!(CompletionQueue {
    fn drain(impl FnMut(Completed)) -> ();
    fn arm() -> ();
    fn take_events() -> bool;
});

impl QueuePair {
    pub fn new(queue: &CompletionQueue, _: &Region, _: u8, _: u32, _: u32) -> Result<Self, Fault> {
        match queue.0 {}
    }

    pub fn post_sends<'a>(&self, _: impl Iterator<Item = Piece<'a>>) -> Result<(), Fault> {
        match self.0 {}
    }
}

unreachable_methods!(QueuePair {
    fn identity() -> (u32, u32);
    fn inline_bytes() -> usize;
    fn connect(&Route) -> Result<(), Fault>;
    fn post_receives(impl Iterator<Item = Receive>) -> Result<(), Fault>;
});
