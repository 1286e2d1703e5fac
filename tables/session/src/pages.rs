//! Lookups and scans, a page at a time.
//!
//! Between pages nobody holds anything but the place to go on from. So a partition may move or split at
//! any time, and no place is seen twice.

use tailrace_client_machines::Failure;
use tailrace_client_machines::jobs::Job;
use tailrace_wire::limits::KIB;
use tailrace_wire::{Level, Malformed, RequestId, take};

use crate::answer::{open, open_page};
use crate::key::{KeyRange, after, is_below};
use crate::message::{FoundRow, Scan, Seek, SeekBack};
use crate::page::{PagedRow, each, put_piece, take_piece};
use crate::table_calls::send_call;
use crate::table_request::check_level;
use crate::target::Target;
use crate::{Gets, IndexId, Row, Session, TableCalls, TableId, Tables};

const PAGE_ROWS: u64 = KIB as u64;
const NO_PROGRESS: Malformed = Malformed("a page that gets no further");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

enum Source {
    Table { tablet: usize, hash: u64 },
    Index(IndexId, KeyRange),
}

enum Step {
    Begin,
    Scanning(RequestId),
    /// Asking the indexlet, and then the tablets for the rows at the places that it has named.
    Seeking(RequestId),
    Fetching(Gets, Vec<u8>),
    /// Asking every tablet's local index.
    Polling(Vec<RequestId>, Vec<Vec<u8>>),
    Ended,
}

pub struct Pages {
    topic: RequestId,
    table: TableId,
    source: Source,
    /// The rows that it may still give.
    left: u64,
    /// The most that a page has. Small pages let a test meet their ends often.
    pub page_rows: u64,
    pub order: Order,
    /// Those of the last page's rows, as pieces.
    pub places: Vec<u8>,
    step: Step,
}

impl Pages {
    pub fn scan(session: &mut Session, table: TableId, count: u64) -> Self {
        Self::new(session, table, Source::Table { tablet: 0, hash: 0 }, count)
    }

    pub fn lookup(
        session: &mut Session,
        (table, index): (TableId, IndexId),
        range: KeyRange,
        count: u64,
    ) -> Self {
        Self::new(session, table, Source::Index(index, range), count)
    }

