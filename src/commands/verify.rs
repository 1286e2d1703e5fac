//! `tailrace verify`

use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use tailrace_client::admin::Admin;
use tailrace_nic::dial;
use tailrace_nic::tls::{Credentials, Stream};
use tailrace_wire::handshake::Hello;
use tailrace_wire::message::{AskTrims, Refused, TrimPoint, Trims, Verified, Verify};
use tailrace_wire::{
    ClusterMap, Endpoint, Frame, Message, NodeId, Position, Refusal, RequestId, Service, ShardId,
    ViewNumber, encode,
};
use zerocopy::IntoBytes;

use crate::connection::Connection;
use crate::output::{counted, json_line, progress, stdout, table};

/// A replica that has trimmed further than the caller knew refuses at once, and is asked again.
const TRIES: usize = 10;
const LEADER_PAUSE: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object for each replica
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Replica {
    shard: ShardId,
    node: NodeId,
    records: u64,
    checksum: String,
    /// Damaged places that this run found, and repaired from another replica.
    repaired: u64,
    problem: Option<String>,
    #[serde(skip)]
    has_read: bool,
}

pub fn run(Arguments { json, connection }: &Arguments) -> Result<()> {
    let until = Position(connection.connect()?.check_tail(None)?);
    let mut admin = connection.admin()?;
    admin.check_whole_cluster()?;
    let (map, credentials) = (admin.survey().map.clone(), admin.credentials().clone());
    let access = &Access { credentials: &credentials, timeout: connection.timeout };
    let bar = progress(u64::MAX, "{binary_bytes} read");
    let mut replicas = Vec::new();
    for shard in map.state.layout.shard_ids() {
        let (mut points, mut group) = (Vec::new(), Vec::<Replica>::new());
        for _ in 0..TRIES {
            let last = std::mem::replace(&mut points, trim_points(&mut admin, access)?);
            if last == points {
                break;
            }
            group = check(&map, shard, until, &points, access, &bar);
            if group.iter().all(|replica| replica.problem.is_none() || replica.has_read) {
                break;
            }
        }
        mark_differences(&mut group);
        replicas.append(&mut group);
    }
    bar.finish_and_clear();

    let mut out = stdout();
    if *json {
        replicas.iter().try_for_each(|replica| json_line(&mut out, replica))?;
    } else {
        let row = |Replica { shard, node, records, checksum, repaired, problem, .. }: &Replica| {
            let result = problem.as_deref().unwrap_or("ok").to_owned();
            [
                shard.to_string(),
                node.to_string(),
                records.to_string(),
                checksum.clone(),
                repaired.to_string(),
                result,
            ]
        };
        let head = ["SHARD", "NODE", "RECORDS", "CHECKSUM", "REPAIRED", "RESULT"];
        table(&mut out, head, &Vec::from_iter(replicas.iter().map(row)))?;
    }
    out.flush()?;
    let failed = replicas.iter().filter(|replica| replica.problem.is_some()).count() as u64;
    ensure!(
        failed == 0,
        "{} could not be verified. Start any nodes that are down, wait until `tailrace status` \
         shows no replica catching up, and verify again",
        counted(failed, "replica")
    );
    Ok(())
}

/// Sums cannot tell which replica is right, so all that have one are marked.
fn mark_differences(group: &mut [Replica]) {
    let mut summed: Vec<_> = group.iter_mut().filter(|replica| replica.problem.is_none()).collect();
    if summed
        .windows(2)
        .any(|two| (two[0].records, &two[0].checksum) != (two[1].records, &two[1].checksum))
    {
        summed
            .iter_mut()
            .for_each(|replica| replica.problem = Some("the shard's replicas differ".into()));
    }
}

/// Has all of a shard's replicas sum up the records that are past `points`.
fn check(
    map: &ClusterMap,
    shard: ShardId,
    until: Position,
    points: &[u8],
    access: &Access,
    bar: &ProgressBar,
) -> Vec<Replica> {
    let check_one = |node| {
        let (to, mut last) =
            (Endpoint { node, service: Service::Shard(shard) }, Verified::default());
        let call = Call::make(map, to, &Verify { request: RequestId(1), until }, points, access);
        let result = call.and_then(|call| await_sum(call, access.timeout, bar, &mut last));
        let Verified { records, checksum, repaired, read_bytes, .. } = last;
        let (checksum, problem) =
            (format!("{checksum:016x}"), result.err().map(|cause| cause.to_string()));
        Replica { shard, node, records, checksum, repaired, problem, has_read: read_bytes > 0 }
    };
    thread::scope(|scope| {
        let asked = map
            .state
            .layout
            .replicas(shard)
            .iter()
            .map(|replica| scope.spawn(|| check_one(replica.node)));
        Vec::from_iter(asked)
            .into_iter()
            .map(|asked| asked.join().expect("it does not panic"))
            .collect()
    })
}

