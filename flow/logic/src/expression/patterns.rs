//! Regular expressions. Each is compiled with the expression that it is in.

use std::fmt;

use regex::{Regex, RegexBuilder};

use super::effort::Effort;
use super::re2;
use crate::{Fault, Scope, Value};

const COMPILED_BYTES_MAX: usize = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) enum Search {
    Matches,
    Find,
    FindAll,
    ReplaceAll,
}

#[derive(Clone)]
pub(super) struct Pattern {
    regex: Regex,
    effort: Effort,
}

/// An update compares expressions by this.
impl fmt::Debug for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.regex.fmt(formatter)
    }
}

impl Search {
    /// `None` if the name is not a search's.
    pub fn named(name: &str, arguments: usize) -> Option<Result<Self, Fault>> {
        let (search, wanted, usage) = match name {
            "matches" => (Self::Matches, 2, ""),
            "find" => (Self::Find, 2, ""),
            "findAll" => (Self::FindAll, 2, ""),
            "replaceAll" => (Self::ReplaceAll, 3, ", 'new'"),
            _ => return None,
        };
        let misuse = || format!("write it as text.{name}('pattern'{usage})");
        Some((arguments == wanted).then_some(search).ok_or_else(misuse))
    }

    pub fn compile(self, pattern: &str) -> Result<Pattern, Fault> {
        let build = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            builder.octal(true).nest_limit(re2::TRANSLATED_NESTING_MAX);
            builder.size_limit(COMPILED_BYTES_MAX).build()
        };
        let build_either = |translated: String| {
            let built = build(&translated).or_else(|error| match error {
                // A class such as `[\w\PL]` is small only while `\w` covers Unicode, and a stored
                // flow must still compile.
                regex::Error::CompiledTooBig(_) => build(pattern),
                _ => Err(error),
            });
            built.map_err(|error| {
                let text = error.to_string();
                text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
            })
        };
        let repeats = matches!(self, Self::FindAll | Self::ReplaceAll);
        re2::translate(pattern)
            .and_then(build_either)
            .map(|regex| Pattern { effort: Effort::of(regex.as_str(), repeats), regex })
            .map_err(|cause| format!("'{pattern}' is not a regular expression: {cause}"))
    }

    pub fn apply<'a>(
        self,
        Pattern { regex: pattern, effort }: &Pattern,
        text: Value<'a>,
        new: Option<Value>,
        scope: &'a Scope,
    ) -> Result<Value<'a>, Fault> {
        let (Value::Text(text), Value::Text(new)) = (text, new.unwrap_or(Value::Text(""))) else {
            return Err(format!("a pattern needs text, not {}", new.unwrap_or(text).kind()));
        };
        let (mut meter, mut start) = (effort.begin(text, scope)?, 0);
        let all = move || {
            pattern.captures_iter(text).map(move |found| {
                let end = found.get_match().end();
                meter.pay(std::mem::replace(&mut start, end), end, scope).map(|()| found)
            })
        };
        // With a group, that is what is wanted of a match.
        let part = |found: regex::Captures<'a>| {
            let part = found.get(usize::from(found.len() > 1));
            part.map_or(Value::Null, |part| Value::Text(part.as_str()))
        };
        Ok(match self {
            Self::Matches => Value::Bool(pattern.is_match(text)),
            Self::Find => pattern.captures(text).map_or(Value::Null, part),
            Self::FindAll => Value::List(scope.collect(all().map(|found| found.map(part)))?),
            Self::ReplaceAll => {
                let (mut result, mut done) = (String::new(), 0);
                for found in all() {
                    let found = found?;
                    let whole = found.get_match();
                    scope.spend_bytes(new.len() + new.matches('$').count() * whole.len())?;
                    result.push_str(&text[done..whole.start()]);
                    found.expand(new, &mut result);
                    done = whole.end();
                }
                Value::Text(scope.text(&(result + &text[done..]))?)
            }
        })
    }
}
