"""Each topic's example documents: a shortlist made while scoring, kept to a few pieces, and then their excerpts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import pick_rows
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.runtime.tasks import compute, shared, task

EXAMPLES_SHOWN = 3
MOST_PIECES = 16
EXCERPT_LENGTH = 320

_ID_LENGTH = 100
_NEARLY_THE_SAME = 0.6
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


class Example(NamedTuple):
    topic: int
    """The topic's id."""
    document: str
    """The document's id."""
    weight: float
    excerpt: str


def fetch_examples(
    shortlist: Array, topic_ids: Integers, top_spellings: Array, pieces: Sequence[Piece], reading: ReadOptions
) -> list[Example]:
    candidates = worth_fetching(shortlist)
    by_key = {piece.key.encode(): piece for piece in pieces}
    options = shared(reading)
    openings = compute(
        {
            key: task(_read_openings, by_key[key], options, candidates["row"][candidates["piece"] == key])
            for key in np.unique(candidates["piece"]).tolist()
        }
    )
    offers: list[list[tuple[float, Example]]] = [[] for _ in topic_ids]
    for key, topic, row, weight, score in candidates.tolist():
        document, excerpt = openings[key][row]
        example = Example(int(topic_ids[topic]), document, round(weight, 3), excerpt)
        offers[topic].append((score * _clarity(excerpt, top_spellings[topic].tolist()), example))
    return [example for offered in offers for example in _best_distinct(offered)]


def _clarity(excerpt: str, top_words: list[str]) -> int:
    """A table of figures can be pure in a topic, yet show a reader none of its words."""
    lowered = excerpt.lower()
    return len(top_words) + sum(word in lowered for word in top_words)


def _best_distinct(offers: list[tuple[float, Example]]) -> list[Example]:
    chosen: list[Example] = []
    for _, example in sorted(offers, reverse=True):
        if len(chosen) < EXAMPLES_SHOWN and not any(_alike(example.excerpt, other.excerpt) for other in chosen):
            chosen.append(example)
    return chosen


def _read_openings(piece: Piece, reading: ReadOptions, rows: Integers) -> dict[int, tuple[str, str]]:
    """The id and the excerpt of each of these rows."""
    openings = {}
    for row, document, text in pick_rows(piece, reading, rows.tolist()):
        line = text if isinstance(text, str) else (", " if reading.items else " ").join(filter(None, text))
        openings[row] = clipped(str(document), _ID_LENGTH), clipped(line, EXCERPT_LENGTH)
    return openings


def clipped(text: str, length: int) -> str:
    """The text on one line, cut to about this length, between words where it has spaces."""
    line = " ".join(text.split(maxsplit=length)[:length])
    if len(line) <= length:
        return line
    space = line.rfind(" ", length * 4 // 5, length)
    return line[: space if space > 0 else length].rstrip(".,:;") + "…"


def _alike(first: str, second: str) -> bool:
    # Runs of characters, because not every script has spaces.
    ours, theirs = ({text[at : at + 5] for at in range(max(1, len(text) - 4))} for text in (first, second))
    return len(ours & theirs) >= _NEARLY_THE_SAME * min(len(ours), len(theirs))
