//! The names, trim points, retention and cursors of the streams, for [`salvage`](super::salvage).
//!
//! Only sequencers need those. So that any one replica's directory is enough, every other node that has a
//! replica keeps a copy in its file `catalog`, as JSON. It follows a new stream at once, and all else within 10 s.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tailrace_client::{Builder, Transport, internal};
use tailrace_client_machines::{Answer, Question};
use tailrace_dataplane::{SalvagedJournal, SalvagedStream};
use tailrace_wire::catalog::BACKUP_CURSOR;
use tailrace_wire::control::Directive;
use tailrace_wire::{CatalogVersion, NodeId, StreamId};

use super::files::{Cursor, Stream};
use super::{list_cursors, list_streams};

const FORMAT: u32 = 1;
const FILE: &str = "catalog";
const DRAFT: &str = "catalog.new";
const INTERVAL: Duration = Duration::from_secs(10);
/// After each copy it rests this many times as long as that took.
const REST_FACTOR: u32 = 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    format: u32,
    pub version: CatalogVersion,
    pub last_stream: StreamId,
    /// By id.
    pub streams: Vec<Stream>,
    pub cursors: Vec<Cursor>,
}

impl Catalog {
    /// `None` if the directory has no copy that can be read.
    pub fn read(dir: &Path) -> Option<Self> {
        let own: Self = serde_json::from_slice(&fs::read(dir.join(FILE)).ok()?).ok()?;
        (own.format == FORMAT).then_some(own)
    }

    pub fn of_journal(journal: &SalvagedJournal) -> Self {
        let stream =
            |its: SalvagedStream| Stream::new(its.id, its.name.into(), its.first, its.retention);
        let cursors = journal.cursors().filter(|(_, name, _)| !name.starts_with(BACKUP_CURSOR));
        Self {
            format: FORMAT,
            version: journal.catalog_version(),
            last_stream: journal.last_stream(),
            streams: journal.streams().map(stream).collect(),
            cursors: cursors
                .map(|(stream, name, offset)| Cursor { stream, name: name.into(), offset })
                .collect(),
        }
    }

    fn fetch(builder: &Builder) -> Result<Self> {
        let client = builder.clone().transport(Transport::Tcp).connect()?;
        let Answer::Streams { version, .. } = internal::ask(&client, Question::VERSION)? else {
            bail!("the cluster's answer does not fit the question");
        };
        let (cursors, (streams, last_stream)) = (list_cursors(&client)?, list_streams(&client)?);
        let streams = streams.into_iter().map(Stream::from).collect();
        Ok(Self { format: FORMAT, version, last_stream, streams, cursors })
    }

    fn write(&self, dir: &Path) -> Result<()> {
        let mut file = File::create(dir.join(DRAFT))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        Ok(fs::rename(dir.join(DRAFT), dir.join(FILE))?)
    }
}

/// What the control plane has last said.
#[derive(Clone, Copy, Default)]
struct News {
    is_needed: bool,
    version: CatalogVersion,
    last_stream: StreamId,
}

/// Keeps a node's copy, on a thread of its own.
#[derive(Clone)]
pub struct Copier {
    node: NodeId,
    shared: Arc<(Mutex<News>, Condvar)>,
}

impl Copier {
    pub fn start(node: NodeId, builder: Builder, dir: PathBuf) -> io::Result<Self> {
        let copier = Self { node, shared: Arc::default() };
        let own = copier.clone();
        thread::Builder::new().name("catalog".into()).spawn(move || own.run(&builder, &dir))?;
        Ok(copier)
    }

    fn news(&self) -> MutexGuard<'_, News> {
        self.shared.0.lock().expect("a panic ends the process")
    }

    pub fn handle_directive(&self, directive: &Directive) {
        match directive {
            Directive::State(state) => {
                self.news().is_needed = !state.view.sequencers.contains(&self.node)
                    && state.replicas().any(|replica| replica.node == self.node);
            }
            Directive::Collect(collect) => {
                let mut news = self.news();
                (news.version, news.last_stream) = (collect.catalog, collect.streams);
                if news.is_needed {
                    self.shared.1.notify_one();
                }
            }
            _ => {}
        }
    }

    /// A copy that fails is made again. What keeps it from working is told of elsewhere.
    fn run(&self, builder: &Builder, dir: &Path) -> ! {
        let (mut version, mut last_stream, mut copied_at) =
            (CatalogVersion(0), StreamId::LOG, Instant::now());
        loop {
            let is_due = |news: &News| {
                news.last_stream > last_stream
                    || news.version > version && copied_at.elapsed() >= INTERVAL
            };
            drop(self.shared.1.wait_while(self.news(), |news| !(news.is_needed && is_due(news))));
            copied_at = Instant::now();
            match Catalog::fetch(builder).and_then(|copy| copy.write(dir).map(|()| copy)) {
                Ok(copy) => (version, last_stream) = (copy.version, copy.last_stream),
                Err(_) => thread::sleep(INTERVAL / 10),
            }
            thread::sleep((REST_FACTOR * copied_at.elapsed()).min(INTERVAL));
        }
    }
}
