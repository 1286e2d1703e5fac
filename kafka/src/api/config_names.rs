//! The settings that Kafka's tools expect of a topic and of a broker, with the values that are true here.

const NEVER: &str = "9223372036854775807";

/// Only `cleanup.policy` and the two of retention have any effect. The others are kept for the programs that check them.
pub(super) const OF_TOPIC: &[(&str, &str)] = &[
    ("cleanup.policy", "delete"),
    ("compression.gzip.level", "-1"),
    ("compression.lz4.level", "9"),
    ("compression.type", "uncompressed"),
    ("compression.zstd.level", "3"),
    ("delete.retention.ms", NEVER),
    ("file.delete.delay.ms", "0"),
    ("flush.messages", NEVER),
    ("flush.ms", NEVER),
    ("follower.replication.throttled.replicas", ""),
    ("index.interval.bytes", "4096"),
    ("leader.replication.throttled.replicas", ""),
    ("local.retention.bytes", "-2"),
    ("local.retention.ms", "-2"),
    ("max.compaction.lag.ms", NEVER),
    ("max.message.bytes", "1048576"),
    ("message.downconversion.enable", "false"),
    ("message.format.version", "3.0-IV1"),
    ("message.timestamp.after.max.ms", NEVER),
    ("message.timestamp.before.max.ms", NEVER),
    ("message.timestamp.difference.max.ms", NEVER),
    ("message.timestamp.type", "CreateTime"),
    ("min.cleanable.dirty.ratio", "0.5"),
    ("min.compaction.lag.ms", "0"),
    ("min.insync.replicas", "1"),
    ("preallocate", "false"),
    ("remote.storage.enable", "false"),
    ("retention.bytes", "-1"),
    ("retention.ms", "-1"),
    ("segment.bytes", "67108864"),
    ("segment.index.bytes", "10485760"),
    ("segment.jitter.ms", "0"),
    ("segment.ms", NEVER),
    ("unclean.leader.election.enable", "false"),
];

pub(super) const OF_BROKER: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "true"),
    ("default.replication.factor", "1"),
    ("delete.topic.enable", "true"),
    ("log.cleanup.policy", "delete"),
    ("log.retention.bytes", "-1"),
    ("log.retention.ms", "-1"),
    ("message.max.bytes", "1048576"),
    ("min.insync.replicas", "1"),
    ("num.partitions", "1"),
];
