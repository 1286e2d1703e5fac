//! CreateTopics, CreatePartitions, DeleteTopics and DeleteRecords.
//!
//! Partition 0 is made last and deleted last. So a topic appears whole, and a deletion that is cut short leaves a smaller topic
//! and no records that a later one could inherit.

use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::*;
use tailrace_client_machines::{Answer, Failure, Query, prefix};
use tailrace_kafka_store::{PARTITIONS_MAX, Topic, Topics, check_topic_name, partition_name};
use tailrace_wire::access::Rights;
use tailrace_wire::catalog::{Amendment, Retention};
use tailrace_wire::limits::STREAMS_MAX;
use tailrace_wire::{Offset, Refusal, StreamId};
use uuid::Uuid;

use super::config_names::OF_TOPIC;
use super::configs::settings;
use super::produce::unknown_topic;
use super::topic_config::{TopicConfig, retain};
use super::topic_ids::{id_of, name_of};
use crate::call::text;
use crate::grant::Grant;
use crate::{Log, Rejection};

/// Kept for the slots, and for whatever else the system needs.
const STREAMS_SPARE: usize = 256;

pub(crate) async fn create(
    log: &Log,
    request: CreateTopicsRequest,
    topics: &Topics,
    grant: &Grant,
) -> CreateTopicsResponse {
    let (mut response, mut room) = (CreateTopicsResponse::default(), room_in(topics));
    let mut made = std::collections::BTreeSet::new();
    for topic in &request.topics {
        let created = async {
            let (count, config) = check_new(topic, grant.rights)?;
            if !grant.covers(&topic.name) {
                return Err(Refusal::OutOfScope.into());
            }
            if topics.all.contains_key(topic.name.as_str()) || !made.insert(&topic.name) {
                return Err(exists(&topic.name));
            }
            room = room.checked_sub(count + 2).ok_or(Refusal::TooManyStreams)?;
            check_strays(log, topics, &topic.name, 1..count).await?;
            let first = match request.validate_only {
                true => None,
                false => Some(create_one(log, &topic.name, count, &config).await?),
            };
            Ok((first, count, config))
        };
        let created = created.await;
        let (code, message) = Rejection::fields(&created);
        let mut result = CreatableTopicResult::default().with_name(topic.name.clone());
        if let Ok((first, count, config)) = created {
            let configs = settings(OF_TOPIC, &config).map(|(name, value, source)| {
                let own = CreatableTopicConfigs::default().with_name(name.into());
                own.with_value(Some(text(value))).with_config_source(source)
            });
            result = result
                .with_topic_id(first.map(id_of).unwrap_or_default())
                .with_num_partitions(count as i32)
                .with_replication_factor(1)
                .with_configs(Some(configs.collect()));
        }
        response.topics.push(result.with_error_code(code).with_error_message(message));
    }
    response
}

/// A stream that is named like one of the `new` partitions, or like the next, would bring its records into the topic.
async fn check_strays(
    log: &Log,
    topics: &Topics,
    name: &str,
    new: Range<usize>,
) -> Result<(), Rejection> {
    for name in (new.start..=new.end).map(|number| partition_name(name, number)) {
        if let Some(&stream) = topics.strays.get(&name)
            && log.tail(stream).await?.1.end > Offset(0)
        {
            let text = format!("the stream {name:?} would become a partition. Delete it first.");
            return Err(Rejection::new(ResponseError::PolicyViolation, text));
        }
    }
    Ok(())
}

pub(super) fn room_in(topics: &Topics) -> usize {
    (STREAMS_MAX - STREAMS_SPARE).saturating_sub(topics.stream_count)
}

fn exists(name: &str) -> Rejection {
    Rejection::new(ResponseError::TopicAlreadyExists, format!("Topic '{name}' already exists."))
}

fn check_count(count: i64) -> Result<usize, Rejection> {
    let count = usize::try_from(count).ok().filter(|count| (1..=PARTITIONS_MAX).contains(count));
    count.ok_or_else(|| {
        Rejection::new(ResponseError::InvalidPartitions, "a topic has 1 to 10,000 partitions")
    })
}

