"""Many topics, by way of few: a coarse fit, a fit inside each of its branches, and sparse passes that join them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, diags_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.errors import InputError
from anchorflow.kernels.row_hashes import row_hashes
from anchorflow.methods.branches import BranchStore, in_columns, stored_branch
from anchorflow.methods.flat import Learned, fit_flat
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.rare import log_chances
from anchorflow.methods.sample import MatrixDocuments, exchanged, sample_of, sample_share
from anchorflow.methods.seeding import Seeds
from anchorflow.methods.sparse_inference import SparseTopics, WordRows, shares_of
from anchorflow.methods.sparse_merging import merge_sparse
from anchorflow.methods.sparse_passes import Passes, Table, lots
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.progress import silenced, stage
from anchorflow.runtime.sharded import Documents, ShardedMatrix
from anchorflow.runtime.tasks import compute, persist, shared, task

_TASK_ENTRIES = 200_000
_TASKS = (2, 64)
_COARSE_PARTITIONS = 8
_LEAST_PAIR_WEIGHT = 0.02


def fit_tree(
    documents: Documents,
    n_topics: int,
    options: MethodOptions,
    seeds: Seeds = (),
    *,
    levels: Sequence[int] = (),
    store: BranchStore | None = None,
) -> Learned:
    passes = _sampled(documents, n_topics)
    with stage("Finding branches"):
        coarse = _coarse_topics(documents, passes, branch_count(n_topics, levels), options, seeds)
    with stage("Fitting branches"):
        table, branches, anchors = _fit_branches(documents, passes, coarse, n_topics, options, seeds, store)
        del coarse
        if documents.n_documents >= TUNING.second_look_documents * n_topics:
            table, branches, anchors = _second_look(passes, table, branches, anchors, n_topics, options, store)
    with stage("Joining branches"):
        # Surplus cannot be merged without a pass, so `--refine 1` gets two in all.
        n_rounds = TUNING.sparse_merge_rounds
        n_rounds = n_rounds if options.refine is None else min(n_rounds, max(options.refine - 1, 1))
        losses = []
        for done, size in enumerate(np.linspace(len(branches), n_topics, n_rounds + 1).astype(int)[1:].tolist()):
            floor_share = TUNING.start_floor_share if done < n_rounds - 1 else TUNING.floor_share
            table = passes.online_pass(table, done, TUNING.pair_documents_per_topic * len(branches), floor_share)
            losses.append(passes.held_out_loss(table))
            table, survivors = merge_sparse(table, passes, len(branches), size, len(seeds), done == n_rounds - 1)
            branches, anchors = branches[survivors], anchors[survivors]
    learned = _refined(documents, passes, table, anchors, len(seeds), losses, options.refine)
    return replace(learned, form="factored", branches=np.unique(branches, return_inverse=True)[1])


def refit_tree(documents: Documents, start: Topics, n_passes: int | None) -> Learned:
    passes, first = _sampled(documents, len(start)), shared(start)
    table = passes.table([task(_tokens, first, passes.n_tokens)], task(getattr, first, "alpha"))
    return _refined(documents, passes, table.persisted(), start.anchors, 0, [], n_passes)


def branch_count(n_topics: int, levels: Sequence[int] = ()) -> int:
    """The root of the number of topics costs least. A stated level serves instead if it is near that.

    >>> branch_count(1000), branch_count(200, [20]), branch_count(5000, [5, 100]), branch_count(5000, [5])
    (32, 20, 100, 71)
    """
    root = math.sqrt(n_topics)
    near = [level for level in levels if root / 2.5 <= level <= 2.5 * root]
    return min(near, key=lambda level: abs(math.log(level / root)), default=max(round(root), 2))


def _sampled(documents: Documents, n_topics: int) -> Passes:
    frequency = documents.document_frequency
    share = sample_share(int(frequency.sum()), len(frequency), n_topics)
    wanted = np.clip(share * frequency.sum() / TUNING.sparse_minibatches / _TASK_ENTRIES, *_TASKS)
    # Most clusters have a power of two of threads, which such a number of tasks fills to the end.
    n_tasks = 2 ** int(np.log2(wanted))
    with stage("Sampling"):
        return Passes.of(sample_of(documents, share, n_tasks, TUNING.sparse_minibatches), math.isqrt(4 * n_tasks))


def _coarse_topics(
    documents: Documents, passes: Passes, n_branches: int, options: MethodOptions, seeds: Seeds
) -> Delayed:
    """A flat fit of the commonest words in part of the sample. A sparse update then gives its topics all words."""
    frequency = documents.document_frequency
    words = np.sort(np.argsort(-frequency, kind="stable")[: TUNING.coarse_words])
    share = min(1, TUNING.coarse_entries_per_topic * n_branches / passes.n_entries)
    chosen = shared(words)
    blocks = persist([task(_common_part, block, share, chosen) for each in passes.minibatches for block in each])
    common = MatrixDocuments(ShardedMatrix(blocks, 0, len(words), 0))
    n_tasks = max(int(common.document_frequency.sum()) // TUNING.fewest_task_entries, 1)
    n_partitions = min(n_tasks, _COARSE_PARTITIONS)
    sample = sample_of(common, 1, n_partitions, min(n_tasks // n_partitions, TUNING.sparse_minibatches))
    plain = MethodOptions.applicable({"refine": TUNING.coarse_passes, "seed": options.seed, "moments": "factored"})
    with silenced():
        found = fit_flat(common, sample, min(n_branches, max(len(words) // 2, 1)), plain).topics
    start = shared(in_columns(found, words, len(frequency), sample.n_tokens))
    table = passes.table([task(_tokens, start, passes.n_tokens)], shared(found.alpha))
    return replace(passes, minibatches=passes.minibatches[:1]).online_pass(table, 0).whole


def _common_part(block: csr_array, share: float, words: Integers) -> csr_array:
    part = block[np.flatnonzero(lots(row_hashes(block)) < share)][:, words]
    return part[np.flatnonzero(np.diff(part.indptr))]


def _tokens(topics: Topics, n_tokens: float) -> csr_array:
    """Words x topics: these tokens, shared out as the topics say."""
    return (csr_array(topics.table).T * (n_tokens * topics.shares).astype(np.float32)).tocsr()


def _fit_branches(
    documents: Documents,
    passes: Passes,
    coarse: Delayed,
    n_topics: int,
    options: MethodOptions,
    seeds: Seeds,
    store: BranchStore | None,
) -> tuple[Table, Integers, Integers]:
    """All branches' topics in one table, with each one's branch and anchor. The seeded ones come first."""
    tokens, homes = compute((task(getattr, coarse, "sums"), task(_seed_homes, coarse, seeds)))
    tokens = tokens * (passes.n_tokens / tokens.sum())
    sizes = _topic_counts(tokens, math.ceil(TUNING.branch_surplus * n_topics))
    sizes = np.maximum(sizes, np.bincount(homes, minlength=len(sizes)) + 1)

    # Each branch takes its own share of the corpus, so that a small one sees all that there is of it.
    n_entries = int(documents.document_frequency.sum())
    wanted = np.maximum(TUNING.branch_entries_per_topic * sizes, TUNING.fewest_branch_entries)
    shares = np.minimum(wanted / (n_entries * tokens / tokens.sum()), 1)
    matrix = _at_least(documents, passes, float(shares.max()))
    kept = shares * n_entries / matrix.n_entries
    parts = exchanged(matrix.map(split_among_branches, coarse, kept, passes.held_out_share), len(sizes))

    own = options.model_copy(update={"refine": TUNING.branch_passes})
    seeded = [[list(seeds[at]) for at in np.flatnonzero(homes == branch).tolist()] for branch in range(len(sizes))]
    fits = persist(
        [task(fit_one_branch, *each, own, store) for each in zip(parts, sizes.tolist(), seeded, strict=True)]
    )
    anchors = compute([task(getattr, fit, "anchors") for fit in fits])
    branches = np.repeat(np.arange(len(fits)), [len(each) for each in anchors])
    if len(branches) < n_topics:
        raise InputError(
            f"The documents and their words support only {len(branches):,} topics, not {n_topics:,}. "
            "Ask for fewer topics, or add documents."
        )
    cells = [task(_tokens, *each) for each in zip(fits, tokens.tolist(), strict=True)]
    alpha = shared(np.full(len(branches), passes.most_alpha / len(branches)))
    table = passes.table(cells, alpha, TUNING.start_floor_share)
    order = np.arange(len(branches))
    if seeds:
        pinned = [
            np.searchsorted(branches, home) + np.count_nonzero(homes[:at] == home) for at, home in enumerate(homes)
        ]
        order = np.concatenate([pinned, np.setdiff1d(order, pinned)])
        runs = [task(_reordered, run, order) for run in table.runs]
        table = passes.joined(runs, alpha, TUNING.start_floor_share)
    return table.persisted(), branches[order], np.concatenate(anchors)[order]


def _second_look(
    passes: Passes,
    table: Table,
    branches: Integers,
    anchors: Integers,
    n_topics: int,
    options: MethodOptions,
    store: BranchStore | None,
) -> tuple[Table, Integers, Integers]:
    """More topics, from each branch's worst explained documents. Small themes hide there, behind the large ones."""
    fits = np.concatenate(compute([task(_row_fits, block, table.whole) for block in passes.held_out]))
    if not len(fits):
        return table, branches, anchors
    cut, homes = float(np.quantile(fits, TUNING.second_look_share)), shared(branches)
    splits = [task(split_strange_rows, block, table.whole, homes, cut) for each in passes.minibatches for block in each]
    parts = persist(exchanged(splits, int(branches.max()) + 1))
    tokens = np.array(compute([task(_count_tokens, part) for part in parts]))
    chosen = np.flatnonzero(tokens)
    if not len(chosen):
        return table, branches, anchors
    sizes = _topic_counts(tokens[chosen], math.ceil(TUNING.second_look_surplus * n_topics)).tolist()
    own = options.model_copy(update={"refine": TUNING.branch_passes})
    found = persist(
        [task(fit_one_branch, parts[at], size, (), own, store) for at, size in zip(chosen, sizes, strict=True)]
    )
    new_anchors = compute([task(getattr, each, "anchors") for each in found])
    branches = np.append(branches, np.repeat(chosen, [len(each) for each in new_anchors]))
    cells = [task(_tokens, *each) for each in zip(found, tokens[chosen].tolist(), strict=True)]
    alpha = shared(np.full(len(branches), passes.most_alpha / len(branches)))
    table = passes.extended(table, cells, alpha, TUNING.start_floor_share)
    return table.persisted(), branches, np.concatenate([anchors, *new_anchors])


