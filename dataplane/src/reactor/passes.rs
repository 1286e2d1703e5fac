//! Who gets in, and with which rights.

use tailrace_nic::{Proof, tls};
use tailrace_wire::access::Pass;
use tailrace_wire::handshake::{Denial, Secret};
use tailrace_wire::{NodeId, NodeStatus, StateVersion};

/// What a visitor has shown. `from` is the node that it says it is.
pub(super) struct Claim {
    pub proof: Proof,
    pub from: Option<NodeId>,
    pub token: Secret,
}

/// `is_guarded` is whether the node has credentials.
pub(super) fn grant(claim: &Claim, own: &NodeStatus, is_guarded: bool) -> Result<Pass, Denial> {
    let forbid = |reason: &str| Err(Denial::Forbidden(reason.into()));
    let pass = match (claim.proof, claim.from) {
        (_, from) if !is_guarded => from.map_or(Pass::Free, Pass::Node),
        (Proof::None, None) => {
            return forbid("it takes only TLS. Pass the cluster's ca.pem, and a token");
        }
        (Proof::Certified(_, cluster), _) if cluster != own.map.cluster => {
            return forbid("the certificate is that of another cluster's node");
        }
        (Proof::Certified(node, _), from) if from.is_none_or(|from| from == node) => {
            Pass::Node(node)
        }
        (_, Some(from)) => {
            return forbid(&format!(
                "it takes node {from} only with its certificate. Set `credentials`"
            ));
        }
        _ if !claim.token.is_none() => return by_token(&claim.token, own),
        // That user can read the node's key. Its flow tasks come this way.
        (Proof::Local { is_own_user: true }, _) => Pass::Free,
        _ => return forbid("it needs a token. `tailrace token create` makes one"),
    };
    // A node that is told so ends for good, so a config's word is not enough.
    let state = &own.map.state;
    match pass {
        Pass::Node(node) if state.version > StateVersion(0) && state.has_removed(node) => {
            Err(Denial::Removed(format!("node {node} has been removed from the cluster")))
        }
        // A node relays for a client.
        Pass::Node(_) if is_guarded && claim.from.is_none() && !claim.token.is_none() => {
            by_token(&claim.token, own)
        }
        pass => Ok(pass),
    }
}

fn by_token(secret: &Secret, own: &NodeStatus) -> Result<Pass, Denial> {
    match own.map.state.token(tls::digest(secret)) {
        Some(token) => Ok(Pass::Token(token.digest, token.rights)),
        None if own.control_status.controller.is_some() => {
            Err(Denial::Forbidden("the token is wrong, or has been revoked".into()))
        }
        // It may be newer than this node's state.
        None => {
            Err(Denial::Other("it does not know the token, and has no controller to ask".into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tailrace_wire::access::{Rights, Token};
    use tailrace_wire::{ClusterId, ClusterMap, Durability, NodeInfo};

    use super::*;

    const GOOD: Secret = Secret([1; 32]);

    /// Of a cluster that has removed its node 2.
    fn node_status() -> NodeStatus {
        let nodes = [1, 3].map(|id| NodeInfo { id: NodeId(id), ..NodeInfo::default() });
        let mut map = ClusterMap::founding(ClusterId(7), Durability::Disk, nodes.into(), 0, 1);
        let (name, digest, created) = ("reader".into(), tls::digest(&GOOD), Default::default());
        let state = Arc::make_mut(&mut map.state);
        state.tokens = [Token::new(name, Rights::Read, digest, created)].into();
        state.version = StateVersion(1);
        let mut node_status =
            NodeStatus::new(NodeId(1), Default::default(), Default::default(), map);
        node_status.control_status.controller = Some(NodeId(1));
        node_status
    }

    #[test]
    fn a_node_that_only_the_config_lacks_is_not_told_that_it_has_been_removed() {
        let (mut own, from) = (node_status(), Some(NodeId(2)));
        let claim = Claim { proof: Proof::None, from, token: Secret::default() };
        assert!(matches!(grant(&claim, &own, false), Err(Denial::Removed(_))));
        Arc::make_mut(&mut own.map.state).version = StateVersion(0);
        assert!(grant(&claim, &own, false).is_ok());
    }

    #[test]
    fn each_claim_earns_what_it_has_proved_and_no_more() {
        let certified = |node, cluster| Proof::Certified(NodeId(node), ClusterId(cluster));
        let local = |is_own_user| Proof::Local { is_own_user };
        let (none, wrong) = (Secret::default(), Secret([2; 32]));
        for (proof, from, token, expected) in [
            (Proof::None, None, GOOD, Err("only TLS")),
            (Proof::None, Some(3), none, Err("only with its certificate")),
            (Proof::Sealed, None, none, Err("needs a token")),
            (Proof::Sealed, None, wrong, Err("wrong, or has been revoked")),
            (Proof::Sealed, None, GOOD, Ok(Rights::Read)),
            (Proof::Sealed, Some(3), GOOD, Err("only with its certificate")),
            (certified(3, 7), Some(3), none, Ok(Rights::Node)),
            (certified(3, 7), None, none, Ok(Rights::Node)),
            (certified(3, 7), None, GOOD, Ok(Rights::Read)),
            (certified(3, 7), Some(1), none, Err("only with its certificate")),
            (certified(3, 8), Some(3), none, Err("another cluster")),
            (certified(2, 7), Some(2), none, Err("has been removed")),
            (certified(2, 7), None, GOOD, Err("has been removed")),
            (local(false), None, none, Err("needs a token")),
            (local(false), None, GOOD, Ok(Rights::Read)),
            (local(true), None, GOOD, Ok(Rights::Read)),
            (local(true), None, wrong, Err("wrong, or has been revoked")),
            (local(true), None, none, Ok(Rights::Node)),
            (local(true), Some(3), none, Err("only with its certificate")),
        ] {
            let granted =
                grant(&Claim { proof, from: from.map(NodeId), token }, &node_status(), true);
            let is_expected = match (&granted, expected) {
                (Ok(pass), Ok(rights)) => pass.rights() == rights,
                (Err(denial), Err(text)) => denial.to_string().contains(text),
                _ => false,
            };
            assert!(is_expected, "{proof:?} from {from:?}: {granted:?}");
        }
    }
}
