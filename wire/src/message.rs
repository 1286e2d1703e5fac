//! The head of every message. Fields lie in the order written, without padding.
//!
//! A message to a client starts with the writer or the request that it is about.
//! A kind is never reused, and those from 128 to 159 belong to the services on the log.
//! The journal stores [`Entries`], [`Order`], [`Free`] and [`Amended`].
//! A spool stores [`Recalled`], [`Settled`] and [`CleanStopMarker`].

use crate::Share;
use crate::ids::*;

/// Declares messages' heads. The caller needs `zerocopy`.
#[macro_export]
macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident $(= $kind:literal)? { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        $(impl $crate::Message for $name { const KIND: u16 = { assert!($kind < $crate::KINDS_END); $kind }; })?
    )*};
}

// Between a writer and every sequencer, directly or through an agent.
layouts! {
    /// Payload: the records of whole entries, numbered from `first`. The writer has seen every
    /// entry through `confirmed` complete, so their outcomes may be forgotten.
    /// What is left of an earlier `attempt` on a broken link is ignored, so that it cannot draw
    /// the answers there.
    Append = 1 { writer: WriterId, attempt: Attempt, first: EntryNumber, confirmed: EntryNumber }
    /// The sender holds every entry through this one. From an agent: all sequencers do.
    Admitted = 2 { writer: WriterId, through: EntryNumber }
    /// From the leader or an agent. Payload: an array of [`Outcome`], all final.
    Outcomes = 3 { writer: WriterId }
    /// An [`Append`] whose outcomes each sequencer tells by [`Placed`]. If it has just one entry, that may
    /// stand for [`Admitted`] too.
    EagerAppend = 160 { append: Append }
    /// Payload: an array of [`Outcome`]. The sender has these as safely as it has anything, and with a nonzero
    /// `with_leader` so has the leader. An outcome is final once all sequencers of one view have it.
    Placed = 161 { writer: WriterId, with_leader: u64 }
    AppendRefused = 4 { writer: WriterId, attempt: Attempt, code: u64 }
    /// To an agent, and from it to the leader: the client is done with this writer, or gone.
    Release = 5 { writer: WriterId }

    /// Where an eager entry's first record went. If its condition has failed, `position` is
    /// [`Position::MAX`] and `offset` is the one that the stream was at.
    Outcome { entry: EntryNumber, position: Position, offset: Offset, timestamp: Timestamp }
}

/// See [`OpenWriter`].
pub const BY_EPOCH: u64 = 2;

// Between a client and the leader. Every answer reveals only what is final.
layouts! {
    /// Unless `stream` is [`StreamId::LOG`], the writer has it to itself. If another has, a `takeover`
    /// of 1 fences that one. [`BY_EPOCH`] does too, but is refused after any higher claim.
    OpenWriter = 16 { request: RequestId, stream: StreamId, claim: Claim, takeover: u64 }
    /// Its entries are numbered on from `last`. Payload: an array of the [`Outcome`]s that an expired
    /// predecessor had not confirmed.
    WriterOpened = 17 { request: RequestId, writer: WriterId, last: EntryNumber }
    /// Payload: perhaps a [`TokenNumber`] that has to be the writer's.
    CloseWriter = 18 { request: RequestId, writer: WriterId }
    WriterClosed = 19 { request: RequestId, last: EntryNumber }
    /// Payload: the name. A nonzero `create` makes the stream if there is none.
    FindStream = 20 { request: RequestId, create: u64 }
    StreamFound = 21 { request: RequestId, stream: StreamId }
    CheckTail = 22 { request: RequestId, stream: StreamId }
    Tail = 23 { request: RequestId, position: Position, first: Offset, next: Offset }
    ListStreams = 24 { request: RequestId, after: StreamId, through: StreamId }
    /// Payload: [listed](crate::catalog) streams, by id. A nonzero `more` says that the page is not the last.
    Streams = 25 { request: RequestId, version: CatalogVersion, last_stream: StreamId, more: u64 }
    /// The answer to any request, a subscription included, that cannot be met.
    Refused = 26 { request: RequestId, code: u64 }
    /// Opens a writer that goes on where an expired one ended.
    ReopenWriter = 27 { request: RequestId, writer: WriterId, stream: StreamId, claim: Claim }
    /// Payload: an [amendment](crate::catalog). `seen` is from any earlier [`Streams`].
    /// The answer is [`Streams`], with the stream if there still is one.
    Amend = 28 { request: RequestId, stream: StreamId, seen: CatalogVersion }
    /// Payload: a name. Asks for the cursors from this one on, by stream and then by name.
    ListCursors = 29 { request: RequestId, stream: StreamId }
    /// Payload: [listed](crate::catalog) cursors.
    Cursors = 30 { request: RequestId, more: u64 }
    /// Payload: a name. With a nonzero `is_reading`, one reader has the cursor for as long as this link is open and
    /// the view lasts. It is refused if another has. The answer is an empty [`Cursors`].
    ClaimCursor = 168 { request: RequestId, stream: StreamId, reader: Claim, is_reading: u64 }
    /// The answer is a [`Tail`] as of what the shards have on their disks.
    CheckStored = 31 { request: RequestId, stream: StreamId }
    /// Which state does the leader go by? Leases rest on this.
    CheckState = 14 { request: RequestId }
    StateChecked = 15 { request: RequestId, version: StateVersion }
    /// Payload: an [admin request](crate::AdminRequest) as JSON, which the leader relays to the
    /// controller. The answer is a [`StateChecked`], once the state is past this `revision`.
    Propose = 13 { request: RequestId, revision: u64 }
}

