"""Choose the cheaper form of the moments from the sizes of the count matrix alone, without reading it."""

from typing import Literal

from anchorflow.moments.factored import FactoredMoments
from anchorflow.moments.interface import MOST_FORMED_RANK, Form, Moments, Weighting
from anchorflow.moments.spectrum import PRODUCTS
from anchorflow.runtime.memory import require, worker_bytes
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import FAN_IN

# Costs are in multiply-adds of a sparse product with a thin matrix. Counting is scalar work; dense products are faster.
_COUNTING_COST = 12
_INDEXING_COST = 150
_DENSE_COST = 0.2
# A stored form must save more than this, to pay for its extra passes and kernels.
_STORED_OVERHEAD = 3e9
_SLICE_OVERHEAD = 5e6
# The choice may not depend on the cluster, or the result would. So it never stores more than any worker can hold.
_MOST_CHOSEN_ENTRIES = 30_000_000
# Words x rank matrices that a worker holds at the peak of a tree sum.
_THIN_COPIES = FAN_IN + 4


def plan_moments(
    matrix: ShardedMatrix, weighting: Weighting, form: Form | Literal["auto"], order: int, rank: int
) -> Moments:
    """The moments up to `order`, for finding `rank` topics. What cannot fit is refused, with figures."""
    chosen = cheaper_form(matrix, order, rank) if form == "auto" else form
    what = f"Solving for {rank:,} topics over {matrix.n_columns:,} words"
    needed = _THIN_COPIES * 4 * matrix.n_columns * _columns(rank)
    require(what, needed, worker_bytes(), "Use fewer topics, a smaller --max-words, or larger workers.")
    if chosen == "factored":
        return FactoredMoments(matrix, weighting)
    if order == 3:
        what = f"Forming the whitened tensor of {rank:,} topics from the stored one"
        require(what, _THIN_COPIES * 4 * rank**3, worker_bytes(), "Use --moments factored, which need not form it.")
    # The default fit need not load the counting kernels.
    from anchorflow.moments.stored import StoredMoments

    return StoredMoments(matrix, weighting)


def cheaper_form(matrix: ShardedMatrix, order: int, rank: int) -> Form:
    words, length = matrix.n_columns, matrix.n_entries / max(matrix.n_rows, 1)
    # Lengths vary. These are the sums of their squares and cubes (over 3!) if they are spread exponentially.
    pairs, triples = 2 * matrix.n_rows * length**2, matrix.n_rows * length**3
    entries = min(pairs, words**2)
    each_entry = PRODUCTS * _columns(rank)
    factored = 2.0 * matrix.n_entries * each_entry
    stored = _STORED_OVERHEAD + _INDEXING_COST * matrix.n_entries + _COUNTING_COST * pairs + entries * each_entry
    if order == 3:
        sorted_triples = min(triples, words**3 / 6)
        entries += sorted_triples
        factored += 3 * matrix.n_entries * rank + _DENSE_COST * matrix.n_rows * rank**3 / 2
        stored += _SLICE_OVERHEAD * words + _INDEXING_COST * pairs + _COUNTING_COST * triples + sorted_triples * rank
    storable = entries <= _MOST_CHOSEN_ENTRIES and (order == 2 or rank <= MOST_FORMED_RANK)
    return "stored" if storable and stored < factored else "factored"


def _columns(rank: int) -> int:
    """About the width of the eigen-solver's thin matrices."""
    return rank * 3 // 2 + 12
