//! Merkle trees over SHA-256, as RFC 6962 defines them.

use std::ops::Range;

use hopseal_core::Hash;

/// The hash of a leaf.
pub fn leaf_hash(leaf: &[u8]) -> Hash {
    Hash::of(&[&[0], leaf])
}

fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Hash::of(&[&[1], &left.0, &right.0])
}

/// A full subtree: the `index`-th run of `2^height` leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subtree {
    /// Zero for a leaf.
    pub height: u8,
    /// Counted from the left, among subtrees of this height.
    pub index: u64,
}

impl Subtree {
    /// The leaves below it.
    pub fn leaves(self) -> Range<u64> {
        self.index << self.height..(self.index + 1) << self.height
    }
}

/// The fewest full subtrees that cover `leaves`, from left to right.
pub fn subtrees(mut leaves: Range<u64>) -> impl Iterator<Item = Subtree> {
    std::iter::from_fn(move || {
        let height = leaves.end.checked_sub(leaves.start)?.checked_ilog2()?.min(leaves.start.trailing_zeros());
        let subtree = Subtree { height: height as u8, index: leaves.start >> height };
        leaves.start += 1 << height;
        Some(subtree)
    })
}

/// The root over full subtrees of falling size.
pub fn root_of(subtrees: &[Hash]) -> Hash {
    subtrees.iter().rev().copied().reduce(|right, left| node_hash(&left, &right)).unwrap_or_else(|| Hash::of(&[]))
}

/// The right edge of a tree, which is all that it takes to extend it and to know its root.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    edge: Vec<Hash>,
}

impl Frontier {
    /// How many leaves the tree has.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The tree's root.
    pub fn root(&self) -> Hash {
        root_of(&self.edge)
    }

    /// Adds a leaf's hash, and tells `completed` of each inner node that this completes.
    pub fn push(&mut self, leaf: Hash, completed: impl FnMut(Subtree, Hash)) {
        self.push_subtree(0, leaf, completed);
    }

    /// Adds the leaves up to `end`, given one hash for each of [`subtrees`]. Says whether the count was right.
    #[must_use]
    pub fn skip_to(&mut self, end: u64, hashes: &[Hash]) -> bool {
        let fits = end >= self.size && subtrees(self.size..end).count() == hashes.len();
        if fits {
            subtrees(self.size..end)
                .zip(hashes)
                .for_each(|(subtree, hash)| self.push_subtree(subtree.height, *hash, |_, _| {}));
        }
        fits
    }

    fn push_subtree(&mut self, mut height: u8, mut hash: Hash, mut completed: impl FnMut(Subtree, Hash)) {
        let mut index = self.size >> height;
        self.size = self.size.saturating_add(1 << height);
        while index & 1 == 1
            && let Some(left) = self.edge.pop()
        {
            (hash, height, index) = (node_hash(&left, &hash), height + 1, index >> 1);
            completed(Subtree { height, index }, hash);
        }
        self.edge.push(hash);
    }
}

impl FromIterator<Hash> for Frontier {
    fn from_iter<I: IntoIterator<Item = Hash>>(leaves: I) -> Self {
        let mut frontier = Self::default();
        for leaf in leaves {
            frontier.push(leaf, |_, _| {});
        }
        frontier
    }
}

/// Walks from the root toward leaf `index` until `stop`; returns the siblings passed, lowest first, and the last node.
fn descend(index: u64, size: u64, stop: impl Fn(&Range<u64>) -> bool) -> (Vec<Range<u64>>, Range<u64>) {
    let mut node = 0..size;
    let mut siblings = Vec::new();
    while node.end - node.start > 1 && !stop(&node) {
        let middle = node.start + (1 << (node.end - node.start - 1).ilog2());
        let left = node.start..middle;
        let right = middle..node.end;
        let (next, sibling) = if index < middle { (left, right) } else { (right, left) };
        siblings.push(sibling);
        node = next;
    }
    siblings.reverse();
    (siblings, node)
}

/// The runs of leaves whose roots prove that leaf `index` is in the tree of `size` leaves.
pub fn inclusion_path(index: u64, size: u64) -> Option<Vec<Range<u64>>> {
    (index < size).then(|| descend(index, size, |_| false).0)
}

/// The runs of leaves whose roots prove that the tree of `new` leaves extends that of `old`, which isn't empty.
pub fn consistency_path(old: u64, new: u64) -> Option<Vec<Range<u64>>> {
    let (siblings, last) = (1..=new).contains(&old).then(|| descend(old - 1, new, |node| node.end == old))?;
    // A node that starts at 0 is the old root itself, which the verifier has.
    Some((last.start > 0).then_some(last).into_iter().chain(siblings).collect())
}

/// Whether `proof` shows `leaf` at `index` in the tree of `size` leaves with this `root`.
pub fn proves_inclusion(proof: &[Hash], leaf: Hash, index: u64, size: u64, root: Hash) -> bool {
    let climb = |hash, (sibling, other): (&Range<u64>, &Hash)| {
        if sibling.start > index { node_hash(&hash, other) } else { node_hash(other, &hash) }
    };
    inclusion_path(index, size)
        .is_some_and(|path| path.len() == proof.len() && path.iter().zip(proof).fold(leaf, climb) == root)
}

/// Whether `proof` shows that the tree `new` extends the tree `old`, each given as its size and root.
pub fn proves_consistency(proof: &[Hash], old: (u64, Hash), new: (u64, Hash)) -> bool {
    let Some(path) = consistency_path(old.0, new.0).filter(|path| path.len() == proof.len()) else { return false };
    let mut steps = path.iter().zip(proof).peekable();
    let start = steps.next_if(|(node, _)| node.end == old.0).map_or(old.1, |(_, hash)| *hash);
    let roots = steps.fold((start, start), |(in_old, in_new), (sibling, other)| {
        if sibling.start >= old.0 {
            (in_old, node_hash(&in_new, other))
        } else {
            (node_hash(other, &in_old), node_hash(other, &in_new))
        }
    });
    roots == (old.1, new.1)
}
