//! A request's names and its query. A parameter that a route does not take is refused, since a misspelt condition must not be ignored.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use crate::problem::{Problem, Result};

/// The parts of the path that a route has in braces.
pub struct Names<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Names<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let found = Path::from_request_parts(parts, state).await;
        found
            .map(|Path(names)| Self(names))
            .map_err(|rejection| Problem::invalid(rejection.body_text()))
    }
}

pub struct Query {
    /// Those that have not been asked for yet.
    left: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = parts.uri.query().unwrap_or_default();
        if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
            return Err(Problem::invalid("the query is not UTF-8"));
        }
        Ok(Self {
            left: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            known: Vec::new(),
        })
    }
}

impl Query {
    /// Of a parameter that may be given again.
    pub fn all(&mut self, name: &'static str) -> Vec<String> {
        self.known.push(name);
        self.left.extract_if(.., |(own, _)| own == name).map(|(_, value)| value).collect()
    }

    pub fn parsed<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        match &self.all(name)[..] {
            [] => Ok(None),
            [value] => parse(value).map(Some).map_err(|why| {
                Problem::invalid(format!("{value:?} is no value for `{name}`: {why}"))
            }),
            _ => Err(Problem::invalid(format!("`{name}` is given more than once"))),
        }
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<String>> {
        self.parsed(name, String::from_str)
    }

    pub fn number(&mut self, name: &'static str) -> Result<Option<u64>> {
        self.parsed(name, |text| text.parse().or(Err("it must be a whole number from 0")))
    }

    pub fn flag(&mut self, name: &'static str) -> Result<bool> {
        let parse = |text: &str| match &*text.to_ascii_lowercase() {
            "" | "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err("it must be true or false"),
        };
        self.parsed(name, parse).map(Option::unwrap_or_default)
    }

    pub fn finish(self) -> Result<()> {
        let Some((name, _)) = self.left.first() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
        Err(Problem::invalid(format!("this route has no parameter {name:?}. It takes {known}")))
    }
}
