//! An operator's command to a node's control plane: one line of JSON each way.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tailrace_nic::dial;
use tailrace_nic::tls::{Credentials, Stream};
use tailrace_wire::handshake::{Directory, Endpoint, Hello, Service};
use tailrace_wire::{BlackBox, ClusterId, NodeInfo, Petition, Ruling};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::BlackBoxes;
use crate::driver::Event;
use crate::lines::{LINE_BYTES_MAX, Lines};
use crate::links::Exchange;

/// For each answer of a black box.
const WAIT_MAX: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
enum Command {
    AcceptLoss,
    Petition(Box<Petition>),
    Restart,
    Inquire(String),
    CreateBlackBox(BlackBox, Duration),
    DeleteBlackBox(BlackBox, Duration),
}

/// The way to one node's control plane.
pub struct Operator<'a> {
    pub cluster: ClusterId,
    pub node: &'a NodeInfo,
    pub credentials: &'a Credentials,
    pub timeout: Duration,
}

impl Operator<'_> {
    /// Tells the controller to go on without what only nodes that are down may have.
    pub fn accept_loss(&self) -> io::Result<()> {
        receive::<Result<(), String>>(self.send(&Command::AcceptLoss)?)?.map_err(io::Error::other)
    }

    /// Asks for nothing. Only a caller with admin rights gets this far.
    pub fn check_rights(&self) -> io::Result<()> {
        self.connect().map(drop)
    }

    /// After an error, the petition has not reached the controller.
    pub fn petition(&self, petition: Petition) -> io::Result<Ruling> {
        Ok(receive(self.send(&Command::Petition(Box::new(petition)))?).unwrap_or(Ruling::Unknown))
    }

    /// Has the node stop cleanly, and start its program again. Its answer may be lost in that.
    pub fn restart(&self) -> io::Result<()> {
        let answer = receive::<Result<(), String>>(self.send(&Command::Restart)?);
        answer.unwrap_or(Ok(())).map_err(io::Error::other)
    }

    /// Has the node ask the one at `address` who it is. That may not know any token yet.
    pub fn inquire(&self, address: &str) -> io::Result<Directory> {
        let answer: Result<Directory, String> =
            receive(self.send(&Command::Inquire(address.into()))?)?;
        let directory = answer.map_err(io::Error::other)?;
        directory.map.check().map(|()| directory).map_err(io::Error::other)
    }

    /// Returns how many copies are kept.
    pub fn create_black_box(&self, black_box: &BlackBox) -> io::Result<usize> {
        let command = Command::CreateBlackBox(black_box.clone(), self.timeout / 3);
        receive::<Result<_, String>>(self.send(&command)?)?.map_err(io::Error::other)
    }

    pub fn delete_black_box(&self, black_box: &BlackBox) -> io::Result<()> {
        let command = Command::DeleteBlackBox(black_box.clone(), self.timeout / 3);
        receive::<Result<_, String>>(self.send(&command)?)?.map_err(io::Error::other)
    }

    fn send(&self, command: &Command) -> io::Result<Stream> {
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

/// Only the caller's part is timed. The controller has one request at a time, and answers each.
pub(crate) async fn serve(
    stream: Stream,
    exchange: Exchange,
    black_boxes: Arc<dyn BlackBoxes>,
) -> io::Result<()> {
    let Exchange { events, credentials, patience, greeting, .. } = exchange;
    let prefix = BlackBox::prefix(greeting.charter.cluster);
    let mut lines = Lines::new(stream)?;
    let answer = match timeout(patience, lines.receive()).await?? {
        Command::AcceptLoss => ask(&events, Event::AcceptLoss).await?,
        Command::Petition(its) => ask(&events, |reply| Event::Petition(its, reply)).await?,
        Command::Restart => ask(&events, Event::Restart).await?,
        // The node's credentials may reach other programs' streams too.
        Command::CreateBlackBox(BlackBox::JetStream { stream, .. }, _)
        | Command::DeleteBlackBox(BlackBox::JetStream { stream, .. }, _)
            if !stream.starts_with(&prefix) =>
        {
            serde_json::to_value(Err::<(), _>("that is no stream of this cluster"))?
        }
        Command::CreateBlackBox(its, wait) => serde_json::to_value(
            spawn_blocking(move || black_boxes.create(&its, wait.min(WAIT_MAX))).await?,
        )?,
        Command::DeleteBlackBox(its, wait) => serde_json::to_value(
            spawn_blocking(move || black_boxes.delete(&its, wait.min(WAIT_MAX))).await?,
        )?,
        Command::Inquire(address) => {
            let found = spawn_blocking(move || dial::directory(&address, &credentials, patience));
            serde_json::to_value(found.await?.map_err(|error| error.to_string()))?
        }
    };
    timeout(patience, lines.send(answer)).await?
}

async fn ask<T: Serialize>(
    events: &mpsc::Sender<Event>,
    event: impl FnOnce(oneshot::Sender<T>) -> Event,
) -> io::Result<serde_json::Value> {
    let (reply, answer) = oneshot::channel();
    let _ = events.send(event(reply)).await;
    Ok(serde_json::to_value(answer.await.map_err(io::Error::other)?)?)
}
