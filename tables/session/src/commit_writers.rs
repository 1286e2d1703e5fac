//! The writers that append a client's decisions. Each carries one commit at a time and nothing else, and is never reopened.
//! So its close settles that commit, whoever asks for it.

use tailrace_wire::{RequestId, StreamId, WriterId};

const IDLE_MAX: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct CommitWriter {
    pub id: WriterId,
    /// It was looked up after the writer was opened. So a gap that has taken its name has closed the writer too.
    pub decisions: StreamId,
    /// How many the client knew of when it opened the writer.
    pub gaps: usize,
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
    pub fn take_idle(&mut self, topic: RequestId, gaps: usize) -> Option<CommitWriter> {
        if self.idle.first().is_some_and(|oldest| oldest.gaps != gaps) {
            self.drop_idle();
        }
        self.idle.pop().inspect(|writer| self.add_busy(topic, writer.id))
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
