//! A replica's runs and cleaner on a disk in memory, with a model of what they should hold.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use tailrace_ssd::*;
use tailrace_wire::control::Collect;
use tailrace_wire::message::{self, TrimPoint};
use tailrace_wire::record::{Draft, Header, Records, encode_entry};
use tailrace_wire::*;
use zerocopy::IntoBytes;

use super::Cleaner;
use crate::Tuning;
use crate::shard::runs::{Cursor, Read, Runs};
use crate::trims::Trims;

pub const SEGMENT_BYTES: usize = 64 << 10;
pub const SLOW: StreamId = StreamId(1);
pub const FAST: StreamId = StreamId(2);

/// What has been appended and trimmed.
#[derive(Clone, Default)]
pub struct Model {
    /// By position.
    pub records: Vec<(StreamId, Offset)>,
    pub next: BTreeMap<StreamId, Offset>,
    pub points: BTreeMap<StreamId, Offset>,
}

impl Model {
    pub fn encode(&self, position: usize) -> Vec<u8> {
        let ((stream, offset), mut bytes) = (self.records[position], Vec::new());
        let value = vec![position as u8; 900 + position % 100];
        encode_entry(&mut bytes, [Draft::new(stream, None, &value)].into_iter(), false);
        let mut header = Header::parse(&bytes).unwrap();
        (header.position, header.offset) = (Position(position as u64), offset);
        header.timestamp = Timestamp(position as u64);
        header.store(&mut bytes);
        bytes
    }

    pub fn is_live(&self, position: usize) -> bool {
        let (stream, offset) = self.records[position];
        self.points.get(&stream).is_none_or(|&before| offset >= before)
    }

    pub fn live(&self) -> Vec<usize> {
        (0..self.records.len()).filter(|&position| self.is_live(position)).collect()
    }

    pub fn trims(&self) -> Trims {
        let points = self.points.iter().map(|(&stream, &before)| TrimPoint { stream, before });
        let (mut bytes, mut trims) = (Vec::new(), Trims::default());
        let head = message::Trims { version: self.version(), whole: 1, ..Default::default() };
        encode(&mut bytes, ViewNumber(0), &head, Vec::from_iter(points).as_bytes());
        trims.handle_frame(Frames(&bytes).next().unwrap().unwrap()).unwrap();
        trims
    }

    fn version(&self) -> CatalogVersion {
        CatalogVersion(self.points.values().map(|before| before.0).sum())
    }
}

pub struct Rig {
    pub disk: MemoryDisk,
    pub capacity_bytes: usize,
    pub runs: Runs,
    pub cleaner: Cleaner,
    pub model: Model,
    pub trims: Trims,
    pub is_audited: bool,
    pub rewritten_bytes: usize,
    /// While it is kept: the disk after each request that changed it.
    pub history: Option<Vec<MemoryDisk>>,
}

impl Rig {
    pub fn new() -> Self {
        Self::open(MemoryDisk::default(), Model::default())
    }

    pub fn open(mut disk: MemoryDisk, model: Model) -> Self {
        let segment_bytes = SEGMENT_BYTES as u64;
        let options = StoreOptions { cluster: ClusterId(1), shard: ShardId(0), segment_bytes };
        let tuning = Tuning { segment_bytes, ..Tuning::new(Durability::Disk) };
        Self {
            runs: Runs::open(&mut disk, options).unwrap(),
            cleaner: Cleaner::new(tuning, &disk.list().unwrap()),
            disk,
            capacity_bytes: usize::MAX,
            trims: model.trims(),
            model,
            is_audited: false,
            rewritten_bytes: 0,
            history: None,
        }
    }

    /// As the leader would send them. One in `slow_every` is of the slow stream.
    pub fn feed(&mut self, count: usize, slow_every: usize) {
        for _ in 0..count {
            let position = self.model.records.len();
            let stream = if position.is_multiple_of(slow_every) { SLOW } else { FAST };
            let next = self.model.next.entry(stream).or_default();
            self.model.records.push((stream, std::mem::replace(next, next.next())));
            self.runs.last_mut().append(&self.model.encode(position)).unwrap();
        }
        let end = Position(self.model.records.len() as u64);
        self.runs.last_mut().cover(end, true);
        self.runs.rotate_if_large(end);
        self.runs.last_mut().flush();
    }

    pub fn append(&mut self, count: usize, slow_every: usize) {
        for _ in 0..count / 20 {
            self.feed(20, slow_every);
            self.serve();
        }
    }

    pub fn trim(&mut self, stream: StreamId, kept: u64) {
        self.model.points.insert(stream, Offset(self.model.next[&stream].0.saturating_sub(kept)));
        self.trims = self.model.trims();
    }

