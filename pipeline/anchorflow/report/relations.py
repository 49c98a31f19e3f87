"""How topics stand to each other and to the corpus: which are related, how to order them, and which need a look."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, diags_array

from anchorflow.arrays import Floats, Integers
from anchorflow.methods.topics import Topics
from anchorflow.model.metrics import npmi, pair_lift
from anchorflow.model.model import Model
from anchorflow.report.aggregates import Aggregates

_RELATED = 4
# Topics x topics products are made this many rows at a time.
_BLOCK_ROWS = 500

_DUPLICATE_WORDS, _DUPLICATE_AFFINITY = 30, 0.6
# In short texts many pairs never meet, which puts even a good topic's NPMI below 0.
_INCOHERENT_LIFT = 1.5
_GENERAL_COSINE = 0.9
# Among fewer topics, a large one resembles the corpus because it is much of the corpus.
_FEWEST_FOR_GENERAL = 8
_MINOR_PART_OF_EVEN_SHARE = 0.02
_TEMPLATE_PART, _FEWEST_TEMPLATED = 0.25, 2


class Similarity:
    """Between topics or groups: the correlation of their weights across documents.

    Causes are independent by assumption, so they are related by the cosine of their symptoms.
    """

    def __init__(self, model: Model, members: csr_array) -> None:
        if isinstance(model.fitted, Topics):
            products, self._means = csr_array(model.fitted.pairs), model.shares @ members
        else:
            products, self._means = csr_array(model.components @ model.components.T), np.zeros(members.shape[1])
        self._products = csr_array(members.T @ products @ members)
        self._spreads = np.sqrt(np.maximum(self._products.diagonal() - self._means**2, 1e-30))

    def between(self, rows: Integers, columns: Integers) -> Floats:
        covariances = self._products[rows][:, columns].toarray() - np.outer(self._means[rows], self._means[columns])
        scaled: Floats = np.clip(covariances / np.outer(self._spreads[rows], self._spreads[columns]), -1, 1)
        return scaled

    def related(self, ids: Integers) -> Iterator[list[tuple[int, float]]]:
        """For each topic, the ids of the few most like it, with their similarity."""
        for rows in _blocks(len(ids)):
            values = self.between(rows, np.arange(len(ids)))
            values[np.arange(len(rows)), rows] = 0
            for each in values:
                alike = np.flatnonzero(each >= 0.005)
                nearest = alike[np.argsort(-each[alike], kind="stable")[:_RELATED]]
                yield list(zip(ids[nearest].tolist(), each[nearest].astype(float).round(2).tolist(), strict=True))

    def ordered(self, siblings: Integers) -> Integers:
        """In the order of the leaves of average linkage, which keeps alike ones together."""
        from scipy.cluster.hierarchy import leaves_list, linkage

        if len(siblings) < 3:
            return siblings
        distances = 1 - self.between(siblings, siblings)[np.triu_indices(len(siblings), 1)]
        in_order: Integers = siblings[leaves_list(linkage(distances, "average"))]
        return in_order


def flags(model: Model, aggregates: Aggregates, words: Integers, chances: Floats) -> list[list[tuple[str, str]]]:
    """For each topic, a label and a reason for each warning. `words` are its likeliest, with their `chances`."""
    (noun, row, term), ids, count = model.fitted.nouns, model.topic_ids, len(model)
    found: list[list[tuple[str, str]]] = [[] for _ in ids]
    for topic, twin in _duplicates(words[:, :_DUPLICATE_WORDS], chances[:, :_DUPLICATE_WORDS]):
        found[topic].append(("duplicate", f"Its {term}s are much the same as those of {noun} {ids[twin]}."))
    for topic in np.flatnonzero(_is_incoherent(aggregates.pairs)).tolist():
        found[topic].append(("incoherent", f"Most of its likeliest {term}s meet no more often than by chance."))
    table, corpus = model.fitted.table, model.word_frequencies
    is_general = table @ corpus >= _GENERAL_COSINE * np.sqrt((table**2).sum(axis=1) * (corpus @ corpus))
    for topic in np.flatnonzero(is_general & (count >= _FEWEST_FOR_GENERAL)).tolist():
        found[topic].append(("general", f"Its {term}s are much the same as those of the whole corpus."))
    leading, scored = aggregates.leading, aggregates.n_scored
    for topic in np.flatnonzero(leading < _MINOR_PART_OF_EVEN_SHARE * scored / count).tolist():
        found[topic].append(("minor", f"It is the main {noun} of only {leading[topic]:,} of {scored:,} {row}s."))
    # Records of one cause are meant to be alike.
    is_template = aggregates.templated >= np.maximum(_TEMPLATE_PART * aggregates.compared, _FEWEST_TEMPLATED)
    for topic in np.flatnonzero(is_template & isinstance(model.fitted, Topics)).tolist():
        found[topic].append(("template", f"Many of its {row}s are the same text, with a few {term}s changed."))
    return found


def _duplicates(words: Integers, chances: Floats) -> Iterator[tuple[int, int]]:
    """Topics, each with its twin. The roots keep one very likely word, such as an anchor, from deciding the matter."""
    starts = np.arange(len(words) + 1) * words.shape[1]
    roots = csr_array((np.sqrt(chances).ravel(), words.ravel(), starts))
    roots = diags_array(1 / np.sqrt(np.maximum(chances.sum(axis=1), 1e-30))) @ roots
    for rows in _blocks(len(words)):
        affinities = (roots[rows] @ roots.T).toarray()
        affinities[np.arange(len(rows)), rows] = 0
        has_twin = affinities.max(axis=1) >= _DUPLICATE_AFFINITY
        yield from zip(rows[has_twin], affinities.argmax(axis=1)[has_twin], strict=True)


def _is_incoherent(pairs: Integers) -> Integers:
    """A topic of short texts may join phrasings that never meet. It is spared if most of its words have a partner."""
    both, first, counted = pairs
    by_chance = first * first.transpose(0, 2, 1) / np.maximum(counted, 1)
    are_partners = both >= np.maximum(_INCOHERENT_LIFT * by_chance + 2 * np.sqrt(by_chance), 3)
    has_partner = (are_partners & ~np.eye(both.shape[1], dtype=bool)).any(axis=2)
    incoherent: Integers = (npmi(pairs) < 0) & (pair_lift(pairs) < _INCOHERENT_LIFT) & (has_partner.mean(axis=1) < 0.5)
    return incoherent


def _blocks(count: int) -> list[Integers]:
    return [np.arange(first, min(first + _BLOCK_ROWS, count)) for first in range(0, count, _BLOCK_ROWS)]
