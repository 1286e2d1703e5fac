//! What is asked of a device and what it answers, as plain data.

use std::net::Ipv6Addr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The most requests of one kind that a queue pair has posted.
pub const REQUESTS_MAX: usize = 18;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// In one queue of a queue pair.
    pub requests: u32,
    /// In one completion queue.
    pub completions: u32,
    pub region_bytes: usize,
}

/// Where a queue pair is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Address {
    pub gid: Ipv6Addr,
    pub lid: u16,
    pub number: u32,
    /// Of its first packet.
    pub sequence: u32,
}

/// The way from a local port to another queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub to: Address,
    /// Whether packets have a global header, which holds the GIDs and the traffic class.
    pub is_global: bool,
    pub gid_index: u8,
    pub mtu: u32,
    pub traffic_class: u8,
}

#[derive(Clone, Debug)]
pub struct Receive {
    pub id: u64,
    /// Of the region.
    pub buffer: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    pub id: u64,
    pub bytes: &'a [u8],
    /// Where in the region the bytes wait for the device. With `None` they go inline.
    pub buffer: Option<usize>,
    pub immediate: u32,
    pub signalled: bool,
}

#[derive(Clone, Debug)]
pub struct Completed {
    pub id: u64,
    /// For a receive, its length and its immediate value.
    pub result: Result<(usize, u32), super::Fault>,
}
