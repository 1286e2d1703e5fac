//! Making and revoking tokens.

use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tailrace_nic::tls;
use tailrace_wire::access::{Rights, Token};
use tailrace_wire::handshake::Secret;
use tailrace_wire::{AdminRequest, Timestamp};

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
}

fn check_guarded(requester: &Requester) -> Result<()> {
    ensure!(
        requester.credentials.has_tls(),
        "this cluster asks for no tokens, since its config has no `credentials`"
    );
    Ok(())
}

pub fn create(requester: &mut Requester, name: &str, rights: Rights) -> Result<String> {
    check_guarded(requester)?;
    let mut secret = Secret::default();
    getrandom::fill(&mut secret.0)?;
    let created = Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64);
    let token = Token { name: name.into(), rights, digest: tls::digest(&secret), created };
    requester.obtain(&AdminRequest::AddToken(token)).map(|()| secret.reveal())
}

pub fn list(requester: &mut Requester) -> Result<Vec<TokenInfo>> {
    check_guarded(requester)?;
    let describe = |token: &Token| TokenInfo {
        name: token.name.clone(),
        rights: token.rights,
        created: SystemTime::UNIX_EPOCH + Duration::from_nanos(token.created.0),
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
