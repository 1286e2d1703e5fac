//! Three workers take and acknowledge a backlog, through a group and through Redis's consumer groups.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use tailrace_client::{Consume, Draft, Transport, Verdict};
use tailrace_harness::text;

use crate::Options;
use crate::peers::redis::{Redis, command};
use crate::product::{MEMORY_MODE, start};
use crate::report::Sheet;
use crate::report::Target::AtLeast;

const WORKERS: usize = 3;
const VALUE: [u8; 128] = [b'v'; 128];
/// The jobs that a worker asks for at once, and the backlog for each second of a measurement.
const BATCHES: [(usize, f64); 3] = [(1, 10_000.0), (100, 200_000.0), (1000, 400_000.0)];

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new(format!("Records a second through {WORKERS} workers, acknowledged"), "Queue").noting(
        "Each worker asks for more while its acknowledgement is in flight. Redis has one replica, and is as safe as we are only with WAIT.",
    );
    options.each_round(|| {
        for (batch, per_second) in BATCHES {
            let (count, column) = (
                (per_second * options.duration.as_secs_f64()) as usize,
                format!("{batch} at a time"),
            );
            let [waiting, hasty] =
                [by_redis(options, count, batch, true)?, by_redis(options, count, batch, false)?];
            sheet.put("Redis, with WAIT", &column, waiting);
            sheet.put("Redis", &column, hasty);
            for transport in [Transport::Tcp, Transport::Ring] {
                let rate = by_group(options, transport, count, batch)?;
                sheet.put(format!("Tailrace by {transport}"), &column, rate);
                sheet.hold(
                    format!("A group by {transport} ÷ Redis, {column}"),
                    AtLeast(2.0),
                    rate / waiting.max(hasty),
                );
            }
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}

/// Runs the workers, each of which returns how many it has done.
fn rate<W: Send>(
    workers: Vec<W>,
    count: usize,
    work: impl Fn(&mut W) -> Result<usize> + Sync,
) -> Result<f64> {
    let (began, mut workers) = (Instant::now(), workers);
    let done: Result<usize> = thread::scope(|scope| {
        let threads = Vec::from_iter(workers.iter_mut().map(|worker| scope.spawn(|| work(worker))));
        threads.into_iter().map(|thread| thread.join().expect("it does not panic")).sum()
    });
    ensure!(done? == count, "the workers have not done each record once");
    Ok(count as f64 / began.elapsed().as_secs_f64())
}

fn by_group(options: &Options, transport: Transport, count: usize, batch: usize) -> Result<f64> {
    let cluster = start(options, &MEMORY_MODE)?;
    let client = cluster.client(transport)?;
    let (jobs, mut writer) = (client.create_stream("jobs")?, client.writer()?);
    for _ in 0..count {
        writer.submit(&[Draft::new(&jobs, &VALUE)])?;
    }
    writer.close()?;
    let join = |_| Ok(cluster.client(transport)?.consume(Consume::new(&jobs, "workers"))?);
    rate((0..WORKERS).map(join).collect::<Result<_>>()?, count, |worker| {
        let (mut jobs, mut done) = (worker.receive_many(batch)?, 0);
        while !jobs.is_empty() {
            let ack = worker.settle(&jobs, Verdict::Ack);
            done += jobs.len();
            jobs = worker.receive_many(batch)?;
            ack.wait()?;
        }
        Ok(done)
    })
}

struct Connection {
    socket: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Connection {
    fn open(redis: &Redis) -> Result<Self> {
        let socket = TcpStream::connect(redis.address())?;
        socket.set_nodelay(true)?;
        Ok(Self { socket: BufReader::with_capacity(256 << 10, socket), line: Vec::new() })
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.socket.get_mut().write_all(bytes)?)
    }

    fn next_line(&mut self) -> Result<&[u8]> {
        self.line.clear();
        self.socket.read_until(b'\n', &mut self.line)?;
        Ok(self.line.trim_ascii_end())
    }

    /// Reads one reply, and adds the ids of entries in it to `ids`. No value has a line break or begins with a digit.
    fn reply(&mut self, ids: &mut Vec<String>) -> Result<()> {
        let mut left = 1;
        while left > 0 {
            left += match self.next_line()? {
                [b'*', count @ ..] => str::from_utf8(count)?.parse::<i64>()?.max(0) - 1,
                [b'$', ..] => {
                    let string = self.next_line()?;
                    ids.extend(
                        string.first().is_some_and(u8::is_ascii_digit).then(|| text(string)),
                    );
                    -1
                }
                [b'+' | b':', ..] => -1,
                other => bail!("Redis says {}", text(other)),
            };
        }
        Ok(())
    }
}

fn by_redis(options: &Options, count: usize, batch: usize, waits: bool) -> Result<f64> {
    let redis = Redis::start(options, false)?;
    let (mut producer, wait) = (Connection::open(&redis)?, command(&["WAIT", "1", "30000"]));
    let add = command(&["XADD", "jobs", "*", "v", &text(&VALUE)]);
    producer.send(
        &[command(&["XGROUP", "CREATE", "jobs", "workers", "0", "MKSTREAM"]), wait.clone()]
            .concat(),
    )?;
    (0..2).try_for_each(|_| producer.reply(&mut Vec::new()))?;
    for added in (0..count).step_by(1000) {
        let more = (count - added).min(1000);
        producer.send(&[add.repeat(more), wait.clone()].concat())?;
        (0..=more).try_for_each(|_| producer.reply(&mut Vec::new()))?;
    }
    let join = |name: usize| Ok((name.to_string(), Connection::open(&redis)?));
    rate((0..WORKERS).map(join).collect::<Result<_>>()?, count, |(name, connection)| {
        let read = command(&[
            "XREADGROUP",
            "GROUP",
            "workers",
            name,
            "COUNT",
            &batch.to_string(),
            "STREAMS",
            "jobs",
            ">",
        ]);
        let (mut ids, mut done) = (Vec::new(), 0);
        connection.send(&read)?;
        connection.reply(&mut ids)?;
        while !ids.is_empty() {
            let words = Vec::from_iter(
                ["XACK", "jobs", "workers"].into_iter().chain(ids.iter().map(String::as_str)),
            );
            connection
                .send(&[&command(&words)[..], if waits { &wait } else { &[] }, &read].concat())?;
            done += std::mem::take(&mut ids).len();
            (0..2 + usize::from(waits)).try_for_each(|_| connection.reply(&mut ids))?;
        }
        Ok(done)
    })
}
