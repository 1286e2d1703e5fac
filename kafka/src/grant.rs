//! What a request's token allows. A topic outside its scope is, to that request, a topic that does not exist.

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_kafka_store::Topics;
use tailrace_wire::ClusterState;
use tailrace_wire::access::{Pass, Rights};
use tailrace_wire::scope::Scope;

#[derive(Clone)]
pub(crate) struct Grant {
    pub rights: Rights,
    scope: Option<Scope>,
    pub is_over_quota: bool,
}

impl Grant {
    pub fn of(pass: Pass, state: &ClusterState) -> Self {
        let (scope, is_over_quota) = match pass {
            Pass::Token(digest, _) => {
                state.token(digest).map_or((Some(Scope::default()), false), |token| {
                    (token.scope.clone(), state.full_tokens.contains(&token.number()))
                })
            }
            _ => (None, false),
        };
        Self { rights: pass.rights(), scope, is_over_quota }
    }

    /// A topic's name, or a group's.
    pub fn covers(&self, name: &str) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.covers(name))
    }
}

/// Each scope's part of one list of topics.
#[derive(Default)]
pub(crate) struct ScopedTopics {
    all: Rc<Topics>,
    by_scope: BTreeMap<Scope, Rc<Topics>>,
}

impl ScopedTopics {
    pub fn of(&mut self, grant: &Grant, all: &Rc<Topics>) -> Rc<Topics> {
        let Some(scope) = &grant.scope else { return all.clone() };
        if !Rc::ptr_eq(&self.all, all) {
            *self = Self { all: all.clone(), by_scope: BTreeMap::new() };
        }
        self.by_scope
            .entry(scope.clone())
            .or_insert_with(|| all.only(|name| scope.covers(name)).into())
            .clone()
    }
}
