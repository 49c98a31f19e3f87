"""From counts and vectors to topics: sample, reduce, start in two ways, let held-out documents choose, finish."""

from dataclasses import replace

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Flags, Floats
from anchorflow.errors import InputError
from anchorflow.methods.choosing import Choice, choose_count, count_by_size
from anchorflow.methods.embeddings.passes import Points, Rows, best_topics, sums_of, whitening
from anchorflow.methods.embeddings.starts import from_anchors, from_neighbours
from anchorflow.methods.embeddings.view import Directions, VectorScorer, VectorView, as_mixes, centered, tfidf, unit
from anchorflow.methods.learn import Learned
from anchorflow.methods.sample import Side, draw_sample, sample_of
from anchorflow.methods.topics import Topics, dirichlet_prior
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.progress import stage
from anchorflow.runtime.sharded import Documents, mean_entries
from anchorflow.runtime.tasks import compute, persist, shared, task, tree_sum

MOST_TOPICS = 1000

_ROWS_PER_TOPIC = 200
_FEWEST_ROWS = 40_000
_PARTITION_ROWS = 5000
_MOST_DIMENSIONS = 256
_HELD_OUT_SHARE = 0.1
_WORD_WEIGHT = 1.5
# More passes would undo what the neighbours found, since they pull the topics towards round clusters.
_PASSES_AFTER_NEIGHBOURS = 1
_PASSES_AFTER_ANCHORS = 8
_BACKGROUND_SHARE = 0.3
_LEAST_WEIGHT = 1e-3
_WEAK_SHARE = 0.06
_MOST_OF_MEDIAN = 0.75


def vector_share(documents: Documents, n_topics: int) -> float:
    """The share of the documents that topics are learnt from."""
    n_rows = min(max(_ROWS_PER_TOPIC * n_topics, _FEWEST_ROWS), TUNING.sample_entries[0] / mean_entries(documents))
    return min(1.0, n_rows / documents.n_documents)


def count_topics(documents: Documents, seed: int) -> Choice:
    """The words alone choose the number of topics."""
    with stage("Counting topics"):
        choice = choose_count(documents, draw_sample(documents, count_by_size(documents)).partitions, seed)
    return replace(choice, n_topics=min(choice.n_topics, MOST_TOPICS))


def learn_with_vectors(documents: Documents, vectors: Side, n_topics: int, seed: int) -> tuple[Learned, VectorView]:
    """`vectors` are float32, and zero for a document that has none. Such documents are not learnt from."""
    if n_topics > MOST_TOPICS:
        raise InputError(f"Embeddings give at most {MOST_TOPICS:,} topics. Ask for fewer, or fit the words alone.")
    idf = (np.log((1 + documents.n_documents) / (1 + documents.document_frequency)) + 0.01).astype(np.float32)
    with stage("Sampling"):
        everything, center, axes = _sampled_points(documents, vectors, n_topics, shared(idf))
    held_out, training = ([task(_part, each, side) for each in everything.partitions] for side in (True, False))
    points = replace(everything, partitions=persist(training))
    with stage("Solving"):
        starts = from_neighbours(points, n_topics, seed), from_anchors(points, n_topics, _WORD_WEIGHT)
        rivals = persist(
            [
                points.improved(starts[0], _PASSES_AFTER_NEIGHBOURS, 0, whiten=True),
                points.improved(starts[1], _PASSES_AFTER_ANCHORS, _WORD_WEIGHT, whiten=True),
            ]
        )
        plain, steered = compute(
            [_information(*rival, points, held_out) for rival in zip(rivals, (0, _WORD_WEIGHT), strict=True)]
        )
        is_steered = steered > max(plain, 0)
        sums, word_weight = (rivals[1], _WORD_WEIGHT) if is_steered else (rivals[0], 0.0)
    with stage("Refining"):
        directions = persist(points.directions(sums, word_weight, whiten=True))
        last = everything.sum(_last_pass, directions)
        scores = [task(_best_scores, rows, directions) for rows in held_out]
        topics, whiten, means, cut = compute(task(_finish, last, everything.covariance, scores))
    passes = 1 + (_PASSES_AFTER_ANCHORS if is_steered else _PASSES_AFTER_NEIGHBOURS)
    remark = f"Held-out documents chose topics by vectors {'and words together' if is_steered else 'alone'}."
    if max(plain, steered) < 0:
        remark += " The vectors do not predict their words. Check that each vector belongs to its row."
    return Learned(topics, None, passes, None, remark), VectorView(center, axes @ whiten, means, idf, word_weight, cut)


def placed_by_words(documents: Documents, vectors: Side, topics: Topics, view: VectorView, is_new: Flags) -> VectorView:
    """Give each new topic the mean point of the documents that its words claim. The others stay where they are."""
    share = vector_share(documents, len(topics))
    scorer, fixed = shared(VectorScorer(view, topics.components)), shared(view)
    pairs = zip(documents.matrix(share).blocks, vectors(share), strict=True)
    sizes, totals = compute(tree_sum([task(_claimed_points, *pair, scorer, fixed) for pair in pairs]))
    return replace(view, means=np.where(is_new[:, None], totals / np.maximum(sizes, 1e-9)[:, None], view.means))


def _claimed_points(
    counts: csr_array, vectors: Floats, scorer: VectorScorer, view: VectorView
) -> tuple[Floats, Floats]:
    present = np.flatnonzero(vectors.any(axis=1))
    mixes, scores = scorer.score(counts[present], None)
    # A document that no topic's words suit would blur the one that it falls to.
    weights = mixes * np.square(scores)[:, None]
    return weights.sum(axis=0), weights.T @ (centered(vectors[present], view.center) @ view.axes)


