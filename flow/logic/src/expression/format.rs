//! `format()`, from CEL's extension for strings.

use super::convert;
use crate::Value::{self, Bool, Integer, List, Map, Text};
use crate::number::split_digits;
use crate::value::{DEPTH_MAX, quote, too_deep};
use crate::{Fault, Scope};

const DECIMALS_DEFAULT: usize = 6;
const DECIMALS_MAX: usize = 100;

pub(super) fn format<'a>(
    template: &str,
    values: &[Value<'a>],
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    let misfit = |cause: &str| format!("the format {} {cause}", quote(template));
    let (mut result, mut rest, mut values) = (String::new(), template, values.iter());
    while let Some((before, clause)) = rest.split_once('%') {
        result.push_str(before);
        if let Some(after) = clause.strip_prefix('%') {
            result.push('%');
            rest = after;
            continue;
        }
        let (decimals, clause) = match clause.strip_prefix('.').map(split_digits) {
            Some((digits, clause)) => (digits.parse().ok(), clause),
            None => (Some(DECIMALS_DEFAULT), clause),
        };
        let decimals = decimals
            .filter(|&decimals| decimals <= DECIMALS_MAX)
            .ok_or_else(|| misfit(&format!("must ask for 0 to {DECIMALS_MAX} decimals")))?;
        let verb = clause.chars().next().filter(|&verb| "sdfexXob".contains(verb));
        let verb = verb.ok_or_else(|| misfit("may have %s, %d, %f, %e, %x, %X, %o, %b and %%"))?;
        let value = *values.next().ok_or_else(|| misfit("needs more values"))?;
        if verb == 's' {
            put_plain(value, 0, &mut result, scope)?;
        } else {
            let text = convert_by(verb, decimals, value)
                .ok_or_else(|| format!("`%{verb}` does not take {}", value.kind()))?;
            scope.spend_bytes(value.text_bytes() + text.len())?;
            result.push_str(&text);
        }
        rest = &clause[1..];
    }
    scope.text(&(result + rest)).map(Text)
}

fn convert_by(verb: char, decimals: usize, value: Value) -> Option<String> {
    let sign = if matches!(value, Integer(..0)) { "-" } else { "" };
    Some(match (verb, value) {
        ('d', Integer(number)) => number.to_string(),
        ('d', _) if value.is_whole_number() => value.digits()?.into(),
        ('f', _) if value.is_whole_number() => {
            let dot = if decimals > 0 { "." } else { "" };
            convert_by('d', 0, value)? + dot + &"0".repeat(decimals)
        }
        ('f', _) => format!("{:.decimals$}", value.as_float()?),
        ('e', _) => {
            let text = format!("{:.decimals$e}", value.as_float()?);
            let (digits, exponent) = text.split_once('e')?;
            format!("{digits}e{:+03}", exponent.parse::<i32>().ok()?)
        }
        ('b', Bool(is_so)) => u8::from(is_so).to_string(),
        ('b', Integer(number)) => format!("{sign}{:b}", number.unsigned_abs()),
        ('o', Integer(number)) => format!("{sign}{:o}", number.unsigned_abs()),
        ('x', Integer(number)) => format!("{sign}{:x}", number.unsigned_abs()),
        ('x', Text(text)) => text.bytes().map(|byte| format!("{byte:02x}")).collect(),
        ('X', _) => convert_by('x', 0, value)?.to_uppercase(),
        _ => return None,
    })
}

/// As `%s` has it: text has no quotes, and fields are sorted.
fn put_plain<'a>(
    value: Value<'a>,
    depth: u32,
    result: &mut String,
    scope: &'a Scope,
) -> Result<(), Fault> {
    scope.spend(1)?;
    let separator = |index| if index > 0 { ", " } else { "" };
    match value {
        _ if depth > DEPTH_MAX => return Err(too_deep()),
        List(items) => {
            result.push('[');
            for (index, &item) in items.iter().enumerate() {
                result.push_str(separator(index));
                put_plain(item, depth + 1, result, scope)?;
            }
            result.push(']');
        }
        Map(fields) => {
            let mut sorted = fields.to_vec();
            sorted.sort_by_key(|&(name, _)| name);
            result.push('{');
            for (index, (name, value)) in sorted.into_iter().enumerate() {
                scope.spend_bytes(name.len())?;
                result.extend([separator(index), name, ": "]);
                put_plain(value, depth + 1, result, scope)?;
            }
            result.push('}');
        }
        other => {
            let text = convert::string(other, scope)?;
            scope.spend_bytes(text.len())?;
            result.push_str(text);
        }
    }
    Ok(())
}
