//! An operator's command to the controller: one line of JSON each way.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tailrace_nic::dial;
use tailrace_wire::control::{Reshape, Reshaped};
use tailrace_wire::handshake::{Endpoint, Hello, Service};
use tailrace_wire::{ClusterId, NodeInfo};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::driver::Event;
use crate::links;

const LINE_BYTES_MAX: usize = 4096;

#[derive(Serialize, Deserialize)]
enum Command {
    AcceptLoss,
    Reshape(Reshape),
}

/// Tells the controller to go on without what only nodes that are down may have.
pub fn accept_loss(cluster: ClusterId, controller: &NodeInfo, timeout: Duration) -> io::Result<()> {
    let stream = send(cluster, controller, timeout, &Command::AcceptLoss)?;
    receive::<Result<(), String>>(stream)?.map_err(io::Error::other)
}

/// Asks the controller for a change of layout. After an error, the request has not reached it.
pub fn reshape(
    cluster: ClusterId,
    controller: &NodeInfo,
    timeout: Duration,
    reshape: Reshape,
) -> io::Result<Reshaped> {
    let stream = send(cluster, controller, timeout, &Command::Reshape(reshape))?;
    Ok(receive(stream).unwrap_or(Reshaped::Unknown))
}

fn send(
    cluster: ClusterId,
    controller: &NodeInfo,
    timeout: Duration,
    command: &Command,
) -> io::Result<TcpStream> {
    let line = serde_json::to_string(command)? + "\n";
    if line.len() > LINE_BYTES_MAX {
        let text = format!("the request is longer than the limit of {LINE_BYTES_MAX} bytes");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
    }
    let hello =
        Hello::new(cluster, Endpoint { node: controller.id, service: Service::Control }, None);
    let mut stream = dial::tcp(&controller.address, &hello, timeout)?;
    stream.write_all(line.as_bytes()).map(|()| stream)
}

fn receive<T: DeserializeOwned>(stream: TcpStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(LINE_BYTES_MAX as u64)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Only the caller's part is timed. The controller has one request at a time, and answers each.
pub(crate) async fn serve(
    stream: TcpStream,
    events: mpsc::Sender<Event>,
    patience: Duration,
) -> io::Result<()> {
    let mut lines = links::lines(stream, LINE_BYTES_MAX)?;
    let answer = match timeout(patience, links::receive(&mut lines)).await?? {
        Command::AcceptLoss => ask(&events, Event::AcceptLoss).await?,
        Command::Reshape(reshape) => ask(&events, |reply| Event::Reshape(reshape, reply)).await?,
    };
    timeout(patience, links::send(&mut lines, answer)).await?
}

async fn ask<T: Serialize>(
    events: &mpsc::Sender<Event>,
    event: impl FnOnce(oneshot::Sender<T>) -> Event,
) -> io::Result<serde_json::Value> {
    let (reply, answer) = oneshot::channel();
    let _ = events.send(event(reply)).await;
    Ok(serde_json::to_value(answer.await.map_err(io::Error::other)?)?)
}
