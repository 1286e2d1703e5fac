//! One group's members, and the way from one generation to the next.
//!
//! | In the phase | A join                                        | A sync            | A commit        |
//! |--------------|-----------------------------------------------|-------------------|-----------------|
//! | `Empty`      | Begins a rebalance                            |                   | From anyone     |
//! | `Joining`    | Waits for all members, or for the deadline    | Is told to rejoin | Is taken        |
//! | `Syncing`    | Begins a rebalance, unless it is the same     | Waits for the leader's | Is refused |
//! | `Stable`     | The same, and the leader's always does        | Gets its share    | Is taken        |
//!
//! A generation is stored before any member gets its share. So a coordinator that starts from the last stored one takes
//! commits only from members that still have their partitions to themselves.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use tailrace_kafka_store::{self as store, Generation, Protocol};
use tailrace_wire::Monotonic;
use tracing::debug;

use super::member::{Identity, Member, Wait, stored_bytes};
use crate::call::{Answer, Call, text};
use crate::limits::{ASSIGNMENT_BYTES_MAX, MEMBER_BYTES_MAX, MEMBERS_MAX, MS};
use crate::rejection::code_of;

/// An empty group's first rebalance waits until nobody has joined for this long, since members mostly start together.
const GATHERING_NS: u64 = 250 * MS;
/// From this version on, a member asks for an id before it joins with that.
const JOIN_WITH_ID: i16 = 4;
const JOIN_WITH_INSTANCES: i16 = 5;

#[derive(Debug)]
pub(crate) enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

pub(crate) type Replies = Vec<(Call, Reply)>;

impl Reply {
    pub fn answer(&self, call: Call) -> Answer {
        match self {
            Self::Join(response) => call.answer(response),
            Self::Sync(response) => call.answer(response),
        }
    }

    pub fn refused_join(error: ResponseError, id: &str) -> Self {
        let response =
            JoinGroupResponse::default().with_error_code(error.code()).with_generation_id(-1);
        Self::Join(response.with_protocol_name(Some("".into())).with_member_id(text(id)))
    }

    pub fn synced(share: Result<&[u8], ResponseError>) -> Self {
        let response = SyncGroupResponse::default().with_error_code(code_of(&share));
        Self::Sync(response.with_assignment(Bytes::copy_from_slice(share.unwrap_or_default())))
    }
}

pub(crate) struct Join {
    /// Without an id if it is new.
    pub member: store::Member,
    pub protocol_type: String,
    /// What it gets then.
    pub new_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Empty,
    Joining { deadline: Monotonic, gathers_until: Option<Monotonic> },
    Syncing { deadline: Monotonic },
    Stable,
}

#[derive(Debug)]
pub(crate) struct Group {
    phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
    /// Ids that have been given out and not yet used, each with its expiry.
    offered_ids: BTreeMap<String, Monotonic>,
    is_unsaved: bool,
}

impl Group {
    pub fn restore(stored: Generation, now: Monotonic) -> Self {
        let Generation { number, protocol_type, protocol, leader, members } = stored;
        Self {
            phase: if members.is_empty() { Phase::Empty } else { Phase::Stable },
            generation: number,
            protocol_type,
            protocol,
            leader,
            members: members
                .into_iter()
                .map(|own| (own.id.clone(), Member::new(own, now)))
                .collect(),
            offered_ids: BTreeMap::new(),
            is_unsaved: false,
        }
    }

    /// As it is now. Only that of a stable or an empty group may be stored.
    pub fn snapshot(&self) -> Generation {
        Generation {
            number: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: self.members.values().map(|member| member.stored.clone()).collect(),
        }
    }

    /// It has to be in the log before any reply leaves.
    pub fn poll_unsaved(&mut self) -> Option<Generation> {
        std::mem::take(&mut self.is_unsaved).then(|| self.snapshot())
    }

    /// As Kafka calls it.
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether it has nothing that the log lacks.
    pub fn is_vacant(&self) -> bool {
        self.is_empty() && self.offered_ids.is_empty()
    }

    pub fn subscribes_to(&self, topic: &str) -> bool {
        let mut protocols = self.members.values().flat_map(|member| &member.stored.protocols);
        protocols.any(|protocol| protocol.topics().is_none_or(|topics| topics.contains(&topic)))
    }

    pub fn waiting_calls(&self) -> impl Iterator<Item = Call> {
        self.members
            .values()
            .filter_map(|member| member.wait)
            .map(|(Wait::Join(call) | Wait::Sync(call))| call)
    }

