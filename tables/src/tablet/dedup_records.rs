//! How each client's last writes ended, so that a retry is answered and not applied again.
//!
//! Clients come and go without a word, so the oldest are forgotten. Every write that is forgotten
//! has a stamp below the *horizon*, and a write with such a stamp is refused. Persistent clients
//! are kept until their flow is deleted.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tailrace_tables_session::note::{DedupRecord, Origin};
use tailrace_tables_session::{ClientId, RowVersion, Stamp};
use tailrace_wire::{Monotonic, RequestId};
use tracing::debug;

/// A checkpoint forgets the clients that have been silent for this long.
const SILENCE_NS: u64 = 600_000_000_000;
/// More than a persistent client has in flight.
const PERSISTENT_RESULTS_MAX: usize = 8192;

#[derive(Default)]
struct Client {
    floor: RequestId,
    /// The highest of its writes'.
    stamp: Stamp,
    last_write: Monotonic,
    /// By request, from `floor` on. Each has its code and version, and there is at least one.
    results: VecDeque<(RequestId, u64, RowVersion)>,
}

impl Client {
    fn is_persistent(&self) -> bool {
        self.stamp == Stamp::MAX
    }

    /// Of the results that count towards the limit.
    fn count(&self) -> usize {
        if self.is_persistent() { 0 } else { self.results.len() }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Memory {
    Unseen,
    Ended(u64, RowVersion),
    /// Its client has had its answer, or has given it up.
    Obsolete,
    Forgotten,
}

pub(super) struct DedupRecords {
    clients: FxHashMap<ClientId, Client>,
    count: usize,
    pub horizon: Stamp,
}

impl Default for DedupRecords {
    fn default() -> Self {
        Self { clients: FxHashMap::default(), count: 0, horizon: Stamp(1) }
    }
}

impl DedupRecords {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.count * size_of::<DedupRecord>()
    }

    /// No stamp above the horizon and the `highest` is taken, since it could raise the horizon at will.
    #[inline]
    pub fn recall(&self, Origin { client, request, stamp, .. }: Origin, highest: Stamp) -> Memory {
        let client = self.clients.get(&client);
        let found = client.and_then(|Client { results, .. }| {
            results.binary_search_by_key(&request, |&(id, ..)| id).ok().map(|at| results[at])
        });
        match found {
            Some((_, code, version)) => Memory::Ended(code, version),
            None if client.is_some_and(|client| request < client.floor) => Memory::Obsolete,
            None if !(self.horizon..=self.horizon.max(highest)).contains(&stamp) => {
                Memory::Forgotten
            }
            None => Memory::Unseen,
        }
    }

    #[inline]
    pub fn record(&mut self, record: DedupRecord, now: Monotonic, count_max: usize) {
        let DedupRecord { origin: Origin { client, request, floor, stamp }, code, version } =
            record;
        let client = self.clients.entry(client).or_default();
        self.count -= client.count();
        (client.floor, client.stamp) =
            (client.floor.max(floor.min(request)), client.stamp.max(stamp));
        client.last_write = now;
        if client.is_persistent() && client.results.len() >= PERSISTENT_RESULTS_MAX {
            client.floor = client.floor.max(client.results[1].0);
        }
        while client.results.pop_front_if(|(id, ..)| *id < client.floor).is_some() {}
        if let Err(at) = client.results.binary_search_by_key(&request, |&(id, ..)| id)
            && request >= client.floor
        {
            client.results.insert(at, (request, code, version));
        }
        self.count += client.count();
        if self.count > count_max {
            let others = self.clients.values().filter(|client| !client.is_persistent());
            let mut times = Vec::from_iter(others.map(|client| client.last_write));
            let quarter = times.len() / 4;
            let (_, &mut oldest, _) = times.select_nth_unstable(quarter);
            self.forget(|client| client.last_write <= oldest);
        }
    }

    fn forget(&mut self, is_old: impl Fn(&Client) -> bool) {
        for (_, client) in
            self.clients.extract_if(|_, client| !client.is_persistent() && is_old(client))
        {
            debug!(name: "ClientForgotten", "forgot a client's dedup records");
            self.count -= client.results.len();
            self.horizon = self.horizon.max(client.stamp.next());
        }
    }

    /// All that a checkpoint has to keep, beside the horizon.
    pub fn save(&mut self, now: Monotonic, is_kept: impl Fn(ClientId) -> bool) -> Vec<DedupRecord> {
        self.clients.retain(|id, client| !client.is_persistent() || is_kept(*id));
        self.forget(|client| now.since(client.last_write) > SILENCE_NS);
        debug_assert_eq!(self.count, self.clients.values().map(Client::count).sum::<usize>());
        let all =
            self.clients.iter().flat_map(|(&client, &Client { floor, stamp, ref results, .. })| {
                results.iter().map(move |&(request, code, version)| DedupRecord {
                    origin: Origin { client, request, floor, stamp },
                    code,
                    version,
                })
            });
        all.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_is_answered_or_refused_and_never_taken_for_a_new_write() {
        let origin = |client, request, stamp| {
            let (request, floor) = (RequestId(request), RequestId(request));
            Origin { client: ClientId(client), request, floor, stamp: Stamp(stamp) }
        };
        let mut dedup_records = DedupRecords::default();
        for (time, origin) in (0..).zip([origin(1, 1, 5), origin(2, 1, 7), origin(2, 2, 7)]) {
            dedup_records.record(
                DedupRecord { origin, code: 0, version: RowVersion(9) },
                Monotonic(time),
                2,
            );
        }
        let origin_3 = origin(3, 1, 8);
        dedup_records.record(
            DedupRecord { origin: origin_3, ..DedupRecord::default() },
            Monotonic(3),
            2,
        );
        for (origin, expected) in [
            (origin(1, 1, 5), Memory::Forgotten),
            (origin(1, 2, 6), Memory::Unseen),
            (origin(2, 1, 7), Memory::Obsolete),
            (origin(2, 2, 7), Memory::Ended(0, RowVersion(9))),
            (origin(4, 1, 9), Memory::Unseen),
            (origin(4, 1, u64::MAX), Memory::Forgotten),
        ] {
            assert_eq!(dedup_records.recall(origin, Stamp(9)), expected, "{origin:?}");
        }
    }
}
