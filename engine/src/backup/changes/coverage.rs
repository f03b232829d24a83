//! Which objects the backup depends on. A change to any other object does no harm.

use std::collections::HashSet;

/// An object as `pg_depend` names it: the OIDs of its catalog and of itself.
pub type Address = (u32, u32);

/// The objects of the table of contents, by what the filter did with them.
#[derive(Default)]
pub struct Coverage {
    pub kept: HashSet<Address>,
    pub left_out: HashSet<Address>,
}

/// An object, or something that it is a part of.
pub struct Owner {
    pub address: Address,
    /// It is temporary, a TOAST table or a large object.
    pub is_never_dumped: bool,
}

impl Coverage {
    /// True if the backup depends on the object that has these owners. An object that the table of
    /// contents does not list, such as a built-in one, counts: any definition may name it.
    pub fn has(&self, owners: &[Owner]) -> bool {
        if owners.iter().any(|owner| owner.is_never_dumped) {
            return false;
        }
        let is_in =
            |set: &HashSet<Address>| owners.iter().any(|owner| set.contains(&owner.address));
        is_in(&self.kept) || !is_in(&self.left_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_covered_unless_it_is_temporary_or_only_a_part_of_what_is_left_out() {
        let coverage = Coverage {
            kept: [(1, 1)].into(),
            left_out: [(1, 2)].into(),
        };
        let owner = |oid, is_never_dumped| Owner {
            address: (1, oid),
            is_never_dumped,
        };
        assert!(coverage.has(&[owner(3, false)]));
        assert!(coverage.has(&[owner(2, false), owner(1, false)]));
        assert!(!coverage.has(&[owner(3, false), owner(2, false)]));
        assert!(!coverage.has(&[owner(3, true), owner(1, false)]));
    }
}
