//! Why a session could not do something.

use tailrace_wire::handshake::Denial;
use tailrace_wire::{Endpoint, Malformed, Objection, Offset, Refusal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// There was no progress, though no link was known to be down.
    TimedOut,
    /// The last view has been sealed, and the next has not begun.
    NoView,
    Unreachable(Endpoint, Denial),
    Refused(Refusal),
    /// No shard has this record, though the log has passed it.
    Missing(Offset),
    Objected(Objection),
    Garbled(Malformed),
}

impl From<Malformed> for Failure {
    fn from(malformed: Malformed) -> Self {
        Self::Garbled(malformed)
    }
}

impl Failure {
    pub const UNEXPECTED: Self = Self::Garbled(Malformed("an answer that does not fit its query"));

    /// Whether it no longer matters once the cluster answers again.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::TimedOut | Self::NoView | Self::Unreachable(..))
    }
}
