//! One fetch. It keeps no reader beyond its answer, so a consumer that lags costs no memory between two fetches.

use std::collections::VecDeque;
use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchTopic;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use rustc_hash::FxHashMap;
use tailrace_client_machines::{Absence, Failure, Merge, ReadRange, Step};
use tailrace_kafka_store::{PartitionHash, Topics};
use tailrace_wire::time::TimeReset;
use tailrace_wire::{Monotonic, Offset, Position, RequestId, StreamId};
use uuid::Uuid;

use super::topic_ids::name_of;
use crate::batch::Writer;
use crate::call::{Answer, Call, text};
use crate::limits::{FETCH_BYTES_MAX, MS};
use crate::rejection::code_of;
use crate::slot::Slots;
use crate::tails::Tails;
use crate::{Context, Metrics, Rejection};

const WAIT_MS_MAX: i32 = 30_000;
/// A fetch whose reads take this much longer than its wait is answered with what it has.
const PATIENCE_NS: u64 = 5000 * MS;
const READS_MAX: usize = 16;
const RECORD_BYTES_AT_FIRST: usize = 256;

/// What all fetches of a broker share.
#[derive(Default)]
pub(crate) struct Shared {
    /// The mean size in the last read of each stream. It tells how many records to ask the shards for.
    pub record_bytes: FxHashMap<StreamId, usize>,
    /// How many more reads may be opened.
    pub free_reads: usize,
}

struct Part {
    topic: TopicName,
    topic_id: Uuid,
    partition: i32,
    stream: Result<StreamId, ResponseError>,
    /// Of the next record to read.
    offset: Offset,
    /// The stream's end when the wait was over.
    until: Offset,
    bytes_max: usize,
    batch: Writer,
}

struct Read {
    part: usize,
    reader: RequestId,
    merge: Merge,
    /// What it is expected to bring.
    bytes: usize,
}

pub(crate) struct Fetch {
    call: Call,
    pub deadline: Monotonic,
    bytes_min: usize,
    bytes_max: usize,
    parts: Vec<Part>,
    /// The parts that have records, and have yet to be read.
    unread: VecDeque<usize>,
    reads: Vec<Read>,
    bytes: usize,
}

impl Fetch {
    pub fn new(
        call: Call,
        request: FetchRequest,
        topics: &Topics,
        slots: &Slots,
        now: Monotonic,
    ) -> Self {
        let parts = request.topics.into_iter().flat_map(|topic| {
            let name: TopicName = text(name_in(&topic, topics));
            topic.partitions.into_iter().map(move |own| Part {
                stream: match topics.stream(&name, own.partition) {
                    None if name.is_empty() && !topic.topic_id.is_nil() => {
                        Err(ResponseError::UnknownTopicId)
                    }
                    None => Err(ResponseError::UnknownTopicOrPartition),
                    _ if !slots.is_own(PartitionHash::new(&name, own.partition).slot()) => {
                        Err(ResponseError::NotLeaderOrFollower)
                    }
                    Some(stream) => Ok(stream),
                },
                topic: name.clone(),
                topic_id: topic.topic_id,
                partition: own.partition,
                offset: Offset(own.fetch_offset as u64),
                until: Offset(0),
                bytes_max: own.partition_max_bytes.max(0) as usize,
                batch: Writer::default(),
            })
        });
        Self {
            call,
            deadline: now.plus(request.max_wait_ms.clamp(0, WAIT_MS_MAX) as u64 * MS),
            bytes_min: request.min_bytes.max(0) as usize,
            bytes_max: (request.max_bytes.max(0) as usize).min(FETCH_BYTES_MAX),
            parts: parts.collect(),
            unread: VecDeque::new(),
            reads: Vec::new(),
            bytes: 0,
        }
    }

    pub fn streams(&self) -> impl Iterator<Item = StreamId> {
        self.parts.iter().filter_map(|part| part.stream.ok())
    }

    /// Whether it should be answered now: it has enough records at hand, or an error.
    pub fn is_ripe(&self, tails: &Tails, shared: &Shared) -> bool {
        let at_hand = self.parts.iter().try_fold(0usize, |bytes, part| {
            let (stream, offsets) = part.at_hand(tails)?;
            Ok::<_, ResponseError>(
                bytes.saturating_add(shared.estimate(stream, offsets).min(part.bytes_max.max(1))),
            )
        });
        at_hand.ok().is_none_or(|bytes| bytes >= self.bytes_min.min(self.bytes_max.max(1)))
    }

