//! Taking a backup, while the cluster serves.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use tailrace_client::{Client, internal};
use tailrace_client_machines::{Answer, Question, ReadRange};
use tailrace_wire::catalog::{Amendment, BACKUP_CURSOR};
use tailrace_wire::flows::Flow;
use tailrace_wire::record::Header;
use tailrace_wire::tables::Table;
use tailrace_wire::time::{TimeReset, corrected};
use tailrace_wire::{ClusterState, Gap, Offset, Position, Refusal, StreamId};

use super::files::{Contents, Manifest, Stream, Writer};
use super::offsets::Offsets;
use super::{list_cursors, list_streams, position};
use crate::connection::Connection;
use crate::output::{counted, note, progress};
use crate::survey::Survey;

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
        _ = internal::amend(self.client, StreamId::LOG, Amendment::DeleteCursor(&self.name));
    }
}

pub fn take(dir: &Path, connection: &Connection) -> Result<()> {
    let client = connection.connect()?;
    let mut hold = Hold::new(&client)?;
    let (mut manifest, time_resets) = describe(&client, connection)?;
    let writer = Writer::create(dir)
        .with_context(|| format!("cannot write a backup in {}", dir.display()))?;
    copy(&mut hold, writer, (&mut manifest, &time_resets), connection)
        .inspect_err(|_| Writer::remove(dir))
        .context("no backup was made")?;
    let Manifest { tail, contents: Contents { records, bytes, .. }, .. } = manifest;
    note(format_args!(
        "backed up {} ({}), which is all below position {tail}",
        counted(records, "record"),
        HumanBytes(bytes)
    ));
    Ok(())
}

/// Cursors are listed before the tail is taken, so none is ahead of it. The tables and the flows must be
/// the same on either side.
fn describe(client: &Client, connection: &Connection) -> Result<(Manifest, Arc<[TimeReset]>)> {
    let (deadline, mut before) = (Instant::now() + connection.timeout, Survey::take(connection)?);
    loop {
        let cursors = list_cursors(client)?;
        let tail = position(client, Question::CheckTail(StreamId::LOG))?;
        let known = internal::ask(client, Question::CheckState)?;
        let after = before.again(connection)?;
        let state = &after.map.state;
        ensure!(state.restoring.is_none(), Refusal::Restoring);
        if matches!(known, Answer::State(version) if version <= state.version)
            && are_alike(&before.map.state, state)
        {
            let (streams, last_stream) = list_streams(client)?;
            let correct = |&gap: &Gap| Gap {
                timestamp: corrected(&state.time_resets, gap.from, gap.timestamp),
                ..gap
            };
            let manifest = Manifest {
                cluster: after.map.cluster,
                taken: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
                tail,
                last_stream,
                streams: streams.into_iter().map(Stream::from).collect(),
                cursors,
                gaps: state.gaps.iter().map(correct).collect(),
                tables: state.tables.clone(),
                flows: state.flows.clone(),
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
    let table = |its: &Arc<Table>| {
        let indexes = its.indexes.iter().map(|index| (index.id, index.demise.clone()));
        (
            its.id,
            Vec::from_iter(its.tablets.iter().map(|tablet| tablet.stream)),
            Vec::from_iter(indexes),
        )
    };
    let flow = |its: &Arc<Flow>| Flow { tasks: Vec::new(), ..Flow::clone(its) };
    one.gaps == other.gaps
        && one.tables.all.iter().map(table).eq(other.tables.all.iter().map(table))
        && one.flows.all.iter().map(flow).eq(other.flows.all.iter().map(flow))
}

fn copy(
    hold: &mut Hold,
    mut writer: Writer,
    (manifest, time_resets): (&mut Manifest, &[TimeReset]),
    connection: &Connection,
) -> Result<()> {
    let firsts = BTreeMap::from_iter(manifest.streams.iter().map(|its| (its.id, its.first)));
    let (client, tail, mut offsets) = (hold.client, manifest.tail, Offsets::new(manifest));
    let bar = progress(tail.0, "position {pos} of {len}");
    let range = ReadRange { stream: StreamId::LOG, from: Offset(0), until: Offset(tail.0), tail };
    internal::scan(client, range, |record| {
        hold.renew(record.header.position)?;
        bar.set_position(record.header.position.0);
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
        list_streams(client)?.0.iter().map(|its| (its.facts.stream, its.facts.first)),
    );
    ensure!(
        firsts.iter().all(|(id, first)| now.get(id) == Some(first)),
        "it stood still for so long that trims went on. Try again"
    );
    ensure!(
        Survey::take(connection)?.map.state.gaps.len() == manifest.gaps.len(),
        "the log has had a gap meanwhile. Try again"
    );
    writer.finish(manifest)
}
