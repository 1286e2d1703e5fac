//! Looking at the groups of Kafka's consumers.

use tailrace_kafka_store::{Lag, lags};

use crate::{Client, Error};

/// One of Kafka's consumer groups, in one topic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KafkaGroupInfo {
    /// The group's id.
    pub name: String,
    /// A topic that it subscribes to, or has committed offsets for.
    pub topic: String,
    /// The sum of those offsets.
    pub offset: u64,
    /// The records behind them. A partition without a committed offset counts whole.
    pub lag: u64,
    /// The members that subscribe to the topic, as of the last rebalance.
    pub members: u64,
}

impl Client {
    /// By group, and then by topic. It blocks, and needs no broker.
    pub fn kafka_groups(&self) -> Result<Vec<KafkaGroupInfo>, Error> {
        let lags = self.run_script(async |log| lags(log).await).map_err(Error::failed)?;
        let describe = |Lag { group, topic, offset, records, members }| KafkaGroupInfo {
            name: group,
            topic,
            offset,
            lag: records,
            members,
        };
        Ok(lags.into_iter().map(describe).collect())
    }
}
