//! The names, trim points, retention and cursors of the streams, for [`salvage`](crate::salvage()).
//!
//! Only sequencers need those. So that any one replica's directory is enough, every other node that has a
//! replica keeps a copy in its file `catalog`, as JSON. It follows a new stream at once, and all else within 10 s.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tailrace_client::admin::backup::Catalog;
use tailrace_client::{Builder, Transport};
use tailrace_wire::control::Directive;
use tailrace_wire::{CatalogVersion, NodeId, StreamId};

const FORMAT: u32 = 1;
const FILE: &str = "catalog";
const DRAFT: &str = "catalog.new";
const INTERVAL: Duration = Duration::from_secs(10);
/// After each copy it rests this many times as long as that took.
const REST_FACTOR: u32 = 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(flatten)]
    catalog: Catalog,
}

/// `None` if the directory has no copy that can be read.
pub fn read(dir: &Path) -> Option<Catalog> {
    let Stored { format, catalog } =
        serde_json::from_slice(&fs::read(dir.join(FILE)).ok()?).ok()?;
    (format == FORMAT).then_some(catalog)
}

fn copy(builder: &Builder, dir: &Path) -> Result<Catalog> {
    let client = builder.clone().transport(Transport::Tcp).connect()?;
    let stored = Stored { format: FORMAT, catalog: Catalog::fetch(&client)? };
    let mut file = File::create(dir.join(DRAFT))?;
    file.write_all(&serde_json::to_vec(&stored)?)?;
    file.sync_all()?;
    fs::rename(dir.join(DRAFT), dir.join(FILE))?;
    Ok(stored.catalog)
}

/// What the control plane has last said.
#[derive(Clone, Copy, Default)]
struct News {
    is_needed: bool,
    is_stopping: bool,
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

    pub fn stop(&self) {
        self.news().is_stopping = true;
        self.shared.1.notify_one();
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
    fn run(&self, builder: &Builder, dir: &Path) {
        let (mut version, mut last_stream, mut copied_at) =
            (CatalogVersion(0), StreamId::LOG, Instant::now());
        loop {
            let is_due = |news: &News| {
                news.last_stream > last_stream
                    || news.version > version && copied_at.elapsed() >= INTERVAL
            };
            let must_wait = |news: &mut News| !(news.is_stopping || news.is_needed && is_due(news));
            if self.shared.1.wait_while(self.news(), must_wait).is_ok_and(|news| news.is_stopping) {
                return;
            }
            copied_at = Instant::now();
            match copy(builder, dir) {
                Ok(copy) => (version, last_stream) = (copy.version, copy.last_stream),
                Err(_) => thread::sleep(INTERVAL / 10),
            }
            thread::sleep((REST_FACTOR * copied_at.elapsed()).min(INTERVAL));
        }
    }
}
