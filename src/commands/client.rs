//! `tailrace client`

use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::connection::Connection;
use crate::output::list;
use crate::readings::{ClientRates, client_rates, read};
use crate::values::duration;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print what each client sends to each node, the busiest first
    List {
        /// For how long to measure
        #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
        interval: Duration,
        /// Print one JSON object for each, also for those that have left in the last minute
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
}

pub fn run(Command::List { interval, json, connection }: &Command) -> Result<()> {
    let admin = connection.admin()?;
    let earlier = read(&admin);
    thread::sleep(*interval);
    let later = read(&admin);
    let mut rates = client_rates(&earlier, &later);
    rates.retain(|client| *json || client.links > 0 || client.bytes_per_second > 0);
    Ok(list(&rates, *json, ClientRates::HEADS, ClientRates::cells)?)
}
