"""Merge and split topics. What the edited topics held of each word, their successors hold, so the others lose none."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.corpus.counted import CountedCorpus
from anchorflow.errors import InputError
from anchorflow.methods.branches import fit_branch
from anchorflow.methods.inference import Scorer
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model
from anchorflow.model.origins import stored_origins
from anchorflow.model.tree import Tree
from anchorflow.model.trust import row_slices
from anchorflow.model.updating import Findings
from anchorflow.model.words import likeliest_words, pooled
from anchorflow.runs.records import Changes
from anchorflow.runtime.progress import stage
from anchorflow.runtime.tasks import compute, shared, task

_SPLIT_ENTRIES = 500_000
_FEWEST_DOCUMENTS = 10
# A document helps to split a topic if that has this much of its weight.
_LEAST_WEIGHT = 0.3
# A word that the topic's documents seldom use is shared out by the halves' sizes, as if seen so this often.
_PRIOR_TOKENS = 0.2
_START_TOPICS = (2, 4)
_MOST_ROUNDS = 15
_SHOWN_WORDS = 10


class Edits(NamedTuple):
    merges: Sequence[Sequence[int]]
    splits: Sequence[int]
    drops: Sequence[int]


class _Successor(NamedTuple):
    """A new topic: its words, and the part that it takes of each of the old rows that it comes from."""

    words: csr_array
    parts: dict[int, float]
    anchor: int


def edited(parent: Model, corpus: CountedCorpus, edits: Edits, next_id: int) -> Findings:
    """The untouched topics in their order, and then the new ones. Each is in the group of its largest source."""
    whole = parent.whole
    topics, old_ids = cast(Topics, whole.fitted), whole.record.topic_ids
    row_of = {topic_id: row for row, topic_id in enumerate(old_ids)}
    new = [_merged(topics, [row_of[topic_id] for topic_id in merge]) for merge in edits.merges]
    if edits.splits:
        seed = parent.record.settings.get("seed", 0)
        with stage("Splitting"):
            new += _halves(topics, corpus, {topic_id: row_of[topic_id] for topic_id in edits.splits}, seed)
    added = list(range(next_id, next_id + len(new)))
    # The larger half comes first, and so counts as what became of a topic that was split.
    successors = {
        old_ids[row]: each for each, topic in reversed([*zip(added, new, strict=True)]) for row in topic.parts
    }
    kept = [row for row, topic_id in enumerate(old_ids) if topic_id not in successors]
    ids, groups = [*(old_ids[row] for row in kept), *added], dict(whole.tree.parents)
    if groups:
        largest = [old_ids[max(topic.parts, key=topics.shares.__getitem__)] for topic in new]
        groups |= {topic_id: groups[source] for topic_id, source in zip(added, largest, strict=True)}
    retired = sorted([*successors, *edits.drops])
    words = likeliest_words(topics.table[[row_of[topic_id] for topic_id in retired]], _SHOWN_WORDS).tolist()
    drift = parent.record.changes.drift if parent.record.format > 1 else {}
    changes = Changes(
        drift={topic_id: drift.get(topic_id, 0.0) for topic_id in parent.record.topic_ids if topic_id not in retired},
        added=added,
        retired=retired,
        themes=parent.record.changes.themes,
        earlier_words={each: [parent.words[at] for at in best] for each, best in zip(retired, words, strict=True)},
        successors=successors,
    )
    return Findings(
        _with_successors(topics, kept, new) if new else topics,
        ids,
        changes=changes,
        files=stored_origins(parent),
        recent=parent.record.recent,
        groups=Tree(ids, groups).pruned().parents,
        dropped=edits.drops,
    )


def _merged(topics: Topics, rows: list[int]) -> _Successor:
    shares = topics.shares[rows]
    words = pooled(csr_array(topics.table[rows]), shares, np.zeros(len(rows), int))[0]
    return _Successor(csr_array(words), dict.fromkeys(rows, 1.0), int(topics.anchors[rows[shares.argmax()]]))


def _halves(topics: Topics, corpus: CountedCorpus, rows: dict[int, int], seed: int) -> list[_Successor]:
    """Two topics for each of these, which are given as ids with their rows."""
    model, n_entries = shared(topics), corpus.document_frequency.sum()
    idf = shared(np.log1p(corpus.n_documents / (1 + corpus.document_frequency)))
    scorer, fits = task(Topics.scorer, model), []
    for topic_id, row in rows.items():
        matrix = corpus.matrix(_SPLIT_ENTRIES / max(n_entries * topics.shares[row], 1))
        fits.append(task(_split, matrix.map(_own_tokens, model, scorer, row), model, topic_id, row, idf, seed))
    return [half for halves in compute(fits) for half in halves]


def _own_tokens(block: csr_array, topics: Topics, scorer: Scorer, row: int) -> csr_array:
    """Of the documents that use the topic, the words that it explains at least half as well as their whole mix does."""
    words, found = csr_array(topics.table[[row]]).toarray()[0], []
    for rows in row_slices(block.shape[0], topics):
        mixes = scorer.sparse_mixes(block[rows])
        using = np.flatnonzero(mixes[:, [row]].toarray() >= _LEAST_WEIGHT)
        counts = block[rows][using]
        counts.data[2 * words[counts.indices] < scorer.chances(counts, mixes[using])] = 0
        counts.eliminate_zeros()
        found.append(counts)
    return vstack(found, "csr")


def _split(
    blocks: list[csr_array], topics: Topics, topic_id: int, row: int, idf: Floats, seed: int
) -> list[_Successor]:
    counts = vstack(blocks, "csr")
    counts = counts[np.flatnonzero(np.diff(counts.indptr))]
    sides = (
        _sides(counts, idf, MethodOptions.applicable({"seed": seed})) if counts.shape[0] >= _FEWEST_DOCUMENTS else None
    )
    if sides is None:
        raise InputError(f"Topic {topic_id} has too few different documents to split. Merge it or drop it instead.")
    whole = csr_array(topics.table[[row]])
    seen = np.array([counts[sides == side].sum(axis=0)[whole.indices] for side in (0, 1)], np.float64)
    seen += _PRIOR_TOKENS * seen.sum(axis=1, keepdims=True) / seen.sum()
    taken = seen / seen.sum(axis=0)
    held = whole.data * taken
    parts = held.sum(axis=1)
    return [
        _Successor(
            csr_array((held[half] / parts[half], whole.indices, whole.indptr), whole.shape),
            {row: float(parts[half] / parts.sum())},
            int(whole.indices[(held[half] * (taken[half] - taken[1 - half])).argmax()]),
        )
        for half in np.argsort(-parts, kind="stable")
    ]


def _sides(counts: csr_array, idf: Floats, options: MethodOptions) -> Integers | None:
    """Which half each document is in.

    Two topics fitted to them often part the subject from the manner of asking, where whole documents should part.
    So every way of dividing a few topics in two starts a spherical 2-means, and the tightest result is taken.
    """
    points = csr_array((np.log1p(counts.data) * idf[counts.indices], counts.indices, counts.indptr), counts.shape)
    points = (diags_array(1 / np.sqrt((points * points).sum(axis=1))) @ points)[:, np.unique(counts.indices)]
    found = []
    for n_topics in _START_TOPICS:
        mixes = fit_branch(counts, n_topics, options).scorer().mixes(counts)
        ways = list(product((0, 1), repeat=mixes.shape[1] - 1))[1:]
        found += [_two_means(points, (mixes[:, 1:] @ way > 0.5).astype(int)) for way in ways]
    parted = [(tightness, sides) for tightness, sides in found if 0 < sides.mean() < 1]
    return max(parted, key=lambda each: each[0])[1] if parted else None


def _two_means(points: csr_array, sides: Integers) -> tuple[float, Integers]:
    """The summed cosines of the points to their sides' means, and the sides. A point does not vote for its own."""
    for _ in range(_MOST_ROUNDS):
        is_in = np.eye(2)[sides]
        sums = points.T @ is_in
        lengths, signs = np.linalg.norm(sums, axis=0), 1 - 2 * is_in
        changed = np.sqrt(np.maximum(lengths**2 + 2 * signs * (points @ sums) + 1, 0))
        before, sides = sides, (signs * (changed - lengths)).argmax(axis=1)
        if np.array_equal(before, sides):
            break
    return float(lengths.sum()), before


def _with_successors(topics: Topics, kept: list[int], new: list[_Successor]) -> Topics:
    sources = [*({row: 1.0} for row in kept), *(topic.parts for topic in new)]
    places, rows, parts = zip(*((at, *each) for at, own in enumerate(sources) for each in own.items()), strict=True)
    taken = csr_array((parts, (places, rows)), (len(sources), len(topics)))
    # A document's weight on a topic goes to one of its halves, and is not spread over both.
    own_pairs = topics.pairs.diagonal()
    pairs = taken @ (csr_array(topics.pairs) - diags_array(own_pairs)) @ taken.T + diags_array(taken @ own_pairs)
    table = vstack([csr_array(topics.table[kept]), *(topic.words for topic in new)], "csr", topics.table.dtype)
    return replace(
        topics,
        table=table if topics.is_sparse else table.toarray(),
        alpha=taken @ topics.alpha,
        pairs=csr_array(pairs) if topics.is_sparse else pairs.toarray(),
        anchors=np.append(topics.anchors[kept], [topic.anchor for topic in new]),
    )
