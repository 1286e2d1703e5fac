//! `tailrace cluster`

mod shards;

use anyhow::Result;
use nix::sys::signal::SigSet;
use tailrace_client::Error;
use tailrace_client::admin::Admin;
use tailrace_node::check_address;

use crate::connection::Connection;
use crate::output::note;
use crate::signals;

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
    /// Raise the cluster's level as far as every node can run
    ///
    /// It turns on what the nodes' release has added. After it, no node can go back to an earlier release.
    Upgrade(Connection),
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
    fn run(&self, change: fn(&mut Admin, u32) -> Result<(), Error>, done: &str) -> Result<()> {
        change(&mut self.connection.admin()?, self.id)?;
        note(format_args!("node {} {done}", self.id));
        Ok(())
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::AddNode { address, connection } => {
            let node = connection.admin()?.add_node(address)?;
            note(format_args!("node {node} is a member, and has its share of the roles"));
        }
        Command::Drain(node) => node.run(Admin::drain, "has no role, and can be stopped")?,
        Command::Undrain(node) => node.run(Admin::undrain, "has its share of the roles")?,
        Command::RemoveNode(node) => node.run(
            Admin::remove_node,
            "is removed, and ends by itself. Delete its directory, and take it out of the configs",
        )?,
        Command::Restart(connection) => connection.admin()?.restart()?,
        Command::Upgrade(connection) => {
            let mut admin = connection.admin()?;
            let (before, level) = (admin.survey().map.state.level.0, admin.upgrade()?);
            note(format_args!(
                "the cluster is at level {level}{}",
                if level == before { " already, and its nodes can run no higher one" } else { "" }
            ));
        }
        Command::AddShard(arguments) => shards::add(arguments)?,
        Command::RetireShard { id, connection } => {
            let end = connection.admin()?.retire_shard(*id)?.positions.end;
            note(format_args!("shard {id} is retired at position {end}"));
        }
        Command::ResetTime(connection) => {
            // An interruption would leave the flows stopped.
            SigSet::from_iter(signals::STOP).thread_block()?;
            connection.admin()?.reset_time()?;
        }
        Command::AcceptLoss(connection) => accept_loss(connection.admin()?)?,
    }
    Ok(())
}

fn accept_loss(mut admin: Admin) -> Result<()> {
    let (lost, view) = (admin.accept_loss()?, admin.survey().map.state.view.number);
    note(match lost {
        Some(lost) => format!(
            "view {view} has begun. Any records at positions {} to {} are lost",
            lost.start,
            lost.end - 1
        ),
        None => format!("view {view} has begun, and nothing was lost"),
    });
    Ok(())
}
