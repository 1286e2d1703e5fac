//! Reading rows by their primary keys. Each tablet is asked for all of its rows at once.

use std::ops::Range;

use tailrace_client_machines::Failure;
use tailrace_client_machines::jobs::Job;
use tailrace_wire::limits::KIB;
use tailrace_wire::{Malformed, Refusal, RequestId};

use crate::answer::open_page;
use crate::message::Get;
use crate::page::{PagedRow, each, put_piece};
use crate::table_calls::send_call;
use crate::target::Target;
use crate::write::check_key;
use crate::{IndexId, Row, Session, TableCalls, TableId, Tables, hash};

const REQUEST_BYTES: usize = 64 * KIB;

struct Wanted {
    tablet: usize,
    /// Its place in the result, and its pieces.
    turn: usize,
    pieces: Range<usize>,
}

pub struct Gets {
    topic: RequestId,
    table: TableId,
    index: IndexId,
    pieces: Vec<u8>,
    /// By tablet, once it has started.
    wanted: Vec<Wanted>,
    /// For each tablet that has yet to answer, those of `wanted` that are left.
    asked: Vec<(RequestId, Range<usize>)>,
    rows: Vec<Option<Row>>,
    /// It does not ask a tablet again for what had no room, and ends before the first such row.
    is_partial: bool,
}

impl Gets {
    #[inline]
    pub fn start<'a>(
        session: &mut Session,
        table: TableId,
        keys: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Self, Refusal> {
        let mut gets = Self::new(session.new_request(), table, IndexId(0));
        keys.into_iter().try_for_each(|key| gets.want(session, key, &[]))?;
        gets.ask_all(session);
        Ok(gets)
    }

    /// With an index, it is for a page of a lookup.
    #[inline]
    pub(super) fn new(topic: RequestId, table: TableId, index: IndexId) -> Self {
        let (pieces, wanted, asked, rows) = Default::default();
        Self { topic, table, index, pieces, wanted, asked, rows, is_partial: index != IndexId(0) }
    }

    #[inline]
    pub(super) fn want(
        &mut self,
        session: &Session,
        key: &[u8],
        place: &[u8],
    ) -> Result<(), Refusal> {
        check_key(key)?;
        let tablet = Tables::of(session.cluster()).get(self.table)?.tablet_of(hash(key));
        let start = self.pieces.len();
        put_piece(&mut self.pieces, key);
        put_piece(&mut self.pieces, place);
        self.wanted.push(Wanted {
            tablet,
            turn: self.rows.len(),
            pieces: start..self.pieces.len(),
        });
        self.rows.push(None);
        Ok(())
    }

    #[inline]
    pub(super) fn ask_all(&mut self, session: &mut Session) {
        self.wanted.sort_unstable_by_key(|wanted| (wanted.tablet, wanted.turn));
        let mut start = 0;
        while let Some(&Wanted { tablet, .. }) = self.wanted.get(start) {
            let end = self.wanted.partition_point(|wanted| wanted.tablet <= tablet);
            self.ask(session, start..end);
            start = end;
        }
    }

    #[inline]
    fn ask(&mut self, session: &mut Session, left: Range<usize>) {
        let target = Target::Tablet(self.table, self.wanted[left.start].tablet, self.index);
        let head = Get { index: self.index, ..Get::default() };
        let request = send_call(session, self.topic, target, &head, |bytes| {
            for Wanted { pieces, .. } in &self.wanted[left.clone()] {
                bytes.extend_from_slice(&self.pieces[pieces.clone()]);
                if bytes.len() >= REQUEST_BYTES {
                    break;
                }
            }
        });
        self.asked.push((request, left));
    }

    #[inline]
    fn take(&mut self, answer: &[u8], mut left: Range<usize>) -> Result<Range<usize>, Malformed> {
        let start = left.start;
        for (row, at) in each(open_page(answer)?.0, PagedRow::take).zip(&mut left) {
            if let Some(slot) = self.rows.get_mut(self.wanted[at].turn) {
                *slot = Row::of(row?);
            }
        }
        (left.start > start).then_some(left).ok_or(Malformed("a page that answers nothing"))
    }
}

impl Job<TableCalls> for Gets {
    /// In the order of the keys.
    type Output = Result<Vec<Option<Row>>, Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    #[inline]
    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        for at in (0..self.asked.len()).rev() {
            let Some(outcome) = session.extension.take(self.topic, self.asked[at].0) else {
                continue;
            };
            let (_, left) = self.asked.swap_remove(at);
            match outcome
                .map_err(|(failure, _)| failure)
                .and_then(|bytes| Ok(self.take(&bytes, left)?))
            {
                Err(failure) => return Some(Err(failure)),
                Ok(left) if left.is_empty() => {}
                Ok(left) if self.is_partial => self.rows.truncate(self.wanted[left.start].turn),
                Ok(left) => self.ask(session, left),
            }
        }
        self.asked.is_empty().then(|| Ok(std::mem::take(&mut self.rows)))
    }
}
