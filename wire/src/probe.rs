//! Planted bugs.

use std::cell::Cell;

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
    Bug {
        ExposeBeforeAllAcks,
        AddAcksAcrossViews,
        MergeAtInstall,
        OrderWhileSealed,
        StartBeforeCommit,
        EmptiedSource,
        AckBeforeSync,
        NoOpOnOneWord,
        TrustEmptiedPayloadBuffer,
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

thread_local!(static BUG: Cell<Option<Bug>> = const { Cell::new(None) });

pub fn has_bug(bug: Bug) -> bool {
    BUG.get() == Some(bug)
}

pub fn set_bug(bug: Option<Bug>) {
    BUG.set(bug);
}
