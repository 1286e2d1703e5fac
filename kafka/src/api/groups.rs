//! The requests about a group's members, and those that list, describe and delete groups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;
use tailrace_kafka_store::{Member, Note, Protocol, SlotId};

use super::coordinators::Coordinators;
use crate::call::{Answer, Call, text};
use crate::grant::Grant;
use crate::group::{Group, Identity, Join, Reply};
use crate::limits::{NAME_BYTES_MAX, SESSION_TIMEOUTS_MS};
use crate::rejection::code_of;
use crate::slot::Slot;

const PROTOCOLS_MAX: usize = 32;
const LEAVE_SEVERAL: i16 = 3;

/// Who has sent a join.
pub(crate) struct Client<'a> {
    pub id: &'a str,
    pub host: &'a str,
    /// No other join in the cluster has the same.
    pub unique: String,
}

/// `None` if the group answers, now or later.
pub(crate) fn join(
    call: Call,
    request: &JoinGroupRequest,
    client: &Client,
    coordinators: &mut Coordinators,
) -> Option<Answer> {
    let now = coordinators.now;
    let joined = check_join(request)
        .and_then(|()| coordinators.of_new_group(&request.group_id))
        .map(|slot| {
            let client_id = &client.id[..client.id.floor_char_boundary(NAME_BYTES_MAX)];
            let protocols = request.protocols.iter().map(|own| Protocol {
                name: own.name.to_string(),
                metadata: own.metadata.to_vec(),
            });
            let member = Member {
                id: request.member_id.to_string(),
                instance: request.group_instance_id.as_deref().map(String::from),
                client_id: client_id.into(),
                client_host: format!("/{}", client.host),
                session_timeout_ms: request.session_timeout_ms as u32,
                rebalance_timeout_ms: u32::try_from(request.rebalance_timeout_ms)
                    .unwrap_or(request.session_timeout_ms as u32),
                protocols: protocols.collect(),
                assignment: Vec::new(),
            };
            let new_id =
                format!("{}-{}", member.instance.as_deref().unwrap_or(client_id), client.unique);
            let join = Join { member, protocol_type: request.protocol_type.to_string(), new_id };
            slot.edit_group(&request.group_id, now, |group, replies| {
                group.handle_join(call, join, now, replies)
            });
        });
    joined.err().map(|error| Reply::refused_join(error, &request.member_id).answer(call))
}

fn check_join(request: &JoinGroupRequest) -> Result<(), ResponseError> {
    let is_name = |name: &str| (1..=NAME_BYTES_MAX).contains(&name.len());
    if !SESSION_TIMEOUTS_MS.contains(&request.session_timeout_ms) {
        Err(ResponseError::InvalidSessionTimeout)
    } else if !request.group_instance_id.as_deref().is_none_or(is_name) {
        Err(ResponseError::InvalidRequest)
    } else if !is_name(&request.protocol_type)
        || request.protocols.len() > PROTOCOLS_MAX
        || !request.protocols.iter().all(|protocol| is_name(&protocol.name))
    {
        Err(ResponseError::InconsistentGroupProtocol)
    } else {
        Ok(())
    }
}

/// `None` if the group answers, now or later.
pub(crate) fn sync(
    call: Call,
    request: &SyncGroupRequest,
    coordinators: &mut Coordinators,
) -> Option<Answer> {
    let (instance, now) = (request.group_instance_id.as_deref(), coordinators.now);
    let identity = Identity { id: &request.member_id, instance, generation: request.generation_id };
    let shares = request.assignments.iter().map(|own| (&*own.member_id, &*own.assignment));
    let synced = coordinators.of_group(&request.group_id).map(|slot| {
        slot.edit_group(&request.group_id, now, |group, replies| {
            group.handle_sync((call, identity), shares, now, replies)
        })
    });
    synced.err().map(|error| Reply::synced(Err(error)).answer(call))
}

pub(crate) fn heartbeat(
    request: &HeartbeatRequest,
    coordinators: &mut Coordinators,
) -> HeartbeatResponse {
    let (instance, now) = (request.group_instance_id.as_deref(), coordinators.now);
    let identity = Identity { id: &request.member_id, instance, generation: request.generation_id };
    let heard = (coordinators.of_group(&request.group_id)).and_then(|slot| {
        slot.edit_group(&request.group_id, now, |group, _| group.handle_heartbeat(identity, now))
    });
    HeartbeatResponse::default().with_error_code(code_of(&heard))
}

