//! `tailrace check-tail`

use std::io::{self, Write};

use anyhow::Result;

use crate::connection::{Connection, stream_name};

#[derive(clap::Args)]
pub struct Arguments {
    /// Without one, the whole log
    #[arg(value_parser = stream_name)]
    stream: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(Arguments { stream, connection }: &Arguments) -> Result<()> {
    let client = connection.connect()?;
    let stream = stream.as_ref().map(|name| super::stream::find(&client, name)).transpose()?;
    Ok(writeln!(io::stdout(), "{}", client.check_tail(stream.as_ref())?)?)
}