    /// When `handle_time` next has something to do.
    pub fn due(&self) -> Monotonic {
        let own = match self.phase {
            Phase::Joining { deadline, gathers_until } => {
                deadline.min(gathers_until.unwrap_or(deadline))
            }
            Phase::Syncing { deadline } => deadline,
            Phase::Empty | Phase::Stable => Monotonic::MAX,
        };
        self.members
            .values()
            .map(Member::expiry)
            .chain(self.offered_ids.values().copied())
            .fold(own, Ord::min)
    }

    pub fn handle_time(&mut self, now: Monotonic, replies: &mut Replies) {
        self.offered_ids.retain(|_, expiry| now < *expiry);
        let is_leader_late = matches!(self.phase, Phase::Syncing { deadline } if now >= deadline);
        let before = self.members.len();
        self.members.retain(|_, member| {
            now < member.expiry() && !(is_leader_late && member.wait.is_none())
        });
        if self.members.len() < before || is_leader_late {
            debug!(name: "MemberExpired", generation = self.generation, "a member of a Kafka group is silent");
            self.rebalance(now, replies);
        }
        self.end_joining(now, replies);
    }

    fn holder_of(&self, instance: Option<&str>) -> Option<&str> {
        instance?;
        let holder =
            self.members.values().find(|member| member.stored.instance.as_deref() == instance);
        holder.map(|member| &*member.stored.id)
    }

