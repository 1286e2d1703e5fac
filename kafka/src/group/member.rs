//! One member of a group.

use tailrace_kafka_store::Protocol;
use tailrace_wire::Monotonic;

use crate::call::Call;
use crate::limits::MS;

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity<'a> {
    pub id: &'a str,
    pub instance: Option<&'a str>,
    pub generation: i32,
}

/// A request that is answered when the group gets further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Join(Call),
    Sync(Call),
}

#[derive(Debug)]
pub(super) struct Member {
    pub stored: tailrace_kafka_store::Member,
    pub wait: Option<Wait>,
    pub heard_at: Monotonic,
}

impl Member {
    pub fn new(stored: tailrace_kafka_store::Member, now: Monotonic) -> Self {
        Self { stored, wait: None, heard_at: now }
    }

    pub fn has_joined(&self) -> bool {
        matches!(self.wait, Some(Wait::Join(_)))
    }

    /// A member that waits for an answer sends no heartbeats.
    pub fn expiry(&self) -> Monotonic {
        match self.wait {
            Some(_) => Monotonic::MAX,
            None => self.heard_at.plus(u64::from(self.stored.session_timeout_ms) * MS),
        }
    }

    pub fn protocol(&self, name: &str) -> Option<&Protocol> {
        self.stored.protocols.iter().find(|protocol| protocol.name == name)
    }
}

/// No less than it takes in a note, without its assignment.
pub(super) fn stored_bytes(member: &tailrace_kafka_store::Member) -> usize {
    let names =
        [&member.id, &member.client_id, &member.client_host].into_iter().chain(&member.instance);
    let protocols = member.protocols.iter().map(|own| own.name.len() + own.metadata.len() + 8);
    32 + names.map(String::len).chain(protocols).sum::<usize>()
}
