//! Metadata, FindCoordinator and DescribeCluster: where things are.
//!
//! Partitions have no leader epoch, since no broker ever takes a record back. Each has its leader as its one replica. The
//! copies are the log's business.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, FindCoordinatorRequest,
    FindCoordinatorResponse, MetadataRequest, MetadataResponse,
};
use tailrace_client_machines::prefix;
use tailrace_kafka_store::{
    Brokers, PartitionHash, SlotId, Topics, check_topic_name, partition_name,
};
use tailrace_wire::access::Rights;
use tailrace_wire::{ClusterState, NodeId};
use uuid::Uuid;

use super::produce::unknown_topic;
use super::topic_ids::{id_of, name_of};
use super::topics::{discard, make_streams, room_in};
use crate::call::{Answer, Call, text};
use crate::grant::Grant;
use crate::{Log, Rejection, Settings};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const BROKERS: i8 = 1;
const FIND_SEVERAL: i16 = 4;

fn broker_id(node: NodeId) -> BrokerId {
    BrokerId(node.0 as i32)
}

/// What a metadata request asks about.
pub(crate) struct Inquiry {
    call: Call,
    /// `None` for all topics.
    names: Option<BTreeSet<String>>,
    ids: BTreeSet<Uuid>,
    may_create: bool,
    grant: Grant,
}

impl Inquiry {
    pub fn new(call: Call, request: MetadataRequest, grant: Grant) -> Self {
        let topics = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
        let ids =
            topics.iter().flatten().map(|topic| topic.topic_id).filter(|id| !id.is_nil()).collect();
        let names = topics.map(|topics| {
            let named = topics.into_iter().filter(|topic| topic.topic_id.is_nil());
            named.filter_map(|topic| Some(topic.name?.to_string())).collect()
        });
        Self {
            call,
            names,
            ids,
            may_create: request.allow_auto_topic_creation && grant.rights >= Rights::Write,
            grant,
        }
    }

    /// The topics that it is to make.
    pub fn missing(&self, topics: &Topics) -> Vec<String> {
        let names =
            self.names.iter().flatten().filter(|name| self.may_create && self.grant.covers(name));
        names
            .filter(|&name| !topics.all.contains_key(name) && check_topic_name(name).is_ok())
            .take(room_in(topics) / 2)
            .cloned()
            .collect()
    }

    /// What cannot be made stays unknown.
    pub async fn create_and_answer(
        self,
        log: &Log,
        missing: Vec<String>,
        known: &Topics,
        settings: Settings,
    ) -> Answer {
        // A marker would make a stream that was there before into a partition.
        let alone =
            missing.iter().filter(|name| !known.strays.contains_key(&partition_name(name, 1)));
        if make_streams(log, alone.map(|name| prefix::marker(name))).await.is_ok() {
            _ = make_streams(log, missing.iter().cloned()).await;
        }
        let topics = Topics::fetch(log).await.map(|all| all.only(|name| self.grant.covers(name)));
        // CreateTopics may have made it meanwhile, with several partitions.
        let is_rivalled = |name: &String| {
            topics
                .as_ref()
                .is_ok_and(|own| own.all.get(name).is_some_and(|topic| !topic.began_with_one))
        };
        let rivalled = missing.into_iter().filter(is_rivalled);
        _ = discard(log, rivalled.flat_map(|name| [prefix::marker(&name), name])).await;
        let state = log.with(|context| context.session.cluster().clone()).await;
        self.answer(topics.as_ref().unwrap_or(known), &state, &settings)
    }

    pub fn answer(self, topics: &Topics, state: &ClusterState, settings: &Settings) -> Answer {
        let brokers = Brokers::live(state).map(|(node, listener)| {
            let broker = MetadataResponseBroker::default().with_node_id(broker_id(node));
            broker.with_host(text(&listener.host)).with_port(listener.port.into())
        });
        let describe = |name: &String| {
            let own = MetadataResponseTopic::default().with_name(Some(text(name)));
            let Some(topic) = topics.all.get(name) else {
                let error = if self.grant.covers(name) {
                    unknown_topic(name).error
                } else {
                    ResponseError::TopicAuthorizationFailed
                };
                return own.with_error_code(error.code());
            };
            let partitions = (0..topic.streams.len() as i32).map(|index| {
                let leader = Brokers::of(state)
                    .node_of(PartitionHash::new(name, index).slot())
                    .map(broker_id);
                MetadataResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0))
                    .with_leader_id(leader.unwrap_or(BrokerId(-1)))
                    .with_replica_nodes(leader.into_iter().collect())
                    .with_isr_nodes(leader.into_iter().collect())
            });
            own.with_topic_id(id_of(topic.streams[0])).with_partitions(partitions.collect())
        };
        let describe_by_id = |&id: &Uuid| {
            let unknown = MetadataResponseTopic::default().with_topic_id(id);
            name_of(id, topics)
                .map_or(unknown.with_error_code(ResponseError::UnknownTopicId.code()), describe)
        };
        let described = match &self.names {
            Some(names) => {
                names.iter().map(describe).chain(self.ids.iter().map(describe_by_id)).collect()
            }
            None => topics.all.keys().map(describe).collect(),
        };
        // Any broker does what Kafka's controller does.
        let response = MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(settings.cluster.to_string().into()))
            .with_controller_id(broker_id(settings.node));
        self.call.answer(&response.with_topics(described))
    }
}

pub(crate) fn describe_cluster(
    request: &DescribeClusterRequest,
    state: &ClusterState,
    settings: &Settings,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKERS {
        return DescribeClusterResponse::default()
            .with_error_code(ResponseError::UnsupportedEndpointType.code());
    }
    let brokers = Brokers::live(state).map(|(node, listener)| {
        let broker = DescribeClusterBroker::default().with_broker_id(broker_id(node));
        broker.with_host(text(&listener.host)).with_port(listener.port.into())
    });
    DescribeClusterResponse::default()
        .with_cluster_id(settings.cluster.to_string().into())
        .with_controller_id(broker_id(settings.node))
        .with_brokers(brokers.collect())
}

pub(crate) fn find_coordinator(
    call: Call,
    request: FindCoordinatorRequest,
    state: &ClusterState,
) -> Answer {
    let (brokers, kind) = (Brokers::of(state), request.key_type);
    let find = |key| {
        let own = Coordinator::default().with_key(key).with_node_id(BrokerId(-1)).with_port(-1);
        let node = match kind {
            GROUP => brokers
                .node_of(SlotId::of_group(&own.key))
                .ok_or(ResponseError::CoordinatorNotAvailable.into()),
            TRANSACTION => Err(Rejection::TRANSACTION),
            _ => Err(ResponseError::InvalidRequest.into()),
        };
        let (code, message) = Rejection::fields(&node);
        let own = own.with_error_code(code).with_error_message(message);
        let Ok(node) = node else { return own };
        let listener = &brokers.listeners[&node];
        own.with_node_id(broker_id(node))
            .with_host(text(&listener.host))
            .with_port(listener.port.into())
    };
    let response = FindCoordinatorResponse::default();
    if call.version >= FIND_SEVERAL {
        return call.answer(
            &response.with_coordinators(request.coordinator_keys.into_iter().map(find).collect()),
        );
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = find(request.key);
    let response = response.with_node_id(node_id).with_host(host).with_port(port);
    call.answer(&response.with_error_code(error_code).with_error_message(error_message))
}
