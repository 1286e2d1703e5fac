//! What a scope and quotas cost an append, and what a client that floods past its rate does to another's.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tailrace_client::{Client, Draft, Stream, Transport, Writer};
use tailrace_harness::{Fleet, await_value};
use tailrace_load::Measured;

use crate::Options;
use crate::measure::{Timing, time};
use crate::report::Sheet;
use crate::report::Target::AtMost;

const VALUE: [u8; 128] = [b'x'; 128];
const FLOOD_QUOTA_BYTES: u64 = 1 << 20;
/// A record's size in a frame.
const RECORD_BYTES: u64 = 168;
/// Two tokens take turns at so many appends, so that the host's changes of speed meet both alike.
const TURN_APPENDS: usize = 100;

struct Appender {
    stream: Stream,
    writer: Writer,
}

impl Appender {
    fn new(fleet: &Fleet, name: &str, limits: &str, transport: Transport) -> Result<Self> {
        let token = fleet
            .done(format!("token create {name}-{transport} --rights write {limits}").trim_end())?;
        let client = fleet.builder()?.token(&token).transport(transport).connect()?;
        Ok(Self {
            stream: client.create_stream(&format!("{name}/{transport}"))?,
            writer: client.writer()?,
        })
    }

    fn append(&mut self) -> Result<()> {
        Ok(self.writer.append(&self.stream, &VALUE)?)
    }

    /// Offers ten times its quota, a millisecond's worth at a time, and waits only when its writer is full.
    fn flood(mut self, is_over: &AtomicBool) -> Result<()> {
        let (began, mut offered) = (Instant::now(), 0);
        while !is_over.load(Ordering::Relaxed) {
            while offered * RECORD_BYTES
                < 10 * FLOOD_QUOTA_BYTES * began.elapsed().as_millis() as u64 / 1000
                && !is_over.load(Ordering::Relaxed)
            {
                drop(self.writer.submit(&[Draft::new(&self.stream, &VALUE)])?);
                offered += 1;
            }
            self.writer.send();
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

fn by_turns(duration: Duration, mut both: [&mut Appender; 2]) -> Result<[Timing; 2]> {
    let (mut measured, began) = ([Measured::default(), Measured::default()], Instant::now());
    while began.elapsed() < 2 * duration {
        for (appender, measured) in both.iter_mut().zip(&mut measured) {
            for _ in 0..TURN_APPENDS {
                let sent = Instant::now();
                appender.append()?;
                measured.latency_ns.record(sent.elapsed().as_nanos() as u64)?;
            }
        }
    }
    Ok(measured.map(|measured| Measured { elapsed: duration, ..measured }.into()))
}

/// With the share of its quota that the flood has got meanwhile.
fn beside(
    flood: Appender,
    observer: &Client,
    quiet: &mut Appender,
    duration: Duration,
) -> Result<(Timing, f64)> {
    let (is_over, stream) = (AtomicBool::new(false), observer.stream(flood.stream.name())?);
    let tail = || observer.check_tail(Some(&stream));
    thread::scope(|scope| {
        let flooding = scope.spawn(|| flood.flood(&is_over));
        let mut measure = || {
            let first = await_value("the flood", || tail().ok().filter(|&tail| tail > 0))?;
            let began = Instant::now();
            let timing = time(duration, || quiet.append())?;
            let bytes = (tail()? - first) * RECORD_BYTES;
            Ok((timing, bytes as f64 / began.elapsed().as_secs_f64() / FLOOD_QUOTA_BYTES as f64))
        };
        let measured: Result<_> = measure();
        is_over.store(true, Ordering::Relaxed);
        flooding.join().expect("it does not panic").and(measured)
    })
}

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("Scopes and quotas", "Append");
    options.each_round(|| {
        for transport in [Transport::Tcp, Transport::Ring] {
            let fleet = Fleet::start(
                &options.tailrace,
                &options.dir,
                3,
                "durability = \"memory\"\ncredentials = \"certs\"",
            )?;
            let mut plain = Appender::new(&fleet, "plain", "", transport)?;
            let mut team = Appender::new(
                &fleet,
                "team",
                "--prefix team/ --rate 1GiB --storage 1TiB",
                transport,
            )?;
            let [without, with] = by_turns(options.duration, [&mut plain, &mut team])?;
            let cost = sheet
                .time(format_args!("With a scope and quotas, by {transport}"), &with)?
                / sheet.time(format_args!("With a plain token, by {transport}"), &without)?;
            sheet.hold(
                format_args!("Append p50 by {transport}, with a scope and quotas ÷ without"),
                AtMost(1.03),
                cost,
            );

            let alone = time(options.duration, || team.append())?;
            let flood = Appender::new(
                &fleet,
                "flood",
                &format!("--prefix flood/ --rate {FLOOD_QUOTA_BYTES}"),
                transport,
            )?;
            let (disturbed, share) =
                beside(flood, &fleet.client(Transport::Tcp)?, &mut team, options.duration)?;
            sheet.time(format_args!("Alone, by {transport}"), &alone)?;
            sheet.time(format_args!("Beside a flood, by {transport}"), &disturbed)?;
            sheet.put(
                format_args!("Beside a flood, by {transport}"),
                "What the flood got ÷ its quota",
                share,
            );
            sheet.hold(
                format_args!("Append p99 by {transport}, beside a flood ÷ alone"),
                AtMost(2.0),
                disturbed.p99_us / alone.p99_us,
            );
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}
