//! ListOffsets: where a partition begins or ends, and where a time is in it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_kafka_store::Topics;
use tailrace_wire::record::Record;
use tailrace_wire::{Offset, Position, StreamId};

use crate::batch::Writer;
use crate::{Log, Rejection};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const CHUNK_RECORDS: u64 = 16_384;
const CHUNKS_MAX: usize = 1 << 20;

/// Writers' timestamps have no order, so a search has to read from the start. This keeps the latest one in each chunk of
/// offsets that a search has passed, and the next reads only the chunk that has its answer.
#[derive(Clone, Default)]
pub(crate) struct TimeIndex(Rc<RefCell<BTreeMap<(StreamId, u64), i64>>>);

/// Any broker can answer, since it asks the log's leader.
pub(crate) async fn list_offsets(
    log: &Log,
    request: ListOffsetsRequest,
    (topics, index): (Rc<Topics>, TimeIndex),
) -> ListOffsetsResponse {
    let streams = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|own| topics.stream(&topic.name, own.partition_index))
    });
    let tails = log.ask_all(streams.map(Query::CheckTail).collect()).await;
    let (mut tails, mut response) = (tails.into_iter().flatten(), ListOffsetsResponse::default());
    let mut searched = BTreeSet::new();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for own in topic.partitions {
            let stream = topics.stream(&topic.name, own.partition_index);
            let found = match (stream.map(|stream| (stream, tails.next())), own.timestamp) {
                (None, _) => Err(ResponseError::UnknownTopicOrPartition),
                (Some((stream, _)), 0..) if !searched.insert(stream) => {
                    Err(ResponseError::InvalidRequest)
                }
                (Some((_, Some(Answer::Tail(_, offsets)))), LATEST) => Ok(Some((offsets.end, -1))),
                (Some((_, Some(Answer::Tail(_, offsets)))), EARLIEST) => {
                    Ok(Some((offsets.start, -1)))
                }
                (Some((stream, Some(Answer::Tail(tail, offsets)))), time @ 0..) => index
                    .search(log, (stream, offsets, tail), time)
                    .await
                    .map_err(|failure| Rejection::from(failure).error),
                (Some((_, Some(_))), _) => Err(ResponseError::UnsupportedVersion),
                // One of the streams has been deleted, which the next try will know.
                (Some((_, None)), _) => Err(ResponseError::NotLeaderOrFollower),
            };
            let answer =
                ListOffsetsPartitionResponse::default().with_partition_index(own.partition_index);
            partitions.push(match found {
                Ok(Some((offset, time))) => {
                    answer.with_offset(offset.0 as i64).with_timestamp(time)
                }
                Ok(None) => answer,
                Err(error) => answer.with_error_code(error.code()),
            });
        }
        response.topics.push(
            ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions),
        );
    }
    response
}

impl TimeIndex {
    /// The first record whose timestamp is not before `time`, with that timestamp.
    async fn search(
        &self,
        log: &Log,
        (stream, offsets, tail): (StreamId, Range<Offset>, Position),
        time: i64,
    ) -> Result<Option<(Offset, i64)>, Failure> {
        let resets = log.with(|context| context.session.cluster().time_resets.clone()).await;
        for chunk in offsets.start.0 / CHUNK_RECORDS..offsets.end.0.div_ceil(CHUNK_RECORDS) {
            if self.0.borrow().get(&(stream, chunk)).is_some_and(|&latest| latest < time) {
                continue;
            }
            let (start, end) = (Offset(chunk * CHUNK_RECORDS), Offset((chunk + 1) * CHUNK_RECORDS));
            let resets = resets.clone();
            let take = move |(found, latest): &mut (Option<(Offset, i64)>, i64), record: Record| {
                let own = Writer::timestamp_of(record, &resets);
                (*found, *latest) = (
                    found.or((own >= time).then_some((record.header.offset, own))),
                    own.max(*latest),
                );
            };
            let wanted = start.max(offsets.start)..end.min(offsets.end);
            let (found, latest) = log.fold(stream, wanted, tail, (None, i64::MIN), take).await?;
            let mut chunks = self.0.borrow_mut();
            if chunks.len() >= CHUNKS_MAX {
                chunks.clear();
            }
            chunks.extend((end <= offsets.end).then_some(((stream, chunk), latest)));
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
