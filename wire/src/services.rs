//! The little that the log has to know of the services on it.

use std::fmt::Debug;

use crate::access::Token;
use crate::limits::is_system_stream;
use crate::scope::{Access, Belonging, Scope};
use crate::{AdminRequest, ClusterState, Malformed, NodeId, Opaque, Refusal, Sections, StreamId};

/// A service keeps its data in the log, and its definitions in a [section](crate::Section) of the state.
pub trait LogService: Debug + Sync {
    /// Whether its section is sound, and names only members.
    fn is_sound(&self, state: &ClusterState) -> bool;

    /// Whether it has never had anything.
    fn is_unused(&self, state: &ClusterState) -> bool;

    /// Some work that the node has for it, in words for an operator.
    fn role_of(&self, state: &ClusterState, node: NodeId) -> Option<&'static str>;

    /// Whether a stream or a cursor of this name was the service's, and no later state can need it.
    fn has_outlived(&self, state: &ClusterState, name: &str) -> bool;

    /// Some work that is on its way from one node to another, in words for an operator.
    fn unrest(&self, _state: &ClusterState) -> Option<&'static str> {
        None
    }

    /// The highest id of a stream that it knows by id. No gap may give that out again.
    fn last_stream(&self, _state: &ClusterState) -> StreamId {
        StreamId::LOG
    }

    /// Whether appends to the stream may free space, and so are taken while the log is full.
    fn makes_room(&self, _stream: &str) -> bool {
        false
    }

    /// Whether a stream of this name is the service's, and yet any client that may write may make, append to and trim it.
    fn shares_stream(&self, _stream: &str) -> bool {
        false
    }

    /// Whether a cursor of this name is the service's, so that only an admin may change it.
    fn owns_cursor(&self, _name: &str) -> bool {
        false
    }

    /// Whether even an admin has to leave such a cursor alone.
    fn needs_cursor(&self, _state: &ClusterState, _name: &str) -> bool {
        false
    }

    /// Whether it still has the client of this id, which other services must then remember.
    fn has_client(&self, _state: &ClusterState, _id: u64) -> bool {
        false
    }

    /// Of a stream or a cursor that is the service's, if any scope may reach it.
    fn belonging<'a>(&self, _state: &'a ClusterState, _name: &'a str) -> Option<Belonging<'a>> {
        None
    }

    /// Adds as much of its section as a scope may see.
    fn show(&self, _state: &ClusterState, _scope: &Scope, _sections: &mut Sections) {}

    /// What the controller is to get for a scope's request to the section of this name. `None` if that is not the service's.
    fn confine(
        &self,
        _state: &ClusterState,
        _request: (&str, &Opaque),
        _scope: &Scope,
    ) -> Option<Result<AdminRequest, Refusal>> {
        None
    }
}

/// All services of a cluster. Each method answers for the log and for every one of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Services(pub &'static [&'static dyn LogService]);

impl Services {
    /// Like [`ClusterState::check`], with the sections.
    pub fn check(self, state: &ClusterState, earlier: &ClusterState) -> Result<(), Malformed> {
        state.check(earlier)?;
        let is_sound = self.0.iter().all(|service| service.is_sound(state));
        is_sound.then_some(()).ok_or(Malformed("a service's state that contradicts itself"))
    }

    pub fn are_unused(self, state: &ClusterState) -> bool {
        self.0.iter().all(|service| service.is_unused(state))
    }

