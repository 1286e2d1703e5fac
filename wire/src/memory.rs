//! A node's memory budget, which the services on the log share.
//!
//! Each piece of their work holds a [`Charge`] for what it has. More data is refused once nine tenths of the budget are
//! used. Whatever is being loaded when all of it is used gives its memory up, and is *unfit* until the
//! controller finds it a node with room. So a node never runs out, and the log goes on.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

/// A charge moves in steps of this share of the budget, so that few writes touch what threads share.
const STEPS: u64 = 16_384;
const LARGEST_REPORTED: usize = 8;

/// What holds memory. Each service has a `kind` of its own, and numbers its work as it likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Work {
    pub kind: u8,
    pub id: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryReport {
    pub budget_bytes: u64,
    pub used_bytes: u64,
    /// The sizes of its few largest charges, largest first.
    pub largest: Vec<u64>,
    /// Each with the size that it had reached. It needs more than that.
    pub unfit: Vec<(Work, u64)>,
}

impl MemoryReport {
    pub fn free_bytes(&self) -> u64 {
        self.budget_bytes.saturating_sub(self.used_bytes)
    }

    pub fn has_room(&self) -> bool {
        has_room(self.used_bytes, self.budget_bytes)
    }
}

fn has_room(used_bytes: u64, budget_bytes: u64) -> bool {
    used_bytes < budget_bytes - budget_bytes / 10
}

/// Whether another try is worth it. The margin keeps work that fits nowhere from being tried for ever.
pub fn may_fit(reached_bytes: u64, free_bytes: u64) -> bool {
    free_bytes > reached_bytes.saturating_add(reached_bytes / 8)
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    bytes: u64,
    /// While it is unfit.
    reached_bytes: Option<u64>,
}

#[derive(Debug)]
pub struct MemoryBudget {
    bytes: u64,
    used_bytes: AtomicU64,
    accounts: Mutex<BTreeMap<Work, Account>>,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> Arc<Self> {
        Arc::new(Self { bytes, used_bytes: AtomicU64::new(0), accounts: Mutex::default() })
    }

    fn accounts(&self) -> MutexGuard<'_, BTreeMap<Work, Account>> {
        self.accounts.lock().expect("a panic ends the process")
    }

    pub fn report(&self) -> MemoryReport {
        let accounts = self.accounts().clone();
        let mut largest = Vec::from_iter(
            accounts.values().map(|account| account.bytes).filter(|&number| number > 0),
        );
        largest.sort_unstable_by(|one, other| other.cmp(one));
        largest.truncate(LARGEST_REPORTED);
        let unfit =
            accounts.iter().filter_map(|(&work, account)| Some((work, account.reached_bytes?)));
        let used_bytes = self.used_bytes.load(Relaxed);
        MemoryReport { budget_bytes: self.bytes, used_bytes, largest, unfit: unfit.collect() }
    }
}

/// One holder's share of a budget. It is given back when this is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: Arc<MemoryBudget>,
    work: Work,
    account: Account,
}

impl Charge {
    pub fn new(budget: &Arc<MemoryBudget>, work: Work) -> Self {
        Self { budget: budget.clone(), work, account: Account::default() }
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.account.bytes
    }

    #[inline]
    pub fn set(&mut self, bytes: u64) {
        let step = self.budget.bytes / STEPS;
        if bytes.abs_diff(self.account.bytes) > step.min(bytes.max(self.account.bytes) / 16) {
            self.update(Account { bytes, ..self.account });
        }
    }

    /// Whether anything on the node may grow.
    #[inline]
    pub fn has_room(&self) -> bool {
        has_room(self.budget.used_bytes.load(Relaxed), self.budget.bytes)
    }

    /// Whether even loading has to stop.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.budget.used_bytes.load(Relaxed) > self.budget.bytes
    }

    pub fn free_bytes(&self) -> u64 {
        self.budget.bytes.saturating_sub(self.budget.used_bytes.load(Relaxed))
    }

    #[inline]
    pub fn is_unfit(&self) -> bool {
        self.account.reached_bytes.is_some()
    }

    /// With the size that it has reached, or `None` once it fits again.
    pub fn set_unfit(&mut self, reached_bytes: Option<u64>) {
        if reached_bytes != self.account.reached_bytes {
            self.update(Account { reached_bytes, ..self.account });
        }
    }

    /// Its holder has dropped all that it had, for want of room.
    pub fn give_up(&mut self) {
        self.update(Account { bytes: 0, reached_bytes: Some(self.account.bytes) });
    }

    fn update(&mut self, account: Account) {
        self.budget.used_bytes.fetch_add(account.bytes.wrapping_sub(self.account.bytes), Relaxed);
        self.budget.accounts().insert(self.work, account);
        self.account = account;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.account.bytes, Relaxed);
        self.budget.accounts().remove(&self.work);
    }
}
