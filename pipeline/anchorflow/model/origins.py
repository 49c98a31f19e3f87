"""The origin of a topic or group: its words when it got its id. Only a refit stores them; others are as they began."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from anchorflow.methods.fitted import Fitted
from anchorflow.model.model import Model
from anchorflow.model.tree import Tree
from anchorflow.model.words import pooled

ORIGINS_FILE = "origins.npz"

# Origins leave out smaller probabilities. That can only add a little to a drift.
_LEAST_PROBABILITY = 1e-7


class Origins(NamedTuple):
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

    def overridden_by(self, earlier: "Origins") -> "Origins":
        both = Origins([*self.ids, *earlier.ids], vstack([self.table, earlier.table], "csr"))
        return Origins(self.ids, both.rows(self.ids))

    def files(self) -> dict[str, bytes]:
        file, table = io.BytesIO(), self.table
        np.savez_compressed(file, ids=self.ids, data=table.data, indices=table.indices, indptr=table.indptr)
        return {ORIGINS_FILE: file.getvalue()}


def stored_origins(model: Model) -> dict[str, bytes]:
    """The file to hand on to a version in which no id changes its words."""
    return {ORIGINS_FILE: model.run.read(model.record, ORIGINS_FILE)} if ORIGINS_FILE in model.record.checksums else {}