def _row_fits(block: csr_array, topics: SparseTopics, mixes: csr_array | None = None) -> Floats:
    mixes = shares_of(topics.sparse_counts(block, TUNING.sparse_iterations)) if mixes is None else mixes
    fits: Floats = log_chances(block, topics, mixes) / (block.sum(axis=1) + 1)
    return fits


def split_strange_rows(block: csr_array, topics: SparseTopics, branches: Integers, cut: float) -> list[csr_array]:
    """For each branch, the rows that mostly belong to it and fit worse than `cut`."""
    mixes = shares_of(topics.sparse_counts(block, TUNING.sparse_iterations))
    rows = np.flatnonzero(_row_fits(block, topics, mixes) < cut)
    members = csr_array((np.ones(len(branches)), branches, np.arange(len(branches) + 1)))
    homes = (mixes[rows] @ members).toarray().argmax(axis=1)
    return [block[rows[homes == branch]] for branch in range(members.shape[1])]


def _count_tokens(groups: list[tuple[csr_array, ...]]) -> float:
    return sum(float(part.data.sum(dtype=np.float64)) for group in groups for part in group)


def _seed_homes(coarse: SparseTopics, seeds: Seeds) -> Integers:
    """For each group of seeds, the branch that holds most of its words."""
    return np.array([shares_of(coarse.cells[list(group)]).sum(axis=0).argmax() for group in seeds], int)


