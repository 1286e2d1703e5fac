//! One table of a flow file, whose settings are taken out one by one.

use std::fmt;
use std::time::Duration;

use byte_unit::Byte;
use tailrace_flow_logic::{Expression, parse_duration};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What expressions call their input.
pub(crate) const RECORD: &str = "record";
const DURATION_MAX: Duration = Duration::from_secs(3660 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub line: usize,
    pub operator: Option<String>,
    pub cause: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let operator = self.operator.as_ref().map(|name| format!(", operator {name:?}"));
        write!(formatter, "line {}{}: {}", self.line, operator.unwrap_or_default(), self.cause)
    }
}

impl std::error::Error for Mistake {}

pub(crate) struct Setting<'a> {
    file: &'a str,
    operator: Option<&'a str>,
    pub name: &'a str,
    pub line: usize,
    value: &'a DeValue<'a>,
}

pub(crate) struct Section<'a> {
    operator: Option<&'a str>,
    pub line: usize,
    /// In the file's order.
    pub settings: Vec<Setting<'a>>,
    asked: Vec<&'static str>,
}

pub(crate) fn line_at(file: &str, byte: usize) -> usize {
    1 + file.bytes().take(byte).filter(|&byte| byte == b'\n').count()
}

/// Letter case, dashes and underscores make no difference in a word of ours.
pub fn is_word(text: &str, word: &str) -> bool {
    let letters = |text: &str| text.trim().to_lowercase().replace(['-', '_', ' '], "");
    letters(text) == letters(word)
}

impl<'a> Section<'a> {
    pub fn new(file: &'a str, table: &'a DeTable, operator: Option<&'a str>, line: usize) -> Self {
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(name, _)| name.span().start);
        let setting = |(name, value): (&'a Spanned<_>, &'a Spanned<DeValue>)| {
            let (line, name): (_, &std::borrow::Cow<str>) =
                (line_at(file, name.span().start), name.get_ref());
            Setting { file, operator, name, line, value: value.get_ref() }
        };
        Self {
            operator,
            line,
            settings: entries.into_iter().map(setting).collect(),
            asked: Vec::new(),
        }
    }

    pub fn mistake(&self, cause: impl Into<String>) -> Mistake {
        Mistake { line: self.line, operator: self.operator.map(String::from), cause: cause.into() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.settings.iter().any(|setting| is_word(setting.name, name))
    }

    pub fn take(&mut self, name: &'static str) -> Option<Setting<'a>> {
        self.asked.push(name);
        let at = self.settings.iter().position(|setting| is_word(setting.name, name))?;
        Some(self.settings.remove(at))
    }

    pub fn optional<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Setting<'a>) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        self.take(name).as_ref().map(read).transpose()
    }

    pub fn require(&mut self, name: &'static str, example: &str) -> Result<Setting<'a>, Mistake> {
        self.take(name).ok_or_else(|| {
            self.mistake(format!("`{name}` is missing. Add a line such as {name} = {example}"))
        })
    }

    /// Objects to a setting that nobody has taken.
    pub fn finish(&self) -> Result<(), Mistake> {
        let Some(left) = self.settings.first() else { return Ok(()) };
        Err(match self.asked.iter().any(|name| is_word(left.name, name)) {
            true => left.mistake("it is there twice"),
            false => {
                left.mistake(format!("there is no such setting, only {}", self.asked.join(", ")))
            }
        })
    }
}

impl<'a> Setting<'a> {
    pub fn mistake(&self, cause: impl fmt::Display) -> Mistake {
        let cause = format!("`{}`: {cause}", self.name.escape_debug());
        Mistake { line: self.line, operator: self.operator.map(String::from), cause }
    }

    fn misfit(&self, wanted: &str) -> Mistake {
        self.mistake(format!("it must be {wanted}"))
    }

    pub fn section(&self, example: &str) -> Result<Section<'a>, Mistake> {
        let table = self.value.as_table().filter(|table| !table.is_empty());
        let table = table.ok_or_else(|| self.misfit(&format!("a table, such as {example}")))?;
        Ok(Section::new(self.file, table, self.operator, self.line))
    }

    pub fn into_operator(self) -> Self {
        Self { operator: Some(self.name), ..self }
    }

    pub fn text(&self) -> Result<&'a str, Mistake> {
        self.value.as_str().ok_or_else(|| self.misfit("text, in quotes"))
    }

    /// For a reader that says itself what is wanted.
    pub fn text_or_empty(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub fn is_named(&self, name: &str) -> bool {
        is_word(self.name, name)
    }

    /// One text, or a list of them.
    pub fn texts(&self) -> Result<Vec<&'a str>, Mistake> {
        let Some(all) = self.value.as_array() else { return self.text().map(|text| vec![text]) };
        all.iter().map(|spanned| Self { value: spanned.get_ref(), ..*self }.text()).collect()
    }

    pub fn flag(&self) -> Result<bool, Mistake> {
        self.value.as_bool().ok_or_else(|| self.misfit("true or false, without quotes"))
    }

    pub fn number(&self, range: std::ops::RangeInclusive<u64>) -> Result<u64, Mistake> {
        let number = self.value.as_integer();
        let number = number.and_then(|de_integer| {
            u64::from_str_radix(de_integer.as_str(), de_integer.radix()).ok()
        });
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.misfit(&format!(
                "a number from {} to {}, without quotes",
                range.start(),
                range.end()
            ))
        })
    }

    pub fn is(&self, word: &str) -> bool {
        self.value.as_str().is_some_and(|text| is_word(text, word))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Mistake> {
        choices.iter().find(|(word, _)| self.is(word)).map(|&(_, choice)| choice).ok_or_else(|| {
            let words = Vec::from_iter(choices.iter().map(|(word, _)| format!("{word:?}")));
            self.misfit(&format!("one of {}", words.join(", ")))
        })
    }

    /// In whole milliseconds, and `least_ms` of them or more.
    pub fn duration(&self, least_ms: u64) -> Result<Duration, Mistake> {
        let text = self.text_or_empty();
        if text.trim_end().ends_with('M') {
            return Err(
                self.mistake("M may mean minutes or months. Write min, or a number of days")
            );
        }
        let range = Duration::from_millis(least_ms)..=DURATION_MAX;
        let duration = parse_duration(&text.to_lowercase());
        let duration =
            duration.ok_or_else(|| self.misfit("a duration, such as \"500ms\" or \"1h\""))?;
        let fits = range.contains(&duration) && duration.subsec_nanos() % 1_000_000 == 0;
        let misfit =
            || self.misfit(&format!("whole milliseconds, from {least_ms} ms to ten years"));
        fits.then_some(duration).ok_or_else(misfit)
    }

    pub fn size(&self, bytes_max: u64) -> Result<u64, Mistake> {
        let size = self.value.as_str().and_then(|text| Byte::parse_str(text, true).ok());
        size.map(|size| size.as_u64()).filter(|size| (1..=bytes_max).contains(size)).ok_or_else(
            || {
                self.misfit(&format!(
                    "a size such as \"16MiB\", of {} MiB at most",
                    bytes_max >> 20
                ))
            },
        )
    }

    pub fn expression(&self) -> Result<Expression, Mistake> {
        let constant = self.value.as_bool().map(|is_so| if is_so { "true" } else { "false" });
        let source = constant.map_or_else(|| self.text(), Ok)?;
        Expression::compile(source, RECORD).map_err(|cause| self.mistake(cause))
    }
}
