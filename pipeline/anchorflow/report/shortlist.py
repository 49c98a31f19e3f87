"""Candidates for each topic's example documents, kept to a few pieces so that their text is cheap to fetch."""

from collections.abc import Iterator, Sequence

import numpy as np

from anchorflow.arrays import Array, Floats, Integers

EXAMPLES_SHOWN = 3
MOST_PIECES = 16

# Spares take the place of candidates whose text turns out to be nearly the same.
_KEPT_FOR_TOPIC = 8
# A document of this many distinct words gets half marks: a very short one is pure in its topic, but shows little.
_HALF_MARKS_WORDS = 15
# No further piece is read once the examples are this close to the best on the list.
_GOOD_ENOUGH = 0.9

# A shortlist is an array of these. `piece` is a piece's key, and `topic` a position in the model.
CANDIDATE = np.dtype([("piece", "S64"), ("topic", "i4"), ("row", "i8"), ("weight", "f4"), ("score", "f4")])


def shortlist_block(piece_key: str, first_row: int, mixes: Floats, main_topics: Integers, n_words: Integers) -> Array:
    """The best documents of a block for the topic that leads in each."""
    rows = np.flatnonzero((main_topics >= 0) & (n_words > 0))
    topics = main_topics[rows]
    weights = mixes[rows, topics]
    purity = weights / mixes.sum(axis=1)[rows]
    scores = (weights * purity * n_words[rows] / (n_words[rows] + _HALF_MARKS_WORDS)).astype(np.float32)
    best = _best_of_each(topics, scores, _KEPT_FOR_TOPIC)
    shortlist = np.empty(len(best), CANDIDATE)
    shortlist["piece"], shortlist["topic"], shortlist["row"] = piece_key, topics[best], first_row + rows[best]
    shortlist["weight"], shortlist["score"] = weights[best], scores[best]
    return shortlist


def merge_shortlists(shortlists: Sequence[Array]) -> Array:
    joined = np.concatenate(shortlists)
    _, piece = np.unique(joined["piece"], return_inverse=True)
    joined = joined[_best_of_each(joined["topic"] * len(joined) + piece, joined["score"], _KEPT_FOR_TOPIC)]
    if piece.max(initial=0) < MOST_PIECES:
        return joined
    kept: Array = joined[np.isin(joined["piece"], [key for key, _ in _best_pieces(joined)])]
    return kept


def worth_fetching(shortlist: Array) -> Array:
    """The candidates of as few pieces as give every topic nearly its best examples."""
    steps = list(_best_pieces(shortlist))
    keys = []
    for key, scores in steps:
        keys.append(key)
        attainable = steps[-1][1]
        if scores.sum() >= _GOOD_ENOUGH * attainable.sum() and (scores.any(axis=1) == attainable.any(axis=1)).all():
            break
    chosen: Array = shortlist[np.isin(shortlist["piece"], np.array(keys, CANDIDATE["piece"]))]
    return chosen


def _best_of_each(groups: Integers, scores: Floats, count: int) -> Integers:
    """Positions of each group's highest scores, group by group. Equal scores come from copies, and count once."""
    order = np.lexsort((-scores, groups))
    order = order[(np.diff(groups[order], prepend=-1) != 0) | (np.diff(scores[order], prepend=-1) != 0)]
    best: Integers = order[_ranks(groups[order]) < count]
    return best


def _ranks(sorted_groups: Integers) -> Integers:
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)


def _best_pieces(shortlist: Array) -> Iterator[tuple[bytes, Floats]]:
    """Again and again, the piece that most improves the examples, with the examples' scores (topics x shown)."""
    keys, piece = np.unique(shortlist["piece"], return_inverse=True)
    n_topics = int(shortlist["topic"].max(initial=0)) + 1
    cell = piece * n_topics + shortlist["topic"]
    best = _best_of_each(cell, shortlist["score"], EXAMPLES_SHOWN)
    offers = np.zeros((len(keys), n_topics, EXAMPLES_SHOWN))
    offers[piece[best], shortlist["topic"][best], _ranks(cell[best])] = shortlist["score"][best]
    scores = np.zeros(offers.shape[1:])
    for _ in range(min(len(keys), MOST_PIECES)):
        outcomes = np.sort(np.concatenate([np.broadcast_to(scores, offers.shape), offers], axis=2))
        outcomes = outcomes[:, :, -EXAMPLES_SHOWN:]
        # A topic's first example is worth more than any better score.
        choice = int((outcomes.sum(axis=2) + outcomes.any(axis=2)).sum(axis=1).argmax())
        scores = outcomes[choice]
        yield keys[choice], scores
        keys, offers = np.delete(keys, choice), np.delete(offers, choice, axis=0)
