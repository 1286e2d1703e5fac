//! What a producer and a consumer have in common: requests to brokers, and finding out who leads.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    BrokerId, MetadataRequest, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tailrace_flow::Log;
use tailrace_history::kafka::{History, Partition, Value};
use tailrace_wire::NodeId;

use super::wires::{Wire, Wires};
use crate::party::{Party, party_of};
use crate::random::Random;
use crate::time::{MS, US};

pub(crate) const TOPIC: TopicName = TopicName(StrBytes::from_static_str("orders"));
pub(crate) const PARTITIONS: Partition = 3;

/// What a trial shares with its clients.
#[derive(Default)]
pub(crate) struct Run {
    pub history: RefCell<History>,
    /// The faults have stopped, and the clients make none of their own.
    pub is_calm: Cell<bool>,
    /// Producers begin nothing once so many records are acknowledged.
    pub acks_max: Cell<usize>,
    /// An error that no fault but a gap explains.
    pub complaint: Cell<Option<ResponseError>>,
}

pub(crate) fn value_of(mut bytes: &[u8]) -> Value {
    Value { producer: bytes.get_u64(), number: bytes.get_u64() }
}

pub(crate) struct Client<'a> {
    pub log: &'a Log,
    pub run: Rc<Run>,
    pub random: Random,
    party: Party,
    wires: Rc<RefCell<Wires>>,
    links: BTreeMap<Party, Rc<RefCell<Wire>>>,
    leaders: BTreeMap<Partition, Party>,
}

impl<'a> Client<'a> {
    pub fn new(
        log: &'a Log,
        (party, seed): (Party, u64),
        run: Rc<Run>,
        wires: Rc<RefCell<Wires>>,
    ) -> Self {
        Self {
            log,
            run,
            random: Random::new(seed),
            party,
            wires,
            links: BTreeMap::new(),
            leaders: BTreeMap::new(),
        }
    }

    pub async fn now(&self) -> u64 {
        self.log.with(|context| context.now.0).await
    }

    pub async fn rest(&mut self, most: u64) {
        self.log.pause(self.random.spread(most / 20..most)).await;
    }

    pub fn any_node(&mut self) -> Party {
        self.random.below(self.wires.borrow().brokers.len())
    }

    pub fn node_of(broker: BrokerId) -> Option<Party> {
        u32::try_from(broker.0).ok().map(|id| party_of(NodeId(id)))
    }

    /// True one time in `count`, while there are faults.
    pub fn is_unlucky(&mut self, count: usize) -> bool {
        !self.run.is_calm.get() && self.random.one_in(count)
    }

    pub async fn send<R: Request>(&mut self, node: Party, version: i16, request: &R) {
        let mut frame = vec![0; 4];
        let header =
            RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        header.encode(&mut frame, R::header_version(version)).expect("it fits its version");
        request.encode(&mut frame, version).expect("it fits its version");
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());

        let delay_max = if self.is_unlucky(60) { 3000 * MS } else { 300 * US };
        let arrival = self.now().await + self.random.spread(delay_max / 30..delay_max);
        let mut wires = self.wires.borrow_mut();
        let wire = self.links.entry(node).or_insert_with(|| {
            let wire = Rc::new(RefCell::new(Wire { client: self.party, ..Wire::default() }));
            wires.dialled.entry(node).or_default().push_mut(wire).clone()
        });
        wire.borrow_mut().to_broker.push_back((arrival, frame.into()));
        let broker = wires.brokers[node];
        wires.wakes.push((broker, arrival));
    }

    /// Gives the connection up if no answer comes within `wait` and a little more.
    pub async fn receive<R: Request>(
        &mut self,
        node: Party,
        version: i16,
        wait: u64,
    ) -> Option<R::Response> {
        let wire = self.links.get(&node)?.clone();
        let patience = if self.is_unlucky(40) {
            100 * US
        } else {
            wait + self.random.spread(200 * MS..2000 * MS)
        };
        let deadline = tailrace_wire::Monotonic(self.now().await + patience);
        let frame = self.log.until(move |context| {
            let mut wire = wire.borrow_mut();
            let frame = wire.to_client.pop_front();
            (frame.is_some() || wire.is_closed || context.has_reached(deadline)).then_some(frame)
        });
        let Some(mut frame): Option<Bytes> = frame.await else {
            self.hang_up(node);
            return None;
        };
        assert_eq!(frame.get_u32() as usize, frame.len());
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))
            .expect("it has a header");
        Some(R::Response::decode(&mut frame, version).expect("it answers the request"))
    }

    pub async fn call<R: Request>(
        &mut self,
        node: Party,
        version: i16,
        request: &R,
        wait: u64,
    ) -> Option<R::Response> {
        self.send(node, version, request).await;
        self.receive::<R>(node, version, wait).await
    }

    pub fn hang_up(&mut self, node: Party) {
        self.links.remove(&node).into_iter().for_each(|wire| wire.borrow_mut().is_given_up = true);
    }

    pub async fn leader(&mut self, partition: Partition) -> Party {
        while !self.leaders.contains_key(&partition) {
            self.rest(20 * MS).await;
            let topics = vec![MetadataRequestTopic::default().with_name(Some(TOPIC))];
            let request = MetadataRequest::default()
                .with_topics(Some(topics))
                .with_allow_auto_topic_creation(false);
            let node = self.any_node();
            let topics = self
                .call(node, 9, &request, 0)
                .await
                .into_iter()
                .flat_map(|response| response.topics);
            let partitions = topics.flat_map(|topic| topic.partitions);
            self.leaders.extend(
                partitions
                    .filter_map(|own| Some((own.partition_index, Self::node_of(own.leader_id)?))),
            );
        }
        self.leaders[&partition]
    }

    pub fn forget_leader(&mut self, partition: Partition) {
        self.leaders.remove(&partition);
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.links.values().for_each(|wire| wire.borrow_mut().is_given_up = true);
    }
}
