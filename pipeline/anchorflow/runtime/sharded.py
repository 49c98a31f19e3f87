"""A matrix whose rows are spread over tasks: what the corpus hands to the moments and the methods."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from dask.delayed import Delayed

from anchorflow.arrays import Integers
from anchorflow.runtime.tasks import persist, task, tree_sum


@dataclass(frozen=True)
class ShardedMatrix:
    """Each block computes to a `scipy.sparse.csr_array` of float32 with int32 indices, in any order within a row.

    Unless persisted, blocks are read again on each use, so memory does not grow with the rows.
    The numbers of rows and entries are for planning, and may be estimates.
    """

    blocks: list[Delayed]
    n_rows: int
    n_columns: int
    n_entries: int

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Delayed]:
        return [task(function, block, *arguments) for block in self.blocks]

    def sum(self, function: Callable[..., Any], *arguments: Any) -> Delayed:
        """The sum over blocks of `function(block, *arguments)`."""
        return tree_sum(self.map(function, *arguments))

    def persisted(self) -> "ShardedMatrix":
        return replace(self, blocks=persist(self.blocks))


class Documents(Protocol):
    """Word counts of the documents to learn from."""

    @property
    def n_documents(self) -> int: ...

    @property
    def document_frequency(self) -> Integers:
        """For each word, the number of documents that hold it."""

    def matrix(self, share: float = 1.0) -> ShardedMatrix:
        """The counts of about this share of the documents, chosen by a hash of their content."""


def mean_entries(documents: Documents) -> float:
    """The mean number of distinct words in a document."""
    return float(documents.document_frequency.sum() / documents.n_documents)