    /// Ends its wait.
    pub fn begin(&mut self, tails: &Tails) {
        for (index, part) in self.parts.iter_mut().enumerate() {
            match part.at_hand(tails) {
                Ok((_, offsets)) => {
                    part.until = offsets.end;
                    self.unread.extend((!offsets.is_empty()).then_some(index));
                }
                Err(error) => part.stream = Err(error),
            }
        }
    }

    /// Returns whether it has all that it will get.
    pub fn poll_reads(
        &mut self,
        tails: &mut Tails,
        shared: &mut Shared,
        context: &mut Context,
    ) -> bool {
        let resets = context.session.cluster().time_resets.clone();
        for mut read in std::mem::take(&mut self.reads) {
            if !self.take_records(&mut read, &resets, tails, context) {
                self.reads.push(read);
                continue;
            }
            let (part, is_finished) =
                (&mut self.parts[read.part], read.merge.step() == Step::Finished);
            if let Some((stream, count @ 1..)) =
                part.stream.ok().map(|stream| (stream, part.batch.count()))
            {
                shared.record_bytes.insert(stream, part.batch.len().div_ceil(count));
            }
            match part.offset < part.until {
                // It has asked for too few records, or has met only a gap.
                true if is_finished && part.batch.len() <= part.bytes_max / 2 => {
                    self.unread.push_back(read.part)
                }
                false if part.batch.is_empty() && part.stream.is_ok() => {
                    part.batch.begin(Offset(part.offset.0 - 1), -1)
                }
                _ => {}
            }
            read.close(shared, context);
        }
        let expected =
            |fetch: &Self| fetch.bytes + fetch.reads.iter().map(|read| read.bytes).sum::<usize>();
        while self.reads.len() < READS_MAX
            && shared.free_reads > 0
            && expected(self) < self.bytes_max.max(1)
            && let Some(index) = self.unread.pop_front()
        {
            let room_bytes = self.bytes_max.saturating_sub(expected(self));
            self.reads.extend(self.parts[index].open(index, room_bytes, tails, shared, context));
        }
        let is_full = self.bytes > 0 && (self.bytes >= self.bytes_max || shared.free_reads == 0);
        let is_read = self.reads.is_empty() && (self.unread.is_empty() || is_full);
        // Some clients do not move on behind a batch without records, and would ask again without a pause.
        let has_only_gaps =
            || self.bytes == 0 && self.parts.iter().any(|part| !part.batch.is_empty());
        is_read && (!has_only_gaps() || context.has_reached(self.deadline))
            || context.has_reached(self.deadline.plus(PATIENCE_NS))
    }

    /// Returns whether the read has ended.
    fn take_records(
        &mut self,
        read: &mut Read,
        resets: &[TimeReset],
        tails: &mut Tails,
        context: &mut Context,
    ) -> bool {
        let part = &mut self.parts[read.part];
        loop {
            let Some(step) = context.session.read(read.reader, &mut read.merge) else {
                return false;
            };
            match step {
                Ok(Step::Ready(_)) => {
                    let (before, bytes) = (
                        part.batch.len(),
                        read.merge.peek().record_bytes() + Writer::OVERHEAD_BYTES,
                    );
                    // However large a record is, its consumer has to get past it.
                    if self.bytes > 0 && self.bytes + bytes > self.bytes_max {
                        self.unread.clear();
                        return true;
                    }
                    if before > 0 && before + bytes > part.bytes_max {
                        return true;
                    }
                    let record = read.merge.take();
                    part.batch.push(
                        record.header.offset,
                        Writer::timestamp_of(record, resets),
                        record.draft(),
                    );
                    part.offset = record.header.offset.next();
                    self.bytes += part.batch.len() - before;
                }
                // What has been read goes out first.
                _ if !part.batch.is_empty() => return true,
                Ok(Step::Skip(Absence::Lost, _, until)) => {
                    read.merge.take_skip();
                    part.offset = until;
                    part.stream
                        .into_iter()
                        .for_each(|stream| tails.advance(stream, Offset(0)..until));
                }
                Ok(Step::Skip(Absence::Trimmed, _, until)) => {
                    part.stream.into_iter().for_each(|stream| tails.advance(stream, until..until));
                    part.stream = Err(ResponseError::OffsetOutOfRange);
                    return true;
                }
                Ok(Step::Finished | Step::Starved) => return true,
                Err(failure) => {
                    part.stream = Err(error_for(failure));
                    return true;
                }
            }
        }
    }

