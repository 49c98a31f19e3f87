"""Themes of new documents that a model's topics fail to explain, and the topics that are added for them.

Real text always has structure finer than its topics, so a better fit proves nothing. But over the documents that they
were fitted to, topics predict each word's total count. A theme is new if it is made of words that now occur far more
often than predicted. That compares new documents with old ones without reading the old. The test counts documents
and not their share, so a narrow theme passes once enough of it has built up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import block_diag, csr_array, vstack

from anchorflow.arrays import Array, Flags, Floats, Integers
from anchorflow.kernels.row_hashes import row_hashes
from anchorflow.methods.inference import Scorer
from anchorflow.methods.topics import Topics
from anchorflow.runtime.sharded import Documents
from anchorflow.runtime.tasks import compute, shared, task

_SAMPLE_ENTRIES = 2_000_000
_SLICE_CELLS = 4_000_000
_MOST_THEMES = 20
_MOST_MISSES = 6
_ROUNDS = 8
# A theme is fitted to this many documents, and this many more for each one that holds its anchor.
_POOL = (600, 6)
# An anchor's log likelihood ratio must pass the log of the number of words by this much, since every word is tested.
_SURPRISE_MARGIN = 5.0
_LEAST_WORD_EXCESS = 1.5
# A theme leads a document if it takes this share of the tokens, and raises their log likelihood by this much.
_LEADING_WEIGHT = 0.25
_LEADING_GAIN = 2.0
# One word that comes into fashion, or that its topic underrates, is no theme. A theme's words are in excess with the
# anchor and without it, and it explains each token of several documents clearly better.
_LEAST_THEME_EXCESS = (1.3, 1.12)
_LEAST_TOKEN_GAIN = 0.22
# Among many documents a handful always share a story or a thread. A true theme goes on building up, and passes later.
_FEWEST_DOCUMENTS, _LEAST_SHARE = (5, 15), 0.005
# A few documents show few of a theme's words, so the topics that explained them so far count as this many more.
_PRIOR_DOCUMENTS = 30
_MOST_PRIOR_SHARE = 0.6
_BACKGROUND_SHARE = 0.05
_COMMON_SHARE = 1 / 3
_LEAST_COVERED = 0.2


@dataclass(frozen=True)
class Theme:
    component: Floats
    share: float
    """Of the new documents' tokens."""
    anchor: int


def find_themes(documents: Documents, topics: Topics) -> list[Theme]:
    """The themes of a capped sample of the documents, largest first. Their words may go on past the topics' own."""
    share = min(1.0, _SAMPLE_ENTRIES / max(int(documents.document_frequency.sum()), 1))
    known = shared(topics)
    layout = task(Topics.scorer, known)
    readings = documents.matrix(share).map(_read, layout, task(_word_shares, known))
    themes: list[Theme] = compute(task(_search, readings, known, layout))
    return themes


def grow_topics(documents: Documents, topics: Topics, themes: Sequence[Theme], share: float = 1.0) -> Topics:
    """The topics as they are, followed by the themes of these documents, which are this share of the whole corpus."""
    n_words = len(documents.document_frequency)
    wider = replace(topics, table=_like(topics, _widened(csr_array(topics.table), n_words)))
    return with_themes(wider, themes, [share * theme.share for theme in themes])


def with_themes(topics: Topics, themes: Sequence[Theme], shares: Sequence[float] | None = None) -> Topics:
    """The topics followed by the themes. Without `shares`, each is as large as an average topic."""
    sizes = np.full(len(themes), 1 / (len(topics) + len(themes))) if shares is None else np.array(shares)
    pairs = block_diag([csr_array(topics.pairs * max(1 - sizes.sum(), 0.01)), csr_array(np.diag(sizes))], "csr")
    rows = [csr_array(topics.table), *(csr_array(theme.component[None]) for theme in themes)]
    return replace(
        topics,
        table=_like(topics, vstack(rows, "csr", np.float32)),
        alpha=np.pad(topics.alpha, (0, len(themes)), mode="median"),
        pairs=_like(topics, pairs / pairs.sum()),
        anchors=np.append(topics.anchors, [theme.anchor for theme in themes]).astype(topics.anchors.dtype),
    )


