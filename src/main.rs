//! The `tailrace` command: the server, and its client tools.

mod commands;
mod connection;
mod failure;
mod log;
mod output;
mod readings;
mod row_file;
mod signals;
mod values;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    append, backup, bench, certs, check_tail, client, cluster, consume, cursor, dev, doctor, flow,
    group, index, init, manual, node, read, status, stream, table, token, top, transact, trim,
    verify,
};
use crate::connection::Connection;

/// A replicated, totally ordered log that acknowledges an append in one round trip
#[derive(Parser)]
#[command(name = "tailrace", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log each decision. Twice, log each request too. Without it, RUST_LOG says what to log
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, for trying things out
    Dev(dev::Arguments),
    /// Print a config for a cluster on these hosts
    Init(init::Arguments),
    /// Make the certificates for a config's nodes
    Certs(certs::Arguments),
    /// Check whether this host suits a node, and say how to improve it
    Doctor(doctor::Arguments),
    /// Run one node of a cluster
    Node(node::Arguments),
    /// Show the view, the nodes and the shards
    Status(status::Arguments),
    /// Show each node's rates and latencies as they change
    Top(top::Arguments),
    /// Show who is sending how much
    #[command(subcommand)]
    Client(client::Command),
    /// Make, list and revoke the clients' tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Copy all streams, tables and flows as of one moment, while the cluster serves
    Backup {
        /// A new or empty directory
        dir: PathBuf,
        #[command(flatten)]
        connection: Connection,
    },
    /// Put a backup into a cluster that has not been used
    Restore {
        /// As `backup` has filled it
        dir: PathBuf,
        #[command(flatten)]
        connection: Connection,
    },
    /// Make a backup from the directories of stopped nodes, when too few are left to run the cluster
    ///
    /// It changes none of them, and says what may be missing.
    Salvage {
        /// The data directory of each node that is left
        #[arg(value_name = "DIR", required = true)]
        dirs: Vec<PathBuf>,
        /// A new or empty directory
        backup: PathBuf,
    },
    /// Change a running cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Check every replica's files, repair them, and compare the replicas' checksums
    Verify(verify::Arguments),
    /// Append a file to a stream, one record a line
    Append(append::Arguments),
    /// Print a stream's records, or the whole log's
    Read(read::Arguments),
    /// Run a command for each record of a stream, as one of a group of workers
    Consume(consume::Arguments),
    /// List and delete the groups of workers
    #[command(subcommand)]
    Group(group::Command),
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
    /// Change rows and append records, all or nothing
    Transact(transact::Arguments),
    /// Start, watch, drain and stop dataflows
    #[command(subcommand)]
    Flow(flow::Command),
    /// Measure a running cluster
    #[command(subcommand)]
    Bench(bench::Command),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(hide = true)]
    Manual { dir: PathBuf },
}

fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let Arguments { command, verbose } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = log::choose(verbose).and_then(|()| match command {
        Command::Dev(arguments) => dev::run(&arguments),
        Command::Init(arguments) => init::run(&arguments),
        Command::Certs(arguments) => certs::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Client(command) => client::run(&command),
        Command::Token(command) => token::run(&command),
        Command::Backup { dir, connection } => backup::take(&dir, &connection),
        Command::Restore { dir, connection } => backup::restore(&dir, &connection),
        Command::Salvage { dirs, backup } => backup::salvage(&dirs, &backup),
        Command::Completions { shell } => manual::completions(Arguments::command(), shell),
        Command::Manual { dir } => manual::pages(Arguments::command(), &dir),
        Command::Node(arguments) => node::run(&arguments),
        Command::Status(arguments) => status::run(&arguments),
        Command::Cluster(command) => cluster::run(&command),
        Command::Verify(arguments) => verify::run(&arguments),
        Command::Append(arguments) => append::run(&arguments),
        Command::Read(arguments) => read::run(&arguments),
        Command::Consume(arguments) => consume::run(&arguments),
        Command::Group(command) => group::run(&command),
        Command::CheckTail(arguments) => check_tail::run(&arguments),
        Command::Stream(command) => stream::run(&command),
        Command::Trim(arguments) => trim::run(&arguments),
        Command::Cursor(command) => cursor::run(&command),
        Command::Table(command) => table::run(&command),
        Command::Index(command) => index::run(&command),
        Command::Transact(arguments) => transact::run(&arguments),
        Command::Flow(command) => flow::run(&command),
        Command::Bench(command) => bench::run(&command),
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            error.downcast_ref::<clap::Error>().inspect(|usage| usage.exit());
            failure::tell(&error, is_json(&matches));
            ExitCode::FAILURE
        }
    }
}

fn is_json(matches: &ArgMatches) -> bool {
    match matches.subcommand() {
        Some((_, inner)) => is_json(inner),
        None => matches!(matches.try_get_one("json"), Ok(Some(true))),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
