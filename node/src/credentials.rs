//! The files that `tailrace certs` makes, and a node reads.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_client::{Builder, Client};
use tailrace_nic::tls::Credentials;
use tailrace_wire::NodeId;

use crate::config::Config;

pub struct Files(pub PathBuf);

impl Files {
    /// Those of a config that was loaded from `path`, if it has any.
    pub fn of(config: &Config, path: &Path) -> Option<Self> {
        config.credentials.as_ref().map(|dir| Self(path.with_file_name("").join(dir)))
    }

    pub fn authority(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    /// No node needs it.
    pub fn authority_key(&self) -> PathBuf {
        self.0.join("ca.key")
    }

    /// Its certificate and its key.
    pub fn node(&self, node: NodeId) -> PathBuf {
        self.0.join(format!("node-{node}.pem"))
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_key(path: &Path) -> Result<Vec<u8>> {
    let (mut pem, shown) = (Vec::new(), path.display());
    let read =
        File::open(path).and_then(|mut file| file.read_to_end(&mut pem).and(file.metadata()));
    let mode = read.with_context(|| format!("cannot read {shown}"))?.permissions().mode();
    ensure!(
        mode & 0o007 == 0,
        "{shown} holds a private key, and is open to every user. Run `chmod 600` on it"
    );
    Ok(pem)
}

/// Checks that the authority vouches for the key's certificate.
pub fn with_key(authority: &Path, key: &Path) -> Result<Credentials> {
    let (authority_pem, pem) = (read(authority)?, read_key(key)?);
    let checked = Credentials::new(&authority_pem, Some(&pem))
        .and_then(|credentials| credentials.check(Duration::ZERO).map(|()| credentials));
    checked.with_context(|| format!("cannot use {} with {}", key.display(), authority.display()))
}

/// Without `credentials` in the config, there are none.
pub fn of_node(config: &Config, path: &Path, node: NodeId) -> Result<Credentials> {
    let Some(files) = Files::of(config, path) else { return Ok(Credentials::default()) };
    let credentials = with_key(&files.authority(), &files.node(node)).with_context(|| {
        format!("node {node} needs ca.pem and node-{node}.pem from `tailrace certs`")
    })?;
    let (named, cluster) = credentials.node().expect("it has a key");
    ensure!(
        (named, cluster) == (node, config.cluster_id),
        "{} is for node {named} of cluster {cluster}. Run `tailrace certs` with this config",
        files.node(node).display()
    );
    Ok(credentials)
}

/// Has a client prove itself with a node's key.
pub fn prove(builder: Builder, authority: &Path, key: &Path) -> Result<Builder> {
    with_key(authority, key)?;
    Ok(builder.node_key(&read(authority)?, &read_key(key)?))
}

/// The way for a node to be a client of its own cluster.
pub fn client_of_node(config: &Config, path: &Path, node: NodeId) -> Result<Builder> {
    let builder = Client::builder(&config.node(node)?.address);
    match Files::of(config, path) {
        Some(files) => prove(builder, &files.authority(), &files.node(node)),
        None => Ok(builder),
    }
}

/// The way for a node to be the client of whoever shows it a token. `None` without `credentials`.
pub(crate) fn client_for_tokens(
    config: &Config,
    path: &Path,
    node: NodeId,
) -> Result<Option<Builder>> {
    let builder = Client::builder(&config.node(node)?.address);
    Files::of(config, path).map(|files| Ok(builder.ca(&read(&files.authority())?))).transpose()
}
