//! What each client sends to a node, and the pace that holds a token to its rate. All of a node's threads share these.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::Monotonic;
use crate::access::{Digest, Token};

/// A token that has been quiet may send so much of its rate at once.
const BURST_NS: u64 = 20_000_000;
/// A client is listed for so long after its last link has closed, or until the list is this long.
const LISTED_NS: u64 = 60_000_000_000;
const LISTED_MAX: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClientName {
    /// Empty without one.
    pub token: String,
    /// Its host, or for a ring its program and process.
    pub address: String,
    /// `tcp`, `rdma`, `ring`, `kafka` or `http`.
    pub transport: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub sent_bytes: u64,
    /// How long its requests have waited for its token's rate.
    pub slowed_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientUsage {
    pub name: ClientName,
    pub links: u64,
    pub usage: Usage,
}

#[derive(Debug, Default)]
struct Counts {
    sent_bytes: AtomicU64,
    slowed_ns: AtomicU64,
}

#[derive(Debug, Default)]
struct TokenMeter {
    name: String,
    bytes_per_s: Option<u64>,
    /// When all that it has sent will be within its rate.
    paid_at: AtomicU64,
    counts: Counts,
}

/// One client's. Each of its links holds it.
#[derive(Debug)]
pub struct Meter {
    token: Option<Arc<TokenMeter>>,
    counts: Counts,
    last_sent: AtomicU64,
}

#[derive(Debug, Default)]
struct Registry {
    clients: BTreeMap<(ClientName, Option<Digest>), Arc<Meter>>,
    tokens: BTreeMap<Digest, Arc<TokenMeter>>,
}

/// A node's. Cores never take its lock.
#[derive(Clone, Debug, Default)]
pub struct Meters(Arc<Mutex<Registry>>);

impl Counts {
    fn usage(&self) -> Usage {
        Usage { sent_bytes: self.sent_bytes.load(Relaxed), slowed_ns: self.slowed_ns.load(Relaxed) }
    }
}

impl Meter {
    #[inline]
    fn add(&self, count: impl Fn(&Counts) -> &AtomicU64, amount: u64) {
        count(&self.counts).fetch_add(amount, Relaxed);
        self.token.iter().for_each(|token| _ = count(&token.counts).fetch_add(amount, Relaxed));
    }

    #[inline]
    pub fn count(&self, bytes: usize, now: Monotonic) {
        self.add(|counts| &counts.sent_bytes, bytes as u64);
        self.last_sent.store(now.0, Relaxed);
    }

    /// For bytes that the node passes on as a client of the same token, which counts them there.
    pub fn count_passed_on(&self, bytes: usize, now: Monotonic) {
        self.counts.sent_bytes.fetch_add(bytes as u64, Relaxed);
        self.last_sent.store(now.0, Relaxed);
    }

    #[inline]
    pub fn has_rate(&self) -> bool {
        self.token.as_ref().is_some_and(|token| token.bytes_per_s.is_some())
    }

    /// Takes the token's next turn, and returns when these bytes are within its rate. They may be `lead_ns` ahead of that.
    #[inline]
    pub fn reserve(&self, bytes: usize, lead_ns: u64, now: Monotonic) -> Monotonic {
        let Some((token, rate)) = self.token.as_ref().and_then(|own| Some((own, own.bytes_per_s?)))
        else {
            return now;
        };
        let cost_ns = (bytes as u64).saturating_mul(1_000_000_000) / rate.max(1);
        let pay = |paid_at: u64| paid_at.max(now.0).saturating_add(cost_ns);
        let due = Monotonic(
            pay(token.paid_at.update(Relaxed, Relaxed, pay)).saturating_sub(BURST_NS + lead_ns),
        );
        if due > now {
            self.add(|counts| &counts.slowed_ns, due.since(now));
        }
        due
    }

    /// Gives a turn back whose request has gone with its link.
    pub fn refund(&self, bytes: usize) {
        if let Some((token, rate)) =
            self.token.as_ref().and_then(|own| Some((own, own.bytes_per_s?)))
        {
            let cost_ns = (bytes as u64).saturating_mul(1_000_000_000) / rate.max(1);
            token.paid_at.update(Relaxed, Relaxed, |paid_at| paid_at.saturating_sub(cost_ns));
        }
    }
}

impl Meters {
    fn lock(&self) -> MutexGuard<'_, Registry> {
        self.0.lock().expect("a panic ends the process")
    }

    pub fn open(
        &self,
        token: Option<&Token>,
        address: String,
        transport: &str,
        now: Monotonic,
    ) -> Arc<Meter> {
        let Registry { clients, tokens } = &mut *self.lock();
        if clients.len() >= LISTED_MAX && clients.len().is_multiple_of(LISTED_MAX / 4) {
            clients.retain(|_, meter| Arc::strong_count(meter) > 1);
        }
        let name = ClientName {
            token: token.map(|own| own.name.clone()).unwrap_or_default(),
            address,
            transport: transport.into(),
        };
        let new = || {
            let token = token.map(|own| {
                let new = || {
                    TokenMeter {
                        name: own.name.clone(),
                        bytes_per_s: own.rate_bytes_per_s,
                        ..TokenMeter::default()
                    }
                    .into()
                };
                tokens.entry(own.digest).or_insert_with(new).clone()
            });
            Meter { token, counts: Counts::default(), last_sent: now.0.into() }.into()
        };
        clients.entry((name, token.map(|own| own.digest))).or_insert_with(new).clone()
    }

    pub fn clients(&self, now: Monotonic) -> Vec<ClientUsage> {
        let clients = &mut self.lock().clients;
        clients.retain(|_, meter| {
            Arc::strong_count(meter) > 1
                || now.since(Monotonic(meter.last_sent.load(Relaxed))) < LISTED_NS
        });
        let describe = |((name, _), meter): (&(ClientName, _), &Arc<Meter>)| ClientUsage {
            name: name.clone(),
            links: Arc::strong_count(meter) as u64 - 1,
            usage: meter.counts.usage(),
        };
        clients.iter().map(describe).collect()
    }

    /// By name. It forgets the tokens that are not `valid`.
    pub fn tokens(&self, valid: &[Token]) -> BTreeMap<String, Usage> {
        let tokens = &mut self.lock().tokens;
        tokens.retain(|digest, _| valid.iter().any(|token| token.digest == *digest));
        tokens.values().map(|own| (own.name.clone(), own.counts.usage())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Rights;

    #[test]
    fn a_tokens_clients_take_turns_at_its_rate() {
        let token = Token {
            rate_bytes_per_s: Some(1000),
            ..Token::new("a".into(), Rights::Write, Digest([1; 32]), Default::default())
        };
        let (meters, now) = (Meters::default(), Monotonic(5_000_000_000));
        let [one, other] =
            ["here", "there"].map(|address| meters.open(Some(&token), address.into(), "tcp", now));
        let wait_ms = |meter: &Meter, bytes, now: Monotonic| {
            meter.reserve(bytes, 0, now).since(now) / 1_000_000
        };
        assert_eq!(
            [wait_ms(&one, 20, now), wait_ms(&other, 500, now), wait_ms(&one, 100, now)],
            [0, 500, 600]
        );
        other.refund(500);
        assert_eq!(wait_ms(&one, 100, now), 200);
        assert_eq!(wait_ms(&one, 120, now.plus(LISTED_NS)), 100, "a quiet time is not saved up");

        drop(other);
        assert_eq!([now, now.plus(LISTED_NS)].map(|now| meters.clients(now).len()), [2, 1]);
    }
}
