//! An operator's command to the controller: one line of JSON each way.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_nic::dial;
use tailrace_wire::handshake::{Endpoint, Hello, Service};
use tailrace_wire::{ClusterId, NodeInfo};
use tokio::sync::{mpsc, oneshot};

use crate::driver::Event;
use crate::links;

const LINE_BYTES_MAX: usize = 4096;

#[derive(Serialize, Deserialize)]
enum Command {
    AcceptLoss,
}

/// Tells the controller to go on without what only nodes that are down may have.
pub fn accept_loss(cluster: ClusterId, controller: &NodeInfo, timeout: Duration) -> io::Result<()> {
    let hello =
        Hello::new(cluster, Endpoint { node: controller.id, service: Service::Control }, None);
    let mut stream = dial::tcp(&controller.address, &hello, timeout)?;
    writeln!(stream, "{}", serde_json::to_string(&Command::AcceptLoss)?)?;
    let mut line = String::new();
    BufReader::new(stream.take(LINE_BYTES_MAX as u64)).read_line(&mut line)?;
    serde_json::from_str::<Result<(), String>>(&line)?.map_err(io::Error::other)
}

pub(crate) async fn serve(stream: TcpStream, events: mpsc::Sender<Event>) -> io::Result<()> {
    let mut lines = links::lines(stream, LINE_BYTES_MAX)?;
    let Command::AcceptLoss = links::receive(&mut lines).await?;
    let (reply, result) = oneshot::channel();
    let _ = events.send(Event::AcceptLoss(reply)).await;
    links::send(&mut lines, result.await.map_err(io::Error::other)?).await
}
