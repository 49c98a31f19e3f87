"""From counts and vectors to topics: sample, reduce, solve as one table or in branches, and finish."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, diags_array, eye_array

from anchorflow.arrays import Flags, Floats
from anchorflow.errors import InputError
from anchorflow.methods.choosing import Choice, choose_count, count_by_size
from anchorflow.methods.embeddings.flat import solve_flat
from anchorflow.methods.embeddings.passes import Points, Rows, mean_points, mixes_of, reduced, sums_of, whitening
from anchorflow.methods.embeddings.view import Directions, VectorScorer, VectorView, centered
from anchorflow.methods.learn import Learned
from anchorflow.methods.sample import Side, draw_sample, sample_of
from anchorflow.methods.topics import Topics, dirichlet_prior
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.progress import stage
from anchorflow.runtime.sharded import Documents, mean_entries
from anchorflow.runtime.tasks import compute, persist, shared, task, tree_sum

# Up to here one table is quick, and the points have about a dimension for each topic.
_MOST_FLAT_TOPICS = 300
_ROWS_PER_TOPIC = 200
_ROWS = (40_000, 400_000)
_PARTITION_ROWS = 5000
_WEAK_SHARE = 0.06
_MOST_OF_MEDIAN = 0.75


def vector_share(documents: Documents, n_topics: int) -> float:
    """The share of the documents that topics are learnt from."""
    n_rows = min(float(np.clip(_ROWS_PER_TOPIC * n_topics, *_ROWS)), TUNING.sample_entries[0] / mean_entries(documents))
    return min(1.0, n_rows / documents.n_documents)


def count_topics(documents: Documents, seed: int) -> Choice:
    """The words alone choose the number of topics."""
    with stage("Counting topics"):
        return choose_count(documents, draw_sample(documents, count_by_size(documents)).partitions, seed)


def learn_with_vectors(
    documents: Documents, vectors: Side, n_topics: int, seed: int, levels: Sequence[int] = ()
) -> tuple[Learned, VectorView]:
    """`vectors` are float32, and zero for a document that has none. Such documents are not learnt from."""
    idf = (np.log((1 + documents.n_documents) / (1 + documents.document_frequency)) + 0.01).astype(np.float32)
    with stage("Sampling"):
        points, center, axes = _sampled_points(documents, vectors, n_topics, shared(idf))
    if is_large := n_topics > _MOST_FLAT_TOPICS:
        # A flat fit need not load the sparse kernels.
        from anchorflow.methods.embeddings.tree import solve_tree

        solved = solve_tree(points, n_topics, seed, levels)
    else:
        with stage("Solving"):
            solved = solve_flat(points, n_topics, seed)
    with stage("Refining"):
        last = points.sum(_last_pass, solved.directions)
        scores = [task(_best_scores, rows, solved.directions) for rows in points.split()[1].partitions]
        finished = task(_finish, last, points.covariance, is_large)
        (topics, whiten, means), (cut, wordless_cut) = compute((finished, task(_cuts, scores)))
    remark = f"Held-out documents chose topics by vectors {'and words together' if solved.word_weight else 'alone'}."
    if solved.gain < 0:
        remark += " The vectors do not predict their words. Check that each vector belongs to its row."
    learned = Learned(topics, None, solved.passes + 1, None, remark, solved.branches)
    return learned, VectorView(center, axes @ whiten, means, idf, solved.word_weight, cut, wordless_cut=wordless_cut)


def placed_by_words(documents: Documents, vectors: Side, topics: Topics, view: VectorView, is_new: Flags) -> VectorView:
    """Give each new topic the mean point of the documents that its words claim. The others stay where they are."""
    share = vector_share(documents, len(topics))
    scorer, fixed = shared(VectorScorer(view, topics.table)), shared(view)
    pairs = zip(documents.matrix(share).blocks, vectors(share), strict=True)
    sizes, totals = compute(tree_sum([task(_claimed_points, *pair, scorer, fixed) for pair in pairs]))
    return replace(view, means=np.where(is_new[:, None], totals / np.maximum(sizes, 1e-9)[:, None], view.means))


def _claimed_points(
    counts: csr_array, vectors: Floats, scorer: VectorScorer, view: VectorView
) -> tuple[Floats, Floats]:
    present = np.flatnonzero(vectors.any(axis=1))
    mixes, scores = scorer.score(counts[present], None)
    # A document that no topic's words suit would blur the one that it falls to.
    weights = diags_array(np.square(scores)) @ mixes
    return weights.sum(axis=0), weights.T @ (centered(vectors[present], view.center) @ view.axes)


def _sampled_points(documents: Documents, vectors: Side, n_topics: int, idf: Delayed) -> tuple[Points, Floats, Floats]:
    """The sample along its principal axes, with the center and those axes."""
    share = vector_share(documents, n_topics)
    n_partitions = int(np.clip(2 ** np.floor(np.log2(share * documents.n_documents / _PARTITION_ROWS)), 2, 32))
    sample = sample_of(documents, share, n_partitions, 1, vectors)
    pairs = zip(sample.partitions.blocks, sample.side or [], strict=True)
    partitions = persist([task(_with_vectors, *pair) for pair in pairs])
    n_rows = sum(compute([task(_row_count, each) for each in partitions]))
    if n_rows < max(n_topics, 2):
        raise InputError(
            f"{n_topics} topics need at least as many documents with a vector and a known word, and the sample has "
            f"{n_rows}. Ask for fewer topics, or fill in the vectors."
        )
    return reduced(partitions, n_rows, idf)


def _with_vectors(counts: csr_array, vectors: Floats) -> tuple[csr_array, Floats]:
    present = np.flatnonzero(vectors.any(axis=1))
    return (counts, vectors) if len(present) == len(vectors) else (counts[present], vectors[present])


def _row_count(partition: tuple[csr_array, Floats]) -> int:
    return len(partition[1])


def _last_pass(rows: Rows, directions: Directions) -> tuple[Floats, Floats, csr_array, csr_array]:
    """The sums when each document is shared out by its mix, and the mixes' products."""
    weights = mixes_of(rows, directions)
    return *sums_of(rows, weights), csr_array(weights.T @ weights)


