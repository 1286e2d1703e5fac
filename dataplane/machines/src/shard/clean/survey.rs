//! What is worth cleaning.
//!
//! A run is *sparse* when two fifths of it are dead, which keeps a replica below twice its live
//! records. One that retention is eating its way through is left alone while space allows, since
//! whatever was copied would soon be dead too.
//!
//! A cleaning takes in those neighbours that are left from earlier ones, unless they are over twice
//! its size. So a record that is kept for ever is copied, and runs are left, only a logarithm of
//! times.

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_ssd::{RunId, Store};
use tailrace_wire::{CatalogVersion, Position};

use crate::Tuning;
use crate::shard::runs::Runs;
use crate::trims::Trims;

/// A run that could not be cleaned is left for this many rounds, unless more of it dies.
const SHUN_ROUNDS: u32 = 40;

#[derive(Clone, Copy, Default)]
struct Usage {
    bytes: u64,
    live_bytes: u64,
    trimmed_bytes: u64,
    /// As of these.
    written_bytes: u64,
    trims: Option<CatalogVersion>,
    /// Since anything in it died, and since anything was added.
    calm_rounds: u32,
    idle_rounds: u32,
    shun_rounds: u32,
}

impl Usage {
    fn dead_bytes(&self) -> u64 {
        self.bytes - self.live_bytes
    }
}

pub(super) enum Choice {
    /// The run that starts here is to be finished, so that it can be cleaned.
    Rotate(Position),
    /// By their places among the runs.
    Rewrite { runs: Range<usize>, live_bytes: u64 },
}

pub(super) struct Survey {
    tuning: Tuning,
    usages: BTreeMap<RunId, Usage>,
    /// The start of the next run to look at, during a pass over all.
    next: Option<Position>,
    /// `None` while the replica's are others than the controller's.
    trims: Option<CatalogVersion>,
    live_bytes: u64,
    pub dead_bytes: u64,
}

impl Survey {
    pub fn new(tuning: Tuning) -> Self {
        let (usages, next, trims) = Default::default();
        Self { tuning, usages, next, trims, live_bytes: 0, dead_bytes: 0 }
    }

    /// Less than this is not worth having back.
    pub fn trifle_bytes(&self) -> u64 {
        (self.tuning.segment_bytes / 64).max(8 << 10)
    }

    /// Whether the dead records are piling up.
    pub fn is_behind(&self) -> bool {
        self.dead_bytes > self.live_bytes / 4
    }

    pub fn handle_round(&mut self, trims: Option<CatalogVersion>) {
        self.trims = trims;
        for usage in self.usages.values_mut() {
            usage.calm_rounds = usage.calm_rounds.saturating_add(1);
            usage.idle_rounds = usage.idle_rounds.saturating_add(1);
            usage.shun_rounds = usage.shun_rounds.saturating_sub(1);
        }
        self.begin();
    }

    pub fn begin(&mut self) {
        self.next.get_or_insert_default();
    }

    pub fn shun(&mut self, run: RunId) {
        self.usages.entry(run).or_default().shun_rounds = SHUN_ROUNDS;
    }

    /// Looks at one run. Returns whether that has ended a pass, or `None` if there is no pass.
    #[inline]
    pub fn poll(&mut self, runs: &Runs, trims: &Trims) -> Option<bool> {
        let index = runs.index_of(self.next?);
        self.measure(&runs.all()[index], trims);
        self.next = runs.all().get(index + 1).map(Store::start);
        if self.next.is_none() {
            self.usages.retain(|&id, _| runs.all()[runs.index_of(id.start)].id() == id);
            let sum = |part: fn(&Usage) -> u64| self.usages.values().map(part).sum();
            (self.live_bytes, self.dead_bytes) =
                (sum(|usage| usage.live_bytes), sum(Usage::dead_bytes));
        }
        Some(self.next.is_none())
    }

