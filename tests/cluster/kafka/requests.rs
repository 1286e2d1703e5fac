//! Requests about the topic `t` and the group `g`.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use super::frame;

pub const TOPIC: TopicName = TopicName(StrBytes::from_static_str("t"));
pub const GROUP: GroupId = GroupId(StrBytes::from_static_str("g"));

/// Each record has its value's length as its timestamp.
pub fn batch((producer_id, sequence): (i64, i32), values: &[&[u8]]) -> Vec<u8> {
    let records = (0..).zip(values).map(|(index, value)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch: 0,
        timestamp_type: TimestampType::Creation,
        offset: index.into(),
        sequence: sequence + index,
        timestamp: value.len() as i64,
        key: None,
        value: Some(value.to_vec().into()),
        headers: Default::default(),
    });
    let (mut batch, options) =
        (Vec::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
    RecordBatchEncoder::encode(&mut batch, &Vec::from_iter(records), &options).unwrap();
    batch
}

pub fn plain(values: &[&[u8]]) -> Vec<u8> {
    batch((-1, 0), values)
}

pub fn produce(batch: Vec<u8>) -> ProduceRequest {
    let data = produce_request::PartitionProduceData::default().with_records(Some(batch.into()));
    let topic = produce_request::TopicProduceData::default()
        .with_name(TOPIC)
        .with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

pub fn fetch(offset: i64, bytes: i32, wait_ms: i32) -> FetchRequest {
    let wanted = fetch_request::FetchPartition::default()
        .with_fetch_offset(offset)
        .with_partition_max_bytes(bytes);
    let topic =
        fetch_request::FetchTopic::default().with_topic(TOPIC).with_partitions(vec![wanted]);
    FetchRequest::default().with_max_wait_ms(wait_ms).with_min_bytes(1).with_topics(vec![topic])
}

pub fn metadata() -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(vec![
        metadata_request::MetadataRequestTopic::default().with_name(Some(TOPIC)),
    ]))
}

pub fn list_offsets(timestamp: i64) -> ListOffsetsRequest {
    let wanted = list_offsets_request::ListOffsetsPartition::default().with_timestamp(timestamp);
    let topic = list_offsets_request::ListOffsetsTopic::default()
        .with_name(TOPIC)
        .with_partitions(vec![wanted]);
    ListOffsetsRequest::default().with_topics(vec![topic])
}

pub fn commit(offset: i64, metadata: &str) -> OffsetCommitRequest {
    let own = offset_commit_request::OffsetCommitRequestPartition::default()
        .with_committed_offset(offset);
    let own = own.with_committed_metadata(Some(metadata.to_owned().into()));
    let topic = offset_commit_request::OffsetCommitRequestTopic::default()
        .with_name(TOPIC)
        .with_partitions(vec![own]);
    OffsetCommitRequest::default().with_group_id(GROUP).with_topics(vec![topic])
}

pub fn committed() -> OffsetFetchRequest {
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default()
        .with_name(TOPIC)
        .with_partition_indexes(vec![0]);
    OffsetFetchRequest::default().with_group_id(GROUP).with_topics(Some(vec![topic]))
}

