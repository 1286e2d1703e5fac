//! Commands to one node's control plane.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tailrace_nic::dial;
use tailrace_nic::tls::{Credentials, Stream};
use tailrace_wire::handshake::Hello;
use tailrace_wire::{
    AdminRequest, AdminResponse, ClusterId, Endpoint, ExternalStore, LINE_BYTES_MAX, NodeCommand,
    NodeInfo, NodeStatus, Service,
};

/// The way to one node's control plane.
pub(super) struct Operator<'a> {
    pub cluster: ClusterId,
    pub node: &'a NodeInfo,
    pub credentials: &'a Credentials,
    pub timeout: Duration,
}

impl Operator<'_> {
    /// Tells the controller to go on without what only nodes that are down may have.
    pub fn accept_loss(&self) -> io::Result<()> {
        receive::<Result<(), String>>(self.send(&NodeCommand::AcceptLoss)?)?
            .map_err(io::Error::other)
    }

    /// Asks for nothing. Only a caller with admin rights gets this far.
    pub fn check_rights(&self) -> io::Result<()> {
        self.connect().map(drop)
    }

    /// After an error, the admin request has not reached the controller.
    pub fn admin_request(&self, admin_request: AdminRequest) -> io::Result<AdminResponse> {
        Ok(receive(self.send(&NodeCommand::AdminRequest(Box::new(admin_request)))?)
            .unwrap_or(AdminResponse::Unknown))
    }

    /// Has the node stop cleanly, and start its program again. Its answer may be lost in that.
    pub fn restart(&self) -> io::Result<()> {
        let answer = receive::<Result<(), String>>(self.send(&NodeCommand::Restart)?);
        answer.unwrap_or(Ok(())).map_err(io::Error::other)
    }

    /// Has the node ask the one at `address` who it is. That may not know any token yet.
    pub fn inquire(&self, address: &str) -> io::Result<NodeStatus> {
        let answer: Result<NodeStatus, String> =
            receive(self.send(&NodeCommand::Inquire(address.into()))?)?;
        let directory = answer.map_err(io::Error::other)?;
        directory.map.check().map(|()| directory).map_err(io::Error::other)
    }

    /// Returns how many copies are kept.
    pub fn create_external_store(&self, external_store: &ExternalStore) -> io::Result<usize> {
        let command = NodeCommand::CreateExternalStore(external_store.clone(), self.timeout / 3);
        receive::<Result<_, String>>(self.send(&command)?)?.map_err(io::Error::other)
    }

    pub fn delete_external_store(&self, external_store: &ExternalStore) -> io::Result<()> {
        let command = NodeCommand::DeleteExternalStore(external_store.clone(), self.timeout / 3);
        receive::<Result<_, String>>(self.send(&command)?)?.map_err(io::Error::other)
    }

    fn send(&self, command: &NodeCommand) -> io::Result<Stream> {
        let line = serde_json::to_string(command)? + "\n";
        if line.len() > LINE_BYTES_MAX {
            let text = format!("the request is longer than the limit of {LINE_BYTES_MAX} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
        }
        let mut stream = self.connect()?;
        stream.write_all(line.as_bytes()).map(|()| stream)
    }

    fn connect(&self) -> io::Result<Stream> {
        let hello = Hello::new(
            self.cluster,
            Endpoint { node: self.node.id, service: Service::Control },
            None,
        );
        dial::tcp(&self.node.address, &hello, self.credentials, self.timeout)
    }
}

fn receive<T: DeserializeOwned>(stream: Stream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(LINE_BYTES_MAX as u64)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