def _widened(table: csr_array, n_words: int) -> csr_array:
    return csr_array((table.data, table.indices, table.indptr), (table.shape[0], n_words))


def _like(topics: Topics, matrix: csr_array) -> Floats | csr_array:
    return matrix if topics.is_sparse else matrix.toarray()


@dataclass(frozen=True)
class _Batch:
    """Documents, and for each of their entries the chance that the topics give that word in that document."""

    counts: csr_array
    chances: Floats

    @cached_property
    def rows(self) -> Integers:
        return np.repeat(np.arange(self.counts.shape[0]), np.diff(self.counts.indptr))

    @cached_property
    def lengths(self) -> Floats:
        return self.by_document(self.counts.data)

    def by_word(self, values: Array) -> Floats:
        return np.asarray(np.bincount(self.counts.indices, values, self.counts.shape[1]), float)

    def by_document(self, values: Array) -> Floats:
        return np.asarray(np.bincount(self.rows, values, self.counts.shape[0]), float)

    def take(self, rows: Integers) -> tuple["_Batch", Integers]:
        """Those documents, and the places that their entries have here."""
        numbered = csr_array((np.arange(self.counts.nnz), self.counts.indices, self.counts.indptr), self.counts.shape)
        taken = numbered[rows]
        counts = csr_array((self.counts.data[taken.data], taken.indices, taken.indptr), taken.shape)
        return _Batch(counts, self.chances[taken.data]), taken.data


def _word_shares(topics: Topics) -> Floats:
    shares: Floats = topics.shares @ topics.table
    return shares


