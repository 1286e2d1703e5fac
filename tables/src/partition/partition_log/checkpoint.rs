//! When a partition copies its memory to its stream, how fast, and when all before the copy is trimmed.

use tailrace_client_machines::{Answer, Query};
use tailrace_tables_session::note::Note;
use tailrace_tables_session::{Table, Tables};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::{CatalogVersion, ClusterState, Offset, RequestId};
use tracing::debug;

use super::PartitionLog;
use crate::partition::{Context, Shared};

const SLACK_BYTES_MIN: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) enum Checkpoint {
    None,
    Copying {
        start: Offset,
        slice_end: Offset,
        copied_bytes: u64,
    },
    /// A trim outlives a gap, so it waits until the shards have the whole copy on their disks.
    Storing {
        start: Offset,
        end: Offset,
        asked: Option<RequestId>,
    },
}

impl Checkpoint {
    pub fn query(&self) -> Option<RequestId> {
        if let Self::Storing { asked, .. } = *self { asked } else { None }
    }
}

/// The dead history that each partition may keep. It counts toward storage quotas, and only a checkpoint gives it back.
fn slack_bytes(table: &Table, cluster: &ClusterState) -> u64 {
    let owners = cluster
        .tokens
        .iter()
        .filter(|token| token.scope.as_ref().is_none_or(|scope| scope.covers(&table.spec.name)));
    let shares = owners.filter_map(|token| match cluster.full_tokens.contains(&token.number()) {
        true => Some(0),
        false => Some(token.storage_bytes? / 8 / table.partitions().count() as u64),
    });
    shares.fold(u64::MAX, u64::min).max(SLACK_BYTES_MIN)
}

impl PartitionLog {
    /// Begins a checkpoint, if more than half of the stream is dead.
    #[inline]
    pub fn begin_checkpoint(
        &mut self,
        (live_bytes, table): (usize, &Table),
        context: &Context,
    ) -> bool {
        let Shared { cluster, tuning, .. } = &*context.shared;
        if self.slack.0 != cluster.version {
            self.slack = (cluster.version, slack_bytes(table, cluster));
        }
        self.live_bytes = live_bytes as u64;
        let limit = 2 * self.live_bytes + tuning.checkpoint_bytes.min(self.slack.1);
        let is_due =
            self.bytes > limit && self.is_open() && matches!(self.checkpoint, Checkpoint::None);
        if is_due {
            debug!(epoch = %self.epoch, start = %self.next, bytes = self.bytes, live_bytes, "beginning a checkpoint");
            let (start, slice_end) = (self.next, Offset(0));
            (self.checkpoint, self.bytes) =
                (Checkpoint::Copying { start, slice_end, copied_bytes: 0 }, 0);
        }
        is_due
    }

    /// Has `copy` append a slice, if one is due. That gets the checkpoint's first offset, and returns
    /// whether there is more. Returns whether it was called.
    ///
    /// One slice at a time keeps out of the way of commits, but a checkpoint also stays twice as fast
    /// as those.
    #[inline]
    pub fn copy(
        &mut self,
        context: &mut Context,
        copy: impl FnOnce(&mut Self, Offset, &mut Context) -> bool,
    ) -> bool {
        let Checkpoint::Copying { start, slice_end, copied_bytes } = self.checkpoint else {
            return false;
        };
        // On a full disk a replica has half a segment left. All partitions' copies together may
        // take half of that.
        let Shared { is_log_full, tuning, cluster, .. } = &*context.shared;
        if *is_log_full
            && self.live_bytes * Tables::of(cluster).partitions().count() as u64
                > tuning.segment_bytes / 4
        {
            return false;
        }
        assert!(start <= self.next && slice_end <= self.next && copied_bytes <= self.bytes);
        let is_behind = copied_bytes < 2 * (self.bytes - copied_bytes);
        if !(slice_end <= self.committed || is_behind) || !self.has_room(context) {
            return false;
        }
        let before = self.bytes;
        self.checkpoint = if copy(self, start, context) || !self.has_room(context) {
            let copied_bytes = copied_bytes + self.bytes - before;
            Checkpoint::Copying { start, slice_end: self.next, copied_bytes }
        } else {
            debug!(epoch = %self.epoch, %start, end = %self.next, "ending a checkpoint");
            Checkpoint::Storing {
                start,
                end: self.append(None, Note::End(start), context),
                asked: None,
            }
        };
        true
    }

    pub(super) fn look_for_release(&mut self, context: &mut Context) {
        let Checkpoint::Storing { start, end, asked } = &mut self.checkpoint else { return };
        let session = &mut context.shared.log.session;
        match asked.map(|request| session.take_answer(request)) {
            Some(None) => {}
            Some(Some(Ok(Answer::Tail(_, stored)))) if stored.end >= *end => {
                debug!(name: "CheckpointReleased", epoch = %self.epoch, %start, "trimming behind a checkpoint");
                let trim = Query::amend(self.stream, CatalogVersion(0), Amendment::Trim(*start));
                let request = session.ask(trim);
                session.abandon(request);
                self.checkpoint = Checkpoint::None;
            }
            _ => *asked = Some(session.ask(Query::CheckStored(self.stream))),
        }
    }
}
