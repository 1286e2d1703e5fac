//! The few requests to JetStream that an external store needs.
//!
//! They are plain requests, whose answers are read only as far as needed. So the servers may be of
//! any version from 2.9 on, and keep no consumer for us.

use std::time::Duration;

use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::jetstream::ErrorCode;
use async_nats::{Client, HeaderMap, Request, jetstream};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tailrace_wire::ExternalStore;
use tailrace_wire::external_store::{Bounds, Login, PAGE_BYTES_MAX, Sequence};
use tailrace_wire::limits::KIB;

use crate::{Error, login};

/// With the headers of a put.
const MESSAGE_BYTES_MAX: usize = PAGE_BYTES_MAX + KIB;
const COPIES: usize = 3;

pub(crate) struct Stream {
    client: Client,
    /// Also its one subject.
    name: String,
}

fn is(error: &Error, codes: &[ErrorCode]) -> bool {
    matches!(error, Error::Refused(refusal) if codes.contains(&refusal.error_code()))
}

impl Stream {
    pub async fn connect(
        external_store: &ExternalStore,
        logins: &[Login],
        timeout: Duration,
    ) -> Result<Self, Error> {
        external_store.check().map_err(|reason| Error::Unfit(reason.into()))?;
        let ExternalStore::JetStream { servers, stream } = external_store;
        let options = login::options(logins, servers)?.name("tailrace").ignore_discovered_servers();
        let options = options.connection_timeout(timeout).request_timeout(Some(timeout));
        Ok(Self { client: options.connect(servers.as_slice()).await?, name: stream.clone() })
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        subject: String,
        request: Request,
    ) -> Result<T, Error> {
        #[derive(Deserialize)]
        struct Verdict {
            error: Option<jetstream::Error>,
        }
        let answer = self.client.send_request(subject, request).await?.payload;
        let unfit = |error| Error::Unfit(format!("the answer is not JetStream's: {error}"));
        // A refusal may have an answer's fields too.
        match serde_json::from_slice(&answer).map_err(unfit)? {
            Verdict { error: Some(refusal) } => Err(refusal.into()),
            Verdict { error: None } => serde_json::from_slice(&answer).map_err(unfit),
        }
    }

    async fn call<T: DeserializeOwned>(&self, verb: &str, body: Value) -> Result<T, Error> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let subject = format!("$JS.API.STREAM.{verb}.{}", self.name);
        self.ask(subject, Request::new().payload(body.into())).await
    }

    pub async fn create(&self) -> Result<usize, Error> {
        let limit = self.client.max_payload();
        if limit < MESSAGE_BYTES_MAX {
            let text = format!("`max_payload` is {limit}, and must be {MESSAGE_BYTES_MAX} or more");
            return Err(Error::Unfit(text));
        }
        // A server's greeting does not tell whether it is alone: a lone leaf node names a cluster too.
        match self.create_with(COPIES).await {
            Err(error) if is(&error, &[ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED]) => {
                self.create_with(1).await
            }
            created => created,
        }
    }

    async fn create_with(&self, copies: usize) -> Result<usize, Error> {
        // A stream that is at a limit must refuse new pages, and never drop old ones.
        let config = json!({
            "name": self.name,
            "subjects": [self.name],
            "storage": "file",
            "retention": "limits",
            "discard": "new",
            "num_replicas": copies,
        });
        self.call("CREATE", config).await.map(|IgnoredAny| copies)
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.call("DELETE", Value::Null).await.map(|IgnoredAny| ())
    }

    /// Returns whether the page was taken.
    pub async fn put(&self, sequence: Sequence, page: Vec<u8>) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Ack {
            seq: u64,
        }
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SEQUENCE, sequence.minus(1).0.to_string());
        let request = Request::new().headers(headers).payload(page.into());
        let conflicts =
            [ErrorCode::STREAM_WRONG_LAST_SEQUENCE, ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT];
        match self.ask(self.name.clone(), request).await {
            // A page names its sequence, so one that a server has let land elsewhere is never read.
            Ok(Ack { seq }) => Ok(seq == sequence.0),
            Err(error) if is(&error, &conflicts) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Nothing, if the stream has no such message or it is too large to be a page.
    pub async fn get(&self, sequence: Sequence) -> Result<Vec<u8>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            message: Message,
        }
        #[derive(Deserialize)]
        struct Message {
            #[serde(default)]
            data: String,
        }
        match self.call("MSG.GET", json!({"seq": sequence.0})).await {
            Ok(Answer { message }) => {
                let page = STANDARD.decode(message.data).ok();
                Ok(page.filter(|page| page.len() <= PAGE_BYTES_MAX).unwrap_or_default())
            }
            Err(error) if is(&error, &[ErrorCode::NO_MESSAGE_FOUND]) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub async fn bounds(&self) -> Result<Bounds, Error> {
        #[derive(Deserialize)]
        struct Info {
            state: State,
        }
        #[derive(Deserialize)]
        struct State {
            first_seq: u64,
            last_seq: u64,
        }
        let Info { state } = self.call("INFO", Value::Null).await?;
        Ok(Bounds { first: Sequence(state.first_seq), last: Sequence(state.last_seq) })
    }

    pub async fn purge(&self, before: Sequence) -> Result<(), Error> {
        // To the servers, these two would mean all messages.
        if before <= Sequence(1) {
            return Ok(());
        }
        self.call("PURGE", json!({"seq": before.0})).await.map(|IgnoredAny| ())
    }
}