    fn measure(&mut self, run: &Store, trims: &Trims) {
        let usage = self.usages.entry(run.id()).or_default();
        if std::mem::replace(&mut usage.written_bytes, run.written_bytes()) != run.written_bytes() {
            usage.idle_rounds = 0;
        } else if self.trims.is_some() && usage.trims == self.trims {
            return;
        }
        let trimmed_bytes = run.trimmed_bytes(|stream| trims.before(stream));
        if std::mem::replace(&mut usage.trimmed_bytes, trimmed_bytes) != trimmed_bytes {
            (usage.calm_rounds, usage.shun_rounds) = (0, 0);
        }
        // Cleaning again would not rid a cleaned run of its padding.
        let record_bytes = run.record_bytes().min(run.written_bytes());
        let is_packed = run.id().generation > 0 && run.is_finished();
        usage.bytes = if is_packed { record_bytes } else { run.written_bytes() };
        (usage.live_bytes, usage.trims) = (record_bytes.saturating_sub(trimmed_bytes), self.trims);
    }

    fn is_due(&self, run: &Store, usage: &Usage, is_pressed: bool) -> bool {
        let (dead_bytes, patience) = (usage.dead_bytes(), self.tuning.clean_patience_rounds);
        if run.is_razed() {
            return true;
        }
        if is_pressed {
            return dead_bytes >= self.trifle_bytes().max(usage.bytes / 16);
        }
        // A block may have been repaired without its dead records, which its index still names.
        if run.repaired() > 0 && usage.trimmed_bytes > 0 && run.is_finished() {
            return true;
        }
        let is_sparse = dead_bytes >= self.trifle_bytes().max(usage.bytes / 5 * 2);
        let is_ripe = usage.calm_rounds >= patience
            || usage.live_bytes <= usage.bytes / 16
            || self.dead_bytes > self.live_bytes / 2;
        let is_worth_finishing = run.is_finished()
            || usage.idle_rounds >= patience
            || dead_bytes >= self.tuning.segment_bytes / 2;
        is_sparse && is_ripe && is_worth_finishing
    }

    /// Of the runs that are due, takes the one that costs least for what it gives. A full disk may
    /// have space for little, so there it takes the one with the least to copy.
    pub fn choose(&self, runs: &Runs, is_pressed: bool) -> Option<Choice> {
        let usage = |index: usize| {
            let run = runs.all().get(index)?;
            Some((run, self.usages.get(&run.id()).filter(|usage| usage.shun_rounds == 0)?))
        };
        let due = (0..runs.all().len()).filter_map(|index| {
            let (run, usage) = usage(index)?;
            let is_able = runs.can_rewrite(index) || runs.can_rotate(index);
            let whole = if is_pressed { 1 } else { usage.bytes.max(1) };
            let cost = (u128::from(usage.live_bytes) << 16) / u128::from(whole);
            (is_able && self.is_due(run, usage, is_pressed)).then_some((cost, index))
        });
        let (_, first) = due.min()?;
        if !runs.can_rewrite(first) {
            return Some(Choice::Rotate(runs.all()[first].start()));
        }
        let live_bytes_max = if is_pressed { self.trifle_bytes() } else { runs.run_bytes() };
        let (mut group, mut live_bytes) = (first..first + 1, usage(first)?.1.live_bytes);
        loop {
            let taken = |index: usize, joint: usize| {
                let (run, usage) = usage(index)?;
                let is_small = usage.live_bytes <= self.trifle_bytes() / 8
                    || run.id().generation > 0 && usage.live_bytes <= 2 * live_bytes;
                let fits = live_bytes + usage.live_bytes <= live_bytes_max;
                let is_able = runs.can_rewrite(index) && runs.can_join(joint);
                (is_small && fits && is_able).then_some(usage.live_bytes)
            };
            if let Some(bytes) = group.start.checked_sub(1).and_then(|left| taken(left, left)) {
                (group.start, live_bytes) = (group.start - 1, live_bytes + bytes);
            } else if let Some(bytes) = taken(group.end, group.end - 1) {
                (group.end, live_bytes) = (group.end + 1, live_bytes + bytes);
            } else {
                return Some(Choice::Rewrite { runs: group, live_bytes });
            }
        }
    }
}
