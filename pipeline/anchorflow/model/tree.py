"""A model's topics, and the levels of groups above them. It holds ids alone, and knows nothing of words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from anchorflow.arrays import Integers
from anchorflow.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Tree:
    """Levels count from 1 at the top, and the last is the topics. Every topic lies at the same depth.

    >>> tree = Tree([0, 1, 2], {0: 3, 1: 4, 2: 3})
    >>> tree.levels, tree.path(1), tree.children(3), tree.owners(1).tolist()
    ([[3, 4], [0, 1, 2]], [4], [0, 2], [0, 1, 0])
    """

    topic_ids: Sequence[int]
    parents: Mapping[int, int] = field(default_factory=dict)
    """The group of each topic or group that is not at the top."""

    @cached_property
    def levels(self) -> list[list[int]]:
        """The ids of each level. The topics are in the order of the model's rows."""
        levels = [list(self.topic_ids)]
        while levels[0][0] in self.parents:
            levels.insert(0, sorted({self.parents[each] for each in levels[0]}))
        return levels

    @property
    def sizes(self) -> list[int]:
        return [len(level) for level in self.levels]

    def __contains__(self, node: object) -> bool:
        return node in self._places

    def ids(self, level: int | None = None) -> list[int]:
        """One level's ids; by default the topics'."""
        if level is not None and not 1 <= level <= len(self.levels):
            *groups, topics = self.sizes
            listed = [f"{number} has {size:,} groups" for number, size in enumerate(groups, 1)]
            choices = ", ".join([*listed, f"{len(self.levels)} has the {topics:,} topics"])
            raise InputError(f"This model has no level {level}. Level {choices}.")
        return self.levels[(level or 0) - 1]

    def level_of(self, node: int) -> int:
        return self._place(node)[0]

    def is_topic(self, node: int) -> bool:
        return self.level_of(node) == len(self.levels)

    def path(self, node: int) -> list[int]:
        """The groups above a topic or group, from the top."""
        return [*self.path(self.parents[node]), self.parents[node]] if node in self.parents else []

    def children(self, group: int | None = None) -> list[int]:
        """What lies just under a group. With None, the top level."""
        return self._children.get(group, [])

    def rows(self, node: int) -> Integers:
        """The model's rows for the topics under a group, or for one topic."""
        level, place = self._place(node)
        return np.flatnonzero(self.owners(level) == place)

    def owners(self, level: int | None = None) -> Integers:
        """For each topic, the place in that level of the group above it."""
        self.ids(level)
        return self._owners[(level or 0) - 1]

    def membership(self, level: int | None = None) -> "csr_array":
        """Topics x that level's groups, with a 1 in each row. Mixes times this are mixes of the groups."""
        from scipy.sparse import csr_array

        owners = self.owners(level).astype(np.int32)
        parts = np.ones(len(owners), np.float32), owners, np.arange(len(owners) + 1, dtype=np.int32)
        return csr_array(parts, (len(owners), len(self.ids(level))))

    def pruned(self) -> "Tree":
        """Without what `parents` says of anything that is not above one of the topics."""
        return Tree(self.topic_ids, {node: self.parents[node] for level in self.levels[1:] for node in level})

    def _place(self, node: int) -> tuple[int, int]:
        if node not in self:
            raise InputError(f"This model has no topic or group {node}. `anchorflow topics` lists the ids.")
        return self._places[node]

    @cached_property
    def _places(self) -> dict[int, tuple[int, int]]:
        return {node: (level, place) for level, ids in enumerate(self.levels, 1) for place, node in enumerate(ids)}

    @cached_property
    def _children(self) -> dict[int | None, list[int]]:
        children: dict[int | None, list[int]] = {}
        for node in self._places:
            children.setdefault(self.parents.get(node), []).append(node)
        return children

    @cached_property
    def _owners(self) -> list[Integers]:
        lines = [[self._places[node][1] for node in (*self.path(topic), topic)] for topic in self.topic_ids]
        return list(np.array(lines).T)
