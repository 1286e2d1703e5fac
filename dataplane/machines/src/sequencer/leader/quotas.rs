//! The storage that each token with a limit has used. The leader refuses its appends at once, and has the
//! cluster's state tell those who append for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use tailrace_wire::access::Token;
use tailrace_wire::limits::{MIB, is_system_stream};
use tailrace_wire::record::{EntryRange, Records};
use tailrace_wire::scope::{Access, Belonging};
use tailrace_wire::{ClusterState, Refusal, TokenNumber};

use crate::sequencer::scope::Scoped;
use crate::sequencer::state::State;

/// So many are measured anew in a round.
const MEASURED_MAX: usize = 8;
/// The system's streams and dead letters may go so far past the limit, so that a group can still work its stream off.
const GRACE_BYTES: u64 = 64 * MIB as u64;

#[derive(Default)]
pub(super) struct Quotas {
    used_bytes: BTreeMap<TokenNumber, u64>,
    last_measured: TokenNumber,
}

fn measure(state: &State, cluster: &ClusterState, token: &Token) -> u64 {
    let (ledger, all) = (&state.ledger, [String::new()]);
    let scoped = Scoped::new(token.number(), ledger, cluster, state.services);
    let starting_with = |prefix| {
        let names = ledger.catalog().names.range::<str, _>((Included(prefix), Unbounded));
        names.take_while(move |(name, _)| name.starts_with(prefix))
    };
    let prefixes = token.scope.as_ref().map_or(&all[..], |scope| &scope.0);
    let of_system = starting_with("_").filter(|(name, _)| scoped.access(name) >= Access::Read);
    let streams = prefixes.iter().flat_map(|prefix| starting_with(prefix)).chain(of_system);
    BTreeSet::from_iter(streams.map(|(_, &id)| id)).into_iter().map(|id| ledger.bytes_of(id)).sum()
}

impl Quotas {
    pub fn handle_round(&mut self, state: &State, cluster: &ClusterState) {
        let limited = cluster.tokens.iter().filter(|token| token.storage_bytes.is_some());
        let limited = BTreeMap::from_iter(limited.map(|token| (token.number(), token)));
        self.used_bytes.retain(|number, _| limited.contains_key(number));
        let in_turn =
            limited.range(self.last_measured.next()..).chain(limited.range(..=self.last_measured));
        for (&number, token) in in_turn.take(MEASURED_MAX) {
            self.used_bytes.insert(number, measure(state, cluster, token));
            self.last_measured = number;
        }
    }

    /// The entries that reach the limit are the last to be taken.
    #[inline]
    pub fn admit(
        &mut self,
        state: &State,
        cluster: &ClusterState,
        number: TokenNumber,
        entries: EntryRange,
    ) -> Result<(), Refusal> {
        let token = cluster.numbered_token(number);
        let Some((token, limit_bytes)) = token.and_then(|own| Some((own, own.storage_bytes?)))
        else {
            return Ok(());
        };
        let used_bytes =
            self.used_bytes.entry(number).or_insert_with(|| measure(state, cluster, token));
        let names = || {
            Records(entries.bytes)
                .flatten()
                .filter_map(|record| Some(&*state.ledger.catalog().get(record.header.stream)?.name))
        };
        let is_of_group =
            |name| matches!(state.services.belonging(cluster, name), Some(Belonging::Stream(_)));
        let has_grace = || names().all(is_system_stream) || names().any(is_of_group);
        if *used_bytes >= limit_bytes && (*used_bytes - limit_bytes >= GRACE_BYTES || !has_grace())
        {
            return Err(Refusal::OverQuota);
        }
        *used_bytes += entries.stored_bytes() as u64;
        Ok(())
    }

    pub fn used_bytes(&self) -> &BTreeMap<TokenNumber, u64> {
        &self.used_bytes
    }

    /// The tokens that are full, unless the state has just those.
    pub fn news(&self, cluster: &ClusterState) -> Option<BTreeSet<TokenNumber>> {
        let is_full =
            |token: &&Token| match (token.storage_bytes, self.used_bytes.get(&token.number())) {
                (Some(limit_bytes), Some(&used_bytes)) => used_bytes >= limit_bytes,
                (limit_bytes, _) => {
                    limit_bytes.is_some() && cluster.full_tokens.contains(&token.number())
                }
            };
        Some(cluster.tokens.iter().filter(is_full).map(Token::number).collect())
            .filter(|full| *full != cluster.full_tokens)
    }
}
