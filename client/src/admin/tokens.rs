//! Making and revoking tokens.

use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tailrace_nic::tls;
use tailrace_wire::access::{Rights, Token};
use tailrace_wire::handshake::Secret;
use tailrace_wire::scope::Scope;
use tailrace_wire::{AdminRequest, Level, Timestamp};

use super::Survey;
use super::requester::Requester;

/// A token, without its secret.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenInfo {
    /// The name that it was made with.
    pub name: String,
    /// What it allows.
    pub rights: Rights,
    /// When it was made.
    pub created: SystemTime,
    /// What holds it back.
    pub limits: TokenLimits,
    /// Whether it has used up its storage.
    pub is_full: bool,
}

/// A token's scope and quotas. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenLimits {
    /// It sees only the names that start with one of these, unless there are none.
    pub prefixes: Vec<String>,
    /// The bytes that each node takes from it in a second.
    pub rate_bytes_per_s: Option<u64>,
    /// It may add nothing once the streams, tables and flows that it sees take so much of the log.
    pub storage_bytes: Option<u64>,
}

fn check_guarded(requester: &Requester) -> Result<()> {
    ensure!(
        requester.credentials.has_tls(),
        "this cluster asks for no tokens, since its config has no `credentials`"
    );
    Ok(())
}

pub fn create(
    requester: &mut Requester,
    name: &str,
    rights: Rights,
    limits: &TokenLimits,
) -> Result<String> {
    check_guarded(requester)?;
    let TokenLimits { ref prefixes, rate_bytes_per_s, storage_bytes } = *limits;
    let scope = (!prefixes.is_empty()).then(|| Scope(prefixes[..].into()));
    let (mut secret, created) =
        (Secret::default(), Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64));
    let token = loop {
        getrandom::fill(&mut secret.0)?;
        let plain = Token::new(name.into(), rights, tls::digest(&secret), created);
        let token = Token { scope: scope.clone(), rate_bytes_per_s, storage_bytes, ..plain };
        if requester.state().numbered_token(token.number()).is_none() {
            break token;
        }
    };
    // An earlier release would drop the limits without a word.
    ensure!(
        !token.is_limited() || requester.state().level >= Level::TEAMS,
        "the cluster's level has no prefixes or quotas yet: run `tailrace cluster upgrade`"
    );
    requester.obtain(&AdminRequest::AddToken(token)).map(|()| secret.reveal())
}

pub fn list(requester: &mut Requester) -> Result<Vec<TokenInfo>> {
    check_guarded(requester)?;
    let describe = |token: &Token| TokenInfo {
        name: token.name.clone(),
        rights: token.rights,
        created: SystemTime::UNIX_EPOCH + Duration::from_nanos(token.created.0),
        limits: TokenLimits {
            prefixes: token.scope.iter().flat_map(|scope| scope.0.to_vec()).collect(),
            rate_bytes_per_s: token.rate_bytes_per_s,
            storage_bytes: token.storage_bytes,
        },
        is_full: requester.state().full_tokens.contains(&token.number()),
    };
    Ok(requester.state().tokens.iter().map(describe).collect())
}

pub fn revoke(requester: &mut Requester, name: &str) -> Result<()> {
    ensure!(
        list(requester)?.iter().any(|token| token.name == name),
        "there is no token of that name. `tailrace token list` shows the names"
    );
    requester.obtain(&AdminRequest::RevokeToken(name.into()))?;
    await_leases(&requester.survey);
    Ok(())
}

/// A node that has not heard of a revocation serves the token until its lease ends. A majority that has
/// heard of it renews no such lease.
fn await_leases(Survey { map, control_status, answers }: &Survey) {
    let told = answers.iter().filter(|status| status.map.state.tokens == map.state.tokens);
    if told.count() < map.state.members.len() {
        thread::sleep(Duration::from_millis(
            control_status.token_lease_ms + control_status.token_lease_ms / 4,
        ));
    }
}
