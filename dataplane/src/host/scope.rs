//! The part of a scope that needs only the cluster's state: its tables, and the kinds of request that it may make at all.
//! The sequencers and the shards see to its streams.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use tailrace_tables_session::message::*;
use tailrace_tables_session::note::Origin;
use tailrace_tables_session::{Tables, refusal};
use tailrace_wire::message::{Refused, Verify};
use tailrace_wire::{
    ClusterState, Epoch, Frame, LinkId, Malformed, Message, Outbox, Refusal, Service, TokenNumber,
    ViewNumber, take,
};

/// For one state. Each numbered token that has been met has its partitions, or `None` if it has no scope.
#[derive(Default)]
pub(super) struct Scopes(BTreeMap<TokenNumber, Option<BTreeSet<Epoch>>>);

impl Scopes {
    /// For a frame with a token. Returns false if it has answered that itself, or has closed the link.
    #[inline]
    pub fn admit(
        &mut self,
        (link, frame): (LinkId, Frame),
        service: Option<Service>,
        state: &ClusterState,
        outbox: &mut dyn Outbox,
    ) -> Result<bool, Malformed> {
        if let Entry::Vacant(entry) = self.0.entry(frame.token) {
            // Its sender knows of a token that is new here, or has yet to hear that it is revoked.
            let Some(token) = state.numbered_token(frame.token) else {
                outbox.close(link);
                return Ok(false);
            };
            let partitions = token.scope.as_ref().map(|scope| {
                let tables =
                    Tables::of(state).all.iter().filter(|table| scope.covers(&table.spec.name));
                tables.flat_map(|table| table.partitions()).map(|(_, epoch)| epoch).collect()
            });
            entry.insert(partitions);
        }
        let (Some(partitions), mut body) = (&self.0[&frame.token], frame.body()) else {
            return Ok(true);
        };
        match (service, frame.kind) {
            (_, Verify::KIND) => {
                outbox.send(
                    link,
                    frame.view,
                    &Refused { request: take(&mut body)?, code: Refusal::OutOfScope.code() },
                    &[],
                );
                Ok(false)
            }
            (Some(Service::Core(_)), kind) if kind != Introduce::KIND => {
                let to: Address = take(&mut body)?;
                let is_write = matches!(kind, Change::KIND | ChangeAfter::KIND | Prepare::KIND);
                let refusal = match partitions.contains(&to.epoch) {
                    // In a task's name it could make the tablet drop that task's writes.
                    true if is_write && take::<Origin>(&mut body)?.is_persistent() => {
                        Refusal::OutOfScope
                    }
                    true => return Ok(true),
                    false if kind == AwaitLeases::KIND && to.epoch == Epoch(0) => return Ok(true),
                    false if to.version > state.version => Refusal::Busy,
                    false => refusal::MOVED,
                };
                outbox.send(
                    link,
                    ViewNumber(0),
                    &Declined { re: to.tag, code: refusal.code() },
                    &[],
                );
                Ok(false)
            }
            _ => Ok(true),
        }
    }
}