def _topic_counts(tokens: Floats, total: int) -> Integers:
    weights = tokens.astype(np.float64) ** TUNING.branch_size_power
    counts: Integers = np.diff(np.rint(np.append(0, weights.cumsum()) * total / weights.sum())).astype(int)
    return counts.clip(1)


def _at_least(documents: Documents, passes: Passes, share: float) -> ShardedMatrix:
    """At least this share of the corpus: the sample if that is enough, and otherwise read again from the cache."""
    frequency = documents.document_frequency
    if share * frequency.sum() > 1.1 * passes.n_entries:
        return documents.matrix(min(share, 1.0))
    return ShardedMatrix(passes.blocks, passes.n_rows, len(frequency), passes.n_entries)


def split_among_branches(block: csr_array, coarse: SparseTopics, kept: Floats, held_out: float) -> list[csr_array]:
    """For each branch, the entries that were drawn for it, from the share of the documents that it keeps."""
    drawn, sizes = coarse.drawn_topics(block, TUNING.sparse_iterations), np.diff(block.indptr)
    rows = np.repeat(np.arange(block.shape[0], dtype=np.int32), sizes)
    hashes = row_hashes(block)
    own_lots = np.where(hashes / 2.0**64 < held_out, np.inf, lots(hashes))
    entries = np.flatnonzero(own_lots[rows] < kept[drawn])
    entries = entries[np.argsort(drawn[entries].astype(np.uint16), kind="stable")]
    parts = []
    for own in np.split(entries, np.bincount(drawn[entries], minlength=len(kept)).cumsum()[:-1]):
        firsts = np.flatnonzero(np.diff(rows[own], prepend=-1))
        lengths = np.diff(firsts, append=len(own))
        is_kept = lengths >= TUNING.least_fragment_share * sizes[rows[own[firsts]]]
        own, starts = own[np.repeat(is_kept, lengths)], np.append(0, lengths[is_kept].cumsum()).astype(np.int32)
        parts.append(csr_array((block.data[own], block.indices[own], starts), (len(starts) - 1, block.shape[1])))
    return parts


