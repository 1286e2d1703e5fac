//! Reads. Every read is a subscription: the shard pushes records for as long as the reader has
//! credit, and one that is past what the shard has simply waits.

use std::mem::take;

use tailrace_ssd::StorageError;
use tailrace_wire::message::{Credit, Lost, Passed, Records, Subscribe, Trimmed};
use tailrace_wire::{
    Frame, Handled, LinkId, Malformed, Offset, OpenFrame, Outbox, Position, Refusal, Share,
    StreamId, TokenNumber,
};

use super::runs::{Cursor, Read, Runs};
use crate::scopes::{Scopes, Verdict};
use crate::subscriber_set::{Key, SubscriberSet, VIEW, Visit, end, is_backlogged};
use crate::trims::Trims;

/// What a read depends on, beside the records.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    /// `None` on a node that is no replica, and so gets no more records.
    pub progress: Option<Position>,
    pub shards: usize,
    pub trims: &'a Trims,
}

struct Subscription {
    cursor: Cursor,
    tail: Position,
    /// May go below zero, by one message.
    credit_bytes: i64,
    /// How many shards its reader knows of.
    shards: u64,
    share: Share,
    /// Of a scope that reads the whole log.
    token: Option<TokenNumber>,
    /// The last trim point that its reader was told, or for the whole log the shard's progress.
    told: Offset,
    /// Progress is told once a tick at most. It matters only where records have been trimmed.
    may_tell: bool,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    subscriber_set: SubscriberSet<Subscription>,
    /// The last damage that a read met, until it is reported.
    pub damage: Option<StorageError>,
    pub scopes: Scopes,
}

impl Subscriptions {
    #[inline]
    pub fn stir(&mut self) {
        self.subscriber_set.stir();
    }

    #[inline]
    pub fn any_follows(&self) -> bool {
        self.subscriber_set.any_follows()
    }

    pub fn count(&self) -> usize {
        self.subscriber_set.count()
    }

    pub fn handle_tick(&mut self) {
        let silenced = self.subscriber_set.iter_mut().filter(|subscription| !subscription.may_tell);
        if silenced.map(|subscription| subscription.may_tell = true).count() > 0 {
            self.stir();
        }
    }

    pub fn subscribe(
        &mut self,
        link: LinkId,
        frame: Frame,
        runs: &mut Runs,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let Subscribe { request, stream, from, until, tail, credit_bytes, shards, share } =
            frame.head()?;
        self.remove((link, request), runs);
        let token = match self.scopes.judge(frame.token, stream) {
            Verdict::Read(token) => token,
            Verdict::Wait => return Ok(Handled::Later),
            Verdict::Refuse => {
                end((link, request), Some(Refusal::NoSuchStream), outbox);
                return Ok(Handled::Done);
            }
        };
        let subscription = Subscription {
            cursor: Cursor::new(stream, from..until, (credit_bytes as usize).saturating_mul(4)),
            tail,
            credit_bytes: 0i64.saturating_add_unsigned(credit_bytes),
            shards,
            share,
            token,
            told: if stream == StreamId::LOG { from } else { Offset(0) },
            may_tell: true,
        };
        self.subscriber_set.add((link, request), subscription, outbox);
        Ok(Handled::Done)
    }

    pub fn credit(&mut self, link: LinkId, Credit { request, bytes }: Credit) {
        if let Some(subscription) = self.subscriber_set.get_mut((link, request)) {
            subscription.credit_bytes = subscription.credit_bytes.saturating_add_unsigned(bytes);
        }
    }

    pub fn remove(&mut self, key: Key, runs: &mut Runs) {
        if let Some(mut subscription) = self.subscriber_set.remove(key) {
            runs.release(&mut subscription.cursor);
        }
    }

    pub fn handle_close(&mut self, link: LinkId, runs: &mut Runs) {
        while let Some(mut subscription) = self.subscriber_set.remove_any(link) {
            runs.release(&mut subscription.cursor);
        }
    }

