//! The sections of the cluster's state. Each service on the log has one, which only it looks into.

use std::any::Any;
use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Opaque;

pub trait Section: Serialize + DeserializeOwned + PartialEq + Any + Send + Sync {
    /// Its field in the state's JSON.
    const NAME: &'static str;
    /// What a state has until the service is first used.
    const EMPTY: &'static Self;

    /// Whether its users may index it freely.
    fn is_sound(&self) -> bool;
}

/// By name. Those that this release does not know are kept as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sections(BTreeMap<String, Opaque>);

impl Sections {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if the section is there and is not sound.
    #[inline]
    pub fn check<S: Section>(&self) -> Option<&S> {
        self.0.get(S::NAME).map_or(Some(S::EMPTY), |section| section.parse_if(S::is_sound))
    }

    /// For sections that have passed [`check`](Self::check) where they came in.
    #[inline]
    pub fn get<S: Section>(&self) -> &S {
        self.check().unwrap_or(S::EMPTY)
    }

    pub fn set<S: Section>(&mut self, section: &S) {
        if self.get::<S>() != section {
            self.0.insert(S::NAME.into(), Opaque::new(section));
        }
    }
}
