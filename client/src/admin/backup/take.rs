//! Taking a backup, while the cluster serves.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use tailrace_client_machines::jobs::Listing;
use tailrace_client_machines::{Answer, Query, ReadRange, Step};
use tailrace_flow::schema::{Flow, Flows};
use tailrace_tables_session::{Table, Tables};
use tailrace_wire::catalog::{Amendment, BACKUP_CURSOR};
use tailrace_wire::record::{Header, Record};
use tailrace_wire::time::{TimeReset, corrected};
use tailrace_wire::{ClusterState, Gap, Offset, Position, Refusal, StreamId};

use super::BackupInfo;
use super::catalog::{list_cursors, list_streams};
use super::files::{Contents, Manifest, Stream, Writer};
use super::offsets::Offsets;
use crate::admin::requester::Requester;
use crate::driver::{Mode, blocking};
use crate::range::OpenRange;
use crate::{Client, Error};

/// Far less than the leader lets a hold stand still.
const RENEWAL: Duration = Duration::from_secs(1);

/// Keeps every trim and deletion back, until it is dropped.
struct Hold<'a> {
    client: &'a Client,
    name: String,
    renewed: Instant,
}

impl<'a> Hold<'a> {
    fn new(client: &'a Client) -> Result<Self> {
        let name = format!("{BACKUP_CURSOR}{:016x}", getrandom::u64()?);
        client.set_cursor(None, &name, 0)?;
        Ok(Self { client, name, renewed: Instant::now() })
    }

    fn renew(&mut self, Position(position): Position) -> Result<()> {
        if self.renewed.elapsed() > RENEWAL {
            self.client.set_cursor(None, &self.name, position)?;
            self.renewed = Instant::now();
        }
        Ok(())
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        _ = blocking(self.client.amend(
            Mode::Blocking,
            StreamId::LOG,
            Amendment::DeleteCursor(&self.name),
        ));
    }
}

pub fn take(requester: &mut Requester, dir: &Path) -> Result<BackupInfo> {
    let client = requester.connect()?;
    let mut hold = Hold::new(&client)?;
    let (mut manifest, time_resets) = describe(&client, requester)?;
    let writer = Writer::create(dir)
        .with_context(|| format!("cannot write a backup in {}", dir.display()))?;
    copy(&mut hold, writer, (&mut manifest, &time_resets), requester)
        .inspect_err(|_| Writer::remove(dir))
        .context("no backup was made")?;
    Ok(manifest.info())
}

/// Cursors are listed before the tail is taken, so none is ahead of it. The tables and the flows must be
/// the same on either side.
fn describe(client: &Client, requester: &mut Requester) -> Result<(Manifest, Arc<[TimeReset]>)> {
    let (deadline, mut before) =
        (Instant::now() + requester.timeout, requester.survey_again().clone());
    loop {
        let cursors = list_cursors(client)?;
        let tail = Position(client.check_tail(None)?);
        let known = blocking(client.ask(Mode::Blocking, Query::CheckState))?;
        let after = requester.survey_again().clone();
        let state = &after.map.state;
        ensure!(state.restoring.is_none(), Refusal::Restoring);
        if matches!(known, Answer::State(version) if version <= state.version)
            && are_alike(&before.map.state, state)
        {
            let Listing { streams, last_stream, .. } = list_streams(client)?;
            let correct = |&gap: &Gap| Gap {
                timestamp: corrected(&state.time_resets, gap.from, gap.timestamp),
                ..gap
            };
            let manifest = Manifest {
                cluster: after.map.cluster,
                level: state.level,
                taken: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
                tail,
                last_stream,
                streams: streams.into_iter().map(Stream::from).collect(),
                cursors,
                gaps: state.gaps.iter().map(correct).collect(),
                tables: Tables::of(state).clone(),
                flows: Flows::of(state).clone(),
                contents: Contents::default(),
            };
            return Ok((manifest, state.time_resets.clone()));
        }
        ensure!(
            Instant::now() < deadline,
            "tables or flows are made or changed without a pause. Try again later"
        );
        before = after;
    }
}

/// Whether they differ at most in where things run.
fn are_alike(one: &ClusterState, other: &ClusterState) -> bool {
    let table = |other: &Arc<Table>| {
        let indexes = other.indexes.iter().map(|index| (index.id, index.ending.clone()));
        (
            other.id,
            Vec::from_iter(other.tablets.iter().map(|tablet| tablet.stream)),
            Vec::from_iter(indexes),
        )
    };
    let flow = |other: &Arc<Flow>| Flow { tasks: Vec::new(), ..Flow::clone(other) };
    one.gaps == other.gaps
        && Tables::of(one).all.iter().map(table).eq(Tables::of(other).all.iter().map(table))
        && Flows::of(one).all.iter().map(flow).eq(Flows::of(other).all.iter().map(flow))
}

fn copy(
    hold: &mut Hold,
    mut writer: Writer,
    (manifest, time_resets): (&mut Manifest, &[TimeReset]),
    requester: &mut Requester,
) -> Result<()> {
    let firsts =
        BTreeMap::from_iter(manifest.streams.iter().map(|stream| (stream.id, stream.first)));
    let (client, tail, mut offsets) = (hold.client, manifest.tail, Offsets::new(manifest));
    let range = ReadRange { stream: StreamId::LOG, from: Offset(0), until: Offset(tail.0), tail };
    scan(client, range, |record| {
        hold.renew(record.header.position)?;
        requester.count("positions", record.header.position.0, tail.0);
        // The shards give a trimmed record for as long as it is not cleaned away.
        let Header { position, offset, timestamp, stream, .. } = record.header;
        let timestamp = corrected(time_resets, position, timestamp);
        match firsts.get(&stream).is_some_and(|&first| offset >= first) {
            true => {
                offsets.take(&record.header).and_then(|()| writer.add(record, offset, timestamp))
            }
            false => Ok(()),
        }
    })?;
    let now = BTreeMap::from_iter(
        list_streams(client)?
            .streams
            .iter()
            .map(|listed| (listed.facts.stream, listed.facts.first)),
    );
    ensure!(
        firsts.iter().all(|(id, first)| now.get(id) == Some(first)),
        "it stood still for so long that trims went on. Try again"
    );
    ensure!(
        requester.survey_again().map.state.gaps.len() == manifest.gaps.len(),
        "the log has had a gap meanwhile. Try again"
    );
    writer.finish(manifest)
}

/// Gives every record that the shards have of a range, the system's and trimmed ones too.
fn scan(
    client: &Client,
    range: ReadRange,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let mut range = OpenRange::new(client, range);
    loop {
        match blocking(range.next(Mode::Blocking)).map_err(Error::failed)? {
            Step::Ready(_) => visit(range.merge.take())?,
            Step::Skip(..) => range.merge.take_skip(),
            Step::Finished | Step::Starved => return Ok(()),
        }
    }
}
