//! The clients that act for those who call. All requests with one token share one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use tailrace_client::admin::Admin;
use tailrace_client::{Builder, Client, Placement, SharedWriter, Transport};
use tailrace_wire::access::{Digest, Pass};
use tailrace_wire::handshake::Secret;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::Settings;
use crate::limits::{
    CALLER_BODY_BYTES_MAX, CALLER_READS_MAX, CALLER_THREADS_MAX, NODE_BODY_BYTES_MAX,
};
use crate::problem::{Problem, Result};

/// A client that nobody has used for so long is closed.
const KEPT_FOR: Duration = Duration::from_secs(60);

pub struct Callers {
    pub settings: Settings,
    body_bytes: Arc<Semaphore>,
    /// The one without a token has every right.
    all: Mutex<BTreeMap<Option<Digest>, Kept>>,
}

/// With its last use.
type Kept = (Arc<Caller>, Instant);

pub struct Caller {
    pub builder: Builder,
    /// Its own room for bodies, and the node's.
    pub body_bytes: [Arc<Semaphore>; 2],
    threads: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    client: OnceLock<Client>,
    /// Those that no request has now.
    writers: Mutex<Vec<(Client, SharedWriter)>>,
    admin: Mutex<Option<Admin>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

fn room(count: usize) -> Arc<Semaphore> {
    Semaphore::new(count).into()
}

impl Callers {
    pub fn new(settings: Settings) -> Self {
        Self { settings, body_bytes: room(NODE_BODY_BYTES_MAX), all: Mutex::default() }
    }

    /// `secret` is what has earned the pass.
    pub fn of(&self, pass: Pass, secret: &Secret) -> Arc<Caller> {
        let digest = if let Pass::Token(digest, _) = pass { Some(digest) } else { None };
        let new = || {
            let builder = match digest {
                Some(_) => self
                    .settings
                    .token_client
                    .clone()
                    .expect("only a node with credentials takes tokens")
                    .token(&secret.reveal()),
                None => self.settings.own_client.clone(),
            };
            let caller = Caller {
                builder: builder.transport(Transport::Tcp),
                body_bytes: [room(CALLER_BODY_BYTES_MAX), self.body_bytes.clone()],
                threads: room(CALLER_THREADS_MAX),
                reads: room(CALLER_READS_MAX),
                client: OnceLock::new(),
                writers: Mutex::default(),
                admin: Mutex::default(),
            };
            (Arc::new(caller), Instant::now())
        };
        let mut all = lock(&self.all);
        let (caller, last_use) = all.entry(digest).or_insert_with(new);
        *last_use = Instant::now();
        caller.clone()
    }

    pub fn sweep(&self) {
        let is_idle = |_: &_, (caller, last_use): &mut Kept| {
            Arc::strong_count(caller) == 1 && last_use.elapsed() > KEPT_FOR
        };
        let idle = Vec::from_iter(lock(&self.all).extract_if(.., is_idle));
        if !idle.is_empty() {
            spawn_blocking(|| drop(idle));
        }
    }
}

impl Caller {
    /// Runs `work` on a thread that may block. It is finished even if the connection closes.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, caller) = (self.threads.clone().acquire_owned().await, self.clone());
        let done = spawn_blocking(move || {
            let _turn = turn;
            work(&caller)
        });
        done.await.map_err(|error| {
            Problem::new(tailrace_client::ErrorKind::Unreachable, error.to_string())
        })?
    }

    /// A place for one more answer that is sent as it is read.
    pub fn begin_read(self: &Arc<Self>) -> Result<Reading> {
        match self.reads.clone().try_acquire_owned() {
            Ok(place) => Ok(Reading { _caller: self.clone(), _place: place }),
            Err(_) => Err(Problem::busy(format!(
                "this node already has the limit of {CALLER_READS_MAX} open reads for a token"
            ))),
        }
    }

    /// It blocks.
    pub fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = self.builder.clone().connect()?;
        Ok(self.client.get_or_init(|| client))
    }

    /// Lends a client and its writer that no other request has. So one request's failure is not another's, and a small one does not
    /// queue behind a large one that is slowed. It blocks.
    pub fn with_writer<T>(
        &self,
        work: impl FnOnce(&Client, &SharedWriter) -> Result<T>,
    ) -> Result<T> {
        let spare = lock(&self.writers).pop();
        let new = || {
            self.builder
                .clone()
                .connect()
                .map(|client| (client.clone(), client.shared_writer(Placement::Inline)))
        };
        let (client, writer) = spare.map_or_else(new, Ok)?;
        let result = work(&client, &writer);
        lock(&self.writers).push((client, writer));
        result
    }

    /// Lends the way to the nodes, which have just been asked how they are. It blocks.
    pub fn with_survey<T>(&self, work: impl FnOnce(&Admin) -> T) -> Result<T> {
        let kept = lock(&self.admin).take();
        let admin = match kept {
            Some(mut admin) => {
                admin.survey_again();
                admin
            }
            None => self.builder.clone().admin()?,
        };
        let result = work(&admin);
        *lock(&self.admin) = Some(admin);
        Ok(result)
    }
}

pub struct Reading {
    _caller: Arc<Caller>,
    _place: OwnedSemaphorePermit,
}