// Between the leader and a follower.
layouts! {
    /// One step of the order. `action` and the payload make an [`Action`](crate::Action).
    Order = 32 {
        batch: BatchNumber, first: Position, timestamp: Timestamp, action: u64, subject: u64
    }
    /// The follower has applied every batch through this one.
    Ordered = 33 { through: BatchNumber }
    /// Comes before a batch for whose [`Ordered`] nobody waits.
    Unhurried = 162 { batch: BatchNumber }
    /// From either to the other, which answers at once.
    Ping = 163 { zero: u64 }
    Pong = 164 { zero: u64 }
    /// The shards have every batch through this one on disk.
    Free = 34 { through: BatchNumber }
    Probe = 35 { round: Round }
    Echo = 36 { round: Round }
    /// The follower lacks these entries of a batch.
    Fetch = 37 { writer: WriterId, first: EntryNumber, last: EntryNumber }
    /// Payload: the records of whole entries, numbered from `first`.
    Entries = 38 { writer: WriterId, first: EntryNumber }
    /// From a member of the frame's view to that view's source, which must still be this process.
    Pull = 39 { boot: Boot }
    /// Payload: the next piece of one part of the source's state. A first part voids any before it.
    Image = 40 { bytes_left: u64, is_first: u32, is_last: u32 }
    /// All that a journal keeps in `memory` mode. Payload: an [amendment](crate::catalog).
    Amended = 41 { stream: StreamId, version: CatalogVersion }

    /// In an [`Order`]: the writer's entries that are not yet ordered, through `last`.
    Span { writer: WriterId, last: EntryNumber }
}

/// As [`Demand::waiting`]: the replica also hears from every follower, and so takes an [`Offer`].
pub const TAKES_OFFERS: u64 = 2;
/// A leader offers no batch that is further than this beyond the last final one.
pub const OFFERS_MAX: usize = 1024;

// Between the leader and a shard replica.
layouts! {
    /// Payload: all the shard's final records from `previous` to below `progress`. Both are ends
    /// of entries. The leader goes by the state of this `version`.
    Store = 48 { version: StateVersion, previous: Position, progress: Position }
    /// A [`Store`] that may not be final. It ends with `batch`, which the leader has. The replica holds it back
    /// until every follower has said [`Ordered`] for that, or the leader [`Final`].
    Offer = 165 { store: Store, batch: BatchNumber }
    Final = 166 { through: BatchNumber }
    /// To a follower: send [`Ordered`] here too, after each small batch that has records of this shard.
    Attend = 167 { shard: u64 }
    /// The replica has all of its records below `through` on disk.
    Stored = 49 { through: Position }
    /// Each is nonzero while it holds: a reader waits at the replica's tail; its disk is full; it
    /// waits for something that no other node would do better at.
    Demand = 50 { waiting: u64, full: u64, excused: u64 }
    /// A query to the leader: which trim points have moved since this version?
    AskTrims = 51 { request: RequestId, since: CatalogVersion }
    /// Payload: an array of [`TrimPoint`], by stream. With a nonzero `whole` it has every stream,
    /// so that any other through `last_stream` has been deleted.
    Trims = 52 { request: RequestId, version: CatalogVersion, last_stream: StreamId, whole: u64 }

    TrimPoint { stream: StreamId, before: Offset }
}

