//! Respells numbers as indexes and flows read them: `1.250,5` or `1,250.5` as `1250.5`.

use std::net::Ipv4Addr;

use anyhow::{Result, bail};

/// These may separate thousands whatever the decimal mark is.
const SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];
const MINUS_SIGN: char = '\u{2212}';

#[derive(Clone, Copy)]
pub enum DecimalMark {
    Comma,
    Point,
}

/// Reads the numbers of one column.
pub struct Numbers {
    /// What the user has given.
    mark: Option<DecimalMark>,
    /// Whether an index needs a number in each cell.
    is_required: bool,
    /// Whether a cell such as `1.2.3` came before any number, so that `1.100` is a version too.
    has_versions: bool,
    pub has_respelled: bool,
}

impl Numbers {
    pub fn new(mark: Option<DecimalMark>, is_required: bool) -> Self {
        Self { mark, is_required, has_versions: false, has_respelled: false }
    }

    /// The plain spelling of a cell, if it is a number and is spelled otherwise.
    pub fn respell(&mut self, cell: &str) -> Result<Option<String>> {
        let cell = cell.trim();
        let number = match self.mark {
            Some(mark) if self.is_required => plain(cell, mark),
            Some(mark) => self.plain_unless_text(cell, mark),
            None if self.is_required && cell.parse::<f64>().is_err() => plain_if_clear(cell)?,
            None => None,
        };
        let number = number.filter(|number| number != cell);
        self.has_respelled |= number.is_some();
        Ok(number)
    }

    /// Whether an index reads a point as the decimal mark, though it may separate thousands.
    pub fn assumes_point(&self, cell: &str) -> bool {
        let is_number = |mark| plain(cell, mark).is_some();
        self.is_required
            && self.mark.is_none()
            && cell.contains('.')
            && is_number(DecimalMark::Comma)
            && is_number(DecimalMark::Point)
    }

    fn plain_unless_text(&mut self, cell: &str, mark: DecimalMark) -> Option<String> {
        let number = plain(cell, mark).filter(|_| !is_address_or_phone(cell));
        let is_dotted = cell.contains('.') && cell.split('.').all(is_digits);
        self.has_versions |= is_dotted && number.is_none() && !self.has_respelled;
        number.filter(|_| !(is_dotted && self.has_versions))
    }
}

/// A decimal comma is never assumed, since it would change what a `1.250` in another row means.
fn plain_if_clear(cell: &str) -> Result<Option<String>> {
    match (plain(cell, DecimalMark::Comma), plain(cell, DecimalMark::Point)) {
        (Some(comma), None) => bail!("to read it as {comma}, give --decimal-comma"),
        (Some(comma), Some(point)) if comma != point => {
            bail!("to read it as {comma}, give --decimal-comma, or as {point}, --decimal-point")
        }
        (_, point) => Ok(point),
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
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
    let unsigned = cell.strip_prefix(['-', '+', MINUS_SIGN]).unwrap_or(cell);
    let digits = unsigned.split(['e', 'E']).next()?;
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, "0"));
    let separator =
        whole.chars().find(|&letter| letter == other_mark || SEPARATORS.contains(&letter));
    let mut groups = whole.split(|letter| Some(letter) == separator);
    let first = groups.next()?;
    let is_number = is_digits(first)
        && is_digits(fraction)
        && (whole == "0" || !first.starts_with('0'))
        && (separator.is_none() || first.len() <= 3)
        && groups.all(|group| group.len() == 3 && is_digits(group));
    if !is_number {
        return None;
    }
    let ungrouped = cell.replace(|letter| Some(letter) == separator, "");
    let number = ungrouped.replace(mark, ".").replace(MINUS_SIGN, "-");
    // This checks the exponent.
    number.parse::<f64>().is_ok().then_some(number)
}
