//! An operator's command to a node's control plane: one line of JSON each way.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tailrace_nic::dial;
use tailrace_nic::tls::Stream;
use tailrace_wire::{BlackBox, NodeCommand};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::BlackBoxes;
use crate::driver::Event;
use crate::lines::Lines;
use crate::links::Exchange;

/// For each answer of a black box.
const WAIT_MAX: Duration = Duration::from_secs(60);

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
        NodeCommand::AcceptLoss => ask(&events, Event::AcceptLoss).await?,
        NodeCommand::Petition(its) => ask(&events, |reply| Event::Petition(its, reply)).await?,
        NodeCommand::Restart => ask(&events, Event::Restart).await?,
        // The node's credentials may reach other programs' streams too.
        NodeCommand::CreateBlackBox(BlackBox::JetStream { stream, .. }, _)
        | NodeCommand::DeleteBlackBox(BlackBox::JetStream { stream, .. }, _)
            if !stream.starts_with(&prefix) =>
        {
            serde_json::to_value(Err::<(), _>("that is no stream of this cluster"))?
        }
        NodeCommand::CreateBlackBox(its, wait) => serde_json::to_value(
            spawn_blocking(move || black_boxes.create(&its, wait.min(WAIT_MAX))).await?,
        )?,
        NodeCommand::DeleteBlackBox(its, wait) => serde_json::to_value(
            spawn_blocking(move || black_boxes.delete(&its, wait.min(WAIT_MAX))).await?,
        )?,
        NodeCommand::Inquire(address) => {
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
