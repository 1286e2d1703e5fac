//! From CEL's syntax tree to ours. Every name is looked up here, so none can fail while a flow runs.

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators as names};

use super::functions::Function;
use super::operators::Operator;
use super::patterns::Search;
use super::{Loop, Node};
use crate::{Fault, Value};

const SOURCE_BYTES_MAX: usize = 4096;
const NESTING_MAX: u16 = 48;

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

pub(super) fn split_call(tree: IdedExpr) -> Result<(String, Option<IdedExpr>), Fault> {
    match tree.expr {
        Expr::Call(CallExpr { func_name, target: None, mut args }) if args.len() <= 1 => {
            Ok((func_name, args.pop()))
        }
        _ => Err("it must be one call, such as count() or sum(record.bytes)".into()),
    }
}

pub(super) fn node<'a>(tree: &'a IdedExpr, variables: &mut Vec<&'a str>) -> Result<Node, Fault> {
    Ok(match &tree.expr {
        Expr::Literal(literal) => Node::Constant(match literal {
            LiteralValue::Null => Value::Null,
            LiteralValue::Boolean(is_so) => Value::Bool(**is_so),
            LiteralValue::Int(number) => Value::Integer((**number).into()),
            LiteralValue::UInt(number) => Value::Integer((**number).into()),
            LiteralValue::Double(number) => Value::float(**number)?,
            LiteralValue::String(text) => return Ok(Node::Text(text.inner().into())),
            LiteralValue::Bytes(_) => return Err("JSON has no bytes. Use text".into()),
        }),
        Expr::Ident(name) => {
            let depth = variables.iter().rev().position(|its| its == name);
            Node::Path(depth.ok_or_else(|| {
                let own = variables[0];
                format!("there is no variable `{name}`. Write {own}.{name} for a field, or '{name}' for text")
            })?, Vec::new())
        }
        Expr::Select(select) => match node(&select.operand, variables)? {
            Node::Path(depth, names) => {
                Node::Path(depth, [names, vec![select.field.clone()]].concat())
            }
            other => Node::Field(other.into(), select.field.clone()),
        },
        Expr::List(list) => Node::List(nodes(&list.elements, variables)?),
        Expr::Map(map) => {
            let mut fields: Vec<(Node, Node)> = Vec::new();
            for entry in &map.entries {
                let EntryExpr::MapEntry(entry) = &entry.expr else { continue };
                let name = node(&entry.key, variables)?;
                if let Node::Text(name) = &name
                    && fields.iter().any(|(its, _)| matches!(its, Node::Text(its) if its == name))
                {
                    return Err(format!("the field '{name}' is there twice"));
                }
                fields.push((name, node(&entry.value, variables)?));
            }
            Node::Map(fields)
        }
        Expr::Call(CallExpr { func_name, target, args }) => {
            let arguments = Vec::from_iter(target.as_deref().into_iter().chain(args));
            call(func_name, &arguments, variables)?
        }
        _ => return Err("JSON has no such values. Write an object as {'name': value}".into()),
    })
}

fn nodes<'a>(
    trees: impl IntoIterator<Item = &'a IdedExpr>,
    variables: &mut Vec<&'a str>,
) -> Result<Vec<Node>, Fault> {
    trees.into_iter().map(|tree| node(tree, variables)).collect()
}

/// A method's target is its first argument.
fn call<'a>(
    name: &str,
    arguments: &[&'a IdedExpr],
    variables: &mut Vec<&'a str>,
) -> Result<Node, Fault> {
    if matches!(name, "all" | "exists" | "exists_one" | "existsOne" | "filter" | "map") {
        return each(name, arguments, variables);
    }
    let mut all = nodes(arguments.iter().copied(), variables)?;
    fn exactly<const N: usize>(all: Vec<Node>) -> Result<Box<[Node; N]>, Fault> {
        all.try_into().map_err(|_| "an operator lacks an operand".into())
    }
    Ok(match (name, Operator::named(name), Search::named(name, all.len())) {
        (names::CONDITIONAL, ..) => Node::Choice(exactly(all)?),
        (names::LOGICAL_AND, ..) => Node::Logic(false, exactly(all)?),
        (names::LOGICAL_OR, ..) => Node::Logic(true, exactly(all)?),
        (names::HAS, ..) => match (all.pop(), all.len()) {
            (Some(Node::Field(object, name)), 0) => Node::Has(object, name),
            (Some(Node::Path(depth, mut names)), 0) if !names.is_empty() => {
                let name = names.remove(names.len() - 1);
                Node::Has(Node::Path(depth, names).into(), name)
            }
            _ => return Err("has() takes one field, as in has(record.bytes)".into()),
        },
        (_, Some(operator), _) => Node::Binary(operator, exactly(all)?),
        (_, _, Some(search)) => {
            let search = search?;
            let Node::Text(pattern) = all.remove(1) else {
                return Err(format!("the pattern of {name}() must be written out, in quotes"));
            };
            Node::Pattern(search, Search::compile(&pattern)?, all)
        }
        _ => Node::Call(Function::named(name, all.len())?, all),
    })
}

fn each<'a>(
    name: &str,
    arguments: &[&'a IdedExpr],
    variables: &mut Vec<&'a str>,
) -> Result<Node, Fault> {
    let misuse = || format!("write it as list.{name}(x, an expression with x)");
    let [range, IdedExpr { expr: Expr::Ident(variable), .. }, rest @ ..] = arguments else {
        return Err(misuse());
    };
    let range = node(range, variables)?.into();
    variables.push(variable);
    let mut rest = nodes(rest.iter().copied(), variables)?;
    variables.pop();
    let last = Box::new(rest.pop().ok_or_else(misuse)?);
    Ok(match (name, rest.len()) {
        ("map", 0 | 1) => Node::Loop(Loop::Map(rest.pop().map(Box::new)), range, last),
        (_, 1..) => return Err(misuse()),
        ("filter", _) => Node::Loop(Loop::Map(Some(last)), range, Node::Path(0, Vec::new()).into()),
        ("all" | "exists", _) => Node::Loop(Loop::Any(name == "exists"), range, last),
        _ => Node::Loop(Loop::ExistsOne, range, last),
    })
}
