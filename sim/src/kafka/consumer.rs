//! A member of a consumer group. Now and then it leaves, or stalls for longer than its session and then goes on as if it had not.

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use kafka_protocol::records::RecordBatchDecoder;
use tailrace_history::kafka::{Commit, Fetch, Grant, Lookup, Partition};

use super::client::{Client, PARTITIONS, TOPIC, value_of};
use crate::party::Party;
use crate::time::MS;

const GROUP: GroupId = GroupId(StrBytes::from_static_str("billing"));
const SESSION_MS: i32 = 3000;
const SESSION: u64 = SESSION_MS as u64 * MS;

struct Member<'a, 'b> {
    client: &'a mut Client<'b>,
    coordinator: Option<Party>,
    id: StrBytes,
    instance: Option<StrBytes>,
    generation: i32,
}

fn check(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

/// With an `instance` it is a static member.
pub(crate) async fn consume(client: &mut Client<'_>, instance: Option<String>, pause: u64) -> ! {
    let mut member = Member {
        client,
        coordinator: None,
        id: StrBytes::new(),
        instance: instance.map(Into::into),
        generation: -1,
    };
    loop {
        match member.take_part(pause).await {
            UnknownMemberId | FencedInstanceId => member.id = StrBytes::new(),
            MemberIdRequired | RebalanceInProgress | IllegalGeneration => {}
            error => member.client.run.complaint.set(Some(error)),
        }
        member.client.rest(10 * MS).await;
    }
}

impl Member<'_, '_> {
    /// Tries until the group's coordinator has answered.
    async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        code_of: fn(&R::Response) -> i16,
    ) -> R::Response {
        let wait = if [ApiKey::JoinGroup as i16, ApiKey::SyncGroup as i16].contains(&R::KEY) {
            SESSION
        } else {
            0
        };
        loop {
            let Some(node) = self.coordinator else {
                self.client.rest(50 * MS).await;
                let (node, request) =
                    (self.client.any_node(), FindCoordinatorRequest::default().with_key(GROUP.0));
                self.coordinator = self
                    .client
                    .call(node, 3, &request, 0)
                    .await
                    .and_then(|own| Client::node_of(own.node_id));
                continue;
            };
            let is_final = |response: &R::Response| {
                !check(code_of(response)).is_err_and(|error| error.is_retriable())
            };
            match self.client.call(node, version, request, wait).await.filter(is_final) {
                Some(response) => return response,
                None => self.coordinator = None,
            }
        }
    }

    /// Goes through one generation, and returns what has ended that.
    async fn take_part(&mut self, pause: u64) -> ResponseError {
        let ended = async {
            let mut positions = self.join().await?;
            loop {
                for (partition, position) in &mut positions {
                    let from = *position;
                    *position = self.fetch(*partition, from).await;
                    if self.client.is_unlucky(60) {
                        self.client.rest(3 * SESSION).await;
                    }
                    if *position != from {
                        self.commit(*partition, *position).await?;
                    }
                }
                self.client.rest(pause).await;
                if self.client.is_unlucky(40) {
                    let request = LeaveGroupRequest::default()
                        .with_group_id(GROUP)
                        .with_member_id(self.id.clone());
                    self.call(2, &request, |response| response.error_code).await;
                    return Err::<(), _>(UnknownMemberId);
                }
                let request = HeartbeatRequest::default()
                    .with_group_id(GROUP)
                    .with_generation_id(self.generation);
                let request = request
                    .with_member_id(self.id.clone())
                    .with_group_instance_id(self.instance.clone());
                check(self.call(4, &request, |response| response.error_code).await.error_code)?;
            }
        };
        ended.await.expect_err("it has no other end")
    }

    /// Returns its partitions, each with the offset to start from.
    async fn join(&mut self) -> Result<Vec<(Partition, u64)>, ResponseError> {
        let request = JoinGroupRequest::default()
            .with_group_id(GROUP)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(SESSION_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("turns".into())]);
        let joined = self.call(6, &request, |response| response.error_code).await;
        (self.id, self.generation) = (joined.member_id, joined.generation_id);
        check(joined.error_code)?;

        let (count, shift) = (joined.members.len(), self.client.random.below(8));
        let shares = joined.members.into_iter().enumerate().map(|(index, member)| {
            let share = (0..PARTITIONS as u8)
                .filter(|&partition| (usize::from(partition) + shift) % count == index);
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id)
                .with_assignment(Bytes::from_iter(share))
        });
        let request = SyncGroupRequest::default()
            .with_group_id(GROUP)
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_assignments(shares.collect());
        let synced = self.call(4, &request, |response| response.error_code).await;
        check(synced.error_code)?;
        let (partitions, now) = (
            Vec::from_iter(synced.assignment.into_iter().map(Partition::from)),
            self.client.now().await,
        );
        let grants = partitions.iter().map(|&partition| Grant {
            partition,
            generation: self.generation,
            got: now,
        });
        self.client.run.history.borrow_mut().grants.extend(grants);

        // It asks about all partitions, as a tool would.
        let topic = OffsetFetchRequestTopic::default()
            .with_name(TOPIC)
            .with_partition_indexes((0..PARTITIONS).collect());
        let request =
            OffsetFetchRequest::default().with_group_id(GROUP).with_topics(Some(vec![topic]));
        let found = self.call(7, &request, |response| response.error_code).await;
        let offsets = found.topics[0]
            .partitions
            .iter()
            .map(|own| (own.partition_index, own.committed_offset.max(0) as u64));
        let lookups =
            offsets.clone().map(|(partition, offset)| Lookup { partition, offset, asked: now });
        self.client.run.history.borrow_mut().lookups.extend(lookups);
        Ok(offsets.filter(|(partition, _)| partitions.contains(partition)).collect())
    }

    /// Returns the offset that it has got to.
    async fn fetch(&mut self, partition: Partition, from: u64) -> u64 {
        let (node, bytes) = (
            self.client.leader(partition).await,
            self.client.random.pick(&[1, 300, 1 << 20, 1 << 20]),
        );
        let wanted =
            FetchPartition::default().with_partition(partition).with_fetch_offset(from as i64);
        let topic = FetchTopic::default()
            .with_topic(TOPIC)
            .with_partitions(vec![wanted.with_partition_max_bytes(bytes)]);
        let request = FetchRequest::default()
            .with_max_wait_ms(100)
            .with_min_bytes(1)
            .with_topics(vec![topic]);
        let answer = self
            .client
            .call(node, 12, &request, 100 * MS)
            .await
            .map(|mut own| own.responses.remove(0).partitions.remove(0));
        let mut batches = match answer.map_or(Err(NetworkException), |answer| {
            check(answer.error_code).map(|()| answer.records)
        }) {
            Ok(batches) => batches.unwrap_or_default(),
            Err(error) => {
                if !error.is_retriable() {
                    self.client.run.complaint.set(Some(error));
                }
                self.client.forget_leader(partition);
                return from;
            }
        };
        let heads =
            RecordBatchDecoder::decode_batch_info(&mut batches.clone()).expect("they are batches");
        let end = heads
            .last()
            .map_or(from, |head| head.min_offset as u64 + head.record_count.max(1) as u64);
        let records = RecordBatchDecoder::decode_all(&mut batches)
            .expect("they are batches")
            .into_iter()
            .flat_map(|set| set.records);
        let records = Vec::from_iter(
            records.map(|own| (own.offset as u64, value_of(&own.value.unwrap_or_default()))),
        );
        self.client.run.history.borrow_mut().fetches.extend((end != from).then_some(Fetch {
            partition,
            from,
            records,
        }));
        end
    }

    async fn commit(&mut self, partition: Partition, offset: u64) -> Result<(), ResponseError> {
        let own = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset as i64);
        let request = OffsetCommitRequest::default()
            .with_group_id(GROUP)
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_topics(vec![
                OffsetCommitRequestTopic::default().with_name(TOPIC).with_partitions(vec![own]),
            ]);
        let (sent, code_of) = (self.client.now().await, |response: &OffsetCommitResponse| {
            response.topics[0].partitions[0].error_code
        });
        check(code_of(&self.call(8, &request, code_of).await))?;
        let commit = Commit {
            partition,
            generation: self.generation,
            offset,
            sent,
            confirmed: self.client.now().await,
        };
        self.client.run.history.borrow_mut().commits.push(commit);
        Ok(())
    }
}