    /// Returns whether it should be called again at once.
    #[inline]
    pub fn poll(&mut self, facts: Facts, runs: &mut Runs, outbox: &mut dyn Outbox) -> bool {
        self.subscriber_set.poll(outbox, |key, subscription, outbox| {
            let visit =
                subscription.serve(key, facts, runs, (&mut self.scopes, &mut self.damage), outbox);
            if matches!(visit, Visit::Over(_)) {
                runs.release(&mut subscription.cursor);
            }
            visit
        })
    }
}

impl Subscription {
    fn serve(
        &mut self,
        (link, request): Key,
        facts: Facts,
        runs: &mut Runs,
        (scopes, damage): (&mut Scopes, &mut Option<StorageError>),
        outbox: &mut dyn Outbox,
    ) -> Visit {
        let backlogged = is_backlogged(link, outbox);
        // A reader that waits for a cleaned record takes nothing, and so gives no credit.
        let before = facts.trims.before(self.cursor.stream());
        if before > self.told && !backlogged {
            self.told = before;
            outbox.send(link, VIEW, &Trimmed { request, before }, &[]);
            if before > self.cursor.offsets().start {
                runs.release(&mut self.cursor);
                self.cursor = self.cursor.skipping_to(before);
            }
        }
        if backlogged || self.credit_bytes <= 0 {
            return if runs.is_short_of_read_room(&self.cursor) && runs.release(&mut self.cursor) {
                Visit::Moved { bytes: 0 }
            } else if backlogged {
                Visit::Backlogged
            } else {
                Visit::Waits
            };
        }
        if self.tail == Position::MAX && self.shards < facts.shards as u64 {
            return Visit::Over(Some(Refusal::StaleLayout));
        }
        let buffer = outbox.buffer(link);
        let frame = OpenFrame::begin(buffer, VIEW, &Records { request });
        let (start, read) = (buffer.len(), runs.read(&mut self.cursor, buffer));
        // The core's work goes by all that was read, and the credit by what is sent.
        let bytes = frame.payload_bytes(buffer);
        if bytes > 0 {
            tracing::trace!(?link, %request, bytes, "pushing records to a reader");
        }
        self.share.hollow_out(buffer, start);
        let unknown = self.token.and_then(|token| scopes.filter(token, buffer, start));
        self.credit_bytes -= frame.payload_bytes(buffer) as i64;
        frame.finish_unless_empty(buffer);
        if let Some(position) = unknown {
            runs.release(&mut self.cursor);
            self.cursor = self.cursor.skipping_to(position);
            return Visit::Waits;
        }
        let refusal = match (read, facts.progress) {
            (Ok(Read::Moved), _) => return Visit::Moved { bytes },
            (Ok(Read::Lost(gap)), _) => {
                outbox.send(
                    link,
                    VIEW,
                    &Lost { request, from: gap.from, until: Offset(gap.until.0) },
                    &[],
                );
                return Visit::Moved { bytes };
            }
            (Ok(Read::Waiting), _) => return Visit::Waits,
            (Ok(Read::AtEnd), Some(until)) if until < self.tail => {
                let is_news = self.cursor.stream() == StreamId::LOG && until.0 > self.told.0;
                if is_news && take(&mut self.may_tell) {
                    self.told = Offset(until.0);
                    outbox.send(link, VIEW, &Passed { request, until }, &[]);
                }
                return if self.tail == Position::MAX { Visit::AtTail } else { Visit::Waits };
            }
            (Ok(Read::AtEnd), Some(_)) | (Ok(Read::Done), _) => None,
            (Ok(Read::AtEnd), None) | (Ok(Read::Hole), _) => {
                // Another node's records may begin just here, and not at this one's last.
                let until = runs.reach(&self.cursor);
                if self.cursor.stream() == StreamId::LOG && until.0 > self.told.0 {
                    outbox.send(link, VIEW, &Passed { request, until }, &[]);
                }
                Some(Refusal::Behind)
            }
            (Err(error), _) => {
                *damage = Some(error);
                Some(Refusal::Damaged)
            }
        };
        Visit::Over(refusal)
    }
}
