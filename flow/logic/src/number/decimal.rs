//! The exact value of a number that is spelled in decimal digits, however many.

use std::cmp::Ordering;

/// A spelling has no exponent if that takes this many zeros at most.
const ZEROS_MAX: i64 = 20;

/// Its value is `0.DIGITS × 10^point`, and the digits neither start nor end with a zero.
#[derive(Clone, Copy)]
pub(crate) struct Decimal<'a> {
    is_negative: bool,
    /// Those that stood before the decimal point, and those after it. Zero has none.
    digits: [&'a str; 2],
    point: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Rounding {
    Floor,
    Ceiling,
    TowardZero,
    /// A half goes away from zero.
    Nearest,
}

impl<'a> Decimal<'a> {
    /// Reads JSON's numbers, and also `+7`, `007`, `.5` and `5.`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let exponent: i32 =
            if rest.is_empty() { 0 } else { rest.strip_prefix(['e', 'E'])?.parse().ok()? };

        let whole = whole.trim_start_matches('0');
        let significant =
            if whole.is_empty() { fraction.trim_start_matches('0') } else { fraction };
        let leading_zeros = fraction.len() - significant.len();
        let point = i64::from(exponent) + whole.len() as i64 - leading_zeros as i64;
        let digits = match significant.trim_end_matches('0') {
            "" => [whole.trim_end_matches('0'), ""],
            fraction => [whole, fraction],
        };
        Some(match digits {
            ["", ""] => Self { is_negative: false, digits, point: 0 },
            _ => Self { is_negative: text.starts_with('-'), digits, point },
        })
    }

    fn digits(self) -> impl Iterator<Item = u8> {
        self.digits[0].bytes().chain(self.digits[1].bytes())
    }

    /// Whether it is negative, its point and its digits.
    pub fn parts(self) -> (bool, i64, impl Iterator<Item = u8>) {
        (self.is_negative, self.point, self.digits())
    }

    fn length(self) -> i64 {
        (self.digits[0].len() + self.digits[1].len()) as i64
    }

    pub fn compare(self, other: Decimal) -> Ordering {
        let sign = |number: Decimal| if number.is_negative { -1 } else { number.length().min(1) };
        sign(self).cmp(&sign(other)).then_with(|| {
            let size = self.point.cmp(&other.point).then_with(|| self.digits().cmp(other.digits()));
            if self.is_negative { size.reverse() } else { size }
        })
    }

    pub fn is_whole(self) -> bool {
        self.point >= self.length()
    }

    /// It times `10^places`.
    pub fn shifted(self, places: i64) -> Self {
        if self.length() == 0 { self } else { Self { point: self.point + places, ..self } }
    }

    /// `None` if the result does not fit.
    pub fn round(self, rounding: Rounding) -> Option<i128> {
        let (mut digits, mut size) = (self.digits(), 0u128);
        for _ in 0..self.point {
            let digit = digits.next().map_or(0, |digit| digit - b'0');
            size = size.checked_mul(10)?.checked_add(digit.into())?;
        }
        let goes_up = digits.next().is_some_and(|first_dropped| match rounding {
            Rounding::Floor => self.is_negative,
            Rounding::Ceiling => !self.is_negative,
            Rounding::TowardZero => false,
            Rounding::Nearest => self.point >= 0 && first_dropped >= b'5',
        });
        let size = size.checked_add(goes_up.into())?;
        if self.is_negative { 0i128.checked_sub_unsigned(size) } else { size.try_into().ok() }
    }

    /// As JSON, and the same for all spellings of one value, which must not be zero.
    pub fn spelling(self) -> String {
        let (sign, digits) = (if self.is_negative { "-" } else { "" }, self.digits.concat());
        let (point, length) = (self.point, self.length());
        let zeros = |count: i64| "0".repeat(count as usize);
        if !(-ZEROS_MAX..=length + ZEROS_MAX).contains(&point) {
            let (first, rest) = digits.split_at(1);
            let dot = if rest.is_empty() { "" } else { "." };
            format!("{sign}{first}{dot}{rest}e{:+}", point - 1)
        } else if point <= 0 {
            format!("{sign}0.{}{digits}", zeros(-point))
        } else if point >= length {
            format!("{sign}{digits}{}", zeros(point - length))
        } else {
            let (whole, fraction) = digits.split_at(point as usize);
            format!("{sign}{whole}.{fraction}")
        }
    }
}

/// The digits that a text starts with, and the rest.
#[inline]
pub(crate) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
