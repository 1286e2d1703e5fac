//! Administering a cluster: its nodes, shards and tokens, and backups.
//!
//! ```no_run
//! # fn main() -> Result<(), tailrace_client::Error> {
//! let mut admin = tailrace_client::Client::builder("127.0.0.1:7460").admin()?;
//! admin.drain(2)?;
//! admin.backup("monday".as_ref())?;
//! admin.undrain(2)?;
//! # Ok(()) }
//! ```

pub mod backup;
mod nodes;
mod operator;
mod progress;
mod requester;
mod shards;
mod survey;
mod time;
mod tokens;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tailrace_nic::dial;
use tailrace_nic::tls::Credentials;
pub use tailrace_wire::access::Rights;
use tailrace_wire::handshake::Hello;
use tailrace_wire::{Boot, Endpoint, NodeId, Service, ShardId};

pub use self::backup::BackupInfo;
pub use self::progress::Progress;
use self::requester::Requester;
pub use self::requester::SERVICES;
pub use self::shards::ShardInfo;
pub use self::survey::{NODE_TIMEOUT, Survey, ask_all};
pub use self::tokens::{TokenInfo, TokenLimits};
use crate::{Builder, Error, ErrorKind};

/// A call starts from a new survey, unless the last has only just been taken.
const SURVEY_AGE_MAX: Duration = Duration::from_millis(1);

/// The way to a cluster's controller. It works while the log does not, and needs a token with admin rights.
///
/// Each call blocks until its change has taken effect, and fails if nothing moves for the builder's timeout.
pub struct Admin {
    requester: Requester,
}

impl fmt::Debug for Admin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Admin(cluster {})", self.survey().map.cluster)
    }
}

impl Builder {
    /// Asks every node how it is doing, and returns the way to administer them.
    pub fn admin(self) -> Result<Admin, Error> {
        Requester::new(self).map(|requester| Admin { requester })
    }
}

impl Admin {
    /// Has long calls tell how far they have got.
    #[must_use]
    pub fn on_progress(mut self, tell: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.requester.on_progress = Box::new(tell);
        self
    }

    /// What the nodes said when they were last asked.
    pub fn survey(&self) -> &Survey {
        &self.requester.survey
    }

    /// Asks them again.
    pub fn survey_again(&mut self) -> &Survey {
        self.requester.survey_again()
    }

    /// For a tool that speaks to nodes itself. The type may change in any release.
    pub fn credentials(&self) -> &Credentials {
        &self.requester.credentials
    }

    /// The counters of each node that has answered the last survey. Their type is the node's, and may change in any release.
    pub fn measure<T: DeserializeOwned + Send>(&self) -> Vec<(NodeId, Boot, T)> {
        let survey = self.survey();
        let credentials = self.credentials();
        ask_all(survey.map.members(), |node| {
            let boot = survey.answer(node.id)?.boot;
            let hello = Hello::new(
                survey.map.cluster,
                Endpoint { node: node.id, service: Service::Metrics },
                None,
            );
            let text = dial::ask(&node.address, &hello, credentials, NODE_TIMEOUT).ok()?;
            Some((node.id, boot, serde_json::from_str(&text).ok()?))
        })
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Requester) -> anyhow::Result<T>,
    ) -> Result<T, Error> {
        self.check_whole_cluster().and_then(|()| self.look(call))
    }

    /// Fails for a token with prefixes, which every node would refuse.
    pub fn check_whole_cluster(&self) -> Result<(), Error> {
        match self.survey().map.state.shown_scope {
            Some(_) => Err(Error::new(
                ErrorKind::Forbidden,
                "that is about the whole cluster, so it needs a token without prefixes",
            )),
            None => Ok(()),
        }
    }

    fn look<T>(
        &mut self,
        call: impl FnOnce(&mut Requester) -> anyhow::Result<T>,
    ) -> Result<T, Error> {
        if self.requester.surveyed_at.elapsed() > SURVEY_AGE_MAX {
            self.requester.survey_again();
        }
        call(&mut self.requester).map_err(Error::from_chain)
    }

    /// Makes the new node at `HOST:PORT` a member, and gives it its share of the roles. Returns its id.
    pub fn add_node(&mut self, address: &str) -> Result<u32, Error> {
        self.call(|requester| nodes::add(requester, address)).map(|node| node.0)
    }

    /// Moves every role off a node, so that it can be stopped unnoticed.
    pub fn drain(&mut self, node: u32) -> Result<(), Error> {
        self.call(|requester| nodes::drain(requester, NodeId(node)))
    }

    /// Gives a node its share of the roles again.
    pub fn undrain(&mut self, node: u32) -> Result<(), Error> {
        self.call(|requester| nodes::undrain(requester, NodeId(node)))
    }

    /// Drains a node, whether it is up or down, and then has the cluster forget it.
    pub fn remove_node(&mut self, node: u32) -> Result<(), Error> {
        self.call(|requester| nodes::remove(requester, NodeId(node)))
    }

    /// Drains, restarts and undrains each node in turn. Each takes up its new program and config.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.call(nodes::restart)
    }

    /// Raises the cluster's level as far as every node can run, and returns it. No node can go back after that.
    pub fn upgrade(&mut self) -> Result<u16, Error> {
        self.call(nodes::upgrade).map(|level| level.0)
    }

    /// Goes on without records that only lost nodes had. Returns the positions that are lost, if any are.
    pub fn accept_loss(&mut self) -> Result<Option<Range<u64>>, Error> {
        self.call(nodes::accept_loss)
    }

    /// Adds a shard on these nodes, or with none on the least loaded. With NATS servers, JetStream keeps its records.
    pub fn add_shard(&mut self, nodes: &[u32], jetstream: &[String]) -> Result<ShardInfo, Error> {
        self.call(|requester| shards::add(requester, nodes, jetstream))
    }

    /// Has a shard take no more records. It goes on serving those that it has.
    pub fn retire_shard(&mut self, shard: u16) -> Result<ShardInfo, Error> {
        self.call(|requester| shards::retire(requester, ShardId(shard)))
    }

    /// Makes the log go by the nodes' clocks again. Flows are stopped meanwhile, and stay so if the caller ends first.
    pub fn reset_time(&mut self) -> Result<(), Error> {
        self.call(time::reset)
    }

    /// Returns the token's secret, which cannot be had again.
    pub fn create_token(&mut self, name: &str, rights: Rights) -> Result<String, Error> {
        self.create_limited_token(name, rights, &TokenLimits::default())
    }

    /// The same, for a token with prefixes or quotas.
    pub fn create_limited_token(
        &mut self,
        name: &str,
        rights: Rights,
        limits: &TokenLimits,
    ) -> Result<String, Error> {
        self.call(|requester| tokens::create(requester, name, rights, limits))
    }

    /// Oldest first.
    pub fn tokens(&mut self) -> Result<Vec<TokenInfo>, Error> {
        self.look(tokens::list)
    }

    /// Returns once no node serves the token any more.
    pub fn revoke_token(&mut self, name: &str) -> Result<(), Error> {
        self.call(|requester| tokens::revoke(requester, name))
    }

    /// Copies all streams, tables and flows as of one moment into a new or empty directory, while the cluster serves.
    pub fn backup(&mut self, dir: &Path) -> Result<BackupInfo, Error> {
        self.call(|requester| backup::take::take(requester, dir))
    }

    /// Puts a backup into a cluster that has not been used. After a failure, call it again.
    pub fn restore(&mut self, dir: &Path) -> Result<BackupInfo, Error> {
        self.call(|requester| backup::restore::restore(requester, dir))
    }
}