/// A request that has some work in it, of any API and version that is served. None waits for long.
pub fn sample(api: ApiKey, version: i16) -> Vec<u8> {
    let other = TopicName(format!("other-{version}").into());
    let (group, groups) = (
        GroupId(format!("group-{version}").into()),
        vec![GROUP, GroupId("group-5".into()), GroupId("".into())],
    );
    match api {
        ApiKey::Produce => frame(version, &produce(plain(&[b"a", b"b"]))),
        ApiKey::Fetch => frame(version, &fetch(0, 1000, 0)),
        ApiKey::ListOffsets => frame(version, &list_offsets(1)),
        ApiKey::Metadata => frame(version, &metadata()),
        ApiKey::OffsetCommit => frame(version, &commit(1, "note")),
        ApiKey::OffsetFetch if version < 8 => frame(version, &committed()),
        ApiKey::OffsetFetch => {
            let own = offset_fetch_request::OffsetFetchRequestGroup::default()
                .with_group_id(GROUP)
                .with_topics(None);
            frame(version, &OffsetFetchRequest::default().with_groups(vec![own]))
        }
        ApiKey::FindCoordinator if version < 4 => {
            frame(version, &FindCoordinatorRequest::default().with_key(GROUP.0))
        }
        ApiKey::FindCoordinator => {
            frame(version, &FindCoordinatorRequest::default().with_coordinator_keys(vec![GROUP.0]))
        }
        ApiKey::JoinGroup => {
            let protocols = vec![
                join_group_request::JoinGroupRequestProtocol::default().with_name("range".into()),
            ];
            let request =
                JoinGroupRequest::default().with_group_id(group).with_session_timeout_ms(30_000);
            let request = request.with_group_instance_id((version >= 5).then(|| "host".into()));
            frame(version, &request.with_protocol_type("consumer".into()).with_protocols(protocols))
        }
        ApiKey::Heartbeat => frame(version, &HeartbeatRequest::default().with_group_id(group)),
        ApiKey::LeaveGroup => {
            let members =
                Vec::from_iter((version >= 3).then(leave_group_request::MemberIdentity::default));
            frame(version, &LeaveGroupRequest::default().with_group_id(group).with_members(members))
        }
        ApiKey::SyncGroup => frame(version, &SyncGroupRequest::default().with_group_id(group)),
        ApiKey::DescribeGroups => {
            frame(version, &DescribeGroupsRequest::default().with_groups(groups))
        }
        ApiKey::ListGroups => frame(version, &ListGroupsRequest::default()),
        ApiKey::DeleteGroups => {
            frame(version, &DeleteGroupsRequest::default().with_groups_names(groups))
        }
        ApiKey::SaslHandshake => frame(version, &SaslHandshakeRequest::default()),
        ApiKey::SaslAuthenticate => frame(version, &SaslAuthenticateRequest::default()),
        ApiKey::ApiVersions => frame(version, &ApiVersionsRequest::default()),
        ApiKey::CreateTopics => {
            let topic = |name| {
                create_topics_request::CreatableTopic::default()
                    .with_name(name)
                    .with_num_partitions(2)
                    .with_replication_factor(3)
            };
            frame(
                version,
                &CreateTopicsRequest::default().with_topics(vec![topic(TOPIC), topic(other)]),
            )
        }
        ApiKey::DeleteTopics => {
            frame(version, &DeleteTopicsRequest::default().with_topic_names(vec![other]))
        }
        ApiKey::CreatePartitions => {
            let topic = create_partitions_request::CreatePartitionsTopic::default()
                .with_name(TOPIC)
                .with_count(2);
            frame(version, &CreatePartitionsRequest::default().with_topics(vec![topic]))
        }
        ApiKey::DeleteRecords => {
            let topic = delete_records_request::DeleteRecordsTopic::default()
                .with_name(TOPIC)
                .with_partitions(vec![Default::default()]);
            frame(version, &DeleteRecordsRequest::default().with_topics(vec![topic]))
        }
        ApiKey::InitProducerId => frame(version, &InitProducerIdRequest::default()),
        ApiKey::DescribeConfigs => {
            let own = describe_configs_request::DescribeConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name(TOPIC.0);
            frame(
                version,
                &DescribeConfigsRequest::default().with_resources(vec![own, Default::default()]),
            )
        }
        ApiKey::AlterConfigs => {
            let own = alter_configs_request::AlterConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name(TOPIC.0);
            frame(version, &AlterConfigsRequest::default().with_resources(vec![own]))
        }
        ApiKey::IncrementalAlterConfigs => {
            let own = incremental_alter_configs_request::AlterConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name(TOPIC.0);
            frame(
                version,
                &IncrementalAlterConfigsRequest::default()
                    .with_resources(vec![own.with_configs(vec![Default::default()])]),
            )
        }
        ApiKey::OffsetDelete => {
            let topic = offset_delete_request::OffsetDeleteRequestTopic::default()
                .with_name(TOPIC)
                .with_partitions(vec![Default::default()]);
            frame(
                version,
                &OffsetDeleteRequest::default().with_group_id(GROUP).with_topics(vec![topic]),
            )
        }
        ApiKey::DescribeCluster => frame(version, &DescribeClusterRequest::default()),
        _ => panic!("{api:?} has no sample"),
    }
}

/// Of every version that the broker has listed.
pub fn samples(listed: &ApiVersionsResponse) -> Vec<(ApiKey, i16, Vec<u8>)> {
    let all = listed
        .api_keys
        .iter()
        .flat_map(|own| (own.min_version..=own.max_version).map(|version| (own.api_key, version)));
    let all = all.map(|(key, version)| (ApiKey::try_from(key).unwrap(), version));
    all.filter(|&(api, version)| api != ApiKey::Produce || version >= 3)
        .map(|(api, version)| (api, version, sample(api, version)))
        .collect()
}