/// Any replication factor and any placement will do, since the log has its own.
fn check_new(topic: &CreatableTopic, rights: Rights) -> Result<(usize, TopicConfig), Rejection> {
    Rejection::check_rights(rights, Rights::Write)?;
    check_topic_name(&topic.name)
        .map_err(|text| Rejection::new(ResponseError::InvalidTopicException, text))?;
    let count = match topic.num_partitions {
        -1 => check_count(topic.assignments.len().max(1) as i64)?,
        count => check_count(count.into())?,
    };
    if topic.replication_factor == 0 || topic.replication_factor < -1 {
        return Err(ResponseError::InvalidReplicationFactor.into());
    }
    let mut config = TopicConfig::default();
    topic.configs.iter().try_for_each(|own| config.set(&own.name, own.value.as_deref()))?;
    if config.retention() != Retention::default() && rights < Rights::Admin {
        return Err(Rejection::new(
            ResponseError::TopicAuthorizationFailed,
            "retention needs a token with admin rights",
        ));
    }
    Ok((count, config))
}

/// Returns the stream of partition 0.
async fn create_one(
    log: &Log,
    name: &str,
    count: usize,
    config: &TopicConfig,
) -> Result<StreamId, Rejection> {
    let others = make_partitions(log, name, 1..count).await?;
    let (marker, numbered) = (prefix::marker(name), partition_name(name, 0));
    let (own, rival) =
        if count == 1 { (name.to_owned(), numbered) } else { (numbered, name.into()) };
    if count == 1 {
        log.stream(marker.clone()).await?;
    }
    let mut first = log.stream(own.clone()).await?;
    match log.find_stream(rival).await?.filter(|&rival| rival < first) {
        None => {}
        Some(_) if count == 1 => {
            discard(log, [marker, own].into_iter()).await?;
            return Err(exists(name));
        }
        // A client that has asked about the topic meanwhile has made it with one partition, and that grows.
        Some(rival) => {
            log.stream(marker).await?;
            discard(log, [own].into_iter()).await?;
            first = rival;
        }
    }
    if *config != TopicConfig::default() {
        config.save(log, &[&[first], &others[..]].concat()).await?;
    }
    Ok(first)
}

/// Deletes the streams that the loser of a race has made, so that they cannot take the winner's place later. One that has ever had
/// a record stays.
pub(super) async fn discard(log: &Log, names: impl Iterator<Item = String>) -> Result<(), Failure> {
    for name in names {
        if let Some(stream) = log.find_stream(name).await?
            && log.tail(stream).await?.1.end == Offset(0)
        {
            log.amend(stream, Amendment::Delete).await?;
        }
    }
    Ok(())
}

async fn make_partitions(
    log: &Log,
    name: &str,
    numbers: Range<usize>,
) -> Result<Vec<StreamId>, Failure> {
    make_streams(log, numbers.map(|number| partition_name(name, number))).await
}

pub(super) async fn make_streams(
    log: &Log,
    names: impl Iterator<Item = String>,
) -> Result<Vec<StreamId>, Failure> {
    let queries = names.map(|name| Query::FindStream { name, create: true });
    let stream_of = |answer| {
        if let Answer::StreamFound(stream) = answer { Ok(stream) } else { Err(Failure::UNEXPECTED) }
    };
    log.ask_all(queries.collect()).await?.into_iter().map(stream_of).collect()
}

