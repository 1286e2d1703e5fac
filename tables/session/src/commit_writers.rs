//! The writers that append a client's decisions. Each carries one commit at a time and nothing else, and is never reopened.
//! So its close settles that commit, whoever asks for it.

use tailrace_wire::{Monotonic, RequestId, StreamId, WriterId};

const IDLE_MAX: usize = 256;
/// The leader may close a writer that has been idle for some times this, and in the end forgets it.
const IDLE_NS_MAX: u64 = 10_000_000_000;

#[derive(Clone, Copy)]
pub(crate) struct CommitWriter {
    pub id: WriterId,
    /// It was looked up after the writer was opened. So a gap that has taken its name has closed the writer too.
    pub decisions: StreamId,
    /// How many the client knew of when it opened the writer.
    pub gaps: usize,
    /// When its latest commit began.
    pub used: Monotonic,
}

#[derive(Default)]
pub(crate) struct CommitWriters {
    idle: Vec<CommitWriter>,
    /// With the topic of its job.
    busy: Vec<(RequestId, WriterId)>,
    /// These have yet to be closed.
    pub spent: Vec<WriterId>,
}

impl CommitWriters {
    pub fn take_idle(
        &mut self,
        topic: RequestId,
        gaps: usize,
        now: Monotonic,
    ) -> Option<CommitWriter> {
        while let Some(writer) = self.idle.pop() {
            if writer.gaps == gaps && now.since(writer.used) < IDLE_NS_MAX {
                self.add_busy(topic, writer.id);
                return Some(CommitWriter { used: now, ..writer });
            }
            self.spent.push(writer.id);
        }
        None
    }

    pub fn add_busy(&mut self, topic: RequestId, writer: WriterId) {
        self.busy.push((topic, writer));
    }

    pub fn give_back(&mut self, topic: RequestId, writer: CommitWriter) {
        if self.idle.len() < IDLE_MAX {
            self.busy.retain(|&(own, _)| own != topic);
            self.idle.push(writer);
        }
    }

    /// What has closed one writer, such as a long pause, is likely to have closed all.
    pub fn drop_idle(&mut self) {
        self.spent.extend(self.idle.drain(..).map(|writer| writer.id));
    }

    /// A writer that its job has not given back is of no more use.
    #[inline]
    pub fn abandon(&mut self, topic: RequestId) {
        self.spent
            .extend(self.busy.extract_if(.., |(own, _)| *own == topic).map(|(_, writer)| writer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_that_may_have_expired_or_met_a_gap_is_not_used_again() {
        let writer =
            CommitWriter { id: WriterId(7), decisions: StreamId::LOG, gaps: 0, used: Monotonic(5) };
        for (gaps, idle_ns, is_used) in
            [(0, IDLE_NS_MAX - 1, true), (0, IDLE_NS_MAX, false), (1, 0, false)]
        {
            let mut writers = CommitWriters::default();
            writers.give_back(RequestId(1), writer);
            let taken = writers.take_idle(RequestId(2), gaps, writer.used.plus(idle_ns));
            assert_eq!((taken.is_some(), writers.spent.is_empty()), (is_used, is_used));
        }
    }
}
