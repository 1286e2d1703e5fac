//! What a server is told to do.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::echo::Wait;

#[derive(Serialize, Deserialize)]
pub enum Job {
    Describe,
    Echo(Wait),
    Corfu,
    Node { binary: PathBuf, config: String, id: usize, environment: BTreeMap<String, PathBuf> },
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub address: String,
    pub dir: PathBuf,
    pub job: Job,
}
