//! CEL expressions. The `cel` crate parses them, and they are then compiled to a tree of our own.
//!
//! Its interpreter would not do for a replay or for a shared node: its maps have no order, its work
//! has no bound, and it does not add an integer to a float.

mod apply;
mod arithmetic;
mod compile;
mod convert;
mod effort;
mod format;
mod functions;
mod lookup;
mod operators;
mod patterns;
mod re2;
mod text;
mod times;
mod types;

use self::compile::Compiler;
use self::functions::Function;
use self::lookup::Lookup;
use self::operators::Operator;
use self::patterns::{Pattern, Search};
use self::types::Type;
use crate::value::{quote, without_repeats};
use crate::{Fault, Scope, Value};

pub struct Expression {
    source: String,
    root: Node,
    reads_meta: bool,
}

/// What it gives to read a field that is not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Absent {
    Fault,
    /// Also for any field of null.
    Null,
}

#[derive(Debug)]
enum Node {
    Constant(Value<'static>),
    Text(String),
    /// A variable, counted from the innermost, and then fields inside it.
    Path(usize, Vec<String>, Absent),
    Field(Box<Node>, String, Absent),
    Has(Box<Node>, String),
    List(Vec<Node>),
    /// With whether a name is computed, so that it may be there twice.
    Map(Vec<(Node, Node)>, bool),
    Lookup(Box<Lookup>),
    /// With whether the value is to have the type, or not to.
    HasType(Box<Node>, Type, bool),
    Choice(Box<[Node; 3]>),
    /// With the value that decides it: true for `||`, and false for `&&`.
    Logic(bool, Box<[Node; 2]>),
    Binary(Operator, Box<[Node; 2]>),
    Call(&'static Function, Vec<Node>),
    /// The text, and for a replacement what to put in.
    Pattern(Search, Pattern, Vec<Node>),
    Loop(Loop, Box<Node>, Box<Node>),
}

#[derive(Debug)]
enum Loop {
    /// With the value that decides it: true for `exists`, and false for `all`.
    Any(bool),
    ExistsOne,
    /// With its filter.
    Map(Option<Box<Node>>),
}

struct Variables<'a, 'b> {
    value: Value<'a>,
    outer: Option<&'b Variables<'a, 'b>>,
}

/// It shows the tree, so two that differ only in spaces or comments look the same.
impl std::fmt::Debug for Expression {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.root.fmt(formatter)
    }
}

impl Expression {
    /// `variable` is what it calls its input. With `record`, it also knows `meta`.
    pub fn compile(source: &str, variable: &str) -> Result<Self, Fault> {
        Compiler::new(variable, Absent::Fault).expression(source, &compile::parse(source)?)
    }

    /// Takes a call such as `sum(record.bytes)` apart. In the arguments, a field that is absent counts as null.
    pub fn compile_call(source: &str, variable: &str) -> Result<(String, Vec<Self>), Fault> {
        let (name, arguments) = compile::split_call(compile::parse(source)?)?;
        let compile = |tree| Compiler::new(variable, Absent::Null).expression(source, tree);
        Ok((name, arguments.iter().map(compile).collect::<Result<_, _>>()?))
    }

    /// Like such an argument.
    pub fn compile_argument(source: &str, variable: &str) -> Result<Self, Fault> {
        Compiler::new(variable, Absent::Null).expression(source, &compile::parse(source)?)
    }

    /// Its value, if it is a number that is written out.
    pub fn as_number(&self) -> Option<f64> {
        if let Node::Constant(value) = self.root { value.as_float() } else { None }
    }

    #[inline]
    pub fn reads_meta(&self) -> bool {
        self.reads_meta
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// `meta` is null.
    #[inline]
    pub fn evaluate<'a>(&'a self, value: Value<'a>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        const NO_META: &Variables = &Variables { value: Value::Null, outer: None };
        self.root.evaluate(&Variables { value, outer: Some(NO_META) }, scope)
    }

    #[inline]
    pub fn evaluate_with<'a>(
        &'a self,
        record: Value<'a>,
        meta: Value<'a>,
        scope: &'a Scope,
    ) -> Result<Value<'a>, Fault> {
        let meta = Variables { value: meta, outer: None };
        self.root.evaluate(&Variables { value: record, outer: Some(&meta) }, scope)
    }
}

