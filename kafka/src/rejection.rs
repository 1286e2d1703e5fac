//! One of Kafka's errors, with its cause in words for the versions that can carry those.

use std::borrow::Cow;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tailrace_client_machines::Failure;
use tailrace_wire::Refusal;
use tailrace_wire::access::Rights;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub error: ResponseError,
    pub text: Option<Cow<'static, str>>,
}

impl Rejection {
    pub(crate) const TRANSACTION: Self = Self {
        error: ResponseError::TransactionalIdAuthorizationFailed,
        text: Some(Cow::Borrowed("Tailrace has no Kafka transactions: unset `transactional.id`")),
    };

    pub(crate) fn new(error: ResponseError, text: impl Into<Cow<'static, str>>) -> Self {
        Self { error, text: Some(text.into()) }
    }

    /// For a request about a topic.
    pub(crate) fn check_rights(own: Rights, needed: Rights) -> Result<(), Self> {
        let text = || format!("that needs a token with {needed} rights");
        (own >= needed)
            .then_some(())
            .ok_or_else(|| Self::new(ResponseError::TopicAuthorizationFailed, text()))
    }

    /// The two fields that tell of a result in a response.
    pub(crate) fn fields<T>(result: &Result<T, Self>) -> (i16, Option<StrBytes>) {
        let Err(Self { error, text }) = result else { return (0, None) };
        (error.code(), text.as_ref().map(|text| text.to_string().into()))
    }
}

impl From<ResponseError> for Rejection {
    fn from(error: ResponseError) -> Self {
        Self { error, text: None }
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let error = match refusal {
            Refusal::ValueTooLarge | Refusal::EntryTooLarge => ResponseError::MessageTooLarge,
            // At MESSAGE_TOO_LARGE, Java's producer would split the batch and try again without end.
            Refusal::KeyTooLarge | Refusal::HeaderNameTooLong => ResponseError::InvalidRecord,
            Refusal::BadTimestamp => ResponseError::InvalidTimestamp,
            Refusal::NoSuchStream => ResponseError::UnknownTopicOrPartition,
            Refusal::OutOfScope => ResponseError::TopicAuthorizationFailed,
            Refusal::PastTail => ResponseError::OffsetOutOfRange,
            Refusal::DiskFull | Refusal::Damaged => ResponseError::KafkaStorageError,
            Refusal::StreamOwned
            | Refusal::StreamHeld
            | Refusal::TooManyStreams
            | Refusal::OverQuota
            | Refusal::BackingUp => ResponseError::PolicyViolation,
            _ => ResponseError::NotLeaderOrFollower,
        };
        Self::new(error, refusal.to_string())
    }
}

/// Whatever has no error of its own makes the client look for the leader, and try again.
impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => refusal.into(),
            _ => ResponseError::NotLeaderOrFollower.into(),
        }
    }
}

pub(crate) fn code_of<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}
