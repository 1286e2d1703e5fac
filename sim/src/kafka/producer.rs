//! An idempotent producer, with up to five batches in flight. Its batches are encoded by the `kafka-protocol` crate.

use std::collections::VecDeque;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use tailrace_history::kafka::{Ack, Partition, Value};

use super::client::{Client, PARTITIONS, TOPIC};
use crate::time::MS;

const VERSION: i16 = 8;

struct Batch {
    values: Vec<Value>,
    request: ProduceRequest,
}

pub(crate) async fn produce(client: &mut Client<'_>, pause: u64) -> ! {
    loop {
        let (node, request) =
            (client.any_node(), InitProducerIdRequest::default().with_transactional_id(None));
        let response = client.call(node, 4, &request, 0).await;
        match response.filter(|response| response.error_code == 0) {
            Some(response) => produce_as(client, response.producer_id.0, pause).await,
            None => client.rest(100 * MS).await,
        }
    }
}

/// Ends if the producer cannot go on under this id.
async fn produce_as(client: &mut Client<'_>, id: i64, pause: u64) {
    let (mut sequences, mut numbers) = ([0; PARTITIONS as usize], 0..);
    loop {
        client.rest(pause).await;
        if client.run.history.borrow().acks.len() >= client.run.acks_max.get() {
            continue;
        }
        let (partition, mut unacknowledged) =
            (client.random.below(PARTITIONS as usize), VecDeque::new());
        for _ in 0..client.random.pick(&[1, 1, 2, 5]) {
            let numbers = numbers.by_ref().take(1 + client.random.below(4));
            let values =
                Vec::from_iter(numbers.map(|number| Value { producer: id as u64, number }));
            let request = encode(partition as Partition, (id, sequences[partition]), &values);
            sequences[partition] += values.len() as i32;
            unacknowledged.push_back(Batch { values, request });
        }
        while !unacknowledged.is_empty() {
            if let Err(error) = send(client, partition as Partition, &mut unacknowledged).await {
                return client.run.complaint.set(Some(error));
            }
        }
    }
}

/// One try, which takes the batches off that are acknowledged.
async fn send(
    client: &mut Client<'_>,
    partition: Partition,
    batches: &mut VecDeque<Batch>,
) -> Result<(), ResponseError> {
    let node = client.leader(partition).await;
    // A client that has heard of a new leader may send a later batch there, while the first is still with the old one.
    let skipped = usize::from(batches.len() > 1 && client.is_unlucky(10));
    for batch in batches.range(skipped..) {
        client.send(node, VERSION, &batch.request).await;
    }
    while skipped == 0
        && let Some(response) = client.receive::<ProduceRequest>(node, VERSION, 0).await
    {
        let answer = &response.responses[0].partition_responses[0];
        match ResponseError::try_from_code(answer.error_code) {
            Some(error) if error.is_retriable() => break,
            Some(error) => {
                client.hang_up(node);
                return Err(error);
            }
            None => {}
        }
        let values = batches.pop_front().expect("it was sent").values;
        let acks = (answer.base_offset as u64..).zip(values).map(|(offset, value)| Ack {
            partition,
            offset,
            value,
        });
        match answer.base_offset {
            0.. => client.run.history.borrow_mut().acks.extend(acks),
            _ => client.run.complaint.set(Some(ResponseError::OffsetNotAvailable)),
        }
        if batches.is_empty() {
            return Ok(());
        }
    }
    client.hang_up(node);
    client.forget_leader(partition);
    Ok(())
}

fn encode(
    partition: Partition,
    (producer_id, first): (i64, i32),
    values: &[Value],
) -> ProduceRequest {
    let records = (0..).zip(values).map(|(index, value)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch: 0,
        timestamp_type: TimestampType::Creation,
        offset: index.into(),
        sequence: first + index,
        timestamp: 1,
        key: None,
        value: Some(Bytes::from([value.producer, value.number].map(u64::to_be_bytes).concat())),
        headers: Default::default(),
    });
    let (mut batch, options) =
        (Vec::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
    RecordBatchEncoder::encode(&mut batch, &Vec::from_iter(records), &options)
        .expect("they are small");
    let data =
        PartitionProduceData::default().with_index(partition).with_records(Some(batch.into()));
    let topic = TopicProduceData::default().with_name(TOPIC).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}
