//! Expressions, keys and windows, over plain JSON.

use serde_json::{Map, Value as Json};
use tailrace_flow_logic::{Expression, Fault, Scope, Value, Window};

use crate::flows::files::WINDOWS;

pub(super) fn evaluate(expression: &Expression, record: &Json) -> Result<Json, Fault> {
    let (scope, mut result) = (Scope::default(), Vec::new());
    expression.evaluate(borrowed(record, &scope)?, &scope)?.encode(&mut result, 1 << 20)?;
    Ok(serde_json::from_slice(&result).expect("a value is encoded as JSON"))
}

fn borrowed<'a>(json: &'a Json, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(is_so) => Value::Bool(*is_so),
        Json::Number(number) => match number.as_i128() {
            Some(integer) => Value::Integer(integer),
            None => Value::Float(number.as_f64().expect("it is no integer")),
        },
        Json::String(text) => Value::Text(text),
        Json::Array(items) => {
            Value::List(scope.collect(items.iter().map(|item| borrowed(item, scope)))?)
        }
        Json::Object(fields) => {
            Value::Map(scope.collect(
                fields.iter().map(|(name, value)| Ok((&**name, borrowed(value, scope)?))),
            )?)
        }
    })
}

pub(super) fn holds(condition: &Expression, record: &Json) -> Result<bool, Fault> {
    evaluate(condition, record)?.as_bool().ok_or("it is no boolean".into())
}

/// What all spellings of a key share: `7` for both `7` and `"7"`.
pub(in crate::flows) fn identity(key: &Json) -> Json {
    match key {
        Json::String(text) => match text.parse::<i64>() {
            Ok(number) if number.to_string() == *text => number.into(),
            _ => key.clone(),
        },
        Json::Array(parts) => parts.iter().map(identity).collect(),
        _ => key.clone(),
    }
}

/// Of the spellings of one key, the number if any has that.
pub(super) fn shown<'a>(mut spellings: impl Iterator<Item = &'a Json> + Clone) -> Json {
    let number = spellings.clone().find(|&key| *key == identity(key));
    number.or(spellings.next()).expect("there is a record").clone()
}

pub(super) fn holds_null(key: &Json) -> bool {
    key.is_null() || key.as_array().is_some_and(|parts| parts.iter().any(holds_null))
}

/// A window's start and end, in milliseconds.
pub(super) type Bounds = (i64, i64);

/// The length of a series of windows, and how often one starts.
#[derive(Clone, Copy)]
pub(super) struct Windows {
    size_ms: i64,
    slide_ms: i64,
}

impl Windows {
    /// A plan does not tell its settings, so they are looked up among those that are drawn.
    pub fn of(window: &Window) -> Self {
        let is_same = |&(size_ms, slide_ms): &(i64, i64)| {
            let drawn = Window::new(&format!("{size_ms}ms"), Some(&format!("{slide_ms}ms")), None);
            drawn.is_ok_and(|drawn| drawn == *window)
        };
        let (size_ms, slide_ms) = WINDOWS.into_iter().find(is_same).expect("it has been drawn");
        Self { size_ms, slide_ms }
    }

    /// Those that hold a time. Without windows, there is one place for all records.
    pub fn holding(windows: Option<Self>, time: i64) -> Vec<Option<Bounds>> {
        let Some(Self { size_ms, slide_ms }) = windows else { return vec![None] };
        let starts = (0..).map(|back| (time.div_euclid(slide_ms) - back) * slide_ms);
        let all = starts.map(|start| (start, start + size_ms));
        all.take_while(|&(_, end)| time < end).map(Some).collect()
    }
}

/// The fields that every result of an aggregate or a join has.
pub(super) fn heading(key: Json, window: Option<Bounds>) -> Map<String, Json> {
    let text = |ms| Json::from(Value::rfc3339(ms).expect("it is a time"));
    let mut fields = Map::from_iter([("key".into(), key)]);
    if let Some((start, end)) = window {
        fields.extend([("window_start".into(), text(start)), ("window_end".into(), text(end))]);
    }
    fields
}

/// For a record of this time. A last time that is over a day further ahead came of a wrong clock.
pub(super) fn has_expired(last: i64, time: i64, ttl_ms: i64) -> bool {
    time - last >= ttl_ms || last - time > ttl_ms + 24 * 3_600_000
}
