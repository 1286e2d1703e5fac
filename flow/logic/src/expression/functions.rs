//! The functions. Each may be called as a method of its first argument too.

use std::ops::RangeInclusive;

use cel::common::ast::operators as names;
use chrono::{Datelike, Timelike};

use crate::Value::{self, Bool, Float, Integer, List, Map, Null, Span, Text, Time};
use crate::time::{self, MILLISECOND, SECOND};
use crate::value::quote;
use crate::{Fault, Scope};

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
const THREE: RangeInclusive<usize> = 3..=3;
const ONE_OR_TWO: RangeInclusive<usize> = 1..=2;
const TWO_OR_THREE: RangeInclusive<usize> = 2..=3;

static ALL: &[Function] = functions! { scope;
    NOT ONE { [Bool(is_so)] => Ok(Bool(!is_so)), }
    NEGATE ONE {
        [Integer(number)] => Value::integer(-number),
        [Float(number)] => Ok(Float(-number)),
        [Span(ns)] => Ok(Span(-ns)),
    }
    "size" ONE {
        [Text(text)] => count(text.chars().count()),
        [List(items)] => count(items.len()),
        [Map(fields)] => count(fields.len()),
    }
    "contains" TWO { [Text(text), Text(part)] => Ok(Bool(text.contains(part))), }
    "startsWith" TWO { [Text(text), Text(part)] => Ok(Bool(text.starts_with(part))), }
    "endsWith" TWO { [Text(text), Text(part)] => Ok(Bool(text.ends_with(part))), }
    "indexOf" TWO { [Text(text), Text(part)] => place(text, text.find(part)), }
    "lastIndexOf" TWO { [Text(text), Text(part)] => place(text, text.rfind(part)), }
    "lower" ONE { [Text(text)] => scope.text(&text.to_lowercase()).map(Text), }
    "upper" ONE { [Text(text)] => scope.text(&text.to_uppercase()).map(Text), }
    "lowerAscii" ONE { [Text(text)] => scope.text(&text.to_ascii_lowercase()).map(Text), }
    "upperAscii" ONE { [Text(text)] => scope.text(&text.to_ascii_uppercase()).map(Text), }
    "trim" ONE { [Text(text)] => Ok(Text(text.trim())), }
    "substring" TWO_OR_THREE {
        [Text(text), Integer(from)] => substring(text, from, text.chars().count() as i128),
        [Text(text), Integer(from), Integer(until)] => substring(text, from, until),
    }
    "replace" THREE {
        [Text(text), Text(old), Text(new)] => scope
            .spend_bytes(text.matches(old).count() * new.len())
            .and_then(|()| scope.text(&text.replace(old, new)).map(Text)),
    }
    "split" ONE_OR_TWO {
        [Text(text)] => texts(text.split_whitespace(), scope),
        [Text(text), Text("")] => texts(text.split_inclusive(|_| true), scope),
        [Text(text), Text(separator)] => texts(text.split(separator), scope),
    }
    "join" ONE_OR_TWO {
        [List(items)] => join(items, "", scope),
        [List(items), Text(separator)] => join(items, separator, scope),
    }
    "int" ONE {
        [Integer(number)] => Ok(Integer(number)),
        [Float(number)] => Value::integer(number as i128),
        [Text(text)] => number(text, "an integer").and_then(Value::integer),
        [Time(ns)] => Ok(Integer(ns.div_euclid(SECOND))),
    }
    "double" ONE {
        [Integer(number)] => Ok(Float(number as f64)),
        [Float(number)] => Ok(Float(number)),
        [Text(text)] => number(text, "a number").and_then(Value::float),
    }
    "string" ONE {
        [Text(text)] => Ok(Text(text)),
        [Time(ns)] => scope.text(&time::rfc3339(ns)).map(Text),
        [Span(ns)] => scope.text(&time::seconds(ns)).map(Text),
        [value @ (Null | Bool(_) | Integer(_) | Float(_) | List(_) | Map(_))] => value.to_text(scope).map(Text),
    }
    "abs" ONE {
        [Integer(number)] => Ok(Integer(number.abs())),
        [Float(number)] => Ok(Float(number.abs())),
    }
    "floor" ONE { [value @ (Integer(_) | Float(_))] => whole(value, f64::floor), }
    "ceil" ONE { [value @ (Integer(_) | Float(_))] => whole(value, f64::ceil), }
    "round" ONE { [value @ (Integer(_) | Float(_))] => whole(value, f64::round), }
    "timestamp" ONE {
        [Text(text)] => time::parse(text).and_then(Value::time),
        [Integer(seconds)] => Value::time(seconds * SECOND),
        [Float(seconds)] => Value::time(((seconds * 1e6).round() as i128).saturating_mul(1000)),
        [Time(ns)] => Ok(Time(ns)),
    }
    "duration" ONE { [Text(text)] => time::parse_span(text).and_then(Value::span), }
    "millis" ONE { [Time(ns) | Span(ns)] => Ok(Integer(ns.div_euclid(MILLISECOND))), }
    "getFullYear" ONE { [Time(ns)] => Ok(Integer(time::calendar(ns).year().into())), }
    "getMonth" ONE { [Time(ns)] => Ok(Integer(time::calendar(ns).month0().into())), }
    "getDate" ONE { [Time(ns)] => Ok(Integer(time::calendar(ns).day().into())), }
    "getDayOfWeek" ONE {
        [Time(ns)] => Ok(Integer(time::calendar(ns).weekday().num_days_from_sunday().into())),
    }
    "getHours" ONE {
        [Time(ns)] => Ok(Integer(time::calendar(ns).hour().into())),
        [Span(ns)] => Ok(Integer(ns / (3600 * SECOND))),
    }
    "getMinutes" ONE {
        [Time(ns)] => Ok(Integer(time::calendar(ns).minute().into())),
        [Span(ns)] => Ok(Integer(ns / (60 * SECOND))),
    }
    "getSeconds" ONE {
        [Time(ns)] => Ok(Integer(time::calendar(ns).second().into())),
        [Span(ns)] => Ok(Integer(ns / SECOND)),
    }
};

