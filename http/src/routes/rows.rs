//! `GET`, `PUT` and `DELETE /v1/tables/NAME/rows/KEY`. A row's version is its ETag.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tailrace_client::{ErrorKind, Fate, Table, Write};
use tailrace_text::rows::{as_object, one_line};
use tailrace_text::tables::find_table;

use crate::gate::Admitted;
use crate::parameters::{Names, Query};
use crate::problem::{Problem, Result};
use crate::upload::Upload;

/// What `If-Match` or `If-None-Match` names. The version 0 is that of no row.
enum Tags {
    Any,
    Versions(Vec<u64>),
}

impl Tags {
    fn of(headers: &HeaderMap, name: HeaderName) -> Result<Option<Self>> {
        let values = headers.get_all(&name).iter().map(|value| value.to_str().unwrap_or_default());
        let tags = Vec::from_iter(values.flat_map(|value| value.split(',')).map(str::trim));
        let version = |tag: &&str| tag.trim_start_matches("W/").trim_matches('"').parse().ok();
        match tags[..] {
            [] => Ok(None),
            ["*"] => Ok(Some(Self::Any)),
            _ => match tags.iter().map(version).collect() {
                Some(versions) => Ok(Some(Self::Versions(versions))),
                None => Err(Problem::invalid(format!(
                    "{name} must be * or a row's ETag, such as \"7\""
                ))),
            },
        }
    }

    fn cover(&self, version: u64) -> bool {
        match self {
            Self::Any => version != 0,
            Self::Versions(versions) => versions.contains(&version),
        }
    }
}

struct Condition {
    wanted: Option<Tags>,
    unwanted: Option<Tags>,
}

fn unmet(version: u64) -> Problem {
    let state = if version == 0 {
        "there is no such row".into()
    } else {
        format!("the row's version is {version}")
    };
    Problem::new(ErrorKind::ConditionFailed, format!("the condition has failed: {state}"))
        .with("version", version)
}

fn absent(table: &Table, key: &str) -> Problem {
    Problem::not_found(format!("the table {:?} has no row with the key {key:?}", table.name()))
}

fn tag(version: u64) -> [(HeaderName, String); 1] {
    [(header::ETAG, format!("\"{version}\""))]
}

impl Condition {
    fn of(headers: &HeaderMap) -> Result<Self> {
        Ok(Self {
            wanted: Tags::of(headers, header::IF_MATCH)?,
            unwanted: Tags::of(headers, header::IF_NONE_MATCH)?,
        })
    }

    fn wants(&self, version: u64) -> bool {
        self.wanted.as_ref().is_none_or(|tags| tags.cover(version))
    }

    fn excludes(&self, version: u64) -> bool {
        self.unwanted.as_ref().is_some_and(|tags| tags.cover(version))
    }

    /// Returns the new version, or `None` if there was no row to delete.
    fn write<'a>(
        &self,
        table: &Table,
        key: &[u8],
        write: impl Fn() -> Write<'a>,
    ) -> Result<Option<u64>> {
        let mut version = match (&self.wanted, &self.unwanted) {
            (None, None) => None,
            _ => Some(table.get(key)?.map_or(0, |row| row.version())),
        };
        loop {
            if let Some(version) = version.filter(|&own| !self.wants(own) || self.excludes(own)) {
                return Err(unmet(version).with("fate", format!("{:?}", Fate::NotWritten)));
            }
            match table.write(&version.into_iter().fold(write(), Write::if_version)) {
                Ok(new) => return Ok(Some(new)),
                Err(error) => match error.version() {
                    Some(0) if version.unwrap_or(0) == 0 => return Ok(None),
                    None => return Err(error.into()),
                    met => version = met,
                },
            }
        }
    }
}

pub async fn get(
    Admitted { caller, .. }: Admitted,
    Names((name, key)): Names<(String, String)>,
    query: Query,
    headers: HeaderMap,
) -> Result<Response> {
    let condition = query.finish().and(Condition::of(&headers))?;
    let row = caller.run(move |caller| {
        let table = find_table(caller.client()?, &name)?;
        table.get(key.as_bytes())?.ok_or_else(|| absent(&table, &key))
    });
    let row = row.await?;
    let tag = tag(row.version());
    Ok(match as_object(row.value()) {
        _ if !condition.wants(row.version()) => return Err(unmet(row.version())),
        _ if condition.excludes(row.version()) => (StatusCode::NOT_MODIFIED, tag).into_response(),
        Some(object) => (tag, [(header::CONTENT_TYPE, "application/json")], format!("{object}\n"))
            .into_response(),
        None => (tag, row.value().to_vec()).into_response(),
    })
}

/// A table without a key field takes any bytes.
fn value_of(table: &Table, key: &str, body: &[u8]) -> Result<Vec<u8>> {
    let Some(field) = table.key_field() else { return Ok(body.into()) };
    let text = str::from_utf8(body)
        .map_err(|_| Problem::invalid("a row must be JSON in UTF-8"))?
        .trim_start_matches('\u{feff}');
    let own = table.key_of(text.as_bytes())?;
    if own != key.as_bytes() {
        return Err(Problem::invalid(format!(
            "the path has the key {key:?}, but the row has {:?} in {field:?}",
            String::from_utf8_lossy(&own)
        )));
    }
    Ok(one_line(text).as_bytes().into())
}

pub async fn put(
    admitted: Admitted,
    Names((name, key)): Names<(String, String)>,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let condition = query.finish().and(Condition::of(&headers))?;
    let upload = Upload::receive(body, &admitted).await?;
    let written = admitted.caller.run(move |caller| {
        let table = find_table(caller.client()?, &name)?;
        let value = value_of(&table, &key, upload.bytes())?;
        let version = condition
            .write(&table, key.as_bytes(), || Write::put(key.as_bytes(), &value))?
            .ok_or_else(|| unmet(0))?;
        Ok((tag(version), Json(json!({"key": key, "version": version}))).into_response())
    });
    written.await
}

pub async fn delete(
    Admitted { caller, .. }: Admitted,
    Names((name, key)): Names<(String, String)>,
    query: Query,
    headers: HeaderMap,
) -> Result<Response> {
    let condition = query.finish().and(Condition::of(&headers))?;
    let deleted = caller.run(move |caller| {
        let table = find_table(caller.client()?, &name)?;
        let version = condition
            .write(&table, key.as_bytes(), || Write::delete(key.as_bytes()))?
            .ok_or_else(|| absent(&table, &key))?;
        Ok(Json(json!({"key": key, "version": version})).into_response())
    });
    deleted.await
}
