//! `tailrace verify`

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use tailrace_nic::dial;
use tailrace_wire::handshake::{Endpoint, Hello, Service};
use tailrace_wire::message::{Refused, Verified, Verify};
use tailrace_wire::{
    ClusterMap, Frame, Message, NodeId, Position, Refusal, RequestId, ShardId, ViewNumber, encode,
};

use crate::connection::Connection;
use crate::output::{counted, json_line, progress, stdout, table};
use crate::survey::Survey;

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
}

pub fn run(Arguments { json, connection }: &Arguments) -> Result<()> {
    let until = Position(connection.connect()?.check_tail(None)?);
    let map = Survey::take(connection)?.map;
    let bar = progress(u64::MAX, "{binary_bytes} read");
    let mut replicas = Vec::new();
    for shard in map.state.layout.shard_ids() {
        let check = |node| {
            let mut last = Verified::default();
            let endpoint = Endpoint { node, service: Service::Shard(shard) };
            let result = ask(&map, endpoint, until, connection.timeout, &bar, &mut last);
            let Verified { records, checksum, repaired, .. } = last;
            let (checksum, problem) =
                (format!("{checksum:016x}"), result.err().map(|cause| cause.to_string()));
            Replica { shard, node, records, checksum, repaired, problem }
        };
        let mut group: Vec<Replica> = thread::scope(|scope| {
            let asked =
                map.state.layout.replicas(shard).iter().map(|its| scope.spawn(|| check(its.node)));
            Vec::from_iter(asked)
                .into_iter()
                .map(|asked| asked.join().expect("it does not panic"))
                .collect()
        });
        mark_differences(&mut group);
        replicas.append(&mut group);
    }
    bar.finish_and_clear();

    let mut out = stdout();
    if *json {
        replicas.iter().try_for_each(|replica| json_line(&mut out, replica))?;
    } else {
        let row = |Replica { shard, node, records, checksum, repaired, problem }: &Replica| {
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
        summed.iter_mut().for_each(|its| its.problem = Some("the shard's replicas differ".into()));
    }
}

/// Leaves the replica's latest word in `last`.
fn ask(
    map: &ClusterMap,
    to: Endpoint,
    until: Position,
    timeout: Duration,
    bar: &ProgressBar,
    last: &mut Verified,
) -> Result<()> {
    let address = &map.node(to.node).expect("a checked map has every replica's node").address;
    let mut stream = dial::tcp(address, &Hello::new(map.cluster, to, None), timeout)?;
    let mut bytes = Vec::new();
    encode(&mut bytes, ViewNumber(0), &Verify { request: RequestId(1), until }, &[]);
    stream.write_all(&std::mem::take(&mut bytes))?;
    let mut moved = std::time::Instant::now();
    while last.done == 0 {
        ensure!(moved.elapsed() < timeout, "it made no progress in time");
        let Some(frame) = Frame::parse(&bytes)? else {
            let mut piece = [0; 4096];
            match stream.read(&mut piece)? {
                0 => bail!("it closed the connection"),
                count => bytes.extend_from_slice(&piece[..count]),
            }
            continue;
        };
        match frame.kind {
            Refused::KIND => match Refusal::from_code(frame.head::<Refused>()?.code) {
                Refusal::Behind => bail!("it is still catching up"),
                refusal => bail!(refusal),
            },
            _ => {
                let before = std::mem::replace(last, frame.head()?);
                if last.read_bytes > before.read_bytes {
                    bar.inc(last.read_bytes - before.read_bytes);
                    moved = std::time::Instant::now();
                }
            }
        }
        bytes.drain(..frame.bytes().len());
    }
    Ok(())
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
        };
        for (second, marked) in [("aa", 0), ("ab", 2)] {
            let mut group = [replica(1, "aa"), replica(2, second)];
            mark_differences(&mut group);
            assert_eq!(group.iter().filter(|its| its.problem.is_some()).count(), marked);
        }
    }
}
