//! `tailrace trim`

use anyhow::{Result, ensure};

use crate::connection::{Connection, stream_name};
use crate::output::note;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = stream_name)]
    stream: String,
    /// The first offset to keep
    #[arg(long, value_name = "N")]
    before: u64,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(&Arguments { stream: ref name, before, ref connection }: &Arguments) -> Result<()> {
    let client = connection.connect()?;
    let stream = super::stream::find(&client, name)?;
    let next = client.check_tail(Some(&stream))?;
    ensure!(
        before <= next,
        "nothing was trimmed: {name} ends before offset {next}, so --before may be that at most"
    );
    let info = client.trim(&stream, before)?;
    let held = match info.held_by() {
        Some(cursor) if info.first_offset() < before => {
            format!(". The rest goes as cursor {cursor} passes it, or is deleted")
        }
        _ => String::new(),
    };
    note(format_args!("{name} now starts at offset {}{held}", info.first_offset()));
    Ok(())
}
