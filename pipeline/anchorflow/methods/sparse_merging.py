"""Merge the surplus of a sparse table, also across branches. Each task finds the cheapest partners of a few topics."""

from dataclasses import replace
from operator import matmul

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.kernels.products import times
from anchorflow.kernels.vectors import padded_zeros
from anchorflow.methods.merging import Usage, merge_costs
from anchorflow.methods.sparse_inference import SparseTopics, WordRows, shares_of
from anchorflow.methods.sparse_passes import Passes, Table
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.tasks import compute, shared, task

_TOPICS_PER_TASK = 64
_PARTNERS = 4
# One topic in this many may be merged out of turn, which saves working out all costs again for the last few.
_SLACK = 100
# Cells under this share of their topic are many, and hardly change which topics are alike.
_LEAST_SHARE = 5e-5


def merge_sparse(
    table: Table, passes: Passes, size: int, n_topics: int, n_pinned: int, exactly: bool
) -> tuple[Table, Integers]:
    """Bring a table of `size` topics down toward `n_topics`, or `exactly` there. It must have its usage, from a pass.

    Returns the new table, and the place that each of its topics had before.
    """
    places = candidates = np.arange(size)
    while (size := len(places)) > n_topics:
        words, sizes = task(_word_roots, table.whole), task(getattr, table.whole, "sums")
        usage, runs = task(Usage.of, table.usage), np.array_split(candidates, -(-len(candidates) // _TOPICS_PER_TASK))
        offers = np.concatenate(compute([task(cheapest_partners, words, usage, sizes, run, n_pinned) for run in runs]))
        owners, is_dropped = _choose_merges(offers, size, size - n_topics)
        survivors = np.flatnonzero(owners == np.arange(size))
        table, places = _merged(table, passes, np.searchsorted(survivors, owners), is_dropped), places[survivors]
        if not exactly:
            break
        # Merges seldom make others cheaper, so only the topics that came nearest to one are costed again.
        nearest = candidates[np.argsort(offers[:, 0, 0], kind="stable")]
        nearest = np.searchsorted(survivors, nearest[owners[nearest] == nearest])
        candidates = nearest[: 3 * (len(places) - n_topics + size // _SLACK)]
    return table, places


def _merged(table: Table, passes: Passes, places: Integers, is_dropped: Flags) -> Table:
    """Each topic's tokens go to its new place, unless they are dropped."""
    joins = shared(csr_array(((~is_dropped).astype(np.float32), places * ~is_dropped, np.arange(len(places) + 1))))
    merged = passes.joined(
        [task(_merge_columns, run, joins) for run in table.runs], task(_merge_alpha, table.whole, joins)
    )
    return replace(merged, usage=task(matmul, table.usage, joins)).persisted()


def _word_roots(topics: SparseTopics) -> csr_array:
    cells = topics.cells
    shares = cells.data / topics.sums[cells.indices]
    roots = csr_array(
        (np.sqrt(shares) * (shares > _LEAST_SHARE), cells.indices.copy(), cells.indptr.copy()), cells.shape
    )
    roots.eliminate_zeros()
    return _unit_rows(roots.T.tocsr())


def _unit_rows(roots: csr_array) -> csr_array:
    return shares_of(roots.power(2)).sqrt()


def cheapest_partners(words: csr_array, usage: Usage, sizes: Floats, topics: Integers, n_pinned: int) -> Floats:
    """Topics x partners x (cost, topic, partner, whether to drop it instead), with the cheapest partner first."""
    own, columns = words[topics].tocoo(), padded_zeros(words.shape[1], len(topics))
    columns[own.col, own.row] = own.data
    by_words = np.maximum(1 - times(words, columns).T[: len(topics)], 0)
    sizes = np.maximum(sizes, 1e-9, dtype=np.float64)
    surprise, is_spread = usage.surprise(topics)
    costs = merge_costs(sizes[topics, None], sizes, by_words, usage.distances(topics))
    # Scraps of common words turn up by chance, a token or two at a time. They must go before small, true topics.
    costs *= np.square(surprise / (surprise + TUNING.chance_surprise))[:, None]
    is_dropped = is_spread & (surprise < TUNING.chance_surprise)
    # A pinned topic that took in a far larger one would become that topic, so such a merge is the last resort.
    costs[:, :n_pinned] += sizes.sum() * (sizes[topics, None] > TUNING.most_pinned_growth * sizes[:n_pinned])
    # A topic offers itself only to larger or pinned ones. Otherwise all would name the same few tiny partners.
    ranks = np.argsort(np.argsort(sizes, kind="stable"))
    ranks[:n_pinned] = len(ranks)
    costs[ranks <= ranks[topics, None]] = np.inf
    partners = np.argpartition(costs, range(min(_PARTNERS, len(sizes))), axis=1)[:, :_PARTNERS]
    offers = np.broadcast_arrays(
        np.take_along_axis(costs, partners, axis=1), topics[:, None], partners, is_dropped[:, None]
    )
    return np.stack(offers, axis=-1)


def _choose_merges(offers: Floats, size: int, n_merges: int) -> tuple[Integers, Flags]:
    """For each topic, the topic that takes it in or itself, and whether its tokens are dropped and not handed over.

    A merge outdates the costs of both topics, so neither is merged away afterwards. Dearer offers do not take the
    place of those that this blocks, which wait for the next call. So fewer merges may be made than were asked for.
    """
    owners, has_grown, is_dropped = np.arange(size), np.zeros(size, bool), np.zeros(size, bool)
    best = np.sort(offers[:, 0, 0])
    offers = offers.reshape(-1, 4)
    dearest = best[min(n_merges + size // _SLACK, int(np.count_nonzero(best < np.inf))) - 1]
    for cost, *pair, dropping in offers[np.argsort(offers[:, 0], kind="stable")].tolist():
        if not n_merges or cost > dearest:
            break
        gone, kept = map(int, pair)
        if owners[gone] == gone and not has_grown[gone] and (dropping or owners[kept] == kept):
            owners[gone], is_dropped[gone], n_merges = kept, dropping, n_merges - 1
            has_grown[kept] |= not dropping
    return owners, is_dropped


def _merge_columns(run: WordRows, joins: csr_array) -> WordRows:
    return WordRows.of((run.cells @ joins).sorted_indices())


def _merge_alpha(topics: SparseTopics, joins: csr_array) -> Floats:
    alpha: Floats = topics.alpha @ joins
    return alpha
