//! Probes for the simulator. Without the `simulation` feature they compile to nothing.
//!
//! [`reached`] counts a rare branch, so that a run can prove that it was taken. [`has_bug`] puts a
//! known mistake in on purpose, so that a run can prove that its checkers would notice.

macro_rules! listed {
    ($(#[$doc:meta])* $name:ident { $($variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

listed! {
    /// A branch that only faults lead to.
    Rare {
        AttemptAbandoned,
        SourceIsFollower,
        SourceFromFailedAttempt,
        InstalledPendingEntries,
        InstalledOverLaterBatches,
        FollowerFetched,
        DuplicateAcknowledged,
        GapRecorded,
        GapOverrodeRecords,
        LossAccepted,
        EvictedAsStuck,
        EvictedAsSlow,
        AccuserEvicted,
        NodeWiped,
        ControllerHandedOver,
        ControllerAbdicated,
        ReplicaReplaced,
        ReplicaFoundShort,
        HoleFilled,
        RunFinished,
        ReadMetHole,
        BlockMended,
        WoundFoundAtStart,
        IndexRebuilt,
        TornTailCut,
        JournalDamaged,
        JournalLapped,
        DiskFull,
        WriterExpired,
        WriterReopened,
        AgentLeft,
        ReaderToldOfGap,
        CeilingReached,
        RunCleaned,
        RunsMerged,
        CleaningUndone,
        ShardAdded,
        ShardRetired,
        NodeAdded,
        NodeRemoved,
        ReplicaMovedForShare,
        ReaderLayoutStale,
        BlackBoxConflict,
        RetentionTrimmed,
        ReaderToldOfTrim,
        WriterFenced,
        NoOp,
        PayloadRecalled,
        PayloadLost,
        OrphansCollected,
        ReadByMap,
        TabletReseated,
        IndexletRebuilt,
        IndexletRestored,
        IndexletSplitBySize,
        IndexletHandedOver,
        LeaseWaitedOut,
        LeaseLapsed,
        WriteRedone,
        RetryRecognised,
        ClientForgotten,
        ScanRestarted,
        EntrySwept,
        CheckpointReleased,
        PartBroken,
        TaskReplaced,
        InputReplayed,
        StateRestored,
        ActiveTookOver,
        HoldPassedWindow,
        CueReplayed,
        AmnesiaReported,
        SourceIdle,
        SnapshotRead,
        StandbyOvertaken,
        HeldForMarker,
        SwitchReplayed,
        StateRedivided,
        HeldForOrder,
        QueueRestored,
        SwitchAgreed,
        ClockTicked,
        WindowGivenAgain,
        RowDeleted,
        TableReread,
        OldCopyFoundOut,
        ClockOutvoted,
        RetentionHeldBack,
        TimeReset,
        WriteRetried,
        PartUnfit,
        PartMovedForMemory,
    }
}

listed! {
    /// A mistake that breaks a promise.
    Bug {
        ExposeBeforeAllAcks,
        AddAcksAcrossViews,
        MergeAtInstall,
        OrderWhileSealed,
        StartBeforeCommit,
        EmptiedSource,
        AckBeforeSync,
        NoOpOnOneWord,
        TrustEmptiedPool,
        CommitBeforeEntries,
        RemoveWithoutId,
        ScanIgnoresInFlight,
        ReadAfterLease,
        ReplayUnsuppressed,
        HoldPastOpenWindow,
        TrimBeforeStored,
        SinkWithoutIds,
        SilentAmnesia,
        NoMarkers,
        IdleByChannel,
        DrainForgetsWindow,
        NoWithdrawal,
        NoMerge,
        TrustOldCopy,
        TrustOwnClock,
        RetainByAgreedTime,
        IgnoreBudget,
    }
}

#[cfg(feature = "simulation")]
pub use live::*;

#[cfg(feature = "simulation")]
mod live {
    use std::cell::{Cell, RefCell};

    use super::{Bug, Rare};

    pub type Counts = [u64; Rare::ALL.len()];

    thread_local! {
        static COUNTS: RefCell<Counts> = const { RefCell::new([0; _]) };
        static BUG: Cell<Option<Bug>> = const { Cell::new(None) };
    }

    pub fn reached(branch: Rare) {
        COUNTS.with_borrow_mut(|counts| counts[branch as usize] += 1);
    }

    pub fn has_bug(bug: Bug) -> bool {
        BUG.get() == Some(bug)
    }

    /// What this thread has reached since the last call.
    pub fn take_counts() -> Counts {
        COUNTS.replace([0; _])
    }

    /// For this thread only.
    pub fn set_bug(bug: Option<Bug>) {
        BUG.set(bug);
    }
}

#[cfg(not(feature = "simulation"))]
#[inline(always)]
pub fn reached(_: Rare) {}

#[cfg(not(feature = "simulation"))]
#[inline(always)]
pub fn has_bug(_: Bug) -> bool {
    false
}

#[inline(always)]
pub fn reached_if(condition: bool, branch: Rare) {
    if condition {
        reached(branch);
    }
}