impl std::fmt::Debug for Function {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.name.fmt(formatter)
    }
}

impl Function {
    pub fn named(name: &str, arguments: usize) -> Result<&'static Self, Fault> {
        let function = ALL.iter().find(|its| its.name == name).ok_or_else(|| {
            let is_alike = |its: &&Self| name.to_lowercase().contains(&its.name.to_lowercase());
            let alike = ALL.iter().find(is_alike).map(|its| format!(". Is it {}()?", its.name));
            format!("there is no function {name}(){}", alike.unwrap_or_default())
        })?;
        let (least, most) = function.arguments.clone().into_inner();
        function.arguments.contains(&arguments).then_some(function).ok_or_else(|| {
            let count =
                if least == most { least.to_string() } else { format!("{least} or {most}") };
            format!("{name}() takes {count} values, counting one before a dot, not {arguments}")
        })
    }

    #[inline]
    pub fn call<'a>(&self, arguments: &[Value<'a>], scope: &'a Scope) -> Result<Value<'a>, Fault> {
        let bytes = arguments.iter().map(|its| if let Text(text) = its { text.len() } else { 0 });
        scope.spend_bytes(bytes.sum())?;
        let result = (self.body)(arguments, scope);
        if matches!(result, Some(Ok(Time(_) | Span(_)))) {
            scope.has_times.set(true);
        }
        result.unwrap_or_else(|| {
            let kinds = Vec::from_iter(arguments.iter().map(|its| its.kind())).join(" and ");
            Err(format!("`{}` does not take {kinds}", self.name.replace('_', "")))
        })
    }
}

fn count(count: usize) -> Result<Value<'static>, Fault> {
    Ok(Integer(count as i128))
}

/// Places in text are counted in characters.
fn place(text: &str, byte: Option<usize>) -> Result<Value<'static>, Fault> {
    byte.map_or(Ok(Integer(-1)), |byte| count(text[..byte].chars().count()))
}

fn substring(text: &str, from: i128, until: i128) -> Result<Value<'_>, Fault> {
    let bounds = || text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let byte = |at: i128| bounds().nth(at.try_into().ok()?);
    let part = byte(from).zip(byte(until)).and_then(|(from, until)| text.get(from..until));
    part.map(Text).ok_or_else(|| format!("{} has no characters {from} to {until}", quote(text)))
}

fn texts<'a>(parts: impl Iterator<Item = &'a str>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    scope.collect(parts.map(|part| Ok(Text(part)))).map(List)
}

fn join<'a>(items: &[Value], separator: &str, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    let part = |item: &Value<'_>| match *item {
        Text(text) => scope.spend_bytes(8 + text.len() + separator.len()).map(|()| text.to_owned()),
        other => Err(format!("`join` takes a list of text, and this has {}", other.kind())),
    };
    scope.text(&items.iter().map(part).collect::<Result<Vec<_>, _>>()?.join(separator)).map(Text)
}

fn number<T: std::str::FromStr>(text: &str, kind: &str) -> Result<T, Fault> {
    text.trim().parse().map_err(|_| format!("{} is not {kind}", quote(text)))
}

fn whole(value: Value, round: fn(f64) -> f64) -> Result<Value, Fault> {
    if let Float(number) = value { Value::integer(round(number) as i128) } else { Ok(value) }
}
