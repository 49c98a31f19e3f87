"""The origin of a topic or group: its words when it got its id. Only a refit stores them; others are as they began.

An id means one thing for good, so it survives a refit only while its words are close to its origin. More documents
change a topic's rarer words by more than that, while its theme stays. Its name then passes to an heir with a new id.
"""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.methods.fitted import Fitted
from anchorflow.model.model import Model
from anchorflow.model.tree import Tree
from anchorflow.model.words import Table, cosines, pooled, products
from anchorflow.runs.folder import ORIGINS_FILE

# A topic or group that is further than this Hellinger distance from its origin is another one.
RETIRING_DRIFT = 0.3
# An heir is this near, so that most of its weight is on the theme's words, and its likeliest words are much the same.
_HEIR_DRIFT, _HEIR_COSINE = 0.5, 0.8
# Origins leave out smaller probabilities. That can only add a little to a drift.
_LEAST_PROBABILITY = 1e-7


class Succession(NamedTuple):
    """What becomes of the ids of one level in a refit."""

    ids: list[int]
    """For each new topic or group."""
    drift: dict[int, float]
    """Of each id that lives on."""
    heirs: dict[int, int]
    nearest: dict[int, int]
    """For each retired id, the closest of the new level."""


class Origins(NamedTuple):
    """An heir also has the row `~id`, with the first origin of its line, so that no name wanders off step by step."""

    ids: list[int]
    table: csr_array

    @classmethod
    def present(cls, fitted: Fitted, tree: Tree) -> "Origins":
        """The words that each group and topic has now."""
        groups = [pooled(fitted.table, fitted.shares, tree.owners(level))[0] for level in range(1, len(tree.levels))]
        table = vstack([csr_array(each) for each in (*groups, fitted.table)], "csr")
        table.data[table.data < _LEAST_PROBABILITY] = 0
        table.eliminate_zeros()
        return cls([node for level in tree.levels for node in level], table)

    @classmethod
    def of(cls, model: Model) -> "Origins":
        present = cls.present(model.fitted, model.tree)
        if not (files := stored_origins(model)):
            return present
        arrays = np.load(io.BytesIO(files[ORIGINS_FILE]))
        ids = arrays["ids"].tolist()
        table = csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), (len(ids), len(model.words)))
        return present.overridden_by(cls(ids, table))

    def rows(self, ids: Sequence[int]) -> csr_array:
        row_of = {node: row for row, node in enumerate(self.ids)}
        return self.table[[row_of[node] for node in ids]]

    def themes(self, ids: Sequence[int]) -> csr_array:
        known = set(self.ids)
        return self.rows([~node if ~node in known else node for node in ids])

    def overridden_by(self, earlier: "Origins", heirs: Mapping[int, int] = {}) -> "Origins":
        all_ids = [*self.ids, *earlier.ids, *(~heir for heir in heirs.values())]
        both = Origins(all_ids, vstack([self.table, earlier.table, earlier.themes(list(heirs))], "csr"))
        ids = [*self.ids, *sorted({~node for node in self.ids}.intersection(all_ids))]
        return Origins(ids, both.rows(ids))

    def succession(self, old_ids: Sequence[int], table: Table, next_id: int) -> Succession:
        """A new topic that is close to no free old one gets an id that was never used."""
        apart, themes = distances(self.rows(old_ids), table), self.themes(old_ids)
        kept, ids = _matched(apart, RETIRING_DRIFT), np.full(table.shape[0], -1)
        ids[list(kept.values())] = [old_ids[old] for old in kept]
        from_theme = np.where((cosines(themes, table) >= _HEIR_COSINE) & (ids < 0), distances(themes, table), 1)
        from_theme[list(kept)] = 1
        ids[ids < 0] = next_id + np.arange(np.count_nonzero(ids < 0))
        heirs = {old_ids[old]: int(ids[new]) for old, new in _matched(from_theme, _HEIR_DRIFT).items()}
        nearest = {node: int(ids[apart[old].argmin()]) for old, node in enumerate(old_ids) if old not in kept}
        drift = {old_ids[old]: round(float(apart[old, new]), 4) for old, new in kept.items()}
        return Succession(ids.tolist(), drift, heirs, nearest | heirs)

    def files(self) -> dict[str, bytes]:
        file, table = io.BytesIO(), self.table
        np.savez_compressed(file, ids=self.ids, data=table.data, indices=table.indices, indptr=table.indptr)
        return {ORIGINS_FILE: file.getvalue()}


def distances(old: Table, new: Table) -> Floats:
    """Old x new: the Hellinger distance between word distributions, 0 when equal and 1 with no word in common."""
    apart: Floats = np.sqrt(np.clip(1 - products(old**0.5, new**0.5), 0, 1))
    return apart


def _matched(apart: Floats, limit: float) -> dict[int, int]:
    """Rows to columns, one to one. The closest pairs go first, so an id follows its theme to any row of a refit."""
    close: Integers = np.argwhere(apart < limit)
    row_of: dict[int, int] = {}
    taken = set()
    for row, column in close[np.argsort(apart[tuple(close.T)], kind="stable")].tolist():
        if column not in row_of and row not in taken:
            row_of[column] = row
            taken.add(row)
    return dict(sorted(zip(row_of.values(), row_of, strict=True)))


def stored_origins(model: Model) -> dict[str, bytes]:
    """The file to hand on to a version in which no id changes its words."""
    return {ORIGINS_FILE: model.run.read(model.record, ORIGINS_FILE)} if ORIGINS_FILE in model.record.checksums else {}
