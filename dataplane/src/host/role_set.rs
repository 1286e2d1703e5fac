//! A core's roles. Every node has a role for every shard, so a turn visits only those that are awake.

use std::ops::Index;

use tailrace_dataplane_machines::Machine;

use super::role::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoleIndex(pub usize);

#[derive(Default)]
pub(super) struct RoleSet {
    /// Each with whether it is listed as awake.
    all: Vec<(Role, bool)>,
    /// In order. Any other has no work, no request and no deadline.
    awake: Vec<RoleIndex>,
}

impl Index<RoleIndex> for RoleSet {
    type Output = Role;

    #[inline]
    fn index(&self, index: RoleIndex) -> &Role {
        &self.all[index.0].0
    }
}

impl RoleSet {
    pub fn add(&mut self, role: Role) -> RoleIndex {
        let index = RoleIndex(self.all.len());
        self.all.push((role, false));
        self.wake(index);
        index
    }

    pub fn indices(&self) -> impl Iterator<Item = RoleIndex> + use<> {
        (0..self.all.len()).map(RoleIndex)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Role> {
        self.all.iter().map(|(role, _)| role)
    }

    /// The role, for anything that may change it.
    #[inline]
    pub fn wake(&mut self, index: RoleIndex) -> &mut Role {
        let (role, is_awake) = &mut self.all[index.0];
        if !std::mem::replace(is_awake, true) {
            self.awake.insert(self.awake.partition_point(|&other| other < index), index);
        }
        role
    }

    #[inline]
    pub fn stir(&mut self, index: RoleIndex) -> &mut dyn Machine {
        self.wake(index).stir()
    }

    pub fn awake(&self) -> impl Iterator<Item = &Role> {
        self.awake.iter().map(|&index| &self[index])
    }

    /// Visits each role that is awake, and lets those sleep that then have nothing left.
    #[inline]
    pub fn visit(&mut self, mut visit: impl FnMut(RoleIndex, &mut Role)) {
        self.awake.retain(|&index| {
            let (role, is_awake) = &mut self.all[index.0];
            visit(index, role);
            *is_awake = !role.is_dormant();
            *is_awake
        });
    }
}
