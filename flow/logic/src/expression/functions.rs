//! The functions. Each may be called as a method of its first argument too.

use std::ops::RangeInclusive;

use cel::common::ast::operators as names;

use super::{arithmetic, convert, format, text, times};
use crate::Value::{self, Bool, Decimal, Float, Integer, List, Map, Span, Text, Time};
use crate::number::Rounding;
use crate::time::{self, MILLISECOND, SECOND};
use crate::{Fault, Scope};

pub(super) const ARGUMENTS_MAX: usize = 4;

/// `None` if it does not take such arguments.
type Body = for<'a> fn(&[Value<'a>], &'a Scope) -> Option<Result<Value<'a>, Fault>>;

pub(super) struct Function {
    name: &'static str,
    arguments: RangeInclusive<usize>,
    body: Body,
}

macro_rules! functions {
    ($scope:ident; $($name:tt $count:tt { $($arguments:pat => $result:expr,)* })*) => {
        &[$(Function {
            name: $name,
            arguments: $count,
            body: |arguments, $scope| {
                _ = $scope;
                match *arguments {
                    $($arguments => Some($result),)*
                    _ => None,
                }
            },
        },)*]
    };
}

const NOT: &str = names::LOGICAL_NOT;
const NEGATE: &str = names::NEGATE;
const ONE: RangeInclusive<usize> = 1..=1;
const TWO: RangeInclusive<usize> = 2..=2;
const ONE_OR_TWO: RangeInclusive<usize> = 1..=2;
const TWO_OR_THREE: RangeInclusive<usize> = 2..=3;
const ONE_TO_THREE: RangeInclusive<usize> = 1..=3;
const THREE_OR_FOUR: RangeInclusive<usize> = 3..=ARGUMENTS_MAX;