    pub fn execute(&mut self, request: Request) {
        let Request { file, id, .. } = request;
        let (size, mut changes) = (self.disk.files.get(&file).map_or(0, Vec::len), true);
        let free_bytes = self.capacity_bytes.saturating_sub(self.disk.used_bytes());
        match &request.operation {
            &Operation::Allocate { bytes }
                if (bytes as usize).saturating_sub(size) > free_bytes =>
            {
                let outcome = Outcome::Allocated(Err(ErrorKind::StorageFull.into()));
                return self
                    .cleaner
                    .handle_done(Done { file, id, outcome }, &mut self.runs)
                    .unwrap();
            }
            Operation::Write { buffer, .. } if file.run().is_some_and(|run| run.generation > 0) => {
                self.rewritten_bytes += buffer.len();
            }
            Operation::Read { .. } => changes = false,
            _ => {}
        }
        self.cleaner.handle_done(self.disk.execute(request), &mut self.runs).unwrap();
        if let Some(history) = self.history.as_mut().filter(|_| changes) {
            history.push(self.disk.clone());
        }
    }

    pub fn requests(&mut self) -> Vec<Request> {
        std::iter::from_fn(|| self.runs.poll_request().or_else(|| self.cleaner.poll_request()))
            .collect()
    }

    /// Does the disk's work, the latest first, until there is none. Returns whether there was any.
    pub fn serve(&mut self) -> bool {
        let mut any = false;
        while let requests = self.requests()
            && !requests.is_empty()
        {
            requests.into_iter().rev().for_each(|request| self.execute(request));
            any = true;
        }
        any
    }

    pub fn begin_round(&mut self) {
        let is_pressed = self.runs.all().iter().any(Store::is_full);
        let collect = Collect { trims: self.model.version(), is_pressed, ..Collect::default() };
        self.cleaner.handle_collect(&collect, &self.trims);
        self.cleaner.handle_tick(&mut self.runs, 1);
        self.runs.finish_whole();
    }

    pub fn poll(&mut self) -> bool {
        self.cleaner.poll(&mut self.runs, &self.trims, self.is_audited)
    }

    pub fn rounds(&mut self, count: usize) {
        for _ in 0..count {
            self.begin_round();
            while self.poll() | self.serve() {}
        }
    }

    /// Adds the cursor's next positions, and checks their records. Returns whether it is over.
    pub fn step(&mut self, cursor: &mut Cursor, found: &mut Vec<usize>) -> Result<bool, ()> {
        let mut bytes = Vec::new();
        let read = self.runs.read(cursor, &mut bytes);
        for record in Records(&bytes).map(Result::unwrap) {
            found.push(record.header.position.0 as usize);
            assert!(record.bytes() == self.model.encode(record.header.position.0 as usize));
        }
        match read {
            Ok(Read::Moved | Read::Waiting | Read::Lost(_)) => Ok(false),
            Ok(Read::AtEnd | Read::Done) => Ok(true),
            Ok(Read::Hole) | Err(_) => Err(()),
        }
    }

    pub fn read(&mut self, stream: StreamId) -> Result<Vec<usize>, ()> {
        let (mut cursor, mut found) = (Cursor::new(stream, Offset(0)..Offset::MAX, 0), Vec::new());
        let result = loop {
            match self.step(&mut cursor, &mut found) {
                Ok(false) => _ = self.serve(),
                last => break last,
            }
        };
        self.runs.release(&mut cursor);
        result.map(|_| found)
    }

    /// It has every live record, once and in order, and knows how far the log has got.
    #[track_caller]
    pub fn assert_whole(&mut self) {
        for stream in [StreamId::LOG, SLOW, FAST] {
            let (mut found, mut live) = (self.read(stream).unwrap(), self.model.live());
            assert!(found.is_sorted_by(|earlier, later| earlier < later));
            found.retain(|&position| self.model.is_live(position));
            live.retain(|&at| stream == StreamId::LOG || self.model.records[at].0 == stream);
            assert!(found == live);
        }
        let (runs, end) = (self.runs.all(), self.model.records.len() as u64);
        assert_eq!((self.runs.stored(), self.runs.has_holes_on_disk()), (Position(end), false));
        assert_eq!(runs.iter().map(Store::timestamp).max(), Some(Timestamp(end - 1)));
        assert_eq!(
            runs.iter().map(Store::highest_stream).max(),
            self.model.next.keys().max().copied()
        );
    }

    /// Without ballast, and without the space that lies ahead of the last run.
    pub fn used_bytes(&self) -> usize {
        let counts = |file: &FileId| file.run().is_some_and(|run| run != self.runs.last().id());
        let files = self.disk.files.iter().filter(|(file, _)| counts(file));
        files.map(|(_, bytes)| bytes.len()).sum::<usize>()
            + self.runs.last().written_bytes() as usize
    }
}