// Between a reader and a shard replica.
layouts! {
    /// Asks for the stream's records with offsets in `from..until`. They all lie below `tail`,
    /// which is [`Position::MAX`] for a reader that waits for records still to be appended.
    /// Such a reader is refused if the log has more `shards` than it knows of. Records outside the
    /// `share` may come without key and value.
    Subscribe = 64 {
        request: RequestId, stream: StreamId, from: Offset, until: Offset, tail: Position,
        credit_bytes: u64, shards: u64, share: Share
    }
    /// The reader has room for this much more.
    Credit = 65 { request: RequestId, bytes: u64 }
    Cancel = 66 { request: RequestId }
    /// Payload: records.
    Records = 67 { request: RequestId }
    /// The shard has sent all that it has of the range.
    End = 68 { request: RequestId }
    /// The shard has sent all that it has below a gap. The stream's next offset is `until`.
    Lost = 69 { request: RequestId, from: Position, until: Offset }
    /// Has the replica check and repair its files, then sum up its records below `until`.
    Verify = 70 { request: RequestId, until: Position }
    /// Sent now and then, and last with a nonzero `done`. `checksum` is of all the `records`.
    Verified = 71 {
        request: RequestId, done: u64, read_bytes: u64, repaired: u64, records: u64, checksum: u64
    }
    /// To a reader of the whole log: the shard has sent all that it has below `until`. To any other
    /// it only shows that the shard is at work.
    Passed = 72 { request: RequestId, until: Position }
    /// The stream's records below this offset are trimmed. [`Offset::MAX`] if it is deleted.
    Trimmed = 73 { request: RequestId, before: Offset }
}

// Split placement: between a writer and a shard's payload buffer.
layouts! {
    /// Payload: the records of whole entries, numbered from `first`. It may be refused as an
    /// [`Append`] is. The writer goes by the state of this `version`.
    Payloads = 112 { writer: WriterId, attempt: Attempt, first: EntryNumber, version: StateVersion }
    Kept = 113 { writer: WriterId, attempt: Attempt, first: EntryNumber, last: EntryNumber }
}

// Split placement: between a payload buffer and the leader.
layouts! {
    /// Payload: an array of [`Entrants`], which is all that the payload buffer has. It has lost nothing since
    /// the view `born`, but for what was freed below `freed`. See also [`crate::Member::torn`].
    Join = 114 { shard: u64, born: ViewNumber, torn: ViewNumber, freed: Position }
    /// The payload buffer has these too.
    Held = 115 { entrants: Entrants }
    /// A query: may the payload buffer acknowledge this writer's payloads?
    Enrol = 116 { request: RequestId, writer: WriterId }
    Enrolled = 117 { request: RequestId, writer: WriterId, open: u32, token: TokenNumber }
    /// Payload: an array of [`Span`] that the payload buffer no longer needs, since the log is freed below
    /// `freed`. [`EntryNumber::MAX`] says that the writer is gone.
    Settled = 118 { freed: Position }
    /// Payload: an array of [`Span`] that ordering waits for, so the payload buffer is to make room.
    Await = 119 { zero: u64 }
    /// The payload buffer is to acknowledge no more of this writer's, and to send this back once it has told
    /// of all that it has.
    Fence = 120 { writer: WriterId }
    /// The shard has been sent this entry's place, and has no payload for it.
    Lack = 121 { writer: WriterId, entry: EntryNumber }
    Recall = 122 { entrants: Entrants }
    /// Payload: the records of as many of the recalled entries as the payload buffer has, from `first`. The
    /// leader passes it on.
    Recalled = 123 { writer: WriterId, first: EntryNumber }
    /// In a spool: what comes before is all that this process had when it stopped.
    CleanStopMarker = 124 { boot: Boot }

    Entrants { writer: WriterId, first: EntryNumber, last: EntryNumber }
}

// From any node to a client.
layouts! {
    /// The link's next request waits for its token's rate, and not in vain.
    Slowed = 169 { zero: u64 }
}

// From a state watch.
layouts! {
    /// Payload: a [`ClusterState`](crate::ClusterState), as JSON.
    State = 80 { version: StateVersion }
}