static ALL: &[Function] = functions! { scope;
    NOT ONE { [Bool(is_so)] => Ok(Bool(!is_so)), }
    NEGATE ONE {
        [number @ (Integer(_) | Float(_) | Decimal(_))] => arithmetic::negate(number, scope),
        [Span(ns)] => Value::span(-ns),
    }
    "size" ONE {
        [Text(text)] => count(text.chars().count()),
        [List(items)] => count(items.len()),
        [Map(fields)] => count(fields.len()),
    }
    "contains" TWO { [Text(text), Text(part)] => Ok(Bool(text.contains(part))), }
    "startsWith" TWO { [Text(text), Text(part)] => Ok(Bool(text.starts_with(part))), }
    "endsWith" TWO { [Text(text), Text(part)] => Ok(Bool(text.ends_with(part))), }
    "charAt" TWO { [Text(text), Integer(at)] => text::char_at(text, at), }
    "indexOf" TWO_OR_THREE {
        [Text(text), Text(part)] => Ok(text::place(text, text.find(part))),
        [Text(text), Text(part), Integer(from)] => text::index_from(text, part, from),
    }
    "lastIndexOf" TWO_OR_THREE {
        [Text(text), Text(part)] => Ok(text::place(text, text.rfind(part))),
        [Text(text), Text(part), Integer(from)] => text::last_index_from(text, part, from),
    }
    "lower" ONE { [Text(text)] => scope.text(&text.to_lowercase()).map(Text), }
    "upper" ONE { [Text(text)] => scope.text(&text.to_uppercase()).map(Text), }
    "lowerAscii" ONE { [Text(text)] => scope.text(&text.to_ascii_lowercase()).map(Text), }
    "upperAscii" ONE { [Text(text)] => scope.text(&text.to_ascii_uppercase()).map(Text), }
    "trim" ONE { [Text(text)] => Ok(Text(text.trim())), }
    "reverse" ONE {
        [Text(text)] => scope.text(&String::from_iter(text.chars().rev())).map(Text),
        [List(items)] => scope.collect(items.iter().rev().copied().map(Ok)).map(List),
    }
    "format" TWO { [Text(template), List(values)] => format::format(template, values, scope), }
    "quote" ONE { [Text(text)] => text::quoted(text, scope), }
    "substring" TWO_OR_THREE {
        [Text(text), Integer(from)] => text::substring(text, from, text.chars().count() as i128),
        [Text(text), Integer(from), Integer(until)] => text::substring(text, from, until),
    }
    "replace" THREE_OR_FOUR {
        [Text(text), Text(old), Text(new)] => text::replace(text, old, new, -1, scope),
        [Text(text), Text(old), Text(new), Integer(limit)] => text::replace(text, old, new, limit, scope),
    }
    "split" ONE_TO_THREE {
        [Text(text)] => text::list(text.split_whitespace(), scope),
        [Text(text), Text(separator)] => text::split(text, separator, -1, scope),
        [Text(text), Text(separator), Integer(limit)] => text::split(text, separator, limit, scope),
    }
    "join" ONE_OR_TWO {
        [List(items)] => text::join(items, "", scope),
        [List(items), Text(separator)] => text::join(items, separator, scope),
    }
    "int" ONE {
        [value @ (Integer(_) | Float(_) | Decimal(_) | Text(_))] => convert::int(value),
        [Time(ns)] => Ok(Integer(ns.div_euclid(SECOND))),
    }
    "uint" ONE { [value @ (Integer(_) | Float(_) | Decimal(_) | Text(_))] => convert::uint(value), }
    "double" ONE { [value @ (Integer(_) | Float(_) | Decimal(_) | Text(_))] => convert::double(value), }
    "bool" ONE {
        [Bool(is_so)] => Ok(Bool(is_so)),
        [Text(text)] => convert::bool(text),
    }
    "string" ONE { [value] => convert::string(value, scope).map(Text), }
    "abs" ONE { [number @ (Integer(_) | Float(_) | Decimal(_))] => arithmetic::abs(number), }
    "floor" ONE { [number @ (Integer(_) | Float(_) | Decimal(_))] => convert::whole(number, Rounding::Floor), }
    "ceil" ONE { [number @ (Integer(_) | Float(_) | Decimal(_))] => convert::whole(number, Rounding::Ceiling), }
    "round" ONE { [number @ (Integer(_) | Float(_) | Decimal(_))] => convert::whole(number, Rounding::Nearest), }
    "timestamp" ONE {
        [Text(text)] => time::parse(text).and_then(Value::time),
        [Integer(seconds)] => Value::time(seconds.saturating_mul(SECOND)),
        [seconds @ (Float(_) | Decimal(_))] => times::from_seconds(seconds),
        [Time(ns)] => Ok(Time(ns)),
    }
    "duration" ONE {
        [Text(text)] => time::parse_span(text).and_then(Value::span),
        [Span(ns)] => Ok(Span(ns)),
    }
    "millis" ONE { [Time(ns) | Span(ns)] => Ok(Integer(ns.div_euclid(MILLISECOND))), }
    "getFullYear" ONE_OR_TWO { [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.year()), }
    "getMonth" ONE_OR_TWO { [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.month() - 1), }
    "getDate" ONE_OR_TWO { [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.day()), }
    "getDayOfMonth" ONE_OR_TWO { [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.day() - 1), }
    "getDayOfYear" ONE_OR_TWO {
        [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.day_of_year() - 1),
    }
    "getDayOfWeek" ONE_OR_TWO {
        [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.weekday().to_sunday_zero_offset()),
    }
    "getHours" ONE_OR_TWO {
        [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.hour()),
        [Span(ns)] => Ok(Integer(ns / (3600 * SECOND))),
    }
    "getMinutes" ONE_OR_TWO {
        [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.minute()),
        [Span(ns)] => Ok(Integer(ns / (60 * SECOND))),
    }
    "getSeconds" ONE_OR_TWO {
        [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.second()),
        [Span(ns)] => Ok(Integer(ns / SECOND)),
    }
    "getMilliseconds" ONE_OR_TWO {
        [Time(ns), ref zone @ ..] => times::part(ns, zone, |time| time.millisecond()),
        [Span(ns)] => Ok(Integer(ns % SECOND / MILLISECOND)),
    }
};

impl std::fmt::Debug for Function {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.name.fmt(formatter)
    }
}

impl Function {
    pub fn named(name: &str, arguments: usize) -> Result<&'static Self, Fault> {
        let function = ALL.iter().find(|function| function.name == name).ok_or_else(|| {
            let is_alike = |other: &&Self| name.to_lowercase().contains(&other.name.to_lowercase());
            let alike = ALL.iter().find(is_alike).map(|other| format!(". Is it {}()?", other.name));
            format!("there is no function {name}(){}", alike.unwrap_or_default())
        })?;
        let (least, most) = function.arguments.clone().into_inner();
        function.arguments.contains(&arguments).then_some(function).ok_or_else(|| {
            let count = match most - least {
                0 => least.to_string(),
                1 => format!("{least} or {most}"),
                _ => format!("{least} to {most}"),
            };
            format!("{name}() takes {count} values, counting one before a dot, not {arguments}")
        })
    }

    #[inline]
    pub fn call<'a>(&self, arguments: &[Value<'a>], scope: &'a Scope) -> Result<Value<'a>, Fault> {
        scope.spend_bytes(arguments.iter().map(|argument| argument.text_bytes()).sum())?;
        (self.body)(arguments, scope).unwrap_or_else(|| {
            let kinds =
                Vec::from_iter(arguments.iter().map(|argument| argument.kind())).join(" and ");
            Err(format!("`{}` does not take {kinds}", self.name.replace('_', "")))
        })
    }
}

fn count(count: usize) -> Result<Value<'static>, Fault> {
    Ok(Integer(count as i128))
}
