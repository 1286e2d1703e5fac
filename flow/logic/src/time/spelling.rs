//! Reads times as other programs write them. One without a zone is in UTC.

use jiff::civil::{Date, DateTime};
use jiff::fmt::{rfc2822, strtime};

use super::{EPOCH, SECOND};
use crate::Fault;
use crate::number::split_digits;
use crate::value::quote;

/// No time is spelled longer, and so no longer text is tried in each form.
const TEXT_BYTES_MAX: usize = 80;

/// The forms that do not start with `YYYY-MM-DD`. A zone may follow each.
const FORMS: [&str; 7] = [
    // The common log format
    "%d/%b/%Y:%H:%M:%S%.f",
    // C's asctime, strftime's %c, and PostgreSQL's style "Postgres"
    "%a %b %e %H:%M:%S%.f %Y",
    "%a %e %b %H:%M:%S%.f %Y",
    // date(1)
    "%a %b %e %H:%M:%S UTC %Y",
    // ISO 8601's basic format
    "%4Y%m%dT%H%M%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
];

/// The zones that RFC 2822 defines by name. Its parser would take any other name for UTC.
const MAIL_ZONES: [&str; 11] =
    ["UT", "UTC", "GMT", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"];

/// In nanoseconds since 1970.
#[inline]
pub(crate) fn parse(text: &str) -> Result<i128, Fault> {
    year_first(text).or_else(|| other_form(text)).ok_or_else(|| complaint(text))
}

/// RFC 3339 and all that is like it. No one format of a library takes all of these.
#[inline]
fn year_first(text: &str) -> Option<i128> {
    let mut rest = Cursor(text.as_bytes());
    let year = rest.digits(4, 4)?;
    let separator = rest.one_of(b"-/")?;
    let month = rest.digits(1, 2)?;
    rest.one_of(&[separator])?;
    let date = Date::new(year as i16, month as i8, rest.digits(1, 2)? as i8).ok()?;

    let (mut seconds, mut ns) = (date.duration_since(EPOCH.date()).as_secs(), 0);
    if rest.one_of(b"T t").is_some() {
        let hour = rest.digits(1, 2).filter(|&hour| hour < 24)?;
        rest.one_of(b":")?;
        seconds += 3600 * hour + 60 * rest.digits(2, 2).filter(|&minute| minute < 60)?;
        if rest.one_of(b":").is_some() {
            // A leap second counts as the second after it.
            seconds += rest.digits(2, 2).filter(|&second| second <= 60)?;
            if rest.one_of(b".,").is_some() {
                ns = rest.fraction_ns()?;
            }
        }
        seconds -= rest.zone_seconds()?;
    }
    rest.0.is_empty().then(|| i128::from(seconds) * SECOND + i128::from(ns))
}

fn other_form(text: &str) -> Option<i128> {
    if text.len() > TEXT_BYTES_MAX {
        return None;
    }
    if text.trim().len() < text.len() {
        return parse(text.trim()).ok();
    }
    let text = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let in_form = |form: &&str| {
        let (fields, length) = strtime::BrokenDownTime::parse_prefix(form, text).ok()?;
        let mut rest = Cursor(&text.as_bytes()[length..]);
        let offset = rest.zone_seconds().filter(|_| rest.0.is_empty())?;
        // The library takes a year of two digits for one of the first century.
        let time = fields.to_datetime().ok().filter(|time| time.year() >= 1000)?;
        Some(since_epoch(time) - i128::from(offset) * SECOND)
    };
    FORMS.iter().find_map(in_form).or_else(|| {
        let has_known_zone = text.split_whitespace().any(|word| {
            MAIL_ZONES.contains(&word) || (word.len() == 5 && word.starts_with(['+', '-']))
        });
        let time = rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
        time.filter(|_| has_known_zone).map(|time| time.as_nanosecond())
    })
}

fn since_epoch(time: DateTime) -> i128 {
    time.duration_since(EPOCH).as_nanos()
}

#[cold]
fn complaint(text: &str) -> Fault {
    let is_short_number = |number: &str| (1..=2).contains(&number.len());
    let (first, rest) = split_digits(text);
    let second = rest.strip_prefix(['/', '.', '-']).map(split_digits);
    let is_date = second.is_some_and(|(second, rest)| {
        is_short_number(first) && is_short_number(second) && rest.starts_with(['/', '.', '-'])
    });
    let last_word = text.rsplit_once(' ').map_or("", |(_, word)| word);
    let is_abbreviation = (3..=5).contains(&last_word.len())
        && last_word.bytes().all(|letter| letter.is_ascii_uppercase())
        && last_word.ends_with('T')
        && last_word != "GMT"
        && text.contains(':');
    let text = quote(text);
    if is_date {
        format!("{text} is ambiguous: the day or the month may come first. Write it as 2015-05-17")
    } else if is_abbreviation {
        format!("{text} is ambiguous: zones share abbreviations. Write an offset, such as +02:00")
    } else {
        format!("{text} is not an RFC 3339 time, such as 2015-05-17T10:05:03Z, or like one")
    }
}

/// The bytes that are still to be read.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline(always)]
    fn one_of(&mut self, choices: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first()?;
        let found = choices.iter().find(|&choice| choice == first)?;
        self.0 = rest;
        Some(*found)
    }

    #[inline(always)]
    fn skip(&mut self, word: &str) -> bool {
        self.0.strip_prefix(word.as_bytes()).map(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    fn digits(&mut self, count_min: usize, count_max: usize) -> Option<i64> {
        let mut number = 0;
        for count in 0..count_max {
            let [digit @ b'0'..=b'9', rest @ ..] = self.0 else {
                return (count >= count_min).then_some(number);
            };
            (number, self.0) = (10 * number + i64::from(digit - b'0'), rest);
        }
        Some(number)
    }

    /// Digits past the ninth are dropped.
    #[inline]
    fn fraction_ns(&mut self) -> Option<i64> {
        let length = self.0.len();
        let ns = self.digits(1, 9)? * 10i64.pow((9 - (length - self.0.len())) as u32);
        while self.digits(1, 1).is_some() {}
        Some(ns)
    }

    /// How far the zone that may follow a time is ahead of UTC.
    #[inline(always)]
    fn zone_seconds(&mut self) -> Option<i64> {
        self.skip(" ");
        if self.0.is_empty() || self.one_of(b"Zz").is_some() || self.skip("UTC") || self.skip("GMT")
        {
            return Some(0);
        }
        let sign = if self.one_of(b"+-")? == b'-' { -1 } else { 1 };
        let mut seconds = 3600 * self.digits(2, 2).filter(|&hours| hours < 24)?;
        for unit_seconds in [60, 1] {
            if self.skip(":") || self.0.first().is_some_and(u8::is_ascii_digit) {
                seconds += unit_seconds * self.digits(2, 2).filter(|&count| count < 60)?;
            }
        }
        // Go adds the zone's abbreviation, and Java its name. The offset has said it all.
        match self.0 {
            [b' ', name @ ..] if (3..=5).contains(&name.len()) && name.ends_with(b"T") => {}
            b" UTC" | [b'[', .., b']'] => {}
            _ => return Some(sign * seconds),
        }
        self.0 = &[];
        Some(sign * seconds)
    }
}
