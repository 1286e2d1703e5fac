//! Counts of the work that decides RDMA's speed, for a whole process.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy)]
pub(super) enum Count {
    Sends,
    InlineSends,
    /// Calls that post sends.
    Doorbells,
    Receives,
    Completions,
    /// Of one piece, to or from the device's memory, or on its way through TLS.
    Copies,
    SentBytes,
}

const NAMES: [&str; 7] =
    ["sends", "inline_sends", "doorbells", "receives", "completions", "copies", "sent_bytes"];

static TOTALS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; _];

/// A link's own counts, so that the fast path shares no memory.
#[derive(Default)]
pub(super) struct Tally([u64; NAMES.len()]);

impl Tally {
    #[inline]
    pub fn add(&mut self, count: Count, amount: usize) {
        self.0[count as usize] += amount as u64;
    }

    pub fn publish(&mut self) {
        for (total, own) in TOTALS.iter().zip(&mut self.0).filter(|(_, own)| **own > 0) {
            total.fetch_add(std::mem::take(own), Ordering::Relaxed);
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.publish();
    }
}

/// By name, since the process began. An open link's part may be a second old.
pub fn counts() -> BTreeMap<String, u64> {
    NAMES
        .iter()
        .zip(&TOTALS)
        .map(|(&name, total)| (name.into(), total.load(Ordering::Relaxed)))
        .collect()
}
