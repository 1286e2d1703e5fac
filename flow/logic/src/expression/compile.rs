//! From CEL's syntax tree to ours. Every name is looked up here, so none can fail while a flow runs.

use cel::common::ast::{
    CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, MapExpr, operators as names,
};

use super::functions::Function;
use super::lookup::Lookup;
use super::operators::Operator;
use super::patterns::Search;
use super::types::{self, Type};
use super::{Absent, Expression, Loop, Node, times};
use crate::time::Zone;
use crate::{Fault, Value};

const SOURCE_BYTES_MAX: usize = 4096;
const NESTING_MAX: u16 = 48;
const NO_BYTES: &str = "JSON has no bytes. Use text";

pub(super) fn parse(source: &str) -> Result<IdedExpr, Fault> {
    if source.len() > SOURCE_BYTES_MAX {
        return Err("the expression is longer than the limit of 4 KiB".into());
    }
    // This one expands no macros, so `has` and the loops come as calls.
    let parser = cel::Env::default().parser().max_recursion_depth(NESTING_MAX);
    parser.enable_ident_escape_syntax(true).parse(source).map_err(|errors| {
        let Some(error) = errors.errors.first() else { return "it is not CEL".into() };
        let cause = error.msg.split(" expecting {").next().unwrap_or_default();
        let cause = cause.trim_start_matches("Syntax error: ").replace("'<EOF>'", "at the end");
        format!("it is not CEL, at column {}: {cause}", error.pos.1)
    })
}

pub(super) fn split_call(tree: IdedExpr) -> Result<(String, Vec<IdedExpr>), Fault> {
    match tree.expr {
        Expr::Call(CallExpr { func_name, target: None, args }) => Ok((func_name, args)),
        _ => Err("it must be one call, such as count() or sum(record.bytes)".into()),
    }
}

