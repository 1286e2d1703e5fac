//! Taking a stream over, and replaying it.

use tailrace_client_machines::{
    Absence, Answer, Failure, FencingToken, Merge, Query, ReadRange, Step,
};
use tailrace_tables_session::note::Note;
use tailrace_wire::limits::KIB;
use tailrace_wire::record::Record;
use tailrace_wire::{Claim, Malformed, Offset, Refusal, RequestId, StreamId};
use tracing::debug;

use super::PartitionLog;
use crate::partition::Context;

const SLICE_BYTES: usize = 64 * KIB;

pub(super) enum Loading {
    Begin,
    /// For the stream, then for its only writer, and then for its tail.
    Asking(RequestId),
    Replaying(Replay),
}

pub(super) struct Replay {
    reader: RequestId,
    merge: Merge,
    /// A trim has overtaken it, and the checkpoint that stands for what is gone has yet to end.
    is_partial: bool,
}

impl Loading {
    pub fn query(&self) -> Option<RequestId> {
        if let Self::Asking(request) = *self { Some(request) } else { None }
    }

    pub fn reader(&self) -> Option<RequestId> {
        if let Self::Replaying(replay) = self { Some(replay.reader) } else { None }
    }
}

impl PartitionLog {
    /// Takes the loading a slice further. Returns whether it got further.
    ///
    /// `apply` gets each record, or `None` if the partition is to forget all that it has had.
    #[inline]
    pub fn load(
        &mut self,
        context: &mut Context,
        apply: impl FnMut(Option<(Record, Note)>) -> Result<(), Malformed>,
    ) -> bool {
        if self.loading.is_none() || self.breakage.is_some() {
            return false;
        }
        self.load_some(context, apply).unwrap_or_else(|failure| {
            let refusal = match failure {
                Failure::Refused(why @ (Refusal::TooManyStreams | Refusal::TooManyWriters)) => {
                    Some(why)
                }
                Failure::Refused(Refusal::Damaged) | Failure::Garbled(_) => Some(Refusal::Damaged),
                _ => None,
            };
            self.fail(refusal, format!("it cannot be loaded: {failure:?}"));
            true
        })
    }

    fn load_some(
        &mut self,
        context: &mut Context,
        mut apply: impl FnMut(Option<(Record, Note)>) -> Result<(), Malformed>,
    ) -> Result<bool, Failure> {
        let log = &mut context.shared.log;
        let Replay { reader, merge, is_partial } =
            match self.loading.as_mut().expect("it is loading") {
                Loading::Begin if self.stream != StreamId::LOG => {
                    self.loading =
                        Some(self.handle_answer(Answer::StreamFound(self.stream), context)?);
                    return Ok(true);
                }
                Loading::Begin => {
                    let query = Query::FindStream { name: self.name.clone(), create: true };
                    self.loading = Some(Loading::Asking(log.session.ask(query)));
                    return Ok(true);
                }
                &mut Loading::Asking(request) => {
                    let Some(answer) = log.session.take_answer(request) else { return Ok(false) };
                    self.loading = Some(self.handle_answer(answer?, context)?);
                    return Ok(true);
                }
                Loading::Replaying(replay) => replay,
            };
        let (reader, before) = (*reader, self.bytes);
        while self.bytes - before < SLICE_BYTES as u64 {
            let Some(step) = log.session.read(reader, merge) else {
                return Ok(self.bytes > before);
            };
            match step? {
                Step::Ready(_) => {
                    let record = merge.take();
                    self.bytes += record.bytes().len() as u64;
                    let note = Note::decode(record.value())?;
                    *is_partial &= !matches!(note, Note::End(_));
                    apply(Some((record, note)))?;
                }
                // All before a gap is a state that the partition once had.
                Step::Skip(Absence::Lost, ..) => merge.take_skip(),
                Step::Skip(Absence::Trimmed, ..) => {
                    merge.take_skip();
                    debug!(epoch = %self.epoch, "a trim has overtaken the loading");
                    *is_partial = true;
                    apply(None)?;
                }
                // It was no predecessor's trim that came late, but a successor's.
                Step::Finished if *is_partial => {
                    return Err(Failure::Refused(Refusal::Fenced));
                }
                Step::Finished | Step::Starved => {
                    log.sending(context.outbox, |session, outbox| {
                        session.remove_reader(reader, outbox)
                    });
                    debug!(epoch = %self.epoch, bytes = self.bytes, "loaded a partition");
                    self.loading = None;
                    break;
                }
            }
        }
        Ok(true)
    }

    fn handle_answer(&mut self, answer: Answer, context: &mut Context) -> Result<Loading, Failure> {
        let (log, claim) = (&mut context.shared.log, Claim(self.epoch.0));
        let query = match (answer, self.writer) {
            (Answer::StreamFound(stream), None) => {
                (self.stream, context.shared.has_news) = (stream, true);
                Query::OpenByEpoch(FencingToken { stream, claim })
            }
            // All that its predecessors will ever have written is in the log now.
            (Answer::WriterOpened(writer, ..), None)
                if !context.shared.writers.contains_key(&writer) =>
            {
                log.session.add_writer(writer);
                log.session.writer(writer).fencing_token =
                    FencingToken { stream: self.stream, claim };
                context.shared.writers.insert(writer, self.epoch);
                self.writer = Some(writer);
                debug!(epoch = %self.epoch, stream = %self.stream, "took a partition's stream over");
                Query::CheckTail(self.stream)
            }
            (Answer::Tail(tail, left), Some(_)) => {
                assert_eq!(self.next, Offset(0), "nothing is appended before the tail is known");
                debug!(epoch = %self.epoch, offsets = ?left, "loading a partition");
                (self.base, self.committed, self.next) = (left.end, left.end, left.end);
                let range =
                    ReadRange { stream: self.stream, from: left.start, until: left.end, tail };
                let (reader, merge) = log.session.add_reader(range);
                return Ok(Loading::Replaying(Replay { reader, merge, is_partial: false }));
            }
            _ => return Err(Failure::Refused(Refusal::OutOfSequence)),
        };
        Ok(Loading::Asking(log.session.ask(query)))
    }
}
