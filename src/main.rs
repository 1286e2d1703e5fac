//! The `tailrace` command: the server, and its client tools.

mod commands;
mod config;
mod connection;
mod data_dir;
mod json_record;
mod lines;
mod output;
mod row_file;
mod signals;
mod survey;
mod values;
mod workers;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{
    append, bench, check_tail, cluster, cursor, dev, flow, index, node, read, status, stream,
    table, trim, verify,
};

/// A replicated, totally ordered log that acknowledges an append in one round trip
#[derive(Parser)]
#[command(name = "tailrace", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, for trying things out
    Dev(dev::Arguments),
    /// Run one node of a cluster
    Node(node::Arguments),
    /// Show the view, the nodes and the shards
    Status(status::Arguments),
    /// Change a running cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Check every replica's files, repair them, and compare the replicas' checksums
    Verify(verify::Arguments),
    /// Append a file to a stream, one record a line
    Append(append::Arguments),
    /// Print a stream's records, or the whole log's
    Read(read::Arguments),
    /// Print a stream's next offset, or the log's next position
    CheckTail(check_tail::Arguments),
    /// Give up a stream's oldest records
    Trim(trim::Arguments),
    /// List, make and delete streams, and set their retention
    #[command(subcommand)]
    Stream(stream::Command),
    /// List and delete the places that `read --cursor` remembers
    #[command(subcommand)]
    Cursor(cursor::Command),
    /// Make tables, and load, change and look up their rows
    #[command(subcommand)]
    Table(table::Command),
    /// Make, list, split, move and drop the secondary indexes of tables
    #[command(subcommand)]
    Index(index::Command),
    /// Start, watch, drain and stop dataflows
    #[command(subcommand)]
    Flow(flow::Command),
    /// Measure a running cluster
    #[command(subcommand)]
    Bench(bench::Command),
}

fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Dev(arguments) => dev::run(&arguments),
        Command::Node(arguments) => node::run(&arguments),
        Command::Status(arguments) => status::run(&arguments),
        Command::Cluster(command) => cluster::run(&command),
        Command::Verify(arguments) => verify::run(&arguments),
        Command::Append(arguments) => append::run(&arguments),
        Command::Read(arguments) => read::run(&arguments),
        Command::CheckTail(arguments) => check_tail::run(&arguments),
        Command::Stream(command) => stream::run(&command),
        Command::Trim(arguments) => trim::run(&arguments),
        Command::Cursor(command) => cursor::run(&command),
        Command::Table(command) => table::run(&command),
        Command::Index(command) => index::run(&command),
        Command::Flow(command) => flow::run(&command),
        Command::Bench(command) => bench::run(&command),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
