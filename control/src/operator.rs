//! An operator's command to a node's control plane: one line of JSON each way.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_nic::dial;
use tailrace_nic::tls::Stream;
use tailrace_wire::{AdminResponse, ExternalStore, NodeCommand, Refusal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::ExternalStores;
use crate::event::Event;
use crate::exchange::Exchange;
use crate::lines::Lines;

/// For each answer of an external store.
const WAIT_MAX: Duration = Duration::from_secs(60);

/// Only the caller's part is timed. The controller has one request at a time, and answers each.
pub(crate) async fn serve(
    stream: Stream,
    exchange: Exchange,
    external_stores: Arc<dyn ExternalStores>,
) -> io::Result<()> {
    let Exchange { events, credentials, patience, greeting, .. } = exchange;
    let prefix = ExternalStore::prefix(greeting.founding_config.cluster);
    let mut lines = Lines::new(stream)?;
    let line: serde_json::Value = timeout(patience, lines.receive()).await??;
    let Ok(command) = NodeCommand::deserialize(&line) else {
        let reason = Refusal::Unknown.to_string();
        return match line.get("AdminRequest") {
            Some(_) => timeout(patience, lines.send(AdminResponse::Refused(reason))).await?,
            None => timeout(patience, lines.send(Err::<(), _>(reason))).await?,
        };
    };
    let answer = match command {
        NodeCommand::AcceptLoss => ask(&events, Event::AcceptLoss).await?,
        NodeCommand::AdminRequest(admin_request) => {
            ask(&events, |reply| Event::AdminRequest(admin_request, reply)).await?
        }
        NodeCommand::Restart => ask(&events, Event::Restart).await?,
        // The node's credentials may reach other programs' streams too.
        NodeCommand::CreateExternalStore(ExternalStore::JetStream { stream, .. }, _)
        | NodeCommand::DeleteExternalStore(ExternalStore::JetStream { stream, .. }, _)
            if !stream.starts_with(&prefix) =>
        {
            serde_json::to_value(Err::<(), _>("that is no stream of this cluster"))?
        }
        NodeCommand::CreateExternalStore(external_store, wait) => serde_json::to_value(
            spawn_blocking(move || external_stores.create(&external_store, wait.min(WAIT_MAX)))
                .await?,
        )?,
        NodeCommand::DeleteExternalStore(external_store, wait) => serde_json::to_value(
            spawn_blocking(move || external_stores.delete(&external_store, wait.min(WAIT_MAX)))
                .await?,
        )?,
        NodeCommand::Inquire(address) => {
            let found = spawn_blocking(move || dial::status(&address, &credentials, patience));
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
