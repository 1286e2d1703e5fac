//! Restoring a backup into a new cluster. Every step may be taken twice, so a restore that has ended
//! early is simply run again.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tailrace_client_machines::{Answer, Query, Terms};
use tailrace_wire::catalog::{Amendment, RESTORE_STOPGAP, Retention};
use tailrace_wire::record::Record;
use tailrace_wire::{AdminRequest, Gap, Offset, Position, Restoring, Sections, StreamId};

use super::BackupInfo;
use super::catalog::list_streams;
use super::files::{Manifest, read_entries, read_manifest};
use super::offsets::Offsets;
use crate::admin::requester::Requester;
use crate::driver::{Mode, blocking};
use crate::{Client, Error, ErrorKind, Writer};

pub fn restore(requester: &mut Requester, dir: &Path) -> Result<BackupInfo> {
    let unusable = || format!("nothing was changed: {} cannot be restored", dir.display());
    let (manifest, checksum) = read_manifest(dir).with_context(unusable)?;
    let client = requester.connect()?;
    check(dir, &manifest, requester).with_context(unusable)?;

    let (needed, level) = (manifest.level, requester.state().level);
    ensure!(
        needed <= level,
        "nothing was changed: the backup needs level {needed}, and the cluster is at {level}. Run `tailrace cluster upgrade`"
    );
    let restoring = Restoring { until: manifest.tail, checksum };
    let tail = Position(client.check_tail(None)?);
    let is_empty = tail == Position(0) && list_streams(&client)?.last_stream == StreamId::LOG;
    ensure!(
        is_empty || requester.state().restoring == Some(restoring),
        "nothing was changed: the cluster has been used. Found a new one, with empty directories"
    );
    ensure!(
        tail <= manifest.tail,
        "too many nodes have failed at once, and left a gap in the restore. Found a new cluster"
    );
    requester.obtain(&AdminRequest::BeginRestore(restoring))?;
    let mut restore = Restore { client, requester, manifest: &manifest };
    restore
        .run(dir)
        .context("the restore is unfinished, and the cluster takes no appends. Run it again")?;

    Ok(manifest.info())
}

fn check(dir: &Path, manifest: &Manifest, requester: &Requester) -> Result<()> {
    let (mut offsets, mut fault) = (Offsets::new(manifest), None);
    let mut count = 0;
    read_entries(dir, manifest.contents, |entry| {
        count += entry.len() as u64;
        requester.count("records checked", count, manifest.contents.records);
        // Damage would show here first, and is to be named as that.
        fault = fault
            .take()
            .or_else(|| entry.iter().find_map(|record| offsets.take(&record.header).err()));
        Ok(())
    })?;
    fault.map_or(Ok(()), Err)
}

struct Restore<'a> {
    client: Client,
    requester: &'a mut Requester,
    manifest: &'a Manifest,
}

impl Restore<'_> {
    fn run(&mut self, dir: &Path) -> Result<()> {
        let manifest = self.manifest;
        self.make_streams()?;
        let offsets = self.append(dir)?;
        let streams = list_streams(&self.client)?.streams;
        let next = streams.iter().map(|listed| (listed.facts.stream, listed.facts.next));
        ensure!(next.eq(offsets), "the streams do not end where the backup's do");
        for cursor in &manifest.cursors {
            self.amend(cursor.stream, Amendment::SetCursor(&cursor.name, cursor.offset))?;
        }
        for stream in
            manifest.streams.iter().filter(|stream| stream.max_age_ns > 0 || stream.max_bytes > 0)
        {
            self.amend(
                stream.id,
                Amendment::Retain(Retention { age_ns: stream.max_age_ns, bytes: stream.max_bytes }),
            )?;
        }
        let mut sections = Sections::default();
        sections.set(&manifest.tables);
        sections.set(&manifest.flows);
        self.requester.obtain(&AdminRequest::EndRestore(sections))
    }

    fn amend(&self, stream: StreamId, amendment: Amendment) -> Result<(), Error> {
        blocking(self.client.amend(Mode::Blocking, stream, amendment)).map_err(Error::failed)
    }

    fn make_streams(&self) -> Result<()> {
        let Manifest { streams, last_stream, .. } = self.manifest;
        for stream in streams {
            self.amend(stream.id, Amendment::Create(&stream.name))?;
            if stream.first > Offset(0) {
                self.amend(stream.id, Amendment::Advance(stream.first))?;
                self.amend(stream.id, Amendment::Trim(stream.first))?;
            }
        }
        if *last_stream > streams.last().map_or(StreamId::LOG, |last| last.id) {
            self.amend(*last_stream, Amendment::Create(RESTORE_STOPGAP))?;
            match self.amend(*last_stream, Amendment::Delete) {
                Err(error) if error.kind() == ErrorKind::NoSuchStream => {}
                deleted => deleted?,
            }
        }
        Ok(())
    }

    fn append(&mut self, dir: &Path) -> Result<BTreeMap<StreamId, Offset>> {
        let manifest = self.manifest;
        let (mut offsets, mut writer) = (Offsets::new(manifest), self.client.writer()?);
        let done = Position(self.client.check_tail(None)?);
        let mut count = 0;
        read_entries(dir, manifest.contents, |entry| {
            let first = entry[0].header.position;
            while let Some(gap) = offsets.pass_gap(first) {
                writer.flush()?;
                self.pass_gap(gap)?;
            }
            entry.iter().try_for_each(|record| offsets.take(&record.header))?;
            count += entry.len() as u64;
            self.requester.count("records restored", count, manifest.contents.records);
            if first >= done {
                submit(&mut writer, entry)?;
            }
            Ok(())
        })?;
        writer.flush()?;
        while let Some(gap) = offsets.pass_gap(manifest.tail) {
            self.pass_gap(gap)?;
        }
        self.store_below(manifest.tail).map(|()| offsets.next)
    }

    fn pass_gap(&mut self, gap: Gap) -> Result<()> {
        self.store_below(gap.from)?;
        self.requester.obtain(&AdminRequest::RestoreGap(gap))?;
        let streams =
            self.manifest.streams.iter().map(|stream| stream.id).filter(|&id| id <= gap.streams);
        let advance = |id| self.amend(id, Amendment::Advance(Offset(gap.until.0)));
        Ok(streams.chain([StreamId::LOG]).try_for_each(advance)?)
    }

    /// Brings the log to a position, and waits until the shards have all before it on their disks.
    fn store_below(&self, until: Position) -> Result<()> {
        self.amend(StreamId::LOG, Amendment::Advance(Offset(until.0)))?;
        let mut progress = (Position(0), Instant::now());
        while progress.0 < until {
            let query = Query::CheckStored(StreamId::LOG);
            let Answer::Tail(stored, _) = blocking(self.client.ask(Mode::Blocking, query))? else {
                return Err(Error::unexpected().into());
            };
            progress = if stored > progress.0 { (stored, Instant::now()) } else { progress };
            ensure!(
                progress.1.elapsed() < self.requester.timeout,
                "the shards store nothing. `tailrace status` may say why"
            );
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}

/// Queues one entry, which keeps its position and its timestamp.
fn submit<'a>(writer: &mut Writer, entry: &[Record<'a>]) -> Result<(), Error> {
    let origin = entry.first().map(|first| (first.header.position, first.header.timestamp));
    let drafts = Vec::from_iter(entry.iter().map(|record| crate::Draft(record.draft())));
    writer.enqueue(&drafts, Terms { origin, ..Terms::default() }).map(drop)
}