def _read(block: csr_array, topics: Scorer, word_shares: Floats) -> tuple[_Batch, Floats, Floats]:
    """The block's batch, its tokens of each topic, and each word's chance outside the topics."""
    n_new = block.shape[1] - len(word_shares)
    # A word that is new to the vocabulary may have been almost as common as the rarest that were in it. Where even
    # those are common, no word was left out for being rare.
    rarest = min(float(np.quantile(word_shares[word_shares > 0], 0.05)), 0.15 / len(word_shares))
    word_shares = np.pad(word_shares, (0, n_new))
    outside = np.where(word_shares > 0, 0, rarest)
    chances, tokens = (_BACKGROUND_SHARE * word_shares + outside)[block.indices], np.zeros(len(topics))
    step, explained = max(1, _SLICE_CELLS // len(topics)), [np.empty(0, np.float32)]
    for start in range(0, block.shape[0], step):
        rows = block[start : start + step]
        known = rows[:, : block.shape[1] - n_new]
        mixes = topics.mixes(known)
        explained.append(topics.chances(known, mixes))
        tokens += rows.sum(axis=1) @ mixes
    chances[block.indices < block.shape[1] - n_new] += (1 - _BACKGROUND_SHARE) * np.concatenate(explained)
    return _Batch(block, chances), tokens, outside


def _search(readings: list[tuple[_Batch, Floats, Floats]], topics: Topics, layout: Scorer) -> list[Theme]:
    """Fit a theme from the most surprising word, keep it if it is new, and go on to the next word."""
    batches, tokens, outside = zip(*readings, strict=True)
    batch = _Batch(vstack([each.counts for each in batches], "csr"), np.concatenate([each.chances for each in batches]))
    if not batch.counts.nnz:
        return []
    # Ties are broken by the order of the rows, which must not depend on how the corpus is sharded.
    batch = batch.take(np.argsort(row_hashes(batch.counts), kind="stable"))[0]
    words = _Words.of(
        batch, _in_words(np.sum(tokens, axis=0), topics, len(outside[0])) + outside[0] * batch.lengths.sum()
    )
    # A very common word that the topics lack was over the fit's bound on frequency, unless the whole batch is foreign.
    is_common = (outside[0] > 0) & (words.documents > _COMMON_SHARE * len(batch.lengths))
    is_common &= words.observed[outside[0] > 0].sum() < _COMMON_SHARE * words.observed.sum()
    words = replace(words, predicted=np.where(is_common, words.observed, words.predicted))
    batch.chances[:] += (is_common * words.observed / words.observed.sum())[batch.counts.indices]
    themes, misses, is_tried = list[Theme](), 0, np.zeros(len(words.observed), bool)
    is_taken = np.zeros(len(batch.lengths), bool)
    fewest = int(np.clip(_LEAST_SHARE * len(batch.lengths), *_FEWEST_DOCUMENTS))
    while len(themes) < _MOST_THEMES and misses < _MOST_MISSES:
        surprise = np.where(is_tried, 0, words.surprise())
        anchor = int(surprise.argmax())
        if surprise[anchor] < np.log(len(surprise)) + _SURPRISE_MARGIN:
            break
        fit, places = _fit_theme(batch, words, anchor)
        is_tried[anchor] = True
        is_tried |= fit.word_counts > words.observed / 2
        # What is left over in the documents of an earlier theme is a detail of that theme.
        rows = batch.rows[places[fit.pool.counts.indptr[:-1]]]
        if not fit.is_new(words, anchor, fewest) or is_taken[rows[fit.leads]].mean() > 0.5:
            misses += 1
            continue
        is_taken[rows[fit.weights > _LEADING_WEIGHT / 2]] = True
        led = fit.pool.counts[np.flatnonzero(fit.leads)]
        known = led[: 10 * _PRIOR_DOCUMENTS, : topics.table.shape[1]]
        mix, counts = layout.mixes(known).mean(axis=0), led.sum(axis=0, dtype=np.float64)
        if _has_topic(counts, np.minimum(fit.word_counts, words.observed - words.predicted), topics, int(mix.argmax())):
            misses += 1
        else:
            component = _as_topic(counts, led.shape[0], _in_words(mix, topics, len(counts)))
            themes.append(Theme(component, float(counts.sum() / batch.lengths.sum()), anchor))
        batch.chances[places] = fit.chances
        words = replace(words, predicted=words.predicted + fit.word_counts)
    return sorted(themes, key=lambda theme: -theme.share)


def _in_words(tokens: Floats, topics: Topics, n_words: int) -> Floats:
    counts = tokens @ topics.table
    return np.pad(counts, (0, n_words - len(counts)))


@dataclass(frozen=True)
class _Words:
    """For each word: its tokens, as seen and as predicted, its documents, and the most tokens in one of them."""

    observed: Floats
    predicted: Floats
    documents: Floats
    burst: Floats

    @classmethod
    def of(cls, batch: _Batch, predicted: Floats) -> "_Words":
        counts, burst = batch.counts, np.zeros(len(predicted), np.float32)
        np.maximum.at(burst, counts.indices, counts.data)
        return cls(batch.by_word(counts.data), np.maximum(predicted, 1e-3), batch.by_word(counts.data > 0), burst)

    @property
    def excess(self) -> Floats:
        excess: Floats = np.maximum((self.observed - self.burst) / self.predicted, 1)
        return excess

    def surprise(self) -> Floats:
        """A Poisson log likelihood ratio. Words come in bursts, so it counts documents, and one proves nothing."""
        excess = self.excess
        return np.where(excess >= _LEAST_WORD_EXCESS, (self.documents - 1) * (np.log(excess) - 1 + 1 / excess), 0)


@dataclass(frozen=True)
class _ThemeFit:
    """For each entry of the pool: the tokens that the theme takes, and the word's chance with the theme."""

    pool: _Batch
    claimed: Floats
    chances: Floats

    @cached_property
    def word_counts(self) -> Floats:
        return self.pool.by_word(self.claimed)

    @cached_property
    def weights(self) -> Floats:
        return self.pool.by_document(self.claimed) / (self.pool.lengths + 1)

    @cached_property
    def gains(self) -> Floats:
        return self.pool.by_document(self.pool.counts.data * np.log(self.chances / self.pool.chances))

    @cached_property
    def leads(self) -> Flags:
        return (self.weights > _LEADING_WEIGHT) & (self.gains > _LEADING_GAIN)

    def improved(self) -> "_ThemeFit":
        """A step of EM. Each document is judged by the others' words, or a theme would learn a few of them by heart."""
        pool, totals = self.pool, self.pool.by_document(self.claimed)
        others = np.maximum(self.word_counts[pool.counts.indices] - self.claimed, 0)
        return _e_step(pool, others / (totals.sum() - totals + 1)[pool.rows], self.weights)

    def is_new(self, words: _Words, anchor: int, fewest_documents: int) -> bool:
        unexplained = words.observed[anchor] - words.predicted[anchor]
        if np.count_nonzero(self.leads) < fewest_documents or self.word_counts[anchor] < unexplained / 2:
            return False
        if self.gains[self.leads].sum() < _LEAST_TOKEN_GAIN * self.pool.lengths[self.leads].sum():
            return False
        columns, counts = self.pool.counts.indices, self.pool.counts.data
        # An entry has more say the more it, and its word elsewhere, belong to the theme.
        say = self.leads[self.pool.rows] * self.claimed / counts * self.word_counts[columns] / words.observed[columns]
        expected = np.minimum(words.predicted[columns] / np.maximum(words.observed[columns] - counts, 1e-3), 2)
        tests = zip((say, say * (columns != anchor)), _LEAST_THEME_EXCESS, strict=True)
        return all(each.sum() > least * (each @ expected) for each, least in tests)


def _e_step(pool: _Batch, theme_chances: Floats, weights: Floats) -> _ThemeFit:
    from_theme = weights[pool.rows] * theme_chances
    chances = from_theme + (1 - weights[pool.rows]) * pool.chances
    return _ThemeFit(pool, pool.counts.data * from_theme / chances, chances)


def _fit_theme(batch: _Batch, words: _Words, anchor: int) -> tuple[_ThemeFit, Integers]:
    """Fit first to the documents that hold the anchor, and then to those most like them. The topics stay fixed."""
    size = _POOL[0] + _POOL[1] * int(words.documents[anchor])

    def pool_of(marks: Array) -> tuple[_Batch, Integers]:
        scores = batch.counts @ marks.astype(np.float32) / (batch.lengths + 5)
        return batch.take(np.argsort(-scores, kind="stable")[: min(size, int(np.count_nonzero(scores)))])

    def converged(fit: _ThemeFit) -> _ThemeFit:
        for _ in range(_ROUNDS):
            fit = fit.improved()
        return fit

    pool = pool_of(np.arange(len(words.observed)) == anchor)[0]
    in_excess = np.minimum(1 + _BACKGROUND_SHARE - 1 / words.excess, 1)
    counts = converged(_ThemeFit(pool, pool.counts.data * in_excess[pool.counts.indices], pool.chances)).word_counts
    component = counts / max(counts.sum(), 1e-9)
    pool, places = pool_of(np.sqrt(component) * (counts / np.maximum(words.observed, 1e-9)) ** 1.5)
    return converged(_e_step(pool, component[pool.counts.indices], np.full(len(pool.lengths), 0.1))), places


def _has_topic(counts: Floats, unexplained: Floats, topics: Topics, main: int) -> bool:
    """Whether the documents' main topic is on this theme already, and only underrates its words, as new ones do."""
    topic, rates = _in_words(np.eye(1, len(topics), main)[0], topics, len(counts)), counts / counts.sum()
    anchor = topics.anchors[main] if topics.anchors[main] >= 0 else topic.argmax()
    say = np.maximum(unexplained, 0) ** 2 * (counts > 0)
    covered = say @ np.minimum(topic / np.maximum(rates, 1e-12), 1)
    return bool(rates[anchor] >= topic[anchor] / 2 and covered >= _LEAST_COVERED * say.sum())


def _as_topic(counts: Floats, n_documents: int, prior: Floats) -> Floats:
    """All the words of the theme's documents. With only the surprising ones, it would be the main topic of few."""
    prior_share = min(_PRIOR_DOCUMENTS / (_PRIOR_DOCUMENTS + n_documents), _MOST_PRIOR_SHARE)
    component = (1 - prior_share) * counts / counts.sum() + prior_share * prior
    topic: Floats = (component / component.sum()).astype(np.float32)
    return topic
