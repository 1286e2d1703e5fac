//! One task appends while another follows the stream. Any executor will do; this uses the small
//! one in `futures-lite`. Start `tailrace dev` first.
//!
//!     cargo run -p tailrace-client --example subscriber [HOST:PORT]

use futures_lite::future::{block_on, try_zip};
use tailrace_client::{Client, Error, Read, Stream};

const TICKS: u64 = 5;

fn main() -> Result<(), Error> {
    let cluster = std::env::args().nth(1).unwrap_or("127.0.0.1:7460".into());
    block_on(async {
        let client = Client::builder(&cluster).connect_async().await?;
        let ticks = client.create_stream_async("ticks").await?;
        let from = client.check_tail_async(Some(&ticks)).await?;
        try_zip(publish(&client, &ticks), subscribe(&client, &ticks, from)).await?;
        Ok(())
    })
}

async fn publish(client: &Client, ticks: &Stream) -> Result<(), Error> {
    let mut writer = client.writer_async().await?;
    for tick in 1..=TICKS {
        writer.append_async(ticks, format!("tick {tick}").as_bytes()).await?;
    }
    writer.close_async().await.map(drop)
}

async fn subscribe(client: &Client, ticks: &Stream, from: u64) -> Result<(), Error> {
    let mut reader =
        client.read_async(Read::stream(ticks).from(from).follow().count(TICKS)).await?;
    while let Some(record) = reader.receive_async().await? {
        println!("{}: {}", record.offset(), String::from_utf8_lossy(record.value()));
    }
    Ok(())
}