def _best_scores(rows: Rows, directions: Directions) -> Floats:
    """Two columns: each document's best score, and its best without its words."""
    rules = directions, replace(directions, of_words=None)
    best = [[rule.scores(chunk.points, chunk.weighted).max(axis=1) for rule in rules] for chunk in rows.chunks()]
    return np.hstack(best).T


def _cuts(held_out_scores: list[Floats]) -> list[float]:
    if not len(scores := np.vstack(held_out_scores)):
        return [0.0, 0.0]
    cuts = np.minimum(np.quantile(scores, _WEAK_SHARE, axis=0), _MOST_OF_MEDIAN * np.median(scores, axis=0))
    return [max(float(cut), 0.0) for cut in cuts]


def _finish(
    last: tuple[Floats, Floats, csr_array, csr_array], covariance: Floats, is_large: bool
) -> tuple[Topics, Floats, Floats]:
    sizes, _, words, pairs = last
    moments = csr_array(pairs.astype(np.float64) + 1e-6 * eye_array(len(sizes)))
    moments /= moments.sum()
    counts = _larger_cells(words) if is_large else words.toarray().astype(np.float32) + np.float32(TUNING.word_prior)
    anchors = (counts * (1 / (counts.sum(axis=0) + TUNING.anchor_prior))).argmax(axis=1)
    table = diags_array(1 / counts.sum(axis=1)) @ counts
    if is_large:
        topics = Topics(csr_array(table).sorted_indices(), dirichlet_prior(moments), moments, anchors)
    else:
        topics = Topics(table, dirichlet_prior(moments), moments.toarray(), anchors)
    axes = whitening(last[:3], covariance)
    return topics, axes, mean_points(last[:3]) @ axes


def _larger_cells(words: csr_array) -> csr_array:
    """Without the traces that faint weights leave. A topic that has nothing else keeps the commonest word."""
    counts = csr_array(words * (words >= TUNING.least_cell), dtype=np.float32)
    empty = np.flatnonzero(counts.sum(axis=1) == 0)
    places = empty, np.full(len(empty), words.sum(axis=0).argmax())
    return counts + csr_array((np.ones(len(empty), np.float32), places), counts.shape)
