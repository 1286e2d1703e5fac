//! Respells numbers as indexes and flows read them: `1.250,5` or `1,250.5` as `1250.5`.

use std::net::Ipv4Addr;

use anyhow::{Result, bail};

/// These may separate thousands whatever the decimal mark is.
const SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Clone, Copy)]
pub enum DecimalMark {
    Comma,
    Point,
}

/// The plain spelling of a cell, if it is a number and is spelled otherwise. `is_numeric` says
/// that an index needs a number, and `mark` is what the user has given.
pub fn respell(cell: &str, mark: Option<DecimalMark>, is_numeric: bool) -> Result<Option<String>> {
    let cell = cell.trim();
    match mark {
        Some(_) if !is_numeric && is_address_or_phone(cell) => Ok(None),
        Some(mark) => Ok(plain(cell, mark).filter(|plain| plain != cell)),
        None if !is_numeric || cell.parse::<f64>().is_ok() => Ok(None),
        None => match (plain(cell, DecimalMark::Comma), plain(cell, DecimalMark::Point)) {
            // This is not guessed, since it would change what a `1.250` in another row means.
            (Some(comma), None) => bail!("\"{cell}\". To read it as {comma}, give --decimal-comma"),
            (Some(comma), Some(point)) if comma != point => bail!(
                "\"{cell}\". To read it as {comma}, give --decimal-comma, \
                 or as {point}, --decimal-point"
            ),
            (_, point) => Ok(point),
        },
    }
}

/// Whether a cell is one number with a decimal point and another with a decimal comma.
pub fn has_ambiguous_point(cell: &str) -> bool {
    cell.contains('.')
        && [DecimalMark::Comma, DecimalMark::Point].map(|mark| plain(cell, mark).is_some())
            == [true; 2]
}

/// `192.168.100.200` and `612 345 678` have groups of three digits too.
fn is_address_or_phone(cell: &str) -> bool {
    cell.parse::<Ipv4Addr>().is_ok() || cell.contains(' ') && !cell.contains([',', '.'])
}

fn plain(cell: &str, mark: DecimalMark) -> Option<String> {
    let (mark, other_mark) = match mark {
        DecimalMark::Comma => (',', '.'),
        DecimalMark::Point => ('.', ','),
    };
    let unsigned = cell.strip_prefix(['-', '+']).unwrap_or(cell);
    let digits = unsigned.split(['e', 'E']).next()?;
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, "0"));
    let separator = whole.chars().find(|&it| it == other_mark || SEPARATORS.contains(&it));
    let mut groups = whole.split(|letter| Some(letter) == separator);
    let first = groups.next()?;
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_number = is_digits(first)
        && is_digits(fraction)
        && (whole == "0" || !first.starts_with('0'))
        && (separator.is_none() || first.len() <= 3)
        && groups.all(|group| group.len() == 3 && is_digits(group));
    let respelled = || cell.replace(|letter| Some(letter) == separator, "").replace(mark, ".");
    is_number.then(respelled).filter(|plain| plain.parse::<f64>().is_ok())
}