pub(crate) async fn grow(
    log: &Log,
    request: CreatePartitionsRequest,
    topics: &Topics,
    rights: Rights,
) -> CreatePartitionsResponse {
    let (mut response, mut room) = (CreatePartitionsResponse::default(), room_in(topics));
    for wanted in request.topics {
        let grown = async {
            Rejection::check_rights(rights, Rights::Admin)?;
            let topic =
                topics.all.get(wanted.name.as_str()).ok_or_else(|| unknown_topic(&wanted.name))?;
            let new = topic.streams.len()..check_count(wanted.count.into())?;
            if new.is_empty() {
                return Err(Rejection::new(
                    ResponseError::InvalidPartitions,
                    format!("the topic has {} already", new.start),
                ));
            }
            room = room.checked_sub(new.len() + 1).ok_or(Refusal::TooManyStreams)?;
            check_strays(log, topics, &wanted.name, new.clone()).await?;
            if request.validate_only {
                Ok(())
            } else {
                Ok(grow_one(log, &wanted.name, topic, new).await?)
            }
        };
        let (code, message) = Rejection::fields(&grown.await);
        let result = CreatePartitionsTopicResult::default().with_name(wanted.name);
        response.results.push(result.with_error_code(code).with_error_message(message));
    }
    response
}

async fn grow_one(log: &Log, name: &str, topic: &Topic, new: Range<usize>) -> Result<(), Failure> {
    // The first of them comes last, so that all appear at once.
    let mut streams = make_partitions(log, name, new.start + 1..new.end).await?;
    streams.push(log.stream(partition_name(name, new.start)).await?);
    if topic.began_with_one {
        log.stream(prefix::marker(name)).await?;
    }
    retain(log, &streams, topic.retention).await
}

pub(crate) async fn delete(
    log: &Log,
    request: DeleteTopicsRequest,
    topics: &Topics,
    rights: Rights,
) -> DeleteTopicsResponse {
    let mut response = DeleteTopicsResponse::default();
    let named = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    for (name, id) in named.chain(request.topics.into_iter().map(|own| (own.name, own.topic_id))) {
        let name = name_of(id, topics).map(|name| text(name)).or(name.filter(|_| id.is_nil()));
        let deleted = async {
            Rejection::check_rights(rights, Rights::Admin)?;
            let name = name.as_ref().ok_or(ResponseError::UnknownTopicId)?;
            match topics.all.get(name.as_str()).ok_or_else(|| unknown_topic(name))? {
                topic if topic.is_held => Err(Rejection::from(Refusal::StreamHeld)),
                topic => Ok(delete_one(log, name, topic).await?),
            }
        };
        let (code, message) = Rejection::fields(&deleted.await);
        let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        response.responses.push(result.with_error_code(code).with_error_message(message));
    }
    response
}

async fn delete_one(log: &Log, name: &str, topic: &Topic) -> Result<(), Failure> {
    let (first, others) = (topic.streams[0], &topic.streams[1..]);
    let marker = log.find_stream(prefix::marker(name)).await?;
    let config = log.find_stream(TopicConfig::stream_name(first)).await?;
    // Once the first is gone, a client may make the topic and its marker again.
    for stream in others.iter().rev().copied().chain(marker).chain([first]).chain(config) {
        match log.amend(stream, Amendment::Delete).await {
            // The answer to an earlier try may have been lost.
            Err(Failure::Refused(Refusal::NoSuchStream)) => {}
            result => result?,
        }
    }
    Ok(())
}

pub(crate) async fn trim(
    log: &Log,
    request: DeleteRecordsRequest,
    topics: &Topics,
    rights: Rights,
) -> DeleteRecordsResponse {
    let mut response = DeleteRecordsResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for own in topic.partitions {
            let trimmed = async {
                Rejection::check_rights(rights, Rights::Admin)?;
                let stream = topics
                    .stream(&topic.name, own.partition_index)
                    .ok_or_else(|| unknown_topic(&topic.name))?;
                let before = if own.offset == -1 {
                    log.tail(stream).await?.1.end
                } else {
                    Offset(own.offset as u64)
                };
                log.amend(stream, Amendment::Trim(before)).await?;
                Ok::<_, Rejection>(log.tail(stream).await?.1.start)
            };
            let first = trimmed.await;
            let result =
                DeleteRecordsPartitionResult::default().with_partition_index(own.partition_index);
            let result = result.with_error_code(Rejection::fields(&first).0);
            partitions.push(result.with_low_watermark(first.map_or(-1, |first| first.0 as i64)));
        }
        response.topics.push(
            DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions),
        );
    }
    response
}
