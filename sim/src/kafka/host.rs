//! Runs a node's broker. Like a flow's worker, that is a client which lives and pauses with its node's process.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_dataplane_machines::Setup;
use tailrace_kafka::{Broker, ConnectionId, Context, Output, Settings, Tuning};
use tailrace_kafka_store::Listener;
use tailrace_wire::Monotonic;

use super::wires::{Wire, Wires};
use crate::party::party_of;
use crate::random::Random;

pub(crate) struct BrokerHost {
    tuning: Tuning,
    broker: Option<Broker>,
    open: BTreeMap<ConnectionId, Rc<RefCell<Wire>>>,
}

impl BrokerHost {
    pub fn new(tuning: Tuning) -> Self {
        Self { tuning, broker: None, open: BTreeMap::new() }
    }

    pub fn forget(&mut self) {
        self.broker = None;
        std::mem::take(&mut self.open).values().for_each(|wire| wire.borrow_mut().is_closed = true);
    }

    pub fn poll(
        &mut self,
        setup: &Setup,
        wires: &mut Wires,
        random: &mut Random,
        context: &mut Context,
    ) {
        let (node, now) = (setup.node, context.now);
        let broker = self.broker.get_or_insert_with(|| {
            let listener = Listener { boot: setup.boot, host: "host".into(), port: 1 };
            Broker::new(Settings {
                cluster: setup.map.cluster,
                node,
                listener,
                digest: None,
                tuning: self.tuning,
            })
        });
        for wire in wires.dialled.remove(&party_of(node)).unwrap_or_default() {
            self.open.insert(broker.handle_open("client".into(), now), wire);
        }
        for (&id, wire) in &self.open {
            let mut wire = wire.borrow_mut();
            while let Some((_, mut bytes)) =
                wire.to_broker.pop_front_if(|(time, _)| context.has_reached(Monotonic(*time)))
            {
                broker.handle_bytes(id, &bytes.split_to(random.below(bytes.len())));
                broker.handle_bytes(id, &bytes);
            }
            if wire.is_given_up && wire.to_broker.is_empty() {
                broker.handle_end(id);
            }
        }
        broker.poll(context);
        while let Some(output) = broker.poll_output() {
            let (Output::Send(id, _) | Output::Close(id)) = output;
            wires.wakes.push((self.open[&id].borrow().client, now.0));
            match output {
                Output::Send(_, frame) => {
                    broker.handle_sent(id, frame.len(), now);
                    self.open[&id].borrow_mut().to_client.push_back(frame);
                }
                Output::Close(_) => {
                    self.open.remove(&id).expect("it is open").borrow_mut().is_closed = true
                }
            }
        }
    }
}
