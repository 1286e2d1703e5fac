//! An operator's admin request, from its taking to its admin response. The controller has one at a time.

use tailrace_wire::Level;
use tailrace_wire::access::{Rights, Token};
use tailrace_wire::control::STUCK_TICKS;
use tailrace_wire::limits::RATE_MIN;
use tailrace_wire::limits::{TOKENS_MAX, stream_name};
use tailrace_wire::scope::Scope;
use tailrace_wire::{AdminRequest, AdminResponse, ClusterState, Duty, ViewNumber};
use tracing::debug;

use super::round::Round;
use super::{Controller, Policy, level, members, restore};
use crate::detector::LiveNodes;

/// An admin request is given up after this long, so that none takes effect when it has been forgotten.
const PATIENCE_TICKS: u32 = 4 * STUCK_TICKS;

pub(super) struct OpenRequest {
    pub admin_request: AdminRequest,
    ticks: u32,
    /// The admin response that holds if the proposal that is out is committed.
    pub proposed: Option<AdminResponse>,
}

impl Controller {
    /// Unless it is turned down at once, the admin response comes from `take_admin_response`.
    pub fn take_request(
        &mut self,
        state: &ClusterState,
        admin_request: AdminRequest,
    ) -> Result<(), AdminResponse> {
        let needs_view = matches!(
            admin_request,
            AdminRequest::AddShard { .. }
                | AdminRequest::RetireShard(_)
                | AdminRequest::ResetTime
                | AdminRequest::RaiseLevel(_)
        );
        let is_busy = self.open_request.is_some() || self.admin_response.is_some();
        let reason = match needs_view {
            true if is_busy => {
                "another change of the cluster is under way. Try again when it is over"
            }
            true if !state.has_view() => "no view is running. `tailrace status` says why",
            false if is_busy => return Err(AdminResponse::Elsewhere),
            _ => {
                self.open_request = Some(OpenRequest { admin_request, ticks: 0, proposed: None });
                return Ok(());
            }
        };
        Err(AdminResponse::Refused(reason.into()))
    }

    pub fn take_admin_response(&mut self) -> Option<AdminResponse> {
        self.admin_response.take()
    }

    /// The admin response on the admin request that it leaves behind.
    pub fn resign(self) -> Option<AdminResponse> {
        let left = |open_request: OpenRequest| {
            open_request.proposed.map_or(AdminResponse::Elsewhere, |_| AdminResponse::Unknown)
        };
        self.admin_response.or(self.open_request.map(left))
    }

    pub(super) fn respond(&mut self, admin_response: AdminResponse) {
        if self.open_request.take().is_some() {
            self.admin_response = Some(admin_response);
        }
    }

    pub(super) fn refuse(&mut self, reason: &str) {
        if self.open_request.as_ref().is_some_and(|open_request| open_request.proposed.is_none()) {
            self.respond(AdminResponse::Refused(reason.into()));
        }
    }

    pub(super) fn age_admin_request(&mut self) {
        let Some(open_request) = &mut self.open_request else { return };
        open_request.ticks = open_request.ticks.saturating_add(1);
        if open_request.ticks > PATIENCE_TICKS {
            self.refuse("no new view could be started. The nodes' logs say why");
        }
    }

    /// The level that is asked for, until that is proposed.
    pub(super) fn wanted_level(&self) -> Option<Level> {
        match self.open_request {
            Some(OpenRequest {
                admin_request: AdminRequest::RaiseLevel(level),
                proposed: None,
                ..
            }) => Some(level),
            _ => None,
        }
    }

    /// Answers at once if the level is reached, or out of reach.
    pub(super) fn vet_level(&mut self, state: &ClusterState, live_nodes: &LiveNodes) {
        match self.wanted_level() {
            Some(wanted) if wanted <= state.level => self.respond(AdminResponse::Granted),
            Some(wanted) => {
                _ = level::check(wanted, state, live_nodes).map_err(|why| self.refuse(&why))
            }
            None => {}
        }
    }

    /// `next` commits a view. A new cluster's first begins at the highest level that all its nodes can run.
    pub(super) fn raise_level(
        &mut self,
        state: &ClusterState,
        next: &mut ClusterState,
        live_nodes: &LiveNodes,
    ) {
        if let Some((wanted, open)) = self.wanted_level().zip(self.open_request.as_mut()) {
            (next.level, open.proposed) = (wanted, Some(AdminResponse::Granted));
            debug!(name: "LevelRaised", level = %wanted, "raising the cluster's level");
            self.notes.push(format!("the cluster is at level {wanted}"));
        } else if state.view.number == ViewNumber(0) {
            let highest = level::highest_in_common(state, live_nodes);
            next.level = highest.map_or(state.level, |level| level.max(state.level));
        }
        assert!(next.level >= state.level);
    }

    /// A proposal that has failed may yet be committed, so its admin request is never tried again.
    pub(super) fn settle_admin_request(&mut self, committed: bool) {
        if let Some(admin_response) =
            self.open_request.as_ref().and_then(|open_request| open_request.proposed.clone())
        {
            self.respond(if committed { admin_response } else { AdminResponse::Unknown });
        }
    }

