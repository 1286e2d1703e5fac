//! The rows of a benchmark's table.
//!
//! A row is `{"bench":7,"key":1401181143,"f0":…,"pad":"xx…"}`. Its primary key is its number, `key`
//! is unique and never changes, and the `f` fields are random in every write.

use std::io::Write;

use anyhow::{Result, anyhow};

pub const PRIMARY_FIELD: &str = "bench";
pub const UNIQUE_FIELD: &str = "key";

pub fn changing_field(number: usize) -> String {
    format!("f{number}")
}

/// An odd factor keeps the keys apart, and scatters neighbours over the index.
pub fn unique_key(row: u32) -> i64 {
    row.wrapping_mul(0x9e37_79b1).into()
}

pub fn primary_key(row: u32) -> Vec<u8> {
    row.to_string().into()
}

/// Picks rows, and makes their values.
pub struct RowMaker {
    pub rows: u32,
    changing_fields: usize,
    size: usize,
    random: u64,
    value: Vec<u8>,
}

impl RowMaker {
    pub fn new(rows: u32, changing_fields: usize, size: usize) -> Result<Self> {
        let random = getrandom::u64().map_err(|error| anyhow!("no random numbers: {error}"))?;
        Ok(Self { rows, changing_fields, size, random, value: Vec::new() })
    }

    /// The high half of a linear congruential generator, with Knuth's factor.
    fn random(&mut self) -> u32 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 32) as u32
    }

    pub fn pick(&mut self) -> u32 {
        ((u64::from(self.random()) * u64::from(self.rows)) >> 32) as u32
    }

    /// It is longer than the size if its fields need that.
    pub fn value(&mut self, row: u32) -> Result<&[u8]> {
        self.value.clear();
        write!(self.value, r#"{{"{PRIMARY_FIELD}":{row},"{UNIQUE_FIELD}":{}"#, unique_key(row))?;
        for number in 0..self.changing_fields {
            let key = self.random();
            write!(self.value, r#","f{number}":{key}"#)?;
        }
        self.value.extend(br#","pad":""#);
        self.value.resize(self.value.len().max(self.size.saturating_sub(2)), b'x');
        self.value.extend(br#""}"#);
        Ok(&self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_json_of_the_size_unless_its_fields_need_more() {
        for (fields, fits) in [(0, true), (5, true), (16, false)] {
            let mut maker = RowMaker::new(1, fields, 128).unwrap();
            let value = maker.value(999_999).unwrap();
            let row: serde_json::Value = serde_json::from_slice(value).unwrap();
            assert_eq!(value.len() == 128, fits);
            assert_eq!(row[UNIQUE_FIELD], unique_key(999_999));
            assert!((0..fields).all(|number| row[changing_field(number)].is_u64()));
        }
    }
}
