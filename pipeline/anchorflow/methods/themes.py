"""Themes of new documents that a model's topics fail to explain.

Real text always has structure finer than its topics, so a better fit proves nothing. But over the documents that they
were fitted to, topics predict each word's total count. A theme is new if it is made of words that now occur far more
often than predicted. That compares new documents with old ones without reading the old.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Array, Flags, Floats, Integers
from anchorflow.kernels.row_hashes import row_hashes
from anchorflow.methods.inference import infer_mixes
from anchorflow.methods.topics import Topics
from anchorflow.runtime.sharded import Documents
from anchorflow.runtime.tasks import compute, shared, task

_SAMPLE_ENTRIES = 250_000
_CHUNK_ENTRIES = 10_000
_MOST_THEMES = 10
_MOST_MISSES = 4
_ROUNDS = 10

# A word is surprising at this many times its predicted count, and with this log likelihood ratio over its documents.
_LEAST_EXCESS = 1.5
_LEAST_SURPRISE = 5.0
# A theme has this much of its weight on surprising words, and more if it leads few documents, which differ by chance.
_LEAST_NOVELTY = 0.1
_CHANCE_DOCUMENTS = 4
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Theme:
    component: Floats
    share: float
    """Of the new documents' tokens."""
    anchor: int


def find_themes(documents: Documents, topics: Topics) -> list[Theme]:
    """The themes of a capped sample of the documents, largest first."""
    share = min(1.0, _SAMPLE_ENTRIES / max(int(documents.document_frequency.sum()), 1))
    themes: list[Theme] = compute(task(search_themes, documents.matrix(share).blocks, shared(topics)))
    return themes


def with_themes(topics: Topics, themes: Sequence[Theme]) -> Topics:
    """The topics followed by the themes, each as large as an average topic until a refit says otherwise."""
    moments = np.pad(topics.moments, (0, len(themes)))
    added = np.arange(len(topics), len(moments))
    moments[added, added] = 1 / len(topics)
    return Topics(
        np.vstack([topics.components, *(theme.component for theme in themes)], dtype=np.float32),
        np.pad(topics.alpha, (0, len(themes)), mode="mean"),
        moments / moments.sum(),
        np.append(topics.anchors, [theme.anchor for theme in themes]).astype(topics.anchors.dtype),
    )


def search_themes(blocks: list[csr_array], topics: Topics) -> list[Theme]:
    """Grow a theme from the most surprising word, keep it if it is new and large enough, and go on to the next."""
    counts = vstack(blocks, format="csr")
    if not counts.nnz:
        return []
    batch, surprise = _read(counts[np.argsort(row_hashes(counts), kind="stable")], topics)
    themes: list[Theme] = []
    misses = 0
    while surprise.any() and len(themes) < _MOST_THEMES and misses < _MOST_MISSES:
        anchor = int(surprise.argmax())
        component, weights = batch.grow(anchor, surprise > 0)
        share = float(weights @ batch.lengths / batch.lengths.sum())
        novelty, n_led = component[surprise > 0].sum(), np.count_nonzero(weights > 0.5)
        surprise[batch.by_word(batch.claimed(component, weights) - batch.counts.data / 2) > 0] = surprise[anchor] = 0
        if share >= _LEAST_SHARE and (novelty - _LEAST_NOVELTY) * n_led >= _CHANCE_DOCUMENTS:
            themes.append(Theme(component.astype(np.float32), share, anchor))
            batch = replace(batch, chances=batch.chances_with(component, weights))
        else:
            misses += 1
    return sorted(themes, key=lambda theme: -theme.share)


@dataclass(frozen=True)
class _Batch:
    """Documents, and for each of their entries the chance that the topics give that word in that document."""

    counts: csr_array
    chances: Floats

    @cached_property
    def rows(self) -> Integers:
        return _entry_rows(self.counts)

    @cached_property
    def lengths(self) -> Floats:
        return np.maximum(self.by_document(self.counts.data), 1e-9)

    def by_word(self, values: Array) -> Floats:
        return np.asarray(np.bincount(self.counts.indices, values, self.counts.shape[1]), float)

    def by_document(self, values: Array) -> Floats:
        return np.asarray(np.bincount(self.rows, values, self.counts.shape[0]), float)

    def chances_with(self, component: Floats, weights: Floats) -> Floats:
        """The chances when a theme has these weights in the documents, and the topics have the rest."""
        chances: Floats = self.chances + weights[self.rows] * (component[self.counts.indices] - self.chances)
        return chances

    def claimed(self, component: Floats, weights: Floats) -> Floats:
        """The tokens of each entry that belong to the theme."""
        from_theme = weights[self.rows] * component[self.counts.indices]
        claimed: Floats = self.counts.data * from_theme / (self.chances_with(component, weights) + 1e-30)
        return claimed

    def grow(self, anchor: int, is_surprising: Flags) -> tuple[Floats, Floats]:
        """A theme and its weight in each document, by EM from the documents that hold the anchor."""
        holds_anchor = self.by_document(self.counts.indices == anchor)
        claimed = self.counts.data * holds_anchor[self.rows] * np.where(is_surprising, 1, 0.1)[self.counts.indices]
        weights = np.full(len(holds_anchor), 0.1)
        for _ in range(_ROUNDS):
            component = self.by_word(claimed) / claimed.sum()
            claimed = self.claimed(component, weights)
            weights = self.by_document(claimed) / self.lengths
        return component, weights


def _read(counts: csr_array, topics: Topics) -> tuple[_Batch, Floats]:
    """The batch, and each word's surprise: zero unless the word is well above its predicted count."""
    frequencies = topics.shares @ topics.components
    # A word that is new to the vocabulary may have been almost as common as the rarest that were in it.
    floor = np.quantile(frequencies[frequencies > 0], 0.05)
    unknown = np.where(frequencies > 0, 0, floor)
    mixes, rows, by_word = infer_mixes(topics, counts), _entry_rows(counts), np.ascontiguousarray(topics.components.T)
    chunks = (slice(start, start + _CHUNK_ENTRIES) for start in range(0, counts.nnz, _CHUNK_ENTRIES))
    chances = np.concatenate([np.vecdot(mixes[rows[chunk]], by_word[counts.indices[chunk]]) for chunk in chunks])
    batch = _Batch(counts, chances + unknown[counts.indices])

    predicted = by_word @ (batch.lengths @ mixes) + unknown * batch.lengths.sum()
    excess = np.maximum(batch.by_word(counts.data) / np.maximum(predicted, 1e-3), 1)
    # Words come in bursts, so the evidence is counted in documents, and the first proves nothing.
    surprise = (batch.by_word(counts.data > 0) - 1) * (np.log(excess) - 1 + 1 / excess)
    return batch, np.where((excess >= _LEAST_EXCESS) & (surprise >= _LEAST_SURPRISE), surprise, 0)


def _entry_rows(counts: csr_array) -> Integers:
    return np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
