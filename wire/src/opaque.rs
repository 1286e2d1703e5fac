//! A value that belongs to a service, and that the log only carries.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// Travels and is compared as JSON. It is parsed once at most, however often it is cloned or read.
#[derive(Clone)]
pub struct Opaque(Arc<Forms>);

struct Forms {
    json: Value,
    parsed: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Opaque {
    pub fn new(value: &impl Serialize) -> Self {
        Self::from_json(serde_json::to_value(value).expect("it has no value that JSON lacks"))
    }

    fn from_json(json: Value) -> Self {
        Self(Arc::new(Forms { json, parsed: OnceLock::new() }))
    }

    /// `None` unless it is a `T`.
    pub fn parse<T: DeserializeOwned + Any + Send + Sync>(&self) -> Option<&T> {
        self.parse_if(|_| true)
    }

    /// `None` unless it is a `T` that `is_sound`. Every reader of a value must pass the same test.
    #[inline]
    pub fn parse_if<T>(&self, is_sound: impl FnOnce(&T) -> bool) -> Option<&T>
    where
        T: DeserializeOwned + Any + Send + Sync,
    {
        if self.0.parsed.get().is_none() {
            let value = T::deserialize(&self.0.json).ok().filter(is_sound)?;
            self.0.parsed.get_or_init(|| Box::new(value));
        }
        self.0.parsed.get()?.downcast_ref()
    }
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.json == other.0.json
    }
}

impl Eq for Opaque {}

impl fmt::Debug for Opaque {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.json, formatter)
    }
}

impl Serialize for Opaque {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Opaque {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::from_json)
    }
}
