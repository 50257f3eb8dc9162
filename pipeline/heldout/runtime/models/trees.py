"""An additive tree ensemble stored as plain arrays, so that inference does not need the training library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ..records import Array
from .predict import softmax
from .tabular import Predictor

PATHS_PER_BATCH = 100_000  # rows times trees


class Tree(NamedTuple):
    """A decision tree with its root at node 0. A child >= 0 is a node index, and a negative child is leaf `~child`."""

    feature: Array  # [nodes]
    threshold: Array  # [nodes] a value <= threshold goes to the first child
    children: Array  # [nodes, 2]
    leaves: Array  # [leaves, K]


@dataclass(frozen=True)
class TreeEnsemble(Predictor, tag="models.trees.Trees"):
    roots: Array  # [trees]
    feature: Array
    threshold: Array
    children: Array
    leaves: Array
    returns_logits: bool

    storage_keys: ClassVar = {"returns_logits": "gives_logits"}

    @classmethod
    def from_trees(cls, trees: Sequence[Tree], returns_logits: bool = False) -> "TreeEnsemble":
        roots, children, node_count, leaf_count = [], [], 0, 0
        for tree in trees:
            roots.append(node_count if len(tree.feature) else ~leaf_count)
            children.append(np.where(tree.children >= 0, tree.children + node_count, tree.children - leaf_count))
            node_count, leaf_count = node_count + len(tree.feature), leaf_count + len(tree.leaves)
        exact = np.concatenate([tree.threshold for tree in trees])
        rounded = exact.astype(np.float32)  # rounded down below, so that float32 inputs take the same branch
        return cls(
            np.array(roots, np.int32),
            np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
            np.concatenate(children).astype(np.int32),
            np.concatenate([tree.leaves for tree in trees]).astype(np.float32),
            returns_logits,
        )

    def __call__(self, x: Array) -> Array:
        batches = np.array_split(clip_to_float32(x), len(x) * len(self.roots) // PATHS_PER_BATCH + 1)
        total = np.concatenate([self.leaves[self._find_leaves(batch)].sum(axis=1, dtype=float) for batch in batches])
        return softmax(total) if self.returns_logits else total

    @property
    def complexity(self) -> int:
        return len(self.leaves)

    def _find_leaves(self, x: Array) -> Array:
        """Return `[n, trees]` leaf indices. Each iteration advances all unfinished paths by one level."""
        current, values, children = np.tile(self.roots, len(x)), x.ravel(), self.children.ravel()
        row_offsets = np.repeat(np.arange(len(x)) * x.shape[1], len(self.roots))
        active = np.flatnonzero(current >= 0)
        while len(active):
            node = current[active]
            current[active] = node = children[
                2 * node + (values[row_offsets[active] + self.feature[node]] > self.threshold[node])
            ]
            active = active[node >= 0]
        return ~current.reshape(len(x), len(self.roots))


def clip_to_float32(x: Array) -> Array:
    return x.clip(-1e30, 1e30).astype(np.float32)
