//! Maps whose keys are not all text, as in `{200: 'ok', 404: 'gone'}[record.status]`.
//!
//! JSON has no such value, so one is written out where a key is looked up in it.

use std::cmp::Ordering;

use super::operators::Operator;
use super::{Absent, Node, Variables};
use crate::value::quote;
use crate::{Fault, Scope, Value};

#[derive(Debug)]
pub(super) struct Lookup {
    /// `in`, or an index.
    operator: Operator,
    key: Node,
    entries: Vec<(Node, Node)>,
    /// What is wrong with the keys. As in CEL, it is an error only where the map is evaluated.
    fault: Option<Fault>,
}

impl Lookup {
    /// The node for an operator and its sides, which is a lookup if one of them is such a map.
    pub fn or_binary(operator: Operator, sides: [Node; 2]) -> Node {
        let is_no_object = |entries: &[(Node, Node)]| {
            let has_key = |is_so: fn(&Node) -> bool| entries.iter().any(|(key, _)| is_so(key));
            entries.is_empty()
                || has_key(|key| matches!(key, Node::Constant(_)))
                    && !has_key(|key| !matches!(key, Node::Constant(_) | Node::Text(_)))
        };
        match (operator, sides) {
            (Operator::Index(_), [Node::Map(entries, _), key])
            | (Operator::In, [key, Node::Map(entries, _)])
                if is_no_object(&entries) =>
            {
                let fault = check_keys(&entries).err();
                Node::Lookup(Box::new(Self { operator, key, entries, fault }))
            }
            (_, sides) => Node::Binary(operator, sides.into()),
        }
    }

    pub fn evaluate<'a>(
        &'a self,
        variables: &Variables<'a, '_>,
        scope: &'a Scope,
    ) -> Result<Value<'a>, Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let (wanted, mut found) = (self.key.evaluate(variables, scope)?, None);
        for (key, value) in &self.entries {
            let value = value.evaluate(variables, scope)?;
            if key.evaluate(variables, scope)?.equals(wanted, scope)? {
                found = Some(value);
            }
        }
        match (self.operator, found) {
            (Operator::In, _) => Ok(Value::Bool(found.is_some())),
            (_, Some(value)) => Ok(value),
            (Operator::Index(Absent::Null), None) => Ok(Value::Null),
            (_, None) => Err(format!("the key {} is missing", quote(wanted.to_text(scope)?))),
        }
    }
}

fn check_keys(entries: &[(Node, Node)]) -> Result<(), Fault> {
    let mut earlier: Vec<Value> = Vec::new();
    for (key, _) in entries {
        let &Node::Constant(key) = key else { continue };
        if matches!(key, Value::Null | Value::Float(_)) {
            return Err(format!(
                "a key is {}, and must be text, an integer or a boolean",
                key.kind()
            ));
        }
        if earlier.iter().any(|&other| key.compare(other).is_some_and(Ordering::is_eq)) {
            return Err("a key is there twice".into());
        }
        earlier.push(key);
    }
    Ok(())
}