    pub fn cancel(&mut self, shared: &mut Shared, context: &mut Context) {
        self.reads.drain(..).for_each(|read| read.close(shared, context));
    }

    pub fn answer(self, topics: &Topics, tails: &Tails, metrics: &mut Metrics) -> Answer {
        let mut response = FetchResponse::default();
        metrics.fetched_bytes += self.bytes as u64;
        for part in self.parts {
            metrics.fetched_records += part.batch.count() as u64;
            // To this request the topic may be unknown because of its scope.
            let is_known = part.stream != Err(ResponseError::UnknownTopicOrPartition);
            let stream = part
                .stream
                .ok()
                .or_else(|| topics.stream(&part.topic, part.partition).filter(|_| is_known));
            let offsets = stream.and_then(|stream| tails.get(stream));
            let (first, end) =
                offsets.map_or((-1, -1), |offsets| (offsets.start.0 as i64, offsets.end.0 as i64));
            let own = PartitionData::default()
                .with_partition_index(part.partition)
                .with_error_code(code_of(&part.stream))
                .with_high_watermark(end)
                .with_last_stable_offset(end)
                .with_log_start_offset(first)
                .with_records(Some(part.batch.finish().into()));
            let topic = response
                .responses
                .pop_if(|last| (&last.topic, last.topic_id) == (&part.topic, part.topic_id));
            let topic = topic.unwrap_or_else(|| {
                FetchableTopicResponse::default()
                    .with_topic(part.topic)
                    .with_topic_id(part.topic_id)
            });
            response.responses.push_mut(topic).partitions.push(own);
        }
        self.call.answer(&response)
    }
}

/// Later versions give the topic's id instead.
pub(super) fn name_in<'a>(topic: &'a FetchTopic, topics: &'a Topics) -> &'a str {
    name_of(topic.topic_id, topics).map_or(&topic.topic, String::as_str)
}

/// Clients take only a few errors in a fetch's answer as a cause to try again.
fn error_for(failure: Failure) -> ResponseError {
    match Rejection::from(failure).error {
        error @ (ResponseError::UnknownTopicOrPartition | ResponseError::KafkaStorageError) => {
            error
        }
        _ => ResponseError::NotLeaderOrFollower,
    }
}

impl Shared {
    fn record_bytes(&self, stream: StreamId) -> usize {
        self.record_bytes.get(&stream).copied().unwrap_or(RECORD_BYTES_AT_FIRST)
    }

    fn estimate(&self, stream: StreamId, offsets: Range<Offset>) -> usize {
        (offsets.end.since(offsets.start) as usize).saturating_mul(self.record_bytes(stream))
    }
}

impl Part {
    /// The offsets that there are to read.
    fn at_hand(&self, tails: &Tails) -> Result<(StreamId, Range<Offset>), ResponseError> {
        let offsets = tails.get(self.stream?).ok_or(ResponseError::UnknownTopicOrPartition)?;
        match (offsets.start..=offsets.end).contains(&self.offset) {
            true => Ok((self.stream?, self.offset..offsets.end)),
            false => Err(ResponseError::OffsetOutOfRange),
        }
    }

    fn open(
        &mut self,
        index: usize,
        room_bytes: usize,
        tails: &Tails,
        shared: &mut Shared,
        context: &mut Context,
    ) -> Option<Read> {
        let (stream, offsets) =
            self.at_hand(tails).inspect_err(|&error| self.stream = Err(error)).ok()?;
        let records = (room_bytes.min(self.bytes_max.saturating_sub(self.batch.len()))
            / shared.record_bytes(stream))
        .max(1);
        let (from, until) = (offsets.start, offsets.end.min(offsets.start.plus(records as u64)));
        let (reader, merge) =
            context.session.add_reader(ReadRange { stream, from, until, tail: Position::MAX });
        let bytes = shared.estimate(stream, from..until);
        self.batch.reserve(bytes + Writer::OVERHEAD_BYTES);
        shared.free_reads -= 1;
        Some(Read { part: index, reader, merge, bytes })
    }
}

impl Read {
    fn close(self, shared: &mut Shared, context: &mut Context) {
        context.session.remove_reader(self.reader, context.outbox);
        shared.free_reads += 1;
    }
}