/// Every stream's. The log's own is among them, so that there are some even with no stream.
fn trim_points(admin: &mut Admin, access: &Access) -> Result<Vec<u8>> {
    let began = Instant::now();
    loop {
        let map = &admin.survey().map;
        let leader = Endpoint { node: map.state.view.leader(), service: Service::Sequencer };
        let answer = Call::make(map, leader, &AskTrims::default(), &[], access)
            .and_then(|mut call| call.answer::<Trims>());
        match answer {
            Ok((_, points)) => return Ok([TrimPoint::default().as_bytes(), &points].concat()),
            // The view may be changing.
            Err(_) if began.elapsed() < access.timeout => thread::sleep(LEADER_PAUSE),
            Err(error) => return Err(error.context("cannot ask the leader what is trimmed")),
        }
        admin.survey_again();
    }
}

/// Leaves the replica's latest word in `last`.
fn await_sum(
    mut call: Call,
    timeout: Duration,
    bar: &ProgressBar,
    last: &mut Verified,
) -> Result<()> {
    let mut moved = Instant::now();
    while last.done == 0 {
        ensure!(moved.elapsed() < timeout, "it made no progress in time");
        let before = std::mem::replace(last, call.answer()?.0);
        if last.read_bytes > before.read_bytes {
            bar.inc(last.read_bytes - before.read_bytes);
            moved = Instant::now();
        }
    }
    Ok(())
}

struct Access<'a> {
    credentials: &'a Credentials,
    timeout: Duration,
}

/// One request, on a connection of its own.
struct Call {
    stream: Stream,
    bytes: Vec<u8>,
}

impl Call {
    fn make(
        map: &ClusterMap,
        to: Endpoint,
        head: &impl Message,
        payload: &[u8],
        access: &Access,
    ) -> Result<Self> {
        let address = &map.node(to.node).expect("a checked map has every role's node").address;
        let (mut stream, mut bytes) = (
            dial::tcp(
                address,
                &Hello::new(map.cluster, to, None),
                access.credentials,
                access.timeout,
            )?,
            Vec::new(),
        );
        let view =
            if to.service == Service::Sequencer { map.state.view.number } else { ViewNumber(0) };
        encode(&mut bytes, view, head, payload);
        stream.write_all(&bytes)?;
        Ok(Self { stream, bytes: Vec::new() })
    }

    fn answer<M: Message>(&mut self) -> Result<(M, Vec<u8>)> {
        loop {
            let Some(frame) = Frame::parse(&self.bytes)? else {
                let mut piece = [0; 4096];
                match self.stream.read(&mut piece)? {
                    0 => bail!("it closed the connection"),
                    count => self.bytes.extend_from_slice(&piece[..count]),
                }
                continue;
            };
            if frame.kind == Refused::KIND {
                match Refusal::from_code(frame.head::<Refused>()?.code) {
                    Refusal::Behind => bail!("it is still catching up"),
                    refusal => bail!(refusal),
                }
            }
            ensure!(frame.kind == M::KIND, "its answer does not fit the query");
            let answer = frame.split().map(|(head, payload)| (head, payload.to_vec()))?;
            self.bytes.drain(..frame.bytes().len());
            return Ok(answer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_with_different_sums_are_all_marked() {
        let replica = |node, checksum: &str| Replica {
            shard: ShardId(0),
            node: NodeId(node),
            records: 5,
            checksum: checksum.into(),
            repaired: 0,
            problem: None,
            has_read: true,
        };
        for (second, marked) in [("aa", 0), ("ab", 2)] {
            let mut group = [replica(1, "aa"), replica(2, second)];
            mark_differences(&mut group);
            assert_eq!(group.iter().filter(|replica| replica.problem.is_some()).count(), marked);
        }
    }
}
