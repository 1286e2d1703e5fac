//! Produce and InitProducerId.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    InitProducerIdResponse, ProduceRequest, ProduceResponse, TopicName,
};
use tailrace_client_machines::{Failure, Query};
use tailrace_kafka_store::{PartitionHash, ProducerId, Topics, check_topic_name};
use tailrace_wire::Refusal;
use tailrace_wire::access::Rights;
use tailrace_wire::catalog::{Amendment, Retention};
use tailrace_wire::{ClusterId, StreamId};

use crate::call::{Answer, Body, Call};
use crate::grant::Grant;
use crate::slot::Receipt;
use crate::tails::Tails;
use crate::{Log, Rejection};

/// Each of its records is empty, and its offset is a producer's serial number.
const PRODUCERS_STREAM: &str = "_kafka-producers";

struct Part {
    topic: TopicName,
    partition: i32,
    /// Until it is submitted.
    batch: Bytes,
    stream: Option<StreamId>,
}

/// A produce request. Whatever it asks for, its batches are acknowledged only once they have their offsets.
pub(crate) struct Production {
    call: Call,
    wants_answer: bool,
    /// Why none of its batches is taken.
    refusal: Result<(), Rejection>,
    parts: Vec<Part>,
    /// One for each part that has been submitted.
    receipts: Vec<Receipt>,
}

impl Production {
    pub fn new(call: Call, request: ProduceRequest, grant: &Grant, topics: &Topics) -> Self {
        let refusal = match request.acks {
            _ if request.transactional_id.is_some_and(|id| !id.is_empty()) => {
                Err(Rejection::TRANSACTION)
            }
            -1..=1 if grant.is_over_quota => Err(Refusal::OverQuota.into()),
            -1..=1 => Rejection::check_rights(grant.rights, Rights::Write),
            _ => Err(ResponseError::InvalidRequiredAcks.into()),
        };
        let parts = request.topic_data.into_iter().flat_map(|topic| {
            topic.partition_data.into_iter().map(move |own| Part {
                stream: topics.stream(&topic.name, own.index),
                topic: topic.name.clone(),
                partition: own.index,
                batch: own.records.unwrap_or_default(),
            })
        });
        Self {
            call,
            wants_answer: request.acks != 0,
            refusal,
            parts: parts.collect(),
            receipts: Vec::new(),
        }
    }

    /// Goes on from where it has got to. Returns false if `produce` has had a batch wait.
    pub fn submit(
        &mut self,
        mut produce: impl FnMut((PartitionHash, StreamId, &[u8])) -> Result<Option<Receipt>, Rejection>,
    ) -> bool {
        while let Some(part) = self.parts.get_mut(self.receipts.len()) {
            let submitted = self.refusal.clone().and_then(|()| {
                let stream = part.stream.ok_or_else(|| unknown_topic(&part.topic))?;
                produce((PartitionHash::new(&part.topic, part.partition), stream, &part.batch))
            });
            let Some(receipt) =
                submitted.unwrap_or_else(|rejection| Some(Receipt::of(Err(rejection))))
            else {
                return false;
            };
            part.batch = Bytes::new();
            self.receipts.push(receipt);
        }
        true
    }

    pub fn is_decided(&self) -> bool {
        self.receipts.iter().rev().all(|receipt| receipt.get().is_some())
    }

    pub fn refused_count(&self) -> usize {
        self.receipts.iter().filter(|receipt| matches!(receipt.get(), Some(Err(_)))).count()
    }

    pub fn answer(self, tails: &Tails) -> Answer {
        if !self.wants_answer {
            // As in Kafka, the close makes the client ask for the leaders again.
            return Answer(
                self.call,
                if self.refused_count() == 0 { Body::Nothing } else { Body::Close },
            );
        }
        let mut response = ProduceResponse::default();
        for (part, receipt) in self.parts.into_iter().zip(&self.receipts) {
            let outcome = receipt.get().expect("it is decided");
            let (code, text) = Rejection::fields(outcome);
            let offset = outcome.as_ref().ok().copied().flatten();
            let first =
                part.stream.and_then(|stream| tails.get(stream)).map(|offsets| offsets.start);
            let own = PartitionProduceResponse::default()
                .with_index(part.partition)
                .with_error_code(code)
                .with_error_message(text)
                .with_base_offset(offset.map_or(-1, |offset| offset.0 as i64))
                .with_log_start_offset(first.map_or(-1, |first| first.0 as i64));
            let topic = response.responses.pop_if(|last| last.name == part.topic);
            let topic =
                topic.unwrap_or_else(|| TopicProduceResponse::default().with_name(part.topic));
            response.responses.push_mut(topic).partition_responses.push(own);
        }
        self.call.answer(&response)
    }
}

pub(crate) fn unknown_topic(name: &str) -> Rejection {
    match check_topic_name(name) {
        Ok(()) => ResponseError::UnknownTopicOrPartition.into(),
        Err(text) => Rejection::new(ResponseError::InvalidTopicException, text),
    }
}

/// A producer that has an id gets a new one too, as in Kafka.
pub(crate) async fn init_producer_id(
    log: &Log,
    cluster: ClusterId,
    (is_transactional, rights): (bool, Rights),
) -> InitProducerIdResponse {
    let id = match rights {
        _ if is_transactional => Err(Rejection::TRANSACTION.error),
        Rights::Read => Err(ResponseError::ClusterAuthorizationFailed),
        _ => new_producer_id(log, cluster).await.or(Err(ResponseError::CoordinatorNotAvailable)),
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(ProducerId(id)) => response.with_producer_id((id as i64).into()).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}

async fn new_producer_id(log: &Log, cluster: ClusterId) -> Result<ProducerId, Failure> {
    let stream = log.stream(PRODUCERS_STREAM.into()).await?;
    let serial = log.write(Query::OpenWriter, vec![vec![(stream, Vec::new())]]).await?;
    if serial.0.is_multiple_of(1024) {
        log.amend(stream, Amendment::Retain(Retention { bytes: 64 << 10, age_ns: 0 })).await?;
    }
    Ok(ProducerId::new(cluster, serial))
}
