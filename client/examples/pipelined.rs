//! Appends many records without waiting for each. Start `tailrace dev` first.
//!
//!     cargo run --release -p tailrace-client --example pipelined [HOST:PORT]

use std::time::Instant;

use tailrace_client::{Client, Draft, Error};

const RECORDS: u64 = 200_000;

fn main() -> Result<(), Error> {
    let client = Client::connect(&std::env::args().nth(1).unwrap_or("127.0.0.1:7460".into()))?;
    let (numbers, mut writer) = (client.create_stream("numbers")?, client.writer()?);

    let start = Instant::now();
    for number in 0..RECORDS {
        // This waits only when too much is in flight. The records keep their order.
        writer.submit(&[Draft::new(&numbers, number.to_string().as_bytes())])?;
    }
    writer.flush()?;
    println!("{} records acknowledged in {:?}", writer.close()?, start.elapsed());
    Ok(())
}
