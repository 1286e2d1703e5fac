//! `tailrace cluster`

mod nodes;
mod shards;
mod time;

use anyhow::{Context, Result};
use tailrace_wire::{Gap, NodeId, ShardId};

use crate::connection::{Connection, check_address};
use crate::output::note;
use crate::petitioner::Petitioner;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a node a member, and give it its share of the roles
    ///
    /// First add it to its config, with an id above all others, and start it with an empty directory.
    AddNode {
        /// The new node's
        #[arg(value_name = "HOST:PORT", value_parser = |text: &str| check_address(text).map(|()| text.to_owned()))]
        address: String,
        #[command(flatten)]
        connection: Connection,
    },
    /// Move every role off a node, so that it can be stopped unnoticed
    ///
    /// It stays drained until `undrain`, and takes a role meanwhile only if no other node can.
    Drain(Node),
    /// Give a node its share of the roles again
    Undrain(Node),
    /// Drain a node, whether it is up or down, and then have the cluster forget it
    RemoveNode(Node),
    /// Drain, restart and undrain each node in turn. It takes up its new program and config
    Restart(Connection),
    /// Add a shard while the log serves, and print its id
    ///
    /// It takes its share of the records from now on. Those that are there stay where they are.
    AddShard(shards::AddShard),
    /// Have a shard take no more records. It goes on serving those that it has
    RetireShard {
        /// As `tailrace status` shows it
        id: u16,
        #[command(flatten)]
        connection: Connection,
    },
    /// Go on without records that only lost nodes had. `tailrace status` says when this is needed
    ///
    /// The log is kept as far as the shards that are up have it. All positions after that become a
    /// gap, even if a lost node comes back after all.
    AcceptLoss(Connection),
    /// Make the log go by the nodes' clocks again, after a leap of all. First see that they are right
    ///
    /// Timestamps that lie ahead count as now from here on, and every flow is restarted with its state and
    /// with its watermarks taken back. Retention by age takes the clocks at their word.
    ResetTime(Connection),
}

#[derive(clap::Args)]
pub struct Node {
    /// As `tailrace status` shows it
    id: u32,
    #[command(flatten)]
    connection: Connection,
}

impl Node {
    fn run(&self, change: fn(&mut Petitioner, NodeId) -> Result<()>, done: &str) -> Result<()> {
        change(&mut Petitioner::new(&self.connection)?, NodeId(self.id))?;
        note(format_args!("node {} {done}", self.id));
        Ok(())
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::AddNode { address, connection } => nodes::add(address, connection),
        Command::Drain(node) => node.run(nodes::drain, "has no role, and can be stopped"),
        Command::Undrain(node) => node.run(nodes::undrain, "has its share of the roles"),
        Command::RemoveNode(node) => node.run(
            nodes::remove,
            "is removed, and ends by itself. Delete its directory, and take it out of the configs",
        ),
        Command::Restart(connection) => nodes::restart(&mut Petitioner::new(connection)?),
        Command::AddShard(arguments) => shards::add(arguments),
        Command::RetireShard { id, connection } => shards::retire(ShardId(*id), connection),
        Command::ResetTime(connection) => time::reset(connection),
        Command::AcceptLoss(connection) => accept_loss(&mut Petitioner::new(connection)?),
    }
}

fn accept_loss(petitioner: &mut Petitioner) -> Result<()> {
    let lost = petitioner.state().view.number;
    petitioner
        .controller()
        .and_then(|its| Ok(its.accept_loss()?))
        .context("nothing was changed")?;
    let state = petitioner.await_view(|state| state.view.number > lost)?;
    match state.gaps.last().filter(|gap| gap.view == lost) {
        Some(Gap { from, until, .. }) => note(format_args!(
            "view {} has begun. Any records at positions {from} to {} are lost",
            state.view.number,
            until.0 - 1
        )),
        None => note(format_args!("view {} has begun, and nothing was lost", state.view.number)),
    }
    Ok(())
}