    /// One of the roles that the node has, if it has any.
    pub fn role_of(self, state: &ClusterState, node: NodeId) -> Option<&'static str> {
        if state.view.sequencers.contains(&node) {
            Some("a sequencer")
        } else if state.replicas().any(|replica| replica.node == node) {
            Some("a shard's replica")
        } else {
            self.work_of(state, node)
        }
    }

    /// The same, of the services alone.
    pub fn work_of(self, state: &ClusterState, node: NodeId) -> Option<&'static str> {
        self.0.iter().find_map(|service| service.role_of(state, node))
    }

    /// One thing that is still on its way from one node to another, if anything is.
    pub fn unrest(self, state: &ClusterState) -> Option<&'static str> {
        let mut replicas = state.layout.shards.iter().flat_map(|shard| &shard.replicas);
        if !state.has_view() {
            Some("no view is running")
        } else if replicas.any(|replica| !replica.complete) {
            Some("a shard's replica is catching up")
        } else {
            self.0.iter().find_map(|service| service.unrest(state))
        }
    }

    pub fn have_outlived(self, state: &ClusterState, name: &str) -> bool {
        self.0.iter().any(|service| service.has_outlived(state, name))
    }

    pub fn last_stream(self, state: &ClusterState) -> StreamId {
        self.0.iter().map(|service| service.last_stream(state)).max().unwrap_or(StreamId::LOG)
    }

    pub fn make_room(self, stream: &str) -> bool {
        self.0.iter().any(|service| service.makes_room(stream))
    }

    pub fn share_stream(self, stream: &str) -> bool {
        self.0.iter().any(|service| service.shares_stream(stream))
    }

    pub fn own_cursor(self, name: &str) -> bool {
        self.0.iter().any(|service| service.owns_cursor(name))
    }

    pub fn need_cursor(self, state: &ClusterState, name: &str) -> bool {
        self.0.iter().any(|service| service.needs_cursor(state, name))
    }

    pub fn belonging<'a>(self, state: &'a ClusterState, name: &'a str) -> Option<Belonging<'a>> {
        self.0.iter().find_map(|service| service.belonging(state, name))
    }

    /// For the name of any stream, or of a service's cursor.
    #[inline]
    pub fn access<'a>(
        self,
        state: &ClusterState,
        scope: &Scope,
        name: &str,
        name_of: impl FnOnce(StreamId) -> Option<&'a str>,
    ) -> Access {
        if !is_system_stream(name) {
            return if scope.covers(name) { Access::Full } else { Access::None };
        }
        match self.belonging(state, name) {
            Some(Belonging::Named(owner, access)) if scope.covers(owner) => access,
            Some(Belonging::Job(owner, reach)) if scope.covers(owner) => {
                if scope.includes(reach) {
                    Access::Full
                } else {
                    Access::Fence
                }
            }
            Some(Belonging::Stream(id)) if name_of(id).is_some_and(|owner| scope.covers(owner)) => {
                Access::Full
            }
            Some(Belonging::Shared) => Access::Find,
            _ => Access::None,
        }
    }

    /// The state without any name outside the token's scope, and without other tokens. With no token it has no name at all.
    pub fn show(self, state: &ClusterState, token: Option<&Token>) -> ClusterState {
        let (mut shown, nothing) = (state.clone(), Scope::default());
        let Some(scope) = token.map_or(Some(&nothing), |token| token.scope.as_ref()) else {
            return shown;
        };
        (shown.tokens, shown.sections) =
            (token.into_iter().cloned().collect(), Sections::default());
        shown.shown_scope = Some(scope.clone());
        shown.full_tokens.retain(|&number| token.is_some_and(|token| token.number() == number));
        self.0.iter().for_each(|service| service.show(state, scope, &mut shown.sections));
        shown
    }

    /// A scope may only ask a service, and only about its own.
    pub fn confine(
        self,
        state: &ClusterState,
        request: &AdminRequest,
        scope: &Scope,
    ) -> Result<AdminRequest, Refusal> {
        let AdminRequest::Service(name, request) = request else { return Err(Refusal::OutOfScope) };
        self.0
            .iter()
            .find_map(|service| service.confine(state, (name, request), scope))
            .unwrap_or(Err(Refusal::OutOfScope))
    }

    pub fn have_client(self, state: &ClusterState, id: u64) -> bool {
        self.0.iter().any(|service| service.has_client(state, id))
    }
}