impl Node {
    /// Most nodes are paths and constants, whose values lie somewhere already. To move one that is just written stalls the CPU, so
    /// any other's is put into `slot` and read there.
    #[inline(always)]
    fn evaluate_by_reference<'a: 's, 's>(
        &'a self,
        slot: &'s mut Value<'a>,
        variables: &'s Variables<'a, '_>,
        scope: &'a Scope,
    ) -> Result<&'s Value<'a>, Fault> {
        scope.spend(1)?;
        match self {
            Self::Constant(value) => return Ok(value),
            Self::Text(text) => *slot = Value::Text(text),
            Self::Path(depth, names, absent) => {
                let mut all = std::iter::successors(Some(variables), |inner| inner.outer);
                let mut value = &all.nth(*depth).expect("it was compiled so").value;
                for name in names {
                    match value.find(name, scope)? {
                        Some(field) => value = field,
                        None => return absent.read(*value, name).map(|_| &Value::Null),
                    }
                }
                return Ok(value);
            }
            _ => *slot = self.compute(variables, scope)?,
        }
        Ok(slot)
    }

    #[inline(always)]
    fn evaluate_into<'a>(
        &'a self,
        slot: &mut Value<'a>,
        variables: &Variables<'a, '_>,
        scope: &'a Scope,
    ) -> Result<(), Fault> {
        *slot = *self.evaluate_by_reference(&mut Value::Null, variables, scope)?;
        Ok(())
    }

    #[inline]
    fn evaluate<'a>(
        &'a self,
        variables: &Variables<'a, '_>,
        scope: &'a Scope,
    ) -> Result<Value<'a>, Fault> {
        match self {
            Self::Constant(_) | Self::Text(_) | Self::Path(..) => {
                self.evaluate_by_reference(&mut Value::Null, variables, scope).copied()
            }
            _ => scope.spend(1).and_then(|()| self.compute(variables, scope)),
        }
    }

    fn compute<'a>(
        &'a self,
        variables: &Variables<'a, '_>,
        scope: &'a Scope,
    ) -> Result<Value<'a>, Fault> {
        let inner = |node: &'a Self| node.evaluate(variables, scope);
        Ok(match self {
            Self::Constant(_) | Self::Text(_) | Self::Path(..) => unreachable!("they need no call"),
            Self::Field(object, name, absent) => field(inner(object)?, name, *absent, scope)?,
            Self::Has(object, name) => Value::Bool(
                object
                    .evaluate_by_reference(&mut Value::Null, variables, scope)?
                    .find(name, scope)?
                    .is_some(),
            ),
            Self::List(items) => {
                let made = scope.slice(items.len(), Value::Null)?;
                made.iter_mut()
                    .zip(items)
                    .try_for_each(|(slot, item)| item.evaluate_into(slot, variables, scope))?;
                Value::List(made)
            }
            Self::Map(fields, may_repeat) => {
                let made = scope.slice(fields.len(), ("", Value::Null))?;
                for (slot, (name, value)) in made.iter_mut().zip(fields) {
                    slot.0 = match name {
                        Self::Text(name) => name,
                        computed => match inner(computed)? {
                            Value::Text(name) => name,
                            other => {
                                return Err(format!(
                                    "a field's name is {}, and must be text",
                                    other.kind()
                                ));
                            }
                        },
                    };
                    value.evaluate_into(&mut slot.1, variables, scope)?;
                }
                let fields = &*made;
                if !may_repeat {
                    return Ok(Value::Map(fields));
                }
                scope.spend_bytes(fields.iter().map(|(name, _)| name.len()).sum())?;
                Value::Map(without_repeats(fields, scope))
            }
            Self::Lookup(lookup) => return lookup.evaluate(variables, scope),
            Self::HasType(value, tested, wanted) => {
                let value = inner(value)?;
                scope.spend_bytes(value.digits().map_or(0, str::len))?;
                Value::Bool((Type::of(value) == *tested) == *wanted)
            }
            Self::Choice(parts) => inner(&parts[if inner(&parts[0])?.as_bool()? { 1 } else { 2 }])?,
            Self::Logic(decisive, sides) => match inner(&sides[0]) {
                Ok(Value::Bool(is_so)) if is_so == *decisive => Value::Bool(is_so),
                Ok(Value::Bool(_)) => Value::Bool(inner(&sides[1])?.as_bool()?),
                first => decide(
                    *decisive,
                    [first].into_iter().chain(sides[1..].iter().map(inner)),
                    scope,
                )?,
            },
            Self::Binary(operator, sides) => {
                let mut computed = [Value::Null; 2];
                let [left, right] = &mut computed;
                let left = sides[0].evaluate_by_reference(left, variables, scope)?;
                return operator.apply(
                    *left,
                    *sides[1].evaluate_by_reference(right, variables, scope)?,
                    scope,
                );
            }
            Self::Call(function, nodes) => {
                let mut arguments = [Value::Null; functions::ARGUMENTS_MAX];
                for (argument, node) in arguments.iter_mut().zip(nodes) {
                    node.evaluate_into(argument, variables, scope)?;
                }
                function.call(&arguments[..nodes.len()], scope)?
            }
            Self::Pattern(search, pattern, nodes) => search.apply(
                pattern,
                inner(&nodes[0])?,
                nodes.get(1).map(inner).transpose()?,
                scope,
            )?,
            Self::Loop(kind, range, body) => kind.run(inner(range)?, body, variables, scope)?,
        })
    }
}