pub(super) struct Compiler<'a> {
    /// From the outermost: `meta` if that is known, the input, and those of the loops.
    variables: Vec<&'a str>,
    input: &'a str,
    absent: Absent,
    reads_meta: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(input: &'a str, absent: Absent) -> Self {
        let variables = if input == "record" { vec!["meta", input] } else { vec![input] };
        Self { variables, input, absent, reads_meta: false }
    }

    pub fn expression(mut self, source: &str, tree: &'a IdedExpr) -> Result<Expression, Fault> {
        let root = self.node(tree)?;
        Ok(Expression { source: source.into(), root, reads_meta: self.reads_meta })
    }

    fn node(&mut self, tree: &'a IdedExpr) -> Result<Node, Fault> {
        Ok(match &tree.expr {
            Expr::Literal(literal) => Node::Constant(match literal {
                LiteralValue::Null => Value::Null,
                LiteralValue::Boolean(is_so) => Value::Bool(**is_so),
                LiteralValue::Int(number) => Value::Integer((**number).into()),
                LiteralValue::UInt(number) => Value::Integer((**number).into()),
                LiteralValue::Double(number) => Value::float(**number)?,
                LiteralValue::String(text) => return Ok(Node::Text(text.inner().into())),
                LiteralValue::Bytes(_) => return Err(NO_BYTES.into()),
            }),
            Expr::Ident(name) => self.variable(name)?,
            Expr::Select(select) => match self.node(&select.operand)? {
                Node::Path(depth, names, absent) => {
                    Node::Path(depth, [names, vec![select.field.clone()]].concat(), absent)
                }
                other => Node::Field(other.into(), select.field.clone(), self.absent),
            },
            Expr::List(list) => Node::List(self.nodes(&list.elements)?),
            Expr::Map(map) => self.map(map)?,
            Expr::Call(CallExpr { func_name, target, args }) => {
                let is_namespace = |target: &&IdedExpr| {
                    matches!(&target.expr, Expr::Ident(name) if name == "strings")
                        && func_name == "quote"
                        && !self.variables.contains(&"strings")
                };
                let target = target.as_deref().filter(|target| !is_namespace(target));
                self.call(func_name, &Vec::from_iter(target.into_iter().chain(args)))?
            }
            _ => return Err("JSON has no such values. Write an object as {'name': value}".into()),
        })
    }

    fn nodes(&mut self, trees: impl IntoIterator<Item = &'a IdedExpr>) -> Result<Vec<Node>, Fault> {
        trees.into_iter().map(|tree| self.node(tree)).collect()
    }

    fn variable(&mut self, name: &str) -> Result<Node, Fault> {
        let Some(index) = self.variables.iter().rposition(|variable| *variable == name) else {
            let input = self.input;
            return Err(format!(
                "there is no variable `{name}`. Write {input}.{name} for a field, or '{name}' for text"
            ));
        };
        self.reads_meta |= index == 0 && name != self.input;
        Ok(Node::Path(self.variables.len() - 1 - index, Vec::new(), self.absent))
    }

    fn map(&mut self, map: &'a MapExpr) -> Result<Node, Fault> {
        let mut fields: Vec<(Node, Node)> = Vec::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { continue };
            let name = self.node(&entry.key)?;
            if let Node::Text(name) = &name
                && fields
                    .iter()
                    .any(|(other, _)| matches!(other, Node::Text(other) if other == name))
            {
                return Err(format!("the field '{name}' is there twice"));
            }
            fields.push((name, self.node(&entry.value)?));
        }
        let is_computed = fields.iter().any(|(name, _)| !matches!(name, Node::Text(_)));
        let may_repeat = is_computed && fields.len() > 1;
        Ok(Node::Map(fields, may_repeat))
    }

    /// A method's target is its first argument.
    fn call(&mut self, name: &str, arguments: &[&'a IdedExpr]) -> Result<Node, Fault> {
        if matches!(name, "all" | "exists" | "exists_one" | "existsOne" | "filter" | "map") {
            return self.each(name, arguments);
        }
        if let (names::EQUALS | names::NOT_EQUALS, &[left, right]) = (name, arguments)
            && let Some((value, tested)) =
                Type::test(left, right).or_else(|| Type::test(right, left))
        {
            return Ok(Node::HasType(self.node(value)?.into(), tested, name == names::EQUALS));
        }
        let mut all = self.nodes(arguments.iter().copied())?;
        fn exactly<const N: usize>(all: Vec<Node>) -> Result<Box<[Node; N]>, Fault> {
            all.try_into().map_err(|_| "an operator lacks an operand".into())
        }
        Ok(match (name, Operator::named(name, self.absent), Search::named(name, all.len())) {
            (names::CONDITIONAL, ..) => Node::Choice(exactly(all)?),
            (names::LOGICAL_AND, ..) => Node::Logic(false, exactly(all)?),
            (names::LOGICAL_OR, ..) => Node::Logic(true, exactly(all)?),
            (names::HAS, ..) => match (all.pop(), all.len()) {
                (Some(Node::Field(object, name, _)), 0) => Node::Has(object, name),
                (Some(Node::Path(depth, mut names, absent)), 0) if !names.is_empty() => {
                    let name = names.remove(names.len() - 1);
                    Node::Has(Node::Path(depth, names, absent).into(), name)
                }
                _ => return Err("has() takes one field, as in has(record.bytes)".into()),
            },
            ("type", ..) => return Err(types::USAGE.into()),
            ("bytes", ..) => return Err(NO_BYTES.into()),
            ("dyn", ..) if all.len() == 1 => all.remove(0),
            (_, Some(operator), _) => Lookup::or_binary(operator, *exactly(all)?),
            (_, _, Some(search)) => {
                let search = search?;
                let Node::Text(pattern) = all.remove(1) else {
                    return Err(format!("the pattern of {name}() must be written out, in quotes"));
                };
                Node::Pattern(search, search.compile(&pattern)?, all)
            }
            _ => {
                let function = Function::named(name, all.len())?;
                if let [_, Node::Text(zone)] = &all[..]
                    && times::takes_zone(name)
                {
                    Zone::parse(zone)?;
                }
                Node::Call(function, all)
            }
        })
    }

    fn each(&mut self, name: &str, arguments: &[&'a IdedExpr]) -> Result<Node, Fault> {
        let misuse = || format!("write it as list.{name}(x, an expression with x)");
        let [range, IdedExpr { expr: Expr::Ident(variable), .. }, rest @ ..] = arguments else {
            return Err(misuse());
        };
        let range = self.node(range)?.into();
        self.variables.push(variable);
        let (item, mut rest) = (self.variable(variable)?, self.nodes(rest.iter().copied())?);
        self.variables.pop();
        let last = Box::new(rest.pop().ok_or_else(misuse)?);
        Ok(match (name, rest.len()) {
            ("map", 0 | 1) => Node::Loop(Loop::Map(rest.pop().map(Box::new)), range, last),
            (_, 1..) => return Err(misuse()),
            ("filter", _) => Node::Loop(Loop::Map(Some(last)), range, item.into()),
            ("all" | "exists", _) => Node::Loop(Loop::Any(name == "exists"), range, last),
            _ => Node::Loop(Loop::ExistsOne, range, last),
        })
    }
}
