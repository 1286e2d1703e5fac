//! A large log of 1 KiB records, with a stream of 100 spread evenly through it.

use std::time::Instant;

use anyhow::{Result, ensure};
use tailrace_client::{Draft, Transport};
use tailrace_harness::Cluster;

use crate::Options;

const SPARSE_RECORDS: u64 = 100;

pub fn run(options: &Options) -> Result<()> {
    let mut cluster = Cluster::start(&options.tailrace, &options.dir, &[])?;
    let client = cluster.client(Transport::Auto)?;
    let (bulk, sparse) = (client.create_stream("bulk")?, client.create_stream("sparse")?);
    let (mut writer, mut expected) = (client.writer()?, String::new());
    let between = (options.gib * 1024.0 * 1024.0 / SPARSE_RECORDS as f64).ceil() as u64;
    println!("\n| Log of 1 KiB records, disk mode | Figure |\n|---|--:|");
    for index in 1..=SPARSE_RECORDS {
        let value = format!("{index:01024}");
        for _ in 1..between {
            writer.submit(&[Draft::new(&bulk, value.as_bytes())])?;
        }
        writer.append(&sparse, value.as_bytes())?;
        expected += &(value + "\n");
        if [10, 50, 100].contains(&index) {
            let gib = options.gib * index as f64 / SPARSE_RECORDS as f64;
            println!(
                "| Memory of the largest node at {gib} GiB | {:.0} MiB |",
                cluster.memory_mib("VmRSS")?
            );
        }
    }
    writer.close()?;
    println!("| Peak memory of any node | {:.0} MiB |", cluster.memory_mib("VmHWM")?);

    let start = Instant::now();
    cluster.stop()?;
    cluster.resume(&[])?;
    println!("| Stop and start, until `ready` | {:.2} s |", start.elapsed().as_secs_f64());

    let start = Instant::now();
    let found = cluster.run(&["read", "sparse"])?;
    let elapsed_ms = start.elapsed().as_secs_f64() * 1e3;
    ensure!(found == expected.as_bytes(), "the sparse stream did not come back as it was written");
    println!(
        "| Then `tailrace read` of the stream of {SPARSE_RECORDS}, whole command | {elapsed_ms:.1} ms |"
    );
    Ok(())
}
