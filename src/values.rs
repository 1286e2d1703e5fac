//! Values on the command line, as people type them.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tailrace_client::Placement;
pub use tailrace_node::size;
use tailrace_tables_session::refusal;
use tailrace_wire::{Refusal, limits};

/// A limit, or the word `none`.
#[derive(Clone, Copy)]
pub struct Limit<T>(pub Option<T>);

fn limit<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Limit<T>, String> {
    (!text.eq_ignore_ascii_case("none")).then(|| parse(text)).transpose().map(Limit)
}

/// A duration above zero, such as `500ms` or `2min`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match tailrace_flow_logic::parse_duration(text) {
        Some(Duration::ZERO) => Err("it must be above zero".into()),
        other => other.ok_or("it must be a duration, such as 500ms or 2min".into()),
    }
}

pub fn age_limit(text: &str) -> Result<Limit<Duration>, String> {
    limit(text, duration)
}

pub fn size_limit(text: &str) -> Result<Limit<u64>, String> {
    limit(text, |text| size(text).map_err(|why| format!("{why}, or `none`")))
}

/// A moment, or how long ago it was. Without a zone it is in UTC, as timestamps are printed.
pub fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let in_utc = |time: NaiveDateTime| time.and_utc().into();
    let day = |day: NaiveDate| in_utc(day.and_time(NaiveTime::MIN));
    let ago = |age| SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
    (DateTime::parse_from_rfc3339(text).map(SystemTime::from))
        .or_else(|_| text.replacen(' ', "T", 1).parse().map(in_utc))
        .or_else(|_| text.parse().map(day))
        .or_else(|_| tailrace_flow_logic::parse_duration(text).map(ago).ok_or(()))
        .or(Err(
            "it must be a time such as 2026-12-24T18:00:00Z or 2026-12-24, or an age such as 10min",
        ))
}

pub fn cursor_name(text: &str) -> Result<String, Refusal> {
    limits::stream_name(text.as_bytes()).map(String::from).or(Err(Refusal::BadCursorName))
}

/// Of a table, an index or a field.
pub fn name(text: &str) -> Result<String, &'static str> {
    let name = limits::stream_name(text.as_bytes()).map(String::from);
    name.or(Err("it must be 1 to 255 bytes without control characters"))
}

pub fn row_key(text: &str) -> Result<String, Refusal> {
    (1..=limits::KEY_BYTES_MAX)
        .contains(&text.len())
        .then(|| text.into())
        .ok_or(refusal::BAD_ROW_KEY)
}

/// A tab is hard to type, so `\t` stands for one.
pub fn separator(text: &str) -> Result<String, &'static str> {
    Some(text.replace("\\t", "\t")).filter(|text| !text.is_empty()).ok_or("it cannot be empty")
}

pub fn placements() -> impl TypedValueParser<Value = Placement> {
    PossibleValuesParser::new(["inline", "split", "auto"]).map(|name| match name.as_str() {
        "split" => Placement::Split,
        "auto" => Placement::Auto,
        _ => Placement::Inline,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_the_same_in_each_spelling() {
        let midnight = SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_070_400);
        for text in [
            "2026-12-24",
            "2026-12-24 00:00:00",
            "2026-12-24t00:00:00.000z",
            "2026-12-24T02:00:00+02:00",
        ] {
            assert_eq!(moment(text), Ok(midnight), "{text}");
        }
        assert!(moment("1h 30min").unwrap().elapsed().unwrap() >= Duration::from_secs(5400));
        assert!(moment("01/02/2026").is_err() && moment("17").is_err());
    }

    #[test]
    fn a_size_has_a_unit_or_is_in_bytes() {
        let bytes = |text| size_limit(text).map(|Limit(bytes)| bytes).ok();
        assert_eq!(
            ["1GiB", "1.5 kb", "77"].map(bytes),
            [1 << 30, 1500, 77].map(|number| Some(Some(number)))
        );
        assert_eq!(["None", "0", "-1", "much"].map(bytes), [Some(None), None, None, None]);
    }
}
