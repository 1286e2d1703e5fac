//! What tablets and indexlets have in common, and what their table host gives them to work with.

mod partition_log;
mod peers;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tailrace_client_machines::HostedSession;
use tailrace_client_machines::script::{self, Script};
use tailrace_tables_session::message::{Address, Tag};
use tailrace_tables_session::{EntryId, IndexId, Table};
use tailrace_wire::time::AgreedTime;
use tailrace_wire::{
    ClusterState, Epoch, Frame, LinkId, Malformed, Monotonic, Outbox, Services, StateVersion,
    ViewNumber, WriterId,
};

pub(crate) use self::partition_log::{PartitionLog, To};
pub(crate) use self::peers::Peers;
use crate::finding::Finding;
use crate::{TableMetrics, Tuning};

/// What table hosts say belongs to no view of the log.
pub(crate) const VIEW: ViewNumber = ViewNumber(0);
/// A page takes no more items once it is this large.
pub(crate) const PAGE_BYTES: usize = 128 << 10;

/// What all partitions of a core share.
pub(crate) struct Shared {
    pub cluster: Arc<ClusterState>,
    pub tuning: Tuning,
    pub services: Services,
    pub log: HostedSession,
    /// The partition that each writer of that session belongs to.
    pub writers: FxHashMap<WriterId, Epoch>,
    pub peers: Peers,
    /// Whether the report should not wait for a tick.
    pub has_news: bool,
    pub metrics: TableMetrics,
    /// See [`Collect::is_log_full`](tailrace_wire::control::Collect::is_log_full).
    pub is_log_full: bool,
    /// As the monitor has last told it.
    pub time: Option<AgreedTime>,
    /// Rows that nobody needs, and that are too many to be dropped at once.
    pub remains: Vec<Remains>,
}

/// What a partition works with, for one call.
pub(crate) struct Context<'a> {
    pub shared: &'a mut Shared,
    pub outbox: &'a mut dyn Outbox,
    pub now: Monotonic,
    pub has_lease: bool,
    /// What the request has last been parked for.
    pub waited: Option<Wait>,
    /// Whether the request's token has used up its storage.
    pub is_over_quota: bool,
}

impl Context<'_> {
    #[inline]
    pub fn address(&self, epoch: Epoch, tag: Tag) -> Address {
        Address { tag, epoch, version: self.shared.cluster.version }
    }

    /// Empties the slot once its script has ended. Every tick brings a poll, so a script's pauses need no other wake-up.
    #[inline]
    pub fn poll_script<T>(&mut self, slot: &mut Option<Script<T, ()>>) -> Option<T> {
        slot.as_ref()?;
        self.with_log(|context| Script::poll_slot(slot, context))
    }

    pub fn with_log<T>(&mut self, act: impl FnOnce(&mut script::Context<()>) -> T) -> T {
        let (now, mut result) = (self.now, None);
        self.shared.log.sending(self.outbox, |session, outbox| {
            result = Some(act(&mut script::Context::new(session, outbox, now)));
        });
        result.expect("it was called")
    }
}

/// A request has been dealt with, or has to wait for something.
pub(crate) type Taken = Result<Option<Wait>, Malformed>;

/// A tablet or an indexlet.
pub(crate) trait Partition {
    fn handle_frame(&mut self, link: LinkId, frame: Frame, context: &mut Context) -> Taken;

    /// The state has changed, and still has this partition.
    fn handle_table(&mut self, table: &Arc<Table>, context: &mut Context);

    /// A link between table hosts has opened or closed, so any message may have been lost.
    fn handle_relink(&mut self, context: &mut Context);

    /// Returns whether it has got further with loading or building since the last tick.
    fn handle_tick(&mut self, context: &mut Context) -> bool;

    /// Does a slice of background work. Returns whether there was any.
    fn poll(&mut self, context: &mut Context) -> bool;

    /// A request that it has begun, and that has to be begun again.
    fn poll_redo(&mut self) -> Option<(LinkId, Box<[u8]>)> {
        None
    }

    fn partition_log(&mut self) -> Option<&mut PartitionLog>;

    /// The state no longer has it here.
    fn close(&mut self, context: &mut Context) {
        self.partition_log().into_iter().for_each(|log| log.close(context));
    }

    /// Whether it has given up for want of memory. It then only waits to be replaced.
    fn is_unfit(&self) -> bool;

    fn report(&self, findings: &mut Vec<Finding>);

    /// Whether it may hold stale entries.
    fn is_sweeping(&self) -> bool {
        false
    }

    /// What is too large to be dropped at once.
    fn into_remains(self: Box<Self>) -> Option<Remains> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// That its sender has, and the table host has not. It is never far ahead, so these are few.
    State(StateVersion),
    Load,
    /// For the state to let the partition serve, and for a lease.
    Service,
    /// For a local index to be built.
    Index(IndexId),
    /// To an indexlet.
    Link,
    /// For the write before it to the row with this hash, or for its lock.
    Row(u64),
    /// For the outcome of some of the intents below this id.
    Intents(EntryId),
    /// For the end of the write that wants the same unique key.
    Rival(EntryId),
    /// For the tablet to hold the stream of decisions.
    Decisions,
    /// For the log to take more, or to release answers.
    Room,
    /// For whatever the first in the queue waits for. A removal must not overtake its insert.
    Turn,
}

/// The rows of a tablet that has gone. Each step drops some.
pub(crate) type Remains = Box<dyn Iterator<Item = ()>>;
