//! Taking one batch into a partition.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use tailrace_client_machines::Failure;
use tailrace_kafka_store::{Batch, Judgement, PartitionHash, ProducerId, Sender, Stored};
use tailrace_wire::limits::MIB;
use tailrace_wire::record::{Draft, Record, encode_entry};
use tailrace_wire::{Monotonic, Offset, Position, StreamId};
use tracing::debug;

use super::writer::Writer;
use super::{Receipt, Slots, Writing};
use crate::batch::{Head, Reader};
use crate::limits::{BATCH_BYTES_MAX, MS};
use crate::{Context, Log, Metrics, Rejection, Script};

/// What one turn may unpack. The other connections have their turn after that.
const TURN_BYTES: usize = 8 * MIB;
const REFUSAL_NS: u64 = 1000 * MS;

/// A refused entry ends its writer, and a slot has only one. So a stream that may be the cause is tried by another first.
enum Probe {
    Running(Script<Result<bool, Failure>>),
    Refused(Monotonic, Rejection),
}

#[derive(Default)]
pub(crate) struct Partitions {
    reader: Reader,
    probes: BTreeMap<StreamId, Probe>,
    lookups: Vec<Script<()>>,
    turn_bytes: usize,
}

impl Partitions {
    pub fn begin_turn(&mut self) {
        self.turn_bytes = 0;
    }

    pub fn poll(&mut self, context: &mut Context) {
        self.lookups.retain_mut(|script| script.poll(context).is_none());
    }

    /// `None` if the batch has to wait.
    pub fn produce(
        &mut self,
        (partition, stream, bytes): (PartitionHash, StreamId, &[u8]),
        slots: &mut Slots,
        metrics: &mut Metrics,
        context: &mut Context,
    ) -> Result<Option<Receipt>, Rejection> {
        if self.turn_bytes >= TURN_BYTES {
            context.due = context.now;
            return Ok(None);
        }
        if !slots.prepare(partition.slot(), Writing::Batch, context)
            || !self.is_cleared(stream, slots, context)?
        {
            return Ok(None);
        }
        let writer = &mut slots.get(partition.slot())?.writer;
        let (head, packed) = Head::parse(bytes)?;
        let idempotent = u64::try_from(head.producer_id.get()).ok().map(|id| {
            let (epoch, sequence, records) =
                (head.producer_epoch.get(), head.base_sequence.get(), head.records.get() as u32);
            (Sender(ProducerId(id), partition), Batch { stream, epoch, sequence, records })
        });
        match idempotent.map_or(Judgement::New, |(sender, batch)| {
            writer.contents.producers.judge(sender, batch)
        }) {
            Judgement::New => {}
            Judgement::Repeated(None) => return Ok(None),
            Judgement::Repeated(Some(stored)) => {
                debug!(name: "BatchRepeated", %stream, ?stored, "a producer has sent a batch again");
                metrics.repeated_batches += 1;
                return Ok(Some(self.look_up(stream, stored, context)));
            }
            Judgement::OutOfOrder => {
                let error = ResponseError::OutOfOrderSequenceNumber;
                return Ok(Some(self.refuse(error, writer, context)));
            }
            Judgement::OldEpoch => {
                return Ok(Some(self.refuse(ResponseError::InvalidProducerEpoch, writer, context)));
            }
        }
        let batch = self.reader.read(&head, packed);
        self.turn_bytes += batch.as_ref().map_or(BATCH_BYTES_MAX, |batch| batch.unpacked_bytes());
        let batch = batch?;
        let receipt = writer.append((stream, batch), idempotent, context)?;
        metrics.produced_records += batch.count() as u64;
        metrics.produced_bytes += batch.unpacked_bytes() as u64;
        Ok(Some(receipt))
    }

    /// These errors end a producer. A broker that has been replaced would give them for want of the batches since.
    fn refuse(
        &mut self,
        error: ResponseError,
        writer: &mut Writer,
        context: &mut Context,
    ) -> Receipt {
        writer.prove_ownership();
        let (proof, receipt) = (writer.last_receipt(), Receipt::default());
        let own = receipt.clone();
        self.lookups.push(Script::new(async move |log| {
            own.fill(log.until(move |_| proof.get().cloned()).await.and(Err(error.into())));
        }));
        context.due = context.now;
        receipt
    }

    /// Returns false while a probe is under way.
    fn is_cleared(
        &mut self,
        stream: StreamId,
        slots: &mut Slots,
        context: &mut Context,
    ) -> Result<bool, Rejection> {
        if !slots.suspects.contains(&stream) {
            return Ok(true);
        }
        let mut script = match self.probes.remove(&stream) {
            Some(Probe::Running(script)) => script,
            Some(Probe::Refused(until, rejection)) if context.now < until => {
                self.probes.insert(stream, Probe::Refused(until, rejection.clone()));
                return Err(rejection);
            }
            _ => Script::new(async move |log| probe(log, stream).await),
        };
        match script.poll(context) {
            None => {
                self.probes.insert(stream, Probe::Running(script));
                Ok(false)
            }
            Some(Ok(_)) => {
                slots.suspects.remove(&stream);
                Ok(true)
            }
            Some(Err(failure)) => {
                let rejection = Rejection::from(failure);
                self.probes.insert(
                    stream,
                    Probe::Refused(context.now.plus(REFUSAL_NS), rejection.clone()),
                );
                Err(rejection)
            }
        }
    }

    /// A batch that a former broker has stored is known by its position. If it has been trimmed since, it has no offset.
    fn look_up(
        &mut self,
        stream: StreamId,
        Stored { position, offset }: Stored,
        context: &mut Context,
    ) -> Receipt {
        if offset.is_some() {
            return Receipt::of(Ok(offset));
        }
        let receipt = Receipt::default();
        let own = receipt.clone();
        self.lookups.push(Script::new(async move |log| {
            let (Position(at), tail) = (position, position.next());
            let take = move |found: &mut Option<Offset>, record: Record| {
                *found = record.header.offset_in(stream)
            };
            own.fill(
                log.fold(StreamId::LOG, Offset(at)..Offset(tail.0), tail, None, take)
                    .await
                    .map_err(Into::into),
            );
        }));
        context.due = context.now;
        receipt
    }
}

/// Makes an append whose condition cannot hold. The log refuses that for the same causes as any other.
async fn probe(log: &Log, stream: StreamId) -> Result<bool, Failure> {
    let mut entry = Vec::new();
    encode_entry(&mut entry, [Draft::new(stream, None, &[])].into_iter(), false);
    log.append_if(entry, Offset::MAX).await
}
