//! Committed offsets: OffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::*;
use tailrace_kafka_store::{Committed, Note, Topics};

use super::coordinators::Coordinators;
use crate::call::{Call, text};
use crate::group::Identity;
use crate::limits::OFFSET_METADATA_BYTES_MAX;
use crate::rejection::code_of;

pub(crate) const FETCH_SEVERAL: i16 = 8;

pub(crate) fn commit(
    request: &OffsetCommitRequest,
    topics: &Topics,
    coordinators: &mut Coordinators,
) -> OffsetCommitResponse {
    let (instance, now) = (request.group_instance_id.as_deref(), coordinators.now);
    let identity = Identity {
        id: &request.member_id,
        instance,
        generation: request.generation_id_or_member_epoch,
    };
    let slot = coordinators.of_new_group(&request.group_id).and_then(|slot| {
        slot.edit_group(&request.group_id, now, |group, _| group.handle_commit(identity, now))
            .map(|()| slot)
    });
    let (allowed, mut offsets) = (slot.as_ref().map(drop).map_err(|error| *error), BTreeMap::new());
    let answers = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|own| {
            let taken = allowed.and_then(|()| {
                let stream = topics
                    .stream(&topic.name, own.partition_index)
                    .ok_or(ResponseError::UnknownTopicOrPartition)?;
                let metadata = own.committed_metadata.as_deref().unwrap_or_default();
                if metadata.len() > OFFSET_METADATA_BYTES_MAX {
                    return Err(ResponseError::OffsetMetadataTooLarge);
                }
                Ok(offsets.insert(
                    stream,
                    Some(Committed { offset: own.committed_offset, metadata: metadata.into() }),
                ))
            });
            OffsetCommitResponsePartition::default()
                .with_partition_index(own.partition_index)
                .with_error_code(code_of(&taken))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    let response = OffsetCommitResponse::default().with_topics(answers.collect());
    if let Some(slot) = slot.ok().filter(|_| !offsets.is_empty()) {
        slot.write(Note::of_offsets(&request.group_id, &Vec::from_iter(offsets)));
    }
    response
}

/// The partitions of each topic.
type Wanted<'a> = BTreeMap<&'a str, BTreeSet<i32>>;
type Found<'a> = Vec<(&'a str, Vec<(i32, Committed)>)>;

fn gather<'a>(topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>) -> Wanted<'a> {
    let mut wanted = Wanted::new();
    topics.for_each(|(name, partitions)| wanted.entry(name).or_default().extend(partitions));
    wanted
}

/// Without `wanted`, it gives every offset that the group has. Also returns the code of its error.
fn look_up<'a>(
    group: &str,
    wanted: Option<Wanted<'a>>,
    topics: &'a Topics,
    coordinators: &mut Coordinators,
) -> (Found<'a>, i16) {
    // A broker that has been replaced and has not heard of that must not tell of offsets that its successor has moved on.
    let slot = coordinators.of_group(group).map(|slot| {
        slot.prove_ownership();
        &*slot
    });
    let offsets =
        slot.ok().and_then(|slot| slot.contents().groups.get(group)).map(|group| &group.offsets);
    let get = |topic, partition| {
        Some((partition, offsets?.get(&topics.stream(topic, partition)?)?.clone()))
    };
    let none = |partition| (partition, Committed { offset: -1, metadata: String::new() });
    let found = match wanted {
        Some(wanted) => Vec::from_iter(wanted.into_iter().map(|(topic, partitions)| {
            (
                topic,
                partitions
                    .into_iter()
                    .map(|own| get(topic, own).unwrap_or_else(|| none(own)))
                    .collect(),
            )
        })),
        None => {
            let all = topics.all.iter().filter(|_| offsets.is_some()).map(|(name, topic)| {
                (
                    name.as_str(),
                    Vec::from_iter(
                        (0..topic.streams.len() as i32).filter_map(|own| get(name, own)),
                    ),
                )
            });
            all.filter(|(_, partitions)| !partitions.is_empty()).collect()
        }
    };
    (found, code_of(&slot))
}

pub(crate) fn fetch(
    call: Call,
    request: &OffsetFetchRequest,
    topics: &Topics,
    coordinators: &mut Coordinators,
) -> OffsetFetchResponse {
    // The two forms of the answer have types of their own, with the same fields.
    macro_rules! topics {
        ($found:expr, $code:expr, $topic:ident, $partition:ident) => {
            Vec::from_iter($found.into_iter().map(|(name, partitions)| {
                let partitions =
                    partitions.into_iter().map(|(index, Committed { offset, metadata })| {
                        let own = $partition::default()
                            .with_partition_index(index)
                            .with_error_code($code);
                        own.with_committed_offset(offset).with_metadata(Some(metadata.into()))
                    });
                $topic::default().with_name(text(name)).with_partitions(partitions.collect())
            }))
        };
    }
    let response = OffsetFetchResponse::default();
    if call.version < FETCH_SEVERAL {
        let wanted = request
            .topics
            .as_ref()
            .map(|all| gather(all.iter().map(|own| (&own.name, &own.partition_indexes))));
        let (found, code) = look_up(&request.group_id, wanted, topics, coordinators);
        let found = topics!(found, code, OffsetFetchResponseTopic, OffsetFetchResponsePartition);
        return response.with_error_code(code).with_topics(found);
    }
    let groups =
        BTreeMap::from_iter(request.groups.iter().map(|group| (&group.group_id, &group.topics)));
    let groups = groups.into_iter().map(|(name, wanted)| {
        let wanted = wanted
            .as_ref()
            .map(|all| gather(all.iter().map(|own| (&own.name, &own.partition_indexes))));
        let (found, code) = look_up(name, wanted, topics, coordinators);
        let found = topics!(found, code, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
        OffsetFetchResponseGroup::default()
            .with_group_id(name.clone())
            .with_error_code(code)
            .with_topics(found)
    });
    response.with_groups(groups.collect())
}

pub(crate) fn delete(
    request: &OffsetDeleteRequest,
    topics: &Topics,
    coordinators: &mut Coordinators,
) -> OffsetDeleteResponse {
    let (response, group) = (OffsetDeleteResponse::default(), request.group_id.as_str());
    let slot = match coordinators.of_group(group) {
        Ok(slot) if slot.knows(group) => slot,
        other => {
            return response
                .with_error_code(other.err().unwrap_or(ResponseError::GroupIdNotFound).code());
        }
    };
    let mut offsets = BTreeMap::new();
    let answers = request.topics.iter().map(|topic| {
        let is_in_use = slot
            .coordinator()
            .live()
            .get(group)
            .is_some_and(|group| group.subscribes_to(&topic.name));
        let partitions = topic.partitions.iter().map(|own| {
            let deleted = match topics.stream(&topic.name, own.partition_index) {
                None => Err(ResponseError::UnknownTopicOrPartition),
                Some(_) if is_in_use => Err(ResponseError::GroupSubscribedToTopic),
                Some(stream) => Ok(offsets.insert(stream, None)),
            };
            OffsetDeleteResponsePartition::default()
                .with_partition_index(own.partition_index)
                .with_error_code(code_of(&deleted))
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    let response = response.with_topics(answers.collect());
    slot.write(Note::of_offsets(group, &Vec::from_iter(offsets)));
    response
}