def fit_one_branch(
    groups: list[tuple[csr_array, ...]], n_topics: int, seeds: Seeds, options: MethodOptions, store: BranchStore | None
) -> Topics:
    return stored_branch(vstack([part for group in groups for part in group], "csr"), n_topics, options, seeds, store)


def _reordered(run: WordRows, order: Integers) -> WordRows:
    return WordRows.of(run.cells[:, order].sorted_indices())


def _refined(
    documents: Documents,
    passes: Passes,
    table: Table,
    anchors: Integers,
    n_pinned: int,
    losses: list[float],
    most: int | None,
) -> Learned:
    """Sparse passes, up to `most` in all or until held-out fit stops improving. The last reads more of the corpus.

    `losses` has the held-out loss after each pass so far.
    """
    with stage("Refining"):
        while len(losses) < (TUNING.most_sparse_passes if most is None else most) - 1:
            if most is None and len(losses) > 1 and losses[-2] - losses[-1] < TUNING.least_sparse_gain:
                break
            table = passes.online_pass(table, len(losses))
            losses.append(passes.held_out_loss(table))
        share = TUNING.last_pass_entries_per_topic * len(anchors) / documents.document_frequency.sum()
        matrix, n_noted = _at_least(documents, passes, min(share, 1)), TUNING.pair_documents_per_topic * len(anchors)
        runs, shares, usage = passes.last_pass(table, matrix, n_noted)
        topics = compute(task(_finished_topics, runs, table.whole, task(_pairs, usage, shares), anchors, n_pinned))
    return Learned(topics, math.exp(losses[-1]) if any(losses) else None, len(losses) + 1, None)


def _pairs(usage: csr_array, shares: Floats) -> csr_array:
    """E[xx'] from some documents' larger weights. The diagonal takes what is left of each topic's share."""
    mixes = shares_of(usage)
    mixes.data[mixes.data < _LEAST_PAIR_WEIGHT] = 0
    mixes.eliminate_zeros()
    pairs = (mixes.T @ mixes).tocoo().astype(np.float64)
    scales = shares / np.maximum(mixes.sum(axis=0), 1e-9)
    pairs.data *= np.minimum(scales[pairs.row], scales[pairs.col])
    return csr_array(pairs + diags_array(np.maximum(shares - pairs.sum(axis=1), 0)))


def _finished_topics(
    runs: list[WordRows], before: SparseTopics, pairs: csr_array, anchors: Integers, n_pinned: int
) -> Topics:
    cells = vstack([run.cells for run in runs], "csr")
    totals, counts = cells.sum(axis=1), cells.T.tocsr()
    if (is_empty := np.diff(counts.indptr) == 0).any():
        # The matrices below share these indices, and SciPy sorts unsorted ones in place for only one of them.
        counts = (counts + diags_array(is_empty.astype(np.float32)) @ before.cells.T.tocsr()).sorted_indices()
    held = counts[np.arange(len(anchors)), anchors.clip(0)]
    drifted = (anchors >= 0) & (held < totals[anchors] / 2) & (np.arange(len(anchors)) >= n_pinned)
    own = csr_array(
        (counts.data / (totals + TUNING.anchor_prior)[counts.indices], counts.indices, counts.indptr), counts.shape
    )
    return Topics(shares_of(counts), before.alpha, pairs, np.where(drifted, own.argmax(axis=1), anchors))
