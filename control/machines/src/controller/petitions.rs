//! An operator's petition, from its taking to its ruling. The controller has one at a time.

use tailrace_wire::access::{Rights, Token};
use tailrace_wire::control::STUCK_TICKS;
use tailrace_wire::limits::{TOKENS_MAX, stream_name};
use tailrace_wire::{ClusterState, Duty, Petition, Ruling};

use super::round::Round;
use super::{Controller, Policy, members, restore};
use crate::roll::Census;

/// A petition is given up after this long, so that none takes effect when it has been forgotten.
const PATIENCE_TICKS: u32 = 4 * STUCK_TICKS;

pub(super) struct Hearing {
    pub petition: Petition,
    ticks: u32,
    /// The ruling that holds if the proposal that is out is committed.
    pub proposed: Option<Ruling>,
}

impl Controller {
    /// Unless it is turned down at once, the ruling comes from `take_ruling`.
    pub fn ask(&mut self, state: &ClusterState, petition: Petition) -> Result<(), Ruling> {
        let needs_view = matches!(
            petition,
            Petition::AddShard { .. } | Petition::RetireShard(_) | Petition::ResetTime
        );
        let is_busy = self.hearing.is_some() || self.ruling.is_some();
        let reason = match needs_view {
            true if is_busy => {
                "another change of the cluster is under way. Try again when it is over"
            }
            true if !state.has_view() => "no view is running. `tailrace status` says why",
            false if is_busy => return Err(Ruling::Elsewhere),
            _ => {
                self.hearing = Some(Hearing { petition, ticks: 0, proposed: None });
                return Ok(());
            }
        };
        Err(Ruling::Refused(reason.into()))
    }

    pub fn take_ruling(&mut self) -> Option<Ruling> {
        self.ruling.take()
    }

    /// The ruling on the petition that it leaves behind.
    pub fn resign(self) -> Option<Ruling> {
        let left = |its: Hearing| its.proposed.map_or(Ruling::Elsewhere, |_| Ruling::Unknown);
        self.ruling.or(self.hearing.map(left))
    }

    pub(super) fn rule(&mut self, ruling: Ruling) {
        if self.hearing.take().is_some() {
            self.ruling = Some(ruling);
        }
    }

    pub(super) fn refuse(&mut self, reason: &str) {
        if self.hearing.as_ref().is_some_and(|its| its.proposed.is_none()) {
            self.rule(Ruling::Refused(reason.into()));
        }
    }

    pub(super) fn age_petition(&mut self) {
        let Some(hearing) = &mut self.hearing else { return };
        hearing.ticks = hearing.ticks.saturating_add(1);
        if hearing.ticks > PATIENCE_TICKS {
            self.refuse("no new view could be started. The nodes' logs say why");
        }
    }

    /// A proposal that has failed may yet be committed, so its petition is never tried again.
    pub(super) fn settle_petition(&mut self, committed: bool) {
        if let Some(ruling) = self.hearing.as_ref().and_then(|its| its.proposed.clone()) {
            self.rule(if committed { ruling } else { Ruling::Unknown });
        }
    }

    /// Rules on a petition that needs no view change: the one that it has taken, or else one that the leader
    /// relays. `next` must not differ in anything else, so that it is judged by what is committed, and is not
    /// undone with another decision.
    pub(super) fn hear(
        &mut self,
        state: &ClusterState,
        next: &mut ClusterState,
        census: &Census,
        round: &mut Round,
    ) {
        let Some(hearing) = &mut self.hearing else {
            let relayed = census.up().filter_map(|its| its.sequencer.relayed.as_ref());
            if let Some((_, petition)) = relayed.into_iter().find(|its| its.0 == state.revision) {
                // Its client judges the outcome by the state.
                _ = apply(petition, next, census, &self.policy, round);
                next.revision += 1;
            }
            return;
        };
        match apply(&hearing.petition, next, census, &self.policy, round) {
            None => {}
            Some(Err(reason)) => self.refuse(&reason),
            Some(Ok(())) if next.is_like(state) => self.rule(Ruling::Granted),
            Some(Ok(())) => hearing.proposed = Some(Ruling::Granted),
        }
    }
}

/// `None` for a petition that takes a view change.
fn apply(
    petition: &Petition,
    next: &mut ClusterState,
    census: &Census,
    policy: &Policy,
    round: &mut Round,
) -> Option<Result<(), String>> {
    let earlier = next.clone();
    let (note, result) = match petition {
        Petition::AddShard { .. } | Petition::RetireShard(_) | Petition::ResetTime => return None,
        Petition::AddNode(info) => (format!("node {} is added", info.id), members::add(next, info)),
        &Petition::Drain(node) => {
            (format!("node {node} is drained"), members::assign(next, node, Duty::Draining))
        }
        &Petition::Undrain(node) => {
            (format!("node {node} is undrained"), members::assign(next, node, Duty::Arriving))
        }
        &Petition::RemoveNode(node) => {
            (format!("node {node} is to leave"), members::assign(next, node, Duty::Leaving))
        }
        Petition::AddToken(token) => (
            format!("the token {:?} has {} rights", token.name, token.rights),
            add_token(next, token),
        ),
        Petition::RevokeToken(name) => {
            next.tokens = earlier.tokens.iter().filter(|its| its.name != *name).cloned().collect();
            (format!("the token {name:?} is revoked"), Ok(()))
        }
        &Petition::BeginRestore(of) => {
            ("a restore begins".into(), restore::begin(next, census, policy.services, of))
        }
        &Petition::RestoreGap(gap) => ("a gap is restored".into(), restore::add_gap(next, gap)),
        Petition::EndRestore(backup) => {
            ("the restore is over".into(), restore::end(next, backup, policy.placements, round))
        }
        Petition::Service(name, request) => {
            let placement = policy.placements.iter().find(|its| its.name() == name);
            let placement = placement.ok_or_else(|| format!("the cluster has no service {name:?}"));
            return Some(placement.and_then(|placement| placement.grant(request, round, next)));
        }
    };
    round.notes.extend((*next != earlier).then_some(note));
    Some(result)
}

fn add_token(next: &mut ClusterState, token: &Token) -> Result<(), String> {
    match next.tokens.iter().find(|its| its.name == token.name || its.digest == token.digest) {
        Some(old) if old == token => return Ok(()),
        Some(old) => return Err(format!("there is a token named {:?} already", old.name)),
        None => {}
    }
    if stream_name(token.name.as_bytes()).is_err() || token.rights > Rights::Admin {
        return Err("a token's name must be 1 to 255 bytes without control characters".into());
    }
    if next.tokens.len() >= TOKENS_MAX {
        return Err(format!("the cluster has the limit of {TOKENS_MAX} tokens. Revoke one first"));
    }
    next.tokens = next.tokens.iter().chain([token]).cloned().collect();
    Ok(())
}