    fn find(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, ResponseError> {
        match self.holder_of(instance) {
            Some(holder) if holder != id => Err(ResponseError::FencedInstanceId),
            None if instance.is_some() => Err(ResponseError::UnknownMemberId),
            _ => self.members.get_mut(id).ok_or(ResponseError::UnknownMemberId),
        }
    }

    /// Notes that a member of this generation is alive.
    fn hear(&mut self, identity: Identity, now: Monotonic) -> Result<&mut Member, ResponseError> {
        let generation = self.generation;
        let member = self.find(identity.id, identity.instance)?;
        if identity.generation != generation {
            return Err(ResponseError::IllegalGeneration);
        }
        member.heard_at = now;
        Ok(member)
    }

    pub fn handle_heartbeat(
        &mut self,
        identity: Identity,
        now: Monotonic,
    ) -> Result<(), ResponseError> {
        self.hear(identity, now)?;
        match self.phase {
            Phase::Joining { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Whether the sender may commit offsets now.
    pub fn handle_commit(
        &mut self,
        identity: Identity,
        now: Monotonic,
    ) -> Result<(), ResponseError> {
        if identity.generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.hear(identity, now)?;
        match self.phase {
            Phase::Syncing { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn handle_leave(
        &mut self,
        (id, instance): (&str, Option<&str>),
        now: Monotonic,
        replies: &mut Replies,
    ) -> Result<(), ResponseError> {
        if self.offered_ids.remove(id).is_some() {
            return Ok(());
        }
        // An operator names a static member by its instance alone.
        let id = self.holder_of(instance).filter(|_| id.is_empty()).unwrap_or(id).to_owned();
        end_wait(self.find(&id, instance)?, ResponseError::UnknownMemberId, now, replies);
        self.members.remove(&id);
        self.rebalance(now, replies);
        self.end_joining(now, replies);
        Ok(())
    }

    pub fn handle_join(&mut self, call: Call, join: Join, now: Monotonic, replies: &mut Replies) {
        let id = join.member.id.clone();
        if let Err(error) = self.try_join(call, join, now, replies) {
            replies.push((call, Reply::refused_join(error, &id)));
        }
    }

    fn try_join(
        &mut self,
        call: Call,
        Join { member: mut new, protocol_type, new_id }: Join,
        now: Monotonic,
        replies: &mut Replies,
    ) -> Result<(), ResponseError> {
        let instance = new.instance.as_deref();
        let former_id = match &*new.id {
            "" => self.holder_of(instance).map(String::from),
            id if instance.is_none() && self.offered_ids.contains_key(id) => None,
            id => Some(self.find(id, instance)?.stored.id.clone()),
        };
        self.check_newcomer(&new, &protocol_type, former_id.as_deref())?;
        let has_restarted = new.id.is_empty() && former_id.is_some();
        if new.id.is_empty() && instance.is_none() && call.version >= JOIN_WITH_ID {
            replies.push((call, Reply::refused_join(ResponseError::MemberIdRequired, &new_id)));
            self.offered_ids.insert(new_id, now.plus(u64::from(new.session_timeout_ms) * MS));
            return Ok(());
        }
        if new.id.is_empty() {
            new.id = new_id;
        }
        self.offered_ids.remove(&new.id);

        let mut member = Member::new(new, now);
        let (id, former_leader) = (member.stored.id.clone(), self.leader.clone());
        let mut keeps_generation = false;
        if let Some(mut former) = former_id.and_then(|id| self.members.remove(&id)) {
            let error = if has_restarted {
                ResponseError::FencedInstanceId
            } else {
                ResponseError::RebalanceInProgress
            };
            end_wait(&mut former, error, now, replies);
            keeps_generation = self.may_go_on(&former, &member, has_restarted);
            member.stored.assignment = former.stored.assignment;
            if self.leader == former.stored.id {
                self.leader.clone_from(&id);
            }
        }
        self.protocol_type = protocol_type;
        member.wait = (!keeps_generation).then_some(Wait::Join(call));
        self.members.insert(id.clone(), member);
        if keeps_generation {
            // A static leader that has restarted is not told that it leads, or it would give the partitions out again.
            self.is_unsaved |= has_restarted;
            replies.push((call, self.joined(call, &id, &former_leader)));
        } else {
            self.rebalance(now, replies);
            self.end_joining(now, replies);
        }
        Ok(())
    }

    /// Checks a member against all but its former self.
    fn check_newcomer(
        &self,
        new: &store::Member,
        protocol_type: &str,
        former: Option<&str>,
    ) -> Result<(), ResponseError> {
        let others = self.members.values().filter(|other| Some(&*other.stored.id) != former);
        let is_shared = |protocol: &Protocol| {
            others.clone().all(|other| other.protocol(&protocol.name).is_some())
        };
        if !new.protocols.iter().any(is_shared)
            || others.clone().count() > 0 && protocol_type != self.protocol_type
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let bytes: usize =
            others.clone().map(|other| &other.stored).chain([new]).map(stored_bytes).sum();
        let is_offered_one = new.id.is_empty() && self.offered_ids.len() >= MEMBERS_MAX;
        if others.count() >= MEMBERS_MAX || is_offered_one || bytes > MEMBER_BYTES_MAX {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        Ok(())
    }

    /// Whether a member that joins again needs no rebalance.
    fn may_go_on(&self, former: &Member, new: &Member, has_restarted: bool) -> bool {
        let is_same = former.stored.protocols == new.stored.protocols;
        match self.phase {
            // It has forgotten what it owned, so the rest of its metadata differs.
            Phase::Stable if has_restarted => (former
                .protocol(&self.protocol)
                .zip(new.protocol(&self.protocol)))
            .is_some_and(|(former, new)| {
                self.protocol_type != "consumer" || former.topics() == new.topics()
            }),
            Phase::Stable => is_same && former.stored.id != self.leader,
            Phase::Syncing { .. } => is_same && !has_restarted,
            Phase::Empty | Phase::Joining { .. } => false,
        }
    }

    fn joined(&self, call: Call, id: &str, leader: &str) -> Reply {
        let members = self.members.values().filter(|_| id == leader).map(|member| {
            let metadata = member.protocol(&self.protocol).map(|own| own.metadata.clone().into());
            let instance =
                member.stored.instance.as_deref().filter(|_| call.version >= JOIN_WITH_INSTANCES);
            JoinGroupResponseMember::default()
                .with_member_id(text(&member.stored.id))
                .with_group_instance_id(instance.map(text))
                .with_metadata(metadata.unwrap_or_default())
        });
        let response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_name(Some(text(&self.protocol)))
            .with_leader(text(leader))
            .with_member_id(text(id));
        Reply::Join(response.with_members(members.collect()))
    }

    fn deadline(&self, now: Monotonic) -> Monotonic {
        let timeouts = self.members.values().map(|member| member.stored.rebalance_timeout_ms);
        now.plus(u64::from(timeouts.max().unwrap_or(0)) * MS)
    }

    /// Has every member join again.
    fn rebalance(&mut self, now: Monotonic, replies: &mut Replies) {
        let gathers_until = Some(now.plus(GATHERING_NS));
        self.phase = match self.phase {
            Phase::Empty => Phase::Joining { deadline: self.deadline(now), gathers_until },
            Phase::Joining { deadline, gathers_until: before } => {
                Phase::Joining { deadline, gathers_until: before.and(gathers_until) }
            }
            Phase::Syncing { .. } | Phase::Stable => {
                Phase::Joining { deadline: self.deadline(now), gathers_until: None }
            }
        };
        let syncing = self.members.values_mut().filter(|member| !member.has_joined());
        syncing
            .for_each(|member| end_wait(member, ResponseError::RebalanceInProgress, now, replies));
    }

    /// Begins the next generation, if it is time.
    fn end_joining(&mut self, now: Monotonic, replies: &mut Replies) {
        let Phase::Joining { deadline, mut gathers_until } = self.phase else { return };
        gathers_until.take_if(|until| now >= *until || self.members.is_empty());
        self.phase = Phase::Joining { deadline, gathers_until };
        if now < deadline
            && (gathers_until.is_some() || !self.members.values().all(Member::has_joined))
        {
            return;
        }
        // A static member keeps its place until its session ends.
        self.members.retain(|_, member| member.has_joined() || member.stored.instance.is_some());
        let joined = self.members.values().filter(|member| member.has_joined());
        match joined.min_by_key(|member| member.stored.id != self.leader) {
            Some(leader) => self.leader = leader.stored.id.clone(),
            None if self.is_empty() => self.leader.clear(),
            None => {
                let deadline = self.deadline(now).max(now.plus(GATHERING_NS));
                return self.phase = Phase::Joining { deadline, gathers_until: None };
            }
        }
        (self.generation, self.protocol) = (self.generation % i32::MAX + 1, self.vote());
        (self.phase, self.is_unsaved) = match self.is_empty() {
            true => (Phase::Empty, true),
            false => {
                (Phase::Syncing { deadline: self.deadline(now).max(now.plus(GATHERING_NS)) }, false)
            }
        };
        let waits = self.members.iter_mut().filter_map(|(id, member)| {
            member.stored.assignment.clear();
            let Wait::Join(call) = member.wait.take()? else {
                unreachable!("a rebalance ends every sync")
            };
            member.heard_at = now;
            Some((call, id.clone()))
        });
        for (call, id) in Vec::from_iter(waits) {
            replies.push((call, self.joined(call, &id, &self.leader)));
        }
    }

    /// The protocol that most members prefer, of those that all have.
    fn vote(&self) -> String {
        let first = self.members.values().next().map_or(&[][..], |member| &member.stored.protocols);
        let shared = first.iter().map(|own| &*own.name);
        let shared = shared
            .filter(|name| self.members.values().all(|member| member.protocol(name).is_some()));
        let mut votes = BTreeMap::from_iter(shared.map(|name| (name, 0)));
        for member in self.members.values() {
            let choice = member.stored.protocols.iter().find(|own| votes.contains_key(&*own.name));
            choice.into_iter().for_each(|choice| *votes.entry(&choice.name).or_default() += 1);
        }
        votes
            .into_iter()
            .max_by_key(|&(_, count)| count)
            .map(|(name, _)| name.into())
            .unwrap_or_default()
    }

    /// Only the leader's has shares.
    pub fn handle_sync<'a>(
        &mut self,
        (call, identity): (Call, Identity),
        shares: impl Iterator<Item = (&'a str, &'a [u8])> + Clone,
        now: Monotonic,
        replies: &mut Replies,
    ) {
        let (phase, is_too_large) = (
            self.phase,
            shares.clone().map(|(_, share)| share.len()).sum::<usize>() > ASSIGNMENT_BYTES_MAX,
        );
        let share = match (self.hear(identity, now), phase) {
            (Err(error), _) => Err(error),
            (Ok(_), _) if is_too_large => Err(ResponseError::GroupMaxSizeReached),
            (Ok(member), Phase::Stable) => Ok(&member.stored.assignment[..]),
            (Ok(_), Phase::Empty | Phase::Joining { .. }) => {
                Err(ResponseError::RebalanceInProgress)
            }
            (Ok(member), Phase::Syncing { .. }) => {
                end_wait(member, ResponseError::RebalanceInProgress, now, replies);
                member.wait = Some(Wait::Sync(call));
                if identity.id == self.leader {
                    self.give_out(shares, now, replies);
                }
                return;
            }
        };
        replies.push((call, Reply::synced(share)));
    }

    fn give_out<'a>(
        &mut self,
        shares: impl Iterator<Item = (&'a str, &'a [u8])>,
        now: Monotonic,
        replies: &mut Replies,
    ) {
        for (id, share) in shares {
            self.members
                .get_mut(id)
                .into_iter()
                .for_each(|member| member.stored.assignment = share.into());
        }
        (self.phase, self.is_unsaved) = (Phase::Stable, true);
        for member in self.members.values_mut() {
            if let Some(Wait::Sync(call)) = member.wait.take() {
                member.heard_at = now;
                replies.push((call, Reply::synced(Ok(&member.stored.assignment))));
            }
        }
    }
}

fn end_wait(member: &mut Member, error: ResponseError, now: Monotonic, replies: &mut Replies) {
    let Some(wait) = member.wait.take() else { return };
    member.heard_at = now;
    replies.push(match wait {
        Wait::Join(call) => (call, Reply::refused_join(error, &member.stored.id)),
        Wait::Sync(call) => (call, Reply::synced(Err(error))),
    });
}
