//! CreateTopics, CreatePartitions, DeleteTopics and DeleteRecords.
//!
//! Partition 0 is made last and deleted last. So a topic appears whole, and a deletion that is cut short leaves a smaller topic
//! and no records that a later one could inherit.

use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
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

use super::produce::unknown_topic;
use super::topic_config::{TopicConfig, find_stream, retain};
use crate::{Log, Rejection};

/// Kept for the slots, and for whatever else the system needs.
const STREAMS_SPARE: usize = 256;

pub(crate) async fn create(
    log: &Log,
    request: CreateTopicsRequest,
    topics: &Topics,
    rights: Rights,
) -> CreateTopicsResponse {
    let (mut response, mut room) = (CreateTopicsResponse::default(), room_in(topics));
    let mut made = std::collections::BTreeSet::new();
    for topic in &request.topics {
        let created = async {
            let (count, config) = check_new(topic, rights)?;
            if topics.all.contains_key(topic.name.as_str()) || !made.insert(&topic.name) {
                return Err(exists(&topic.name));
            }
            room = room.checked_sub(count + 1).ok_or(Refusal::TooManyStreams)?;
            if request.validate_only {
                Ok(())
            } else {
                create_one(log, &topic.name, count, &config).await
            }
        };
        let (code, message) = Rejection::fields(&created.await);
        let result = CreatableTopicResult::default().with_name(topic.name.clone());
        response.topics.push(result.with_error_code(code).with_error_message(message));
    }
    response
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

async fn create_one(
    log: &Log,
    name: &str,
    count: usize,
    config: &TopicConfig,
) -> Result<(), Rejection> {
    let others = make_partitions(log, name, 1..count).await?;
    let first = log.stream(if count == 1 { name.into() } else { partition_name(name, 0) }).await?;
    // A client that has asked about the topic meanwhile has made it, with one partition.
    let rival = if count == 1 { partition_name(name, 0) } else { name.into() };
    if find_stream(log, rival).await?.is_some_and(|rival| rival < first) {
        match count {
            1 => discard(log, [name.into()].into_iter()).await?,
            _ => discard(log, (0..count).map(|number| partition_name(name, number))).await?,
        }
        return Err(exists(name));
    }
    if *config != TopicConfig::default() {
        config.save(log, &[&[first], &others[..]].concat()).await?;
    }
    Ok(())
}

/// Deletes the streams that the loser of a race has made, so that they cannot take the winner's place later. One that has ever had
/// a record stays.
pub(super) async fn discard(log: &Log, names: impl Iterator<Item = String>) -> Result<(), Failure> {
    for name in names {
        if let Some(stream) = find_stream(log, name).await?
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
    let queries = numbers
        .map(|number| Query::FindStream { name: partition_name(name, number), create: true });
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
        log.stream(prefix::marker(topic.streams[0])).await?;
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
    for name in request.topic_names {
        let deleted = async {
            Rejection::check_rights(rights, Rights::Admin)?;
            match topics.all.get(name.as_str()).ok_or_else(|| unknown_topic(&name))? {
                topic if topic.is_held => Err(Rejection::from(Refusal::StreamHeld)),
                topic => Ok(delete_one(log, topic).await?),
            }
        };
        let (code, message) = Rejection::fields(&deleted.await);
        response.responses.push(
            DeletableTopicResult::default()
                .with_name(Some(name))
                .with_error_code(code)
                .with_error_message(message),
        );
    }
    response
}

async fn delete_one(log: &Log, topic: &Topic) -> Result<(), Failure> {
    let delete = async |stream| match log.amend(stream, Amendment::Delete).await {
        // The answer to an earlier try may have been lost.
        Err(Failure::Refused(Refusal::NoSuchStream)) => Ok(()),
        result => result,
    };
    for &stream in topic.streams.iter().rev() {
        delete(stream).await?;
    }
    for name in [prefix::marker(topic.streams[0]), TopicConfig::stream_name(topic.streams[0])] {
        if let Some(stream) = find_stream(log, name).await? {
            delete(stream).await?;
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
