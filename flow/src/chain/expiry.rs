//! State with a `ttl`.
//!
//! Whether a record meets its key's state follows from their times alone. The watermark only frees what no record in time could meet. The key's
//! last time is kept for as long again, so a record that is behind the watermark is an error only where it might have met what is gone.

use tailrace_flow_logic::Fault;
use tailrace_flow_plan::{Contents, Logic, Operator};
use tracing::trace;

use super::Chain;
use crate::parts::{Part, Seen, prefix};
use crate::store::{FOR_EVER, Store};

/// Keys share so many due times for each `ttl`, where nothing shows when they go. Each time may cost a silent source a tick.
const DUE_TIMES: i64 = 8;

const DAY_MS: i64 = 24 * 3_600_000;

/// Whether a record meets the state that its key has had since `last`. A time far ahead of it came of a wrong clock, and must not last.
#[inline]
pub(super) fn is_alive(last: i64, time: i64, ttl_ms: i64) -> bool {
    (last.saturating_sub(ttl_ms + DAY_MS)..last.saturating_add(ttl_ms)).contains(&time)
}

/// Has a key looked at when it may have outlived its last record.
pub(super) fn set_expiry(store: &mut Store, operator: &Operator, key: &[u8], time: i64) {
    let Some(ttl_ms) = operator.ttl_ms else { return };
    let step_ms =
        if operator.properties.gives == Contents::Rows { 1 } else { (ttl_ms / DUE_TIMES).max(1) };
    store.set_timer(
        time.saturating_add(ttl_ms + step_ms - 1).div_euclid(step_ms).saturating_mul(step_ms),
        key,
    );
}

impl Chain<'_> {
    pub(super) fn set_expiry(&mut self, at: usize, key: &[u8], time: i64) {
        set_expiry(&mut self.state.store, &self.plan.operators[at], key, time);
    }

    /// For a record of a key that it knows nothing of.
    pub(super) fn check_remembered(&self, at: usize, time: i64) -> Result<(), Fault> {
        match self.plan.operators[at].ttl_ms {
            Some(ttl_ms) if time + ttl_ms < self.watermark => {
                Err(self.late(time, "its key's state may have expired"))
            }
            _ => Ok(()),
        }
    }

    /// A record is about to meet its key's state, which starts afresh if it has expired by then.
    #[inline]
    pub(super) fn renew(&mut self, at: usize, key: &[u8], time: i64) -> Result<(), Fault> {
        let Some(ttl_ms) = self.plan.operators[at].ttl_ms else { return Ok(()) };
        match self.state.store.seen(key) {
            Some(Seen { time: last, is_forgotten: false }) if is_alive(last, time, ttl_ms) => {
                if time <= last {
                    return Ok(());
                }
            }
            // Only after an update to a longer `ttl` can such a record be in time.
            Some(Seen { time: last, .. })
                if is_alive(last, time, ttl_ms) && time < self.watermark =>
            {
                return Err(self.late(time, "its key's state has expired"));
            }
            // An update has given the key its `ttl` before there was a watermark.
            Some(Seen { time: i64::MIN, .. }) => self.set_expiry(at, key, time),
            Some(Seen { time: last, .. }) => {
                if time < last {
                    self.check_remembered(at, time)?;
                }
                self.forget(at, key, time);
                self.set_expiry(at, key, time);
            }
            None => {
                self.check_remembered(at, time)?;
                self.pay_for(key.len(), self.has_room())?;
                self.set_expiry(at, key, time);
            }
        }
        self.state.store.set_seen(key, Some(Seen { time, is_forgotten: false }));
        Ok(())
    }

    pub(super) fn expire(&mut self, at: usize, key: &[u8], due: i64) {
        let Some((ttl_ms, last)) = self.plan.operators[at].ttl_ms.zip(self.state.store.seen(key))
        else {
            return;
        };
        let end = last.time.saturating_add(ttl_ms);
        if due < end {
            return self.set_expiry(at, key, last.time);
        }
        if !last.is_forgotten {
            self.forget(at, key, end);
        }
        let is_kept = due < end.saturating_add(ttl_ms);
        self.state.store.set_seen(key, is_kept.then_some(Seen { is_forgotten: true, ..last }));
        if is_kept {
            self.set_expiry(at, key, end);
        }
    }

    fn forget(&mut self, at: usize, key: &[u8], time: i64) {
        trace!(name: "StateExpired", "forgetting a key");
        let operator = &self.plan.operators[at];
        let parts = match &operator.logic {
            Logic::Distinct(_) => return,
            Logic::Top(_) => {
                self.state.touch(FOR_EVER, key, time);
                Part::Record.of(key, &[])
            }
            Logic::Aggregate(aggregate) if operator.properties.gives == Contents::Rows => {
                // Whoever gives the result comes to the same fault, and reports it.
                _ = self.touch(aggregate, FOR_EVER, key, time);
                prefix(key)
            }
            _ => prefix(key),
        };
        self.state.store.remove(FOR_EVER, key);
        self.state.store.remove_starting_with(FOR_EVER, &parts);
    }
}
