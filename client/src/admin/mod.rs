//! Administering a cluster: its nodes, shards and tokens, and backups.
//!
//! ```no_run
//! # fn main() -> Result<(), crate::Error> {
//! let mut admin = crate::Client::builder("127.0.0.1:7460").admin()?;
//! admin.drain(2)?;
//! admin.backup("monday".as_ref())?;
//! admin.undrain(2)?;
//! # Ok(()) }
//! ```

pub mod backup;
mod nodes;
mod operator;
mod petitioner;
mod progress;
mod shards;
mod survey;
mod time;
mod tokens;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use tailrace_nic::tls::Credentials;
pub use tailrace_wire::access::Rights;
use tailrace_wire::{NodeId, ShardId};

pub use self::backup::BackupInfo;
use self::petitioner::Petitioner;
pub use self::petitioner::SERVICES;
pub use self::progress::Progress;
pub use self::shards::ShardInfo;
pub use self::survey::{NODE_TIMEOUT, Survey, ask_all};
pub use self::tokens::TokenInfo;
use crate::{Builder, Error};

/// A call starts from a new survey, unless the last has only just been taken.
const SURVEY_AGE_MAX: Duration = Duration::from_millis(1);

/// The way to a cluster's controller. It works while the log does not, and needs a token with admin rights.
///
/// Each call blocks until its change has taken effect, and fails if nothing moves for the builder's timeout.
pub struct Admin {
    petitioner: Petitioner,
}

impl fmt::Debug for Admin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Admin(cluster {})", self.survey().map.cluster)
    }
}

impl Builder {
    /// Asks every node how it is doing, and returns the way to administer them.
    pub fn admin(self) -> Result<Admin, Error> {
        Petitioner::new(self).map(|petitioner| Admin { petitioner })
    }
}

impl Admin {
    /// Has long calls tell how far they have got.
    #[must_use]
    pub fn on_progress(mut self, tell: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.petitioner.on_progress = Box::new(tell);
        self
    }

    /// What the nodes said when they were last asked.
    pub fn survey(&self) -> &Survey {
        &self.petitioner.survey
    }

    /// Asks them again.
    pub fn survey_again(&mut self) -> &Survey {
        self.petitioner.survey_again()
    }

    /// For a tool that speaks to nodes itself. The type may change in any release.
    pub fn credentials(&self) -> &Credentials {
        &self.petitioner.credentials
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Petitioner) -> anyhow::Result<T>,
    ) -> Result<T, Error> {
        if self.petitioner.surveyed_at.elapsed() > SURVEY_AGE_MAX {
            self.petitioner.survey_again();
        }
        call(&mut self.petitioner).map_err(Error::from_chain)
    }

    /// Makes the new node at `HOST:PORT` a member, and gives it its share of the roles. Returns its id.
    pub fn add_node(&mut self, address: &str) -> Result<u32, Error> {
        self.call(|petitioner| nodes::add(petitioner, address)).map(|node| node.0)
    }

    /// Moves every role off a node, so that it can be stopped unnoticed.
    pub fn drain(&mut self, node: u32) -> Result<(), Error> {
        self.call(|petitioner| nodes::drain(petitioner, NodeId(node)))
    }

    /// Gives a node its share of the roles again.
    pub fn undrain(&mut self, node: u32) -> Result<(), Error> {
        self.call(|petitioner| nodes::undrain(petitioner, NodeId(node)))
    }

    /// Drains a node, whether it is up or down, and then has the cluster forget it.
    pub fn remove_node(&mut self, node: u32) -> Result<(), Error> {
        self.call(|petitioner| nodes::remove(petitioner, NodeId(node)))
    }

    /// Drains, restarts and undrains each node in turn. Each takes up its new program and config.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.call(nodes::restart)
    }

    /// Goes on without records that only lost nodes had. Returns the positions that are lost, if any are.
    pub fn accept_loss(&mut self) -> Result<Option<Range<u64>>, Error> {
        self.call(nodes::accept_loss)
    }

    /// Adds a shard on these nodes, or with none on the least loaded. With NATS servers, JetStream keeps its records.
    pub fn add_shard(&mut self, nodes: &[u32], jetstream: &[String]) -> Result<ShardInfo, Error> {
        self.call(|petitioner| shards::add(petitioner, nodes, jetstream))
    }

    /// Has a shard take no more records. It goes on serving those that it has.
    pub fn retire_shard(&mut self, shard: u16) -> Result<ShardInfo, Error> {
        self.call(|petitioner| shards::retire(petitioner, ShardId(shard)))
    }

    /// Makes the log go by the nodes' clocks again. Flows are stopped meanwhile, and stay so if the caller ends first.
    pub fn reset_time(&mut self) -> Result<(), Error> {
        self.call(time::reset)
    }

    /// Returns the token's secret, which cannot be had again.
    pub fn create_token(&mut self, name: &str, rights: Rights) -> Result<String, Error> {
        self.call(|petitioner| tokens::create(petitioner, name, rights))
    }

    /// Oldest first.
    pub fn tokens(&mut self) -> Result<Vec<TokenInfo>, Error> {
        self.call(tokens::list)
    }

    /// Returns once no node serves the token any more.
    pub fn revoke_token(&mut self, name: &str) -> Result<(), Error> {
        self.call(|petitioner| tokens::revoke(petitioner, name))
    }

    /// Copies all streams, tables and flows as of one moment into a new or empty directory, while the cluster serves.
    pub fn backup(&mut self, dir: &Path) -> Result<BackupInfo, Error> {
        self.call(|petitioner| backup::take::take(petitioner, dir))
    }

    /// Puts a backup into a cluster that has not been used. After a failure, call it again.
    pub fn restore(&mut self, dir: &Path) -> Result<BackupInfo, Error> {
        self.call(|petitioner| backup::restore::restore(petitioner, dir))
    }
}