impl Loop {
    fn run<'a>(
        &'a self,
        range: Value<'a>,
        body: &'a Node,
        outer: &Variables<'a, '_>,
        scope: &'a Scope,
    ) -> Result<Value<'a>, Fault> {
        let items = match range {
            Value::List(items) => items,
            Value::Map(fields) => {
                scope.collect(fields.iter().map(|&(name, _)| Ok(Value::Text(name))))?
            }
            other => return Err(format!("a loop needs a list or an object, not {}", other.kind())),
        };
        let with =
            |node: &'a Node, value| node.evaluate(&Variables { value, outer: Some(outer) }, scope);
        let mut results = items.iter().map(|&item| with(body, item));
        match self {
            Self::Any(decisive) => decide(*decisive, results, scope),
            Self::ExistsOne => results
                .try_fold(0, |count, result| Ok(count + u64::from(result?.as_bool()?)))
                .map(|count| Value::Bool(count == 1)),
            Self::Map(filter) => {
                let kept = items.iter().filter_map(|&item| {
                    let is_kept =
                        filter.as_ref().map_or(Ok(true), |filter| with(filter, item)?.as_bool());
                    is_kept
                        .and_then(|is_so| is_so.then(|| with(body, item)).transpose())
                        .transpose()
                });
                scope.collect(kept).map(Value::List)
            }
        }
    }
}

/// As CEL has it, a condition that decides the matter outweighs a fault in another.
#[inline]
fn decide<'a>(
    decisive: bool,
    conditions: impl Iterator<Item = Result<Value<'a>, Fault>>,
    scope: &Scope,
) -> Result<Value<'a>, Fault> {
    let mut result = Ok(Value::Bool(!decisive));
    for condition in conditions {
        match condition.and_then(Value::as_bool) {
            Ok(is_so) if is_so == decisive => return Ok(Value::Bool(decisive)),
            Ok(_) => {}
            Err(fault) => result = scope.spend(16).map(|()| result.and(Err(fault)))?,
        }
    }
    result
}

#[inline]
fn field<'a>(
    object: Value<'a>,
    name: &str,
    absent: Absent,
    scope: &Scope,
) -> Result<Value<'a>, Fault> {
    object.field(name, scope)?.map_or_else(|| absent.read(object, name), Ok)
}

impl Absent {
    #[cold]
    fn read(self, object: Value, name: &str) -> Result<Value<'static>, Fault> {
        match (self, object) {
            (Self::Null, Value::Map(_) | Value::Null) => Ok(Value::Null),
            (_, Value::Map(_)) => Err(format!("the field {} is missing", quote(name))),
            (_, other) => Err(format!(
                "the field {} is missing, since {} has none",
                quote(name),
                other.kind()
            )),
        }
    }
}
