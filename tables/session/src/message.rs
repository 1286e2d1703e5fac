//! The head of every message about tables. Their kinds are 128 to 159, and none is reused.

use tailrace_wire::{Attempt, Epoch, RequestId, StateVersion, layouts};

use crate::note::Origin;
use crate::{EntryId, IndexId, ReturnAddress, RowVersion, Stamp, TransactionId};

// Between a client and a table host. Payloads are made of [pieces and rows](crate::page).
layouts! {
    /// Payload: for each row its primary key and, unless `index` is 0, the place that it must have
    /// there. The [`Page`] has an answer for each in turn, as far as it has room. With a nonzero
    /// `is_forwarded` it is a [`FoundRow`] instead.
    Get = 128 { to: Address, index: IndexId, is_forwarded: u32 }
    /// Payload: the primary key, a piece of [held keys](crate::note) for the indexes that
    /// take them from the writer, and the value. The row must be at the version `condition`, unless
    /// that is [`RowVersion::MAX`].
    Change = 129 { to: Address, origin: Origin, condition: RowVersion, deletes: u64 }
    /// The same, for a row whose last write by this client has not been answered. It is declined as busy
    /// unless that write, the request `after`, has been applied or never can be.
    ChangeAfter = 139 { change: Change, after: RequestId }
    /// Payload: the reason, if `code` is a refusal and there is more to say.
    Changed = 130 { re: Tag, stamp: Stamp, code: u64, version: RowVersion }
    /// Payload: both ends of a [range](crate::key::KeyRange). An indexlet's [`Page`] has
    /// places, and a tablet's has rows.
    Seek = 131 { to: Address, index: IndexId, count: u32 }
    /// The same, from the range's end. Its page says where the range is to end next.
    SeekBack = 152 { seek: Seek }
    /// Payload: a transaction's [steps](crate::step) in this tablet, and perhaps then those in the table's others. The answer is a [`Changed`], whose
    /// `version` is the number of the step that is refused, if one is.
    Prepare = 153 { to: Address, origin: Origin, transaction: TransactionId }
    /// Tells the outcome of a transaction. It has no answer.
    Finish = 154 { to: Address, transaction: TransactionId, commits: u64 }
    /// A [`Seek`] for an indexlet. If that finds just one place, and the row's tablet has a bit in `tablets`, it
    /// may have the tablet answer in its stead.
    SeekRow = 141 { seek: Seek, return_address: ReturnAddress, tablets: u64 }
    /// Payload: one row.
    FoundRow = 142 { page: Page }
    /// For no partition. Gives the link a return address, and is sent back.
    Introduce = 143 { to: Address, return_address: ReturnAddress }
    /// Asks for a tablet's rows from this hash on.
    Scan = 132 { to: Address, from: u64 }
    /// Payload: the items, and then `resume_bytes` that say where to go on if there is more.
    Page = 133 { re: Tag, resume_bytes: u64 }
    /// A nonzero `waits` puts the answer off until the partition serves.
    Describe = 134 { to: Address, waits: u64 }
    /// Payload: an array of [`Tally`]: the partition's own, and one for each local index.
    Described = 135 { re: Tag, version: StateVersion }
    /// The answer is a [`Described`], once no lease is left from before the state that `to` names.
    AwaitLeases = 140 { to: Address }
    Declined = 137 { re: Tag, code: u64 }
    /// The partition is loading or building, so what waits for it does not wait in vain.
    Working = 138 { epoch: Epoch }

    /// An answer counts only for the latest sending of its request.
    Tag { request: RequestId, attempt: Attempt }
    /// The partition, and the state in which the sender has found it.
    Address { tag: Tag, epoch: Epoch, version: StateVersion }
    /// Its rows or entries, their memory, and the reads that it has been asked for.
    Tally { index: IndexId, is_ready: u32, items: u64, bytes: u64, reads: u64 }
}

// Between a tablet and an indexlet.
layouts! {
    /// Payload: an entry of the row with this `hash`.
    Insert = 144 { to: Address, from: Epoch, hash: u64 }
    /// The same, for a unique index. It is not inserted while another row has an entry with its key.
    /// The payload's last `passed_bytes` are an entry that does not count, since the transaction takes the key from its row.
    InsertUnique = 155 { insert: Insert, transaction: TransactionId, passed_bytes: u64 }
    /// Asks whether that other row holds the key. Payload: its entry.
    Probe = 156 { to: Address, from: Epoch, contender: Contender }
    /// Payload: the same. A `code` of zero says that it is stale, and any other is for the contender.
    Probed = 157 { to: Address, contender: Contender, code: u64 }
    /// A `code` that says busy has the write start again. Of a duplicate, its tag names the index, and its payload is the other row's entry.
    Inserted = 145 { to: Address, id: EntryId, hash: u64, code: u64 }
    /// Payload: an entry, as a piece.
    Remove = 146 { to: Address }
    /// Asks for the indexlet's entries among the rows from this hash on.
    Gather = 147 { to: Address, from: Epoch, hash: u64 }
    /// Payload: entries. The answer has those that no row holds or can come to hold.
    Sift = 148 { to: Address, from: Epoch }
    /// Answers either, with its tag. Payload: entries. Nonzero `more` says to go on from `hash`.
    EntryPage = 149 { to: Address, hash: u64, more: u64 }
    /// Payload: a whole frame with a [`Get`], to be taken as if it had come from that client.
    Forward = 151 { to: Address, return_address: ReturnAddress }
    /// For no partition. The table host that was called sends it back, which shows that the link works.
    Ping = 150 { to: Address, is_first: u64 }

    /// The write that wants a unique key.
    Contender { tablet: Epoch, hash: u64, id: EntryId, transaction: TransactionId }
}