def _sampled_points(documents: Documents, vectors: Side, n_topics: int, idf: Delayed) -> tuple[Points, Floats, Floats]:
    """The sample along its principal axes, with the center and those axes."""
    share = vector_share(documents, n_topics)
    n_partitions = int(np.clip(2 ** np.floor(np.log2(share * documents.n_documents / _PARTITION_ROWS)), 2, 32))
    sample = sample_of(documents, share, n_partitions, 1, vectors)
    pairs = list(zip(sample.partitions.blocks, sample.side or [], strict=True))
    total, n_rows = compute(tree_sum([task(_vector_sum, side) for _, side in pairs]))
    if n_rows < max(n_topics, 2):
        raise InputError(
            f"{n_topics} topics need at least as many documents with a vector and a known word, and the sample has "
            f"{n_rows}. Ask for fewer topics, or fill in the vectors."
        )
    center = shared(mean := (total / n_rows).astype(np.float32))
    products = tree_sum([task(_outer_products, side, center) for _, side in pairs])
    axes, covariance = compute(task(_principal_axes, products, n_rows))
    projection = shared(axes)
    partitions = persist([task(_as_rows, *pair, center, projection, idf) for pair in pairs])
    return Points(partitions, n_rows, idf, shared(covariance)), mean, axes


def _vector_sum(vectors: Floats) -> tuple[Floats, int]:
    return unit(vectors).sum(axis=0, dtype=np.float64), int(vectors.any(axis=1).sum())


def _outer_products(vectors: Floats, center: Floats) -> Floats:
    points = centered(vectors[vectors.any(axis=1)], center)
    return points.T @ points


def _principal_axes(products: Floats, n_rows: int) -> tuple[Floats, Floats]:
    """The leading axes, scaled so that points have a mean length of 1, and the covariance along them."""
    values, vectors = np.linalg.eigh(products.astype(np.float64) / n_rows)
    values, vectors = values[::-1][:_MOST_DIMENSIONS], vectors[:, ::-1][:, :_MOST_DIMENSIONS]
    total = max(values.sum(), 1e-12)
    return np.ascontiguousarray(vectors / np.sqrt(total), np.float32), np.diag(values / total)


def _as_rows(counts: csr_array, vectors: Floats, center: Floats, axes: Floats, idf: Floats) -> Rows:
    present = np.flatnonzero(vectors.any(axis=1))
    counts = counts[present]
    return Rows(counts, tfidf(counts, idf), centered(vectors[present], center) @ axes)


def _part(rows: Rows, held_out: bool) -> Rows:
    edge = int(_HELD_OUT_SHARE * len(rows.points))
    return rows.between(0, edge) if held_out else rows.between(edge, len(rows.points))


def _information(sums: Delayed, word_weight: float, points: Points, held_out: list[Delayed]) -> Delayed:
    training = points.sum(_word_shares, points.directions(sums, word_weight, whiten=True))
    by_vector = replace(points, partitions=held_out).sum(_word_shares, points.directions(sums, 0, whiten=True))
    return task(_word_gain, training, by_vector)


def _word_shares(rows: Rows, directions: Directions) -> csr_array:
    """Topics x words. Every document counts as one, or a few long ones would decide between the starts."""
    weights = best_topics(rows, directions)
    weights.data /= rows.counts.sum(axis=1)
    return csr_array(weights.T @ rows.counts)


def _word_gain(counts: csr_array, held_out: csr_array) -> float:
    """How much likelier held-out words are under the topic of their document's vector than under word frequencies."""
    seen = held_out.tocoo()
    if not seen.nnz:
        return 0.0
    frequencies = (counts.sum(axis=0) + 0.1) / (counts.sum() + 0.1 * counts.shape[1])
    lifts = counts[seen.row, seen.col] / counts.sum(axis=1).clip(1)[seen.row] / frequencies[seen.col]
    return float(seen.data @ np.log(_BACKGROUND_SHARE + (1 - _BACKGROUND_SHARE) * lifts))


def _last_pass(rows: Rows, directions: Directions) -> tuple[Floats, Floats, csr_array, csr_array]:
    """The sums when each document is shared out by its mix, and the mixes' products."""
    parts = []
    for chunk in rows.chunks():
        mixes = as_mixes(directions.scores(chunk.points, chunk.weighted))
        parts.append(csr_array(np.where(mixes < _LEAST_WEIGHT, 0, mixes)))
    weights = vstack(parts, "csr")
    return *sums_of(rows, weights), csr_array(weights.T @ weights)


def _best_scores(rows: Rows, directions: Directions) -> Floats:
    return np.concatenate([directions.scores(chunk.points, chunk.weighted).max(axis=1) for chunk in rows.chunks()])


def _finish(
    last: tuple[Floats, Floats, csr_array, csr_array], covariance: Floats, held_out_scores: list[Floats]
) -> tuple[Topics, Floats, Floats, float]:
    sizes, totals, words, pairs = last
    counts = words.toarray().astype(np.float32) + np.float32(TUNING.word_prior)
    anchors = (counts / (counts.sum(axis=0) + TUNING.anchor_prior)).argmax(axis=1)
    moments = pairs.toarray().astype(np.float64) + 1e-6 * np.eye(len(sizes))
    moments /= moments.sum()
    topics = Topics(counts / counts.sum(axis=1, keepdims=True), dirichlet_prior(moments), moments, anchors)
    axes, scores = whitening(last[:3], covariance), np.concatenate(held_out_scores)
    cut = min(np.quantile(scores, _WEAK_SHARE), _MOST_OF_MEDIAN * np.median(scores)) if len(scores) else 0
    return topics, axes, totals @ axes / np.maximum(sizes, 1e-9)[:, None], float(max(cut, 0))
