//! The APIs and versions that a broker serves, and decoding their requests.
//!
//! ```text
//! 0        4     6         8                12
//! ┌────────┬─────┬─────────┬────────────────┬────────────────┬────────┐
//! │ length │ API │ version │ correlation_id │ header's rest… │ body … │
//! └────────┴─────┴─────────┴────────────────┴────────────────┴────────┘
//! ```

use std::ops::{Range, RangeInclusive};

use bytes::{Buf, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, HeaderVersion};
use tailrace_wire::Malformed;

use crate::limits::{LIST_ITEMS_MAX, REQUEST_FIELDS_MAX};

macro_rules! apis {
    ($($api:ident($request:ident) $versions:expr;)*) => {
        #[derive(Debug)]
        pub(crate) enum Request {
            $($api(Box<$request>),)*
            /// A client opens with the highest version of ApiVersions that it has.
            LaterApiVersions,
        }

        pub(crate) const APIS: &[(ApiKey, RangeInclusive<i16>)] = &[$((ApiKey::$api, $versions),)*];

        fn decode_known(
            api: ApiKey,
            version: i16,
            frame: &mut Budgeted,
        ) -> Option<(RequestHeader, Request)> {
            match api {
                $(ApiKey::$api if $versions.contains(&version) => {
                    let header = RequestHeader::decode(frame, $request::header_version(version));
                    Some((header.ok()?, Request::$api($request::decode(frame, version).ok()?.into())))
                })*
                _ => None,
            }
        }
    };
}

apis! {
    // It is served from version 3. Without the lower ones in the list, librdkafka does not compress.
    Produce(ProduceRequest) 0..=8;
    Fetch(FetchRequest) 4..=13;
    ListOffsets(ListOffsetsRequest) 1..=5;
    // librdkafka parses into four times an answer's size, which is too little for version 9 alone.
    Metadata(MetadataRequest) 0..=12;
    OffsetCommit(OffsetCommitRequest) 2..=8;
    OffsetFetch(OffsetFetchRequest) 1..=8;
    FindCoordinator(FindCoordinatorRequest) 0..=4;
    JoinGroup(JoinGroupRequest) 0..=6;
    Heartbeat(HeartbeatRequest) 0..=4;
    LeaveGroup(LeaveGroupRequest) 0..=4;
    SyncGroup(SyncGroupRequest) 0..=4;
    DescribeGroups(DescribeGroupsRequest) 0..=5;
    ListGroups(ListGroupsRequest) 0..=4;
    SaslHandshake(SaslHandshakeRequest) 0..=1;
    ApiVersions(ApiVersionsRequest) 0..=3;
    CreateTopics(CreateTopicsRequest) 2..=7;
    DeleteTopics(DeleteTopicsRequest) 1..=6;
    DeleteRecords(DeleteRecordsRequest) 0..=2;
    InitProducerId(InitProducerIdRequest) 0..=4;
    DescribeConfigs(DescribeConfigsRequest) 1..=2;
    AlterConfigs(AlterConfigsRequest) 0..=2;
    SaslAuthenticate(SaslAuthenticateRequest) 0..=2;
    CreatePartitions(CreatePartitionsRequest) 0..=3;
    DeleteGroups(DeleteGroupsRequest) 0..=2;
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest) 0..=1;
    OffsetDelete(OffsetDeleteRequest) 0..=0;
    DescribeCluster(DescribeClusterRequest) 0..=1;
}

impl Request {
    /// `frame` is without its length.
    pub fn decode(frame: Bytes) -> Result<(RequestHeader, Self), Malformed> {
        let mut head = frame.get(..8).ok_or(Malformed("a request without a header"))?;
        let (api, version) = (ApiKey::try_from(head.get_i16()), head.get_i16());
        let is_served = |api| APIS.iter().any(|(own, all)| *own == api && all.contains(&version));
        match api {
            Ok(api) if is_served(api) => {
                let mut frame = Budgeted { frame, fields_left: REQUEST_FIELDS_MAX };
                decode_known(api, version, &mut frame)
                    .ok_or(Malformed("a request that is garbled, too old, or has too many items"))
            }
            Ok(ApiKey::ApiVersions) => {
                let header = RequestHeader::default().with_correlation_id(head.get_i32());
                Ok((header, Self::LaterApiVersions))
            }
            _ => Err(Malformed("an API or a version that is not served")),
        }
    }
}

/// A decoder believes a list's length as far as bytes remain, and an item of one byte may take a hundred in memory.
/// So this shows only a part of what remains, and nothing once so many fields have been read.
struct Budgeted {
    frame: Bytes,
    fields_left: usize,
}

impl Buf for Budgeted {
    fn remaining(&self) -> usize {
        if self.fields_left == 0 { 0 } else { self.frame.len().min(LIST_ITEMS_MAX) }
    }

    fn chunk(&self) -> &[u8] {
        &self.frame[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.frame.advance(count);
    }
}

impl ByteBuf for Budgeted {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.frame.slice(range)
    }

    fn get_bytes(&mut self, count: usize) -> Bytes {
        self.frame.split_to(count)
    }

    fn try_get_bytes(&mut self, count: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.frame.try_get_bytes(count)
    }
}