    /// Answers an admin request that needs no view change: the one that it has taken, or else one that the leader
    /// relays. `next` must not differ in anything else, so that it is judged by what is committed, and is not
    /// undone with another decision.
    pub(super) fn decide_request(
        &mut self,
        state: &ClusterState,
        next: &mut ClusterState,
        live_nodes: &LiveNodes,
        round: &mut Round,
    ) {
        let Some(open_request) = &mut self.open_request else {
            let relayed = live_nodes.up().filter_map(|live| live.sequencer.relayed.as_ref());
            if let Some((_, admin_request)) =
                relayed.into_iter().find(|pair| pair.0 == state.revision)
            {
                // Its client judges the outcome by the state.
                _ = apply(admin_request, next, live_nodes, &self.policy, round);
                next.revision += 1;
            }
            return;
        };
        match apply(&open_request.admin_request, next, live_nodes, &self.policy, round) {
            None => {}
            Some(Err(reason)) => self.refuse(&reason),
            Some(Ok(())) if next.is_like(state) => self.respond(AdminResponse::Granted),
            Some(Ok(())) => open_request.proposed = Some(AdminResponse::Granted),
        }
    }
}

/// `None` for an admin request that takes a view change.
fn apply(
    admin_request: &AdminRequest,
    next: &mut ClusterState,
    live_nodes: &LiveNodes,
    policy: &Policy,
    round: &mut Round,
) -> Option<Result<(), String>> {
    let earlier = next.clone();
    let (note, result) = match admin_request {
        AdminRequest::AddShard { .. }
        | AdminRequest::RetireShard(_)
        | AdminRequest::ResetTime
        | AdminRequest::RaiseLevel(_) => {
            return None;
        }
        AdminRequest::AddNode(info) => {
            (format!("node {} is added", info.id), members::add(next, info))
        }
        &AdminRequest::Drain(node) => {
            (format!("node {node} is drained"), members::assign(next, node, Duty::Draining))
        }
        &AdminRequest::Undrain(node) => {
            (format!("node {node} is undrained"), members::assign(next, node, Duty::Arriving))
        }
        &AdminRequest::RemoveNode(node) => {
            (format!("node {node} is to leave"), members::assign(next, node, Duty::Leaving))
        }
        AdminRequest::AddToken(token) => (
            format!("the token {:?} has {} rights", token.name, token.rights),
            add_token(next, token),
        ),
        AdminRequest::RevokeToken(name) => {
            next.tokens =
                earlier.tokens.iter().filter(|token| token.name != *name).cloned().collect();
            (format!("the token {name:?} is revoked"), Ok(()))
        }
        AdminRequest::SetFullTokens(numbers) => {
            next.full_tokens.clone_from(numbers);
            let names =
                numbers.iter().filter_map(|&number| Some(&earlier.numbered_token(number)?.name));
            (
                format!(
                    "the tokens that have used up their storage are {:?}",
                    Vec::from_iter(names)
                ),
                Ok(()),
            )
        }
        &AdminRequest::BeginRestore(of) => {
            ("a restore begins".into(), restore::begin(next, live_nodes, policy.services, of))
        }
        &AdminRequest::RestoreGap(gap) => ("a gap is restored".into(), restore::add_gap(next, gap)),
        AdminRequest::EndRestore(backup) => {
            ("the restore is over".into(), restore::end(next, backup, policy.placements, round))
        }
        AdminRequest::Service(name, request) => {
            let placement = policy.placements.iter().find(|placement| placement.name() == name);
            let placement = placement.ok_or_else(|| format!("the cluster has no service {name:?}"));
            return Some(placement.and_then(|placement| placement.grant(request, round, next)));
        }
    };
    round.notes.extend((*next != earlier).then_some(note));
    Some(result)
}

fn add_token(next: &mut ClusterState, token: &Token) -> Result<(), String> {
    match next.tokens.iter().find(|other| other.name == token.name || other.digest == token.digest)
    {
        Some(old) if old == token => return Ok(()),
        Some(old) => return Err(format!("there is a token named {:?} already", old.name)),
        None => {}
    }
    if stream_name(token.name.as_bytes()).is_err() || token.rights > Rights::Admin {
        return Err("a token's name must be 1 to 255 bytes without control characters".into());
    }
    if token.is_limited() && next.level < Level::TEAMS {
        return Err(
            "the cluster's level has no prefixes or quotas yet: run `tailrace cluster upgrade`"
                .into(),
        );
    }
    token.scope.iter().try_for_each(Scope::check)?;
    if token.rate_bytes_per_s.is_some_and(|rate| rate < RATE_MIN) {
        return Err(format!("a rate is at least {RATE_MIN} bytes a second"));
    }
    if next.numbered_token(token.number()).is_some() {
        return Err("another token has just been made that is too much like it. Try again".into());
    }
    if next.tokens.len() >= TOKENS_MAX {
        return Err(format!("the cluster has the limit of {TOKENS_MAX} tokens. Revoke one first"));
    }
    next.tokens = next.tokens.iter().chain([token]).cloned().collect();
    Ok(())
}
