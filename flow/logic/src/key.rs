//! Values as the keys of groups and joins.

use crate::value::{DEPTH_MAX, too_deep};
use crate::{Fault, Scope, Value, time};

impl<'a> Value<'a> {
    /// Values that are equal have one form: whole floats are integers, decimals lose their needless
    /// digits, and fields are sorted.
    #[inline]
    pub fn canonical(self, scope: &'a Scope) -> Result<Self, Fault> {
        match self {
            Self::Integer(number) if i64::try_from(number).is_ok() => Ok(self),
            Self::Text(_) | Self::Null => Ok(self),
            _ => self.canonical_at(0, scope),
        }
    }

    fn canonical_at(self, depth: u32, scope: &'a Scope) -> Result<Self, Fault> {
        let inner = |value: Self| value.canonical_at(depth + 1, scope);
        Ok(match self {
            _ if depth > DEPTH_MAX => return Err(too_deep()),
            Self::List(items) => Self::List(scope.collect(items.iter().copied().map(inner))?),
            Self::Map(fields) => {
                let mut sorted = fields.to_vec();
                sorted.sort_by_key(|&(name, _)| name);
                let fields = sorted.into_iter().map(|(name, value)| Ok((name, inner(value)?)));
                Self::Map(scope.collect(fields)?)
            }
            Self::Integer(_) | Self::Float(_) | Self::Decimal(_) => self.canonical_number(scope)?,
            other => other,
        })
    }

    /// What a canonical value shares with all that are the same key. At any depth, text that is
    /// exactly a canonical number's spelling is that number, and a timestamp or duration is its
    /// text. `None` if that is the value itself.
    #[inline]
    pub fn identity(self, scope: &'a Scope) -> Result<Option<Self>, Fault> {
        match self {
            Self::Text(text) if matches!(text.as_bytes(), [b'-' | b'0'..=b'9', ..]) => {
                spelled_number(text, scope)
            }
            Self::Time(ns) => Ok(Some(Self::Text(scope.text(&time::rfc3339(ns))?))),
            Self::Span(ns) => Ok(Some(Self::Text(scope.text(&time::seconds(ns))?))),
            Self::List(items) => Ok(identities(items, |item| item, scope)?.map(Self::List)),
            Self::Map(fields) => {
                Ok(identities(fields, |field| &mut field.1, scope)?.map(Self::Map))
            }
            _ => Ok(None),
        }
    }

    /// Whether it is null, or has a null at any depth.
    #[inline]
    pub fn holds_null(self) -> bool {
        match self {
            Self::Null => true,
            Self::List(items) => items.iter().any(|item| item.holds_null()),
            Self::Map(fields) => fields.iter().any(|(_, value)| value.holds_null()),
            _ => false,
        }
    }
}

fn spelled_number<'a>(text: &'a str, scope: &'a Scope) -> Result<Option<Value<'a>>, Fault> {
    scope.spend_bytes(text.len())?;
    let Some(number) = Value::number(text) else { return Ok(None) };
    let canonical = number.canonical(scope)?;
    let is_spelled_so = match canonical {
        Value::Integer(_) => matches!(number, Value::Integer(_)),
        Value::Float(float) => zmij::Buffer::new().format_finite(float) == text,
        other => other.digits() == Some(text),
    };
    Ok(is_spelled_so.then_some(canonical))
}

/// The items or fields with the identity of each one's value. They are copied only if one changes.
fn identities<'a, T: Copy>(
    parts: &[T],
    value_of: impl for<'b> Fn(&'b mut T) -> &'b mut Value<'a>,
    scope: &'a Scope,
) -> Result<Option<&'a [T]>, Fault> {
    scope.spend_bytes(size_of_val(parts))?;
    let mut changed: Option<&mut [T]> = None;
    for (index, mut part) in parts.iter().copied().enumerate() {
        if let Some(identity) = value_of(&mut part).identity(scope)? {
            let copy = changed.get_or_insert_with(|| scope.arena.alloc_slice_copy(parts));
            *value_of(&mut copy[index]) = identity;
        }
    }
    Ok(changed.map(|copy| &*copy))
}