    fn new(session: &mut Session, table: TableId, source: Source, left: u64) -> Self {
        let step = if left == 0 { Step::Ended } else { Step::Begin };
        let (topic, order, places) = (session.new_request(), Order::Ascending, Vec::new());
        Self { topic, table, source, left, page_rows: PAGE_ROWS, order, places, step }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.step, Step::Ended)
    }

    #[inline]
    fn begin(&self, session: &mut Session) -> Result<Step, Failure> {
        let (id, range) = match self.source {
            Source::Index(id, ref range) => (id, range),
            Source::Table { tablet, hash } => {
                let (target, head) =
                    (Target::Tablet(self.table, tablet, IndexId(0)), Scan::default());
                let head = Scan { from: hash, ..head };
                return Ok(Step::Scanning(send_call(session, self.topic, target, &head, |_| {})));
            }
        };
        let table = Tables::of(session.cluster()).get(self.table).map_err(Failure::Refused)?;
        let spec = &table.index(id).map_err(Failure::Objected)?.spec;
        let (tablets, is_local) = (table.tablets.len(), spec.is_local);
        if self.order == Order::Descending {
            check_level(session.cluster(), Level::RICH_INDEXES, "lookups in reverse")
                .map_err(Failure::Objected)?;
        }
        let mut seek = |target, count: u64| {
            let head = Seek { index: id, count: count.min(self.left) as u32, ..Seek::default() };
            let fill = |bytes: &mut _| {
                put_piece(bytes, &range.from);
                put_piece(bytes, &range.until);
            };
            match self.order {
                Order::Ascending => send_call(session, self.topic, target, &head, fill),
                Order::Descending => {
                    send_call(session, self.topic, target, &SeekBack { seek: head }, fill)
                }
            }
        };
        if !is_local {
            let target = match self.order {
                Order::Ascending => Target::Indexlet(self.table, id, range.from.clone()),
                Order::Descending => Target::IndexletBelow(self.table, id, range.until.clone()),
            };
            return Ok(Step::Seeking(seek(target, self.page_rows)));
        }
        // The page ends where the first tablet's share does, so a share is not made too small.
        let share = (self.page_rows.min(self.left) / tablets as u64 + 16).min(self.page_rows);
        let asked = (0..tablets).map(|number| seek(Target::Tablet(self.table, number, id), share));
        Ok(Step::Polling(asked.collect(), Vec::new()))
    }

    /// Returns the rows of a page that has been completed, if one has.
    #[inline]
    fn advance(&mut self, session: &mut Session) -> Option<Result<Vec<Row>, Failure>> {
        let topic = self.topic;
        let mut answer =
            |request| Some(session.extension.take(topic, request)?.map_err(|(failure, _)| failure));
        Some(match &mut self.step {
            Step::Ended => Ok(Vec::new()),
            Step::Begin => self.begin(session).map(|step| self.step = step).map(|()| Vec::new()),
            &mut Step::Scanning(request) => {
                answer(request)?.and_then(|page| self.take_scanned(&page, session))
            }
            &mut Step::Seeking(request) => {
                answer(request)?.and_then(|page| self.fetch(page, session))
            }
            Step::Fetching(gets, page) => {
                let (rows, page) = (gets.poll(session)?, std::mem::take(page));
                rows.and_then(|rows| Ok(self.take_fetched(rows, &page)?))
            }
            Step::Polling(asked, pages) => {
                while let Some(&request) = asked.last() {
                    match answer(request)? {
                        Ok(page) => pages.push(page),
                        Err(failure) => return Some(Err(failure)),
                    }
                    asked.pop();
                }
                let pages = std::mem::take(pages);
                self.merge(&pages).map_err(Failure::from)
            }
        })
    }

    fn take_scanned(&mut self, page: &[u8], session: &Session) -> Result<Vec<Row>, Failure> {
        let tablets =
            Tables::of(session.cluster()).get(self.table).map_err(Failure::Refused)?.tablets.len();
        let (rows, resume) = open_page(page)?;
        let rows = each(rows, PagedRow::take).filter_map(|row| row.map(Row::of).transpose());
        let rows = rows.collect::<Result<_, _>>()?;
        if let Source::Table { tablet, hash } = &mut self.source {
            (*tablet, *hash) = match resume.map(|mut bytes| take::<u64>(&mut bytes)).transpose()? {
                Some(next) if next <= *hash => return Err(NO_PROGRESS.into()),
                Some(next) => (*tablet, next),
                None => (*tablet + 1, 0),
            };
            self.step = if *tablet < tablets { Step::Begin } else { Step::Ended };
        }
        Ok(rows)
    }

    #[inline]
    fn fetch(&mut self, page: Vec<u8>, session: &mut Session) -> Result<Vec<Row>, Failure> {
        if let Ok((FoundRow { .. }, mut row)) = open(&page) {
            let row = PagedRow::take(&mut row)?;
            put_piece(&mut self.places, row.place);
            self.step = Step::Ended;
            return Ok(Vec::from_iter(Row::of(row)));
        }
        let Source::Index(index, _) = self.source else { unreachable!("only a lookup seeks") };
        let (mut gets, mut key) = (Gets::new(self.topic, self.table, index), Vec::new());
        let table = Tables::of(session.cluster()).get(self.table).map_err(Failure::Refused)?;
        let spec = &table.index(index).map_err(Failure::Objected)?.spec;
        for place in each(open_page(&page)?.0, take_piece) {
            spec.primary_key(place?, &mut key)?;
            gets.want(session, &key, place?).map_err(Failure::Refused)?;
        }
        gets.ask_all(session);
        self.step = Step::Fetching(gets, page);
        Ok(Vec::new())
    }

    #[inline]
    fn take_fetched(&mut self, rows: Vec<Option<Row>>, page: &[u8]) -> Result<Vec<Row>, Malformed> {
        let (places, resume) = open_page(page)?;
        match (each(places, take_piece).nth(rows.len()).transpose()?, self.order) {
            (Some(unfetched), Order::Descending) => self.go_on(Some(&after(unfetched)))?,
            (unfetched, _) => self.go_on(unfetched.or(resume))?,
        }
        let found = each(places, take_piece).flatten().zip(&rows).filter(|(_, row)| row.is_some());
        found.for_each(|(place, _)| put_piece(&mut self.places, place));
        Ok(rows.into_iter().flatten().collect())
    }

    /// All tablets have given what they have up to the first place that any would go on from.
    fn merge(&mut self, pages: &[Vec<u8>]) -> Result<Vec<Row>, Malformed> {
        let pages = pages.iter().map(|page| open_page(page)).collect::<Result<Vec<_>, _>>()?;
        let resumes = pages.iter().filter_map(|&(_, resume)| resume);
        let rows = pages.iter().flat_map(|&(rows, _)| each(rows, PagedRow::take));
        let mut rows = rows.collect::<Result<Vec<_>, _>>()?;
        rows.sort_unstable_by_key(|row| row.place);
        let resume = match self.order {
            Order::Ascending => resumes.min().inspect(|first| rows.retain(|row| row.place < first)),
            Order::Descending => {
                rows.reverse();
                resumes.max().inspect(|last| rows.retain(|row| row.place >= last))
            }
        };
        self.go_on(resume)?;
        rows.iter().for_each(|row| put_piece(&mut self.places, row.place));
        Ok(rows.into_iter().filter_map(Row::of).collect())
    }

    #[inline]
    fn go_on(&mut self, resume: Option<&[u8]>) -> Result<(), Malformed> {
        self.step = Step::Ended;
        if let (Source::Index(_, range), Some(resume)) = (&mut self.source, resume) {
            let (is_further, end) = match self.order {
                Order::Ascending => (*resume > *range.from, &mut range.from),
                Order::Descending => {
                    (!resume.is_empty() && is_below(resume, &range.until), &mut range.until)
                }
            };
            if !is_further || resume.len() > u16::MAX.into() {
                return Err(NO_PROGRESS);
            }
            (*end, self.step) = (resume.into(), Step::Begin);
        }
        Ok(())
    }
}

impl Job<TableCalls> for Pages {
    /// The next rows, or none at the end. After an error the same page is tried again.
    type Output = Result<Vec<Row>, Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    #[inline]
    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        loop {
            self.places.clear();
            match self.advance(session)? {
                Ok(rows) if rows.is_empty() && !self.has_ended() => {}
                Ok(mut rows) => {
                    rows.truncate(self.left.try_into().unwrap_or(usize::MAX));
                    self.left -= rows.len() as u64;
                    if self.left == 0 {
                        self.step = Step::Ended;
                    }
                    return Some(Ok(rows));
                }
                Err(failure) => {
                    session.end_job(self.topic);
                    self.step = Step::Begin;
                    return Some(Err(failure));
                }
            }
        }
    }
}
