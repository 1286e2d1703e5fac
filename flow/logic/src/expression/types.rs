//! Tests of a value's type, as in `type(record.id) == string`. A type is no value of JSON's, so
//! `type()` stands only in such a test.

use cel::common::ast::{CallExpr, Expr, IdedExpr};

use crate::Value;

pub(super) const USAGE: &str = "compare type() with one of null_type, bool, int, double, string, \
    list, map, google.protobuf.Timestamp and google.protobuf.Duration";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Null,
    Bool,
    Int,
    Double,
    String,
    List,
    Map,
    Timestamp,
    Duration,
}

impl Type {
    /// If the one is `type(x)` and the other names a type, then `x` and that type.
    pub fn test<'a>(call: &'a IdedExpr, name: &IdedExpr) -> Option<(&'a IdedExpr, Self)> {
        let Expr::Call(CallExpr { func_name, target: None, args }) = &call.expr else {
            return None;
        };
        let ("type", [argument]) = (func_name.as_str(), &args[..]) else { return None };
        let named = match dotted_name(name)?.as_str() {
            "null_type" => Self::Null,
            "bool" => Self::Bool,
            "int" => Self::Int,
            "double" => Self::Double,
            "string" => Self::String,
            "list" => Self::List,
            "map" => Self::Map,
            "google.protobuf.Timestamp" => Self::Timestamp,
            "google.protobuf.Duration" => Self::Duration,
            _ => return None,
        };
        Some((argument, named))
    }

    pub fn of(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            _ if value.is_whole_number() => Self::Int,
            Value::Integer(_) | Value::Float(_) | Value::Decimal(_) => Self::Double,
            Value::Text(_) => Self::String,
            Value::List(_) => Self::List,
            Value::Map(_) => Self::Map,
            Value::Time(_) => Self::Timestamp,
            Value::Span(_) => Self::Duration,
        }
    }
}

fn dotted_name(tree: &IdedExpr) -> Option<String> {
    match &tree.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) => Some(format!("{}.{}", dotted_name(&select.operand)?, select.field)),
        _ => None,
    }
}
