//! Durations as text.

use super::SECOND;
use crate::Fault;
use crate::number::split_digits;
use crate::value::quote;

/// Further decimals are less than a nanosecond of any unit.
const DECIMALS_MAX: usize = 18;

/// Such as `1h 30m`. The library panics on a sum near 2⁶⁴ seconds, which text this short cannot reach.
pub fn parse_duration(text: &str) -> Option<std::time::Duration> {
    let is_short =
        text.len() <= 64 && text.split(char::is_alphabetic).all(|number| number.trim().len() <= 10);
    is_short.then(|| humantime::parse_duration(text).ok()).flatten()
}

/// The numbers of a text such as `1h 30m`, each with its unit.
pub(crate) fn parts(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = text.trim();
    std::iter::from_fn(move || {
        let (number, after) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let unit_end = after.find(|letter: char| !letter.is_alphabetic()).unwrap_or(after.len());
        rest = &after[unit_end..];
        (!number.is_empty() || unit_end > 0).then(|| (number.trim(), &after[..unit_end]))
    })
}

/// In nanoseconds. Unlike [`parse_duration`] it takes a sign, and any number of digits.
pub(crate) fn parse_span(text: &str) -> Result<i128, Fault> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let add = |sum: i128, (number, unit)| sum.checked_add(part_ns(number, unit)?);
    let size = match unsigned.trim() {
        "" => None,
        "0" => Some(0),
        _ => parts(unsigned).try_fold(0, add),
    };
    size.map(|size| if text.starts_with('-') { -size } else { size })
        .ok_or_else(|| format!("{} is not a duration, such as 90s or 1h30m", quote(text)))
}

fn part_ns(number: &str, unit: &str) -> Option<i128> {
    let unit_ns = match unit {
        "s" => SECOND,
        "ms" => SECOND / 1000,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => parse_duration(&["1", unit].concat())?.as_nanos() as i128,
    };
    let (whole, rest) = split_digits(number);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if !rest.is_empty() || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(DECIMALS_MAX)];
    let in_ns = |digits: &str| match digits {
        "" => Some(0),
        _ => digits.parse::<i128>().ok()?.checked_mul(unit_ns),
    };
    in_ns(whole)?.checked_add(in_ns(fraction)? / 10i128.pow(fraction.len() as u32))
}

/// Such as `90s` or `-0.25s`, exactly.
pub(crate) fn seconds(ns: i128) -> String {
    let (sign, size) = (if ns < 0 { "-" } else { "" }, ns.abs());
    let number = format!("{sign}{}.{:09}", size / SECOND, size % SECOND);
    [number.trim_end_matches('0').trim_end_matches('.'), "s"].concat()
}