pub(crate) fn leave(
    call: Call,
    request: &LeaveGroupRequest,
    coordinators: &mut Coordinators,
) -> LeaveGroupResponse {
    let (response, now) = (LeaveGroupResponse::default(), coordinators.now);
    let slot = match coordinators.of_group(&request.group_id) {
        Ok(slot) => slot,
        Err(error) => return response.with_error_code(error.code()),
    };
    slot.edit_group(&request.group_id, now, |group, replies| {
        if call.version < LEAVE_SEVERAL {
            return response.with_error_code(code_of(&group.handle_leave(
                (&request.member_id, None),
                now,
                replies,
            )));
        }
        let members = request.members.iter().map(|own| {
            let left = group.handle_leave(
                (&own.member_id, own.group_instance_id.as_deref()),
                now,
                replies,
            );
            let member = MemberResponse::default().with_member_id(own.member_id.clone());
            member
                .with_group_instance_id(own.group_instance_id.clone())
                .with_error_code(code_of(&left))
        });
        response.with_members(members.collect())
    })
}

/// A group's state as Kafka calls it, and its type of protocol.
fn summarise<'a>(slot: &'a Slot, name: &str) -> (&'static str, &'a str) {
    match (slot.coordinator().live().get(name), slot.contents().groups.get(name)) {
        (Some(group), _) => (group.state(), group.protocol_type()),
        (None, Some(stored)) => ("Empty", &stored.generation.protocol_type),
        (None, None) => ("Dead", ""),
    }
}

pub(crate) fn list(
    request: &ListGroupsRequest,
    grant: &Grant,
    coordinators: &mut Coordinators,
) -> ListGroupsResponse {
    let mut response = ListGroupsResponse::default();
    let wanted =
        BTreeSet::from_iter(request.states_filter.iter().map(|state| state.to_ascii_lowercase()));
    for id in SlotId::all() {
        let slot = match coordinators.slot(id) {
            Ok(Some(slot)) => slot,
            Ok(None) => continue,
            Err(_) => {
                return ListGroupsResponse::default()
                    .with_error_code(ResponseError::CoordinatorLoadInProgress.code());
            }
        };
        for name in BTreeSet::from_iter(
            slot.contents()
                .groups
                .keys()
                .chain(slot.coordinator().live().keys())
                .filter(|name| grant.covers(name)),
        ) {
            let (state, protocol_type) = summarise(slot, name);
            if wanted.is_empty() || wanted.contains(&state.to_ascii_lowercase()) {
                let group =
                    ListedGroup::default().with_group_id(text(name)).with_group_state(state.into());
                response.groups.push(group.with_protocol_type(text(protocol_type)));
            }
        }
    }
    response
}

pub(crate) fn describe(
    request: &DescribeGroupsRequest,
    coordinators: &mut Coordinators,
) -> DescribeGroupsResponse {
    let groups = BTreeSet::from_iter(&request.groups).into_iter().map(|name| {
        let described = DescribedGroup::default().with_group_id(name.clone());
        let slot = match coordinators.of_group(name) {
            Ok(slot) => slot,
            Err(error) => return described.with_error_code(error.code()),
        };
        let (state, protocol_type) = summarise(slot, name);
        let mut generation =
            slot.coordinator().live().get(name.as_str()).map(Group::snapshot).unwrap_or_default();
        // During a rebalance, what the members have is on its way out.
        if state != "Stable" {
            generation.protocol.clear();
        }
        let members = generation.members.into_iter().map(|member| {
            let protocol = member.protocols.into_iter().find(|own| own.name == generation.protocol);
            let (metadata, assignment) =
                protocol.map(|own| (own.metadata, member.assignment)).unwrap_or_default();
            DescribedGroupMember::default()
                .with_member_id(member.id.into())
                .with_group_instance_id(member.instance.map(Into::into))
                .with_client_id(member.client_id.into())
                .with_client_host(member.client_host.into())
                .with_member_metadata(metadata.into())
                .with_member_assignment(assignment.into())
        });
        let described = described.with_members(members.collect()).with_group_state(state.into());
        described
            .with_protocol_type(text(protocol_type))
            .with_protocol_data(generation.protocol.into())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub(crate) fn delete(
    request: &DeleteGroupsRequest,
    coordinators: &mut Coordinators,
) -> DeleteGroupsResponse {
    let results = request.groups_names.iter().map(|name| {
        let deleted = coordinators.of_group(name).and_then(|slot| match summarise(slot, name) {
            ("Dead", _) => Err(ResponseError::GroupIdNotFound),
            ("Empty", _) => {
                slot.write(vec![Note::GroupDeleted(name.to_string())]);
                Ok(())
            }
            _ => Err(ResponseError::NonEmptyGroup),
        });
        DeletableGroupResult::default()
            .with_group_id(name.clone())
            .with_error_code(code_of(&deleted))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
