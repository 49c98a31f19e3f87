"""Estimate a fit's memory, and choose the cheaper form of the moments.

The choice follows from the data alone, so that results repeat on any cluster.
"""

from typing import Literal

from anchorflow.moments.factored import FactoredMoments
from anchorflow.moments.interface import MOST_FORMED_RANK, Form, Moments, Weighting, WordTotals, expected_entries
from anchorflow.moments.spectrum import PRODUCTS
from anchorflow.runtime.memory import require, worker_bytes
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import FAN_IN

# Costs are in multiply-adds of a sparse product with a thin matrix. Counting is scalar work; dense products are faster.
_COUNTING_COST = 12
_INDEXING_COST = 150
_STORING_COST = 300
_DENSE_COST = 0.2
# A stored row is read in order of words, which is quicker than a document, and its size is estimated high.
_STORED_PRODUCT_COST = 0.75
# Each product costs this much for a document of any length, which is most of the cost of a short one.
_DOCUMENT_COST = 500
# A stored form must save more than this, to pay for its extra passes, imports and kernels.
_STORED_OVERHEAD = 2.5e9
_SLICE_OVERHEAD = 5e6
# The planner does not know the workers' memory, so it stores no more than a small worker can hold.
_MOST_CHOSEN_ENTRIES = 30_000_000
# A worker holds this many partial sums at the peak of a tree sum.
_COPIES = FAN_IN + 4


def peak_bytes(n_words: int, n_topics: int) -> int:
    """The eigen-solver's thin matrices, which are the most that a flat fit holds besides its sample.

    Both `--dry-run` and the refusal of a fit that is too large take their figures from here.
    """
    return _COPIES * 4 * n_words * _width(n_topics)


def plan_moments(
    matrix: ShardedMatrix, weighting: Weighting, form: Form | Literal["auto"], order: int, rank: int
) -> Moments:
    """The moments up to `order`, for finding `rank` topics. What cannot fit is refused, with figures."""
    what = f"Solving for {rank:,} topics over {matrix.n_columns:,} words"
    fix = "Use fewer topics, a smaller --max-words, or larger workers."
    require(what, peak_bytes(matrix.n_columns, rank), worker_bytes(), fix)
    totals = WordTotals.of(matrix, weighting)
    if (cheaper_form(matrix, totals, order, rank) if form == "auto" else form) == "factored":
        return FactoredMoments(matrix, weighting, totals)
    if order == 3:
        what = f"Forming the whitened tensor of {rank:,} topics from the stored one"
        require(what, _COPIES * 4 * rank**3, worker_bytes(), "Use --moments factored, which need not form it.")
    # A fit with factored moments need not load `dask.array` and `sparse`.
    from anchorflow.moments.stored import StoredMoments

    return StoredMoments(matrix, weighting, totals)


def cheaper_form(matrix: ShardedMatrix, totals: WordTotals, order: int, rank: int) -> Form:
    """Most pairs in a text repeat, so the size of a stored matrix follows from the words' frequencies."""
    words, pairs = matrix.n_columns, totals.n_pairs
    entries = expected_entries(pairs * totals.row_sums / max(totals.row_sums.sum(), 1), 2).sum()
    each_entry = PRODUCTS * _width(rank)
    factored = (2.0 * matrix.n_entries + matrix.n_rows) * each_entry + PRODUCTS * _DOCUMENT_COST * matrix.n_rows
    stored = _STORED_OVERHEAD + _INDEXING_COST * matrix.n_entries + _COUNTING_COST * pairs
    stored += entries * (_STORING_COST + _STORED_PRODUCT_COST * each_entry)
    if order == 3:
        triples = min(totals.n_triples, words**3 / 6)
        entries += triples
        factored += 3 * matrix.n_entries * rank + _DENSE_COST * matrix.n_rows * rank**3 / 2
        stored += _SLICE_OVERHEAD * words + _INDEXING_COST * pairs + _COUNTING_COST * totals.n_triples + triples * rank
    storable = entries <= _MOST_CHOSEN_ENTRIES and (order == 2 or rank <= MOST_FORMED_RANK)
    return "stored" if storable and stored < factored else "factored"


def _width(rank: int) -> int:
    """About the width of the eigen-solver's thin matrices."""
    return rank * 3 // 2 + 12
