//! Branches that only faults lead to, counted so that a run can prove that it has taken them.
//!
//! The real code logs each as a `tracing` event with one of these names. This is the subscriber.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{LazyLock, Once};

use tracing::Event;
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, fmt};

macro_rules! rare {
    ($($group:ident: $($name:ident)*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rare { $($($name,)*)* }

        impl Rare {
            pub const ALL: &[Self] = &[$($(Self::$name,)*)*];
            $(pub const $group: &[Self] = &[$(Self::$name,)*];)*
        }
    };
}

rare! {
    LOG:
        AttemptAbandoned SourceIsFollower SourceFromFailedAttempt InstalledPendingEntries
        InstalledOverLaterBatches FollowerFetched DuplicateAcknowledged GapRecorded
        GapOverrodeRecords LossAccepted EvictedAsStuck EvictedAsSlow AccuserEvicted NodeWiped
        ControllerHandedOver ControllerAbdicated ReplicaReplaced ReplicaFoundShort HoleFilled
        RunFinished ReadMetHole BlockRepaired DamageFoundAtStart IndexRebuilt TornTailCut
        JournalDamaged JournalLapped DiskFull WriterExpired WriterReopened AgentLeft ReaderToldOfGap
        CeilingReached RunCleaned RunsMerged CleaningUndone ShardAdded ShardRetired NodeAdded
        NodeRemoved ReplicaMovedForShare ReaderLayoutStale ExternalStoreConflict RetentionTrimmed
        ReaderToldOfTrim WriterFenced NoOp PayloadRecalled PayloadLost OrphansCollected ReadByMap
        OldCopyFoundOut ClockOutvoted RetentionHeldBack TimeReset WriteRetried
        LevelRaised RefusedForLevel OfferConfirmed SequencerSuspected;
    TABLES:
        TabletReseated IndexletRebuilt IndexletRestored IndexletSplitBySize IndexletHandedOver
        LeaseWaitedOut LeaseLapsed WriteRedone RetryRecognised ClientForgotten ScanRestarted
        EntrySwept CheckpointReleased PartBroken PartUnfit PartMovedForMemory LookupForwarded;
    FLOWS:
        TaskReplaced InputReplayed StateRestored ActiveTookOver HoldPassedWindow DeterminantReplayed
        AmnesiaReported SourceIdle SnapshotRead StandbyOvertaken HeldForMarker SwitchReplayed
        StateRedivided HeldForOrder QueueRestored SwitchAgreed ClockTicked WindowGivenAgain
        RowDeleted TableReread ResultReplaced SessionTakenBack StateExpired RecordUnmatched;
    GROUPS:
        LeaseOverdue WorkerSilent WorkerFailed GroupCheckpoint GroupReloaded DeadLetterWritten
        DeadLetterRaced;
    KAFKA:
        SlotsMoved SlotLoaded SlotFailed SlotCheckpoint BatchRepeated MemberExpired BrokerStalled;
    TRANSACTIONS:
        IntentAborted IntentCopied DecisionSought CommitWriterClosed DecisionsReleased KeyContested KeyHandedOver;
}

pub type Counts = [u64; Rare::ALL.len()];

static BY_NAME: LazyLock<HashMap<String, Rare>> =
    LazyLock::new(|| Rare::ALL.iter().map(|&rare| (format!("{rare:?}"), rare)).collect());

thread_local! {
    static COUNTS: RefCell<Counts> = const { RefCell::new([0; _]) };
}

struct Counter;

impl Layer<Registry> for Counter {
    fn on_event(&self, event: &Event, _: Context<Registry>) {
        if let Some(&rare) = BY_NAME.get(event.metadata().name()) {
            COUNTS.with_borrow_mut(|counts| counts[rare as usize] += 1);
        }
    }
}

/// Only the first call counts. With `prints`, every debug line of the real code also goes to standard error.
pub fn subscribe(prints: bool) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let counter = Counter.with_filter(filter_fn(|event| BY_NAME.contains_key(event.name())));
        let lines = fmt::layer().with_writer(std::io::stderr).without_time().with_ansi(false);
        let lines = prints.then(|| lines.with_filter(LevelFilter::DEBUG));
        Registry::default().with(counter).with(lines).init();
    });
}

/// What this thread has reached since the last call.
pub fn take_counts() -> Counts {
    COUNTS.replace([0; _])
}
