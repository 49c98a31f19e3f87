"""Each topic's example documents: a shortlist that is made while scoring, and then their excerpts."""

import json
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import pick_rows
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.report.excerpts import EXCERPT_LENGTH, clipped, excerpt, masked, masked_line
from anchorflow.runtime.tasks import compute, shared, task

# Spares take the place of candidates whose text turns out to be nearly the same. A large model can afford fewer.
_KEPT, _KEPT_IN_LARGE_MODEL, _LARGE_MODEL = 6, 4, 300
_ERAS, _WANTED_WITHOUT_DATES = 6, 4
# Not every era's example is shown, so the last and the first come before those in between.
_ERA_RANKS = np.array([1, 4, 2, 5, 3, 0])
# An era is given an example only if that scores this much of the topic's best.
_WORTH_AN_ERA = 0.4
# A document of this many distinct words gets half marks: a very short one is pure in its topic, but shows little.
_HALF_MARKS_WORDS = 15
# Candidates that score this much of the topic's best are taken by their piece's priority, so that few pieces are read.
_GOOD_ENOUGH = 0.7
_UNMET = 0.1

_ID_LENGTH = 100
_SEARCHED_LENGTH = 3000
_PASSAGES, _PASSAGE_LENGTH = 2, 120
_NEARLY_THE_SAME = 0.6
_LONGEST_WORD = 12

# A shortlist is an array of these. `piece` is a piece's key, and `topic` a position in the model.
CANDIDATE = np.dtype(
    {
        "names": ["piece", "topic", "row", "weight", "score", "priority", "day"],
        "formats": ["S64", "i4", "i8", "f4", "f4", "f4", "datetime64[D]"],
    }
)


class Example(NamedTuple):
    topic: int
    """The topic's id."""
    document: str
    """The document's id."""
    weight: float
    excerpt: str
    passages: Sequence[str] = ()
    """Later parts of the document, which show words of the topic that the excerpt lacks."""
    day: str | None = None
    piece: str = ""
    row: int = 0


def examples_json(examples: Sequence[Example]) -> bytes:
    return json.dumps([example._asdict() for example in examples]).encode()


def read_examples(data: bytes) -> list[Example]:
    examples = [Example(**fields) for fields in json.loads(data)]
    # Runs of format 1 name no piece, and stored their excerpts unmasked.
    return [
        each if each.piece else each._replace(document=_shown_id(each.document), excerpt=masked(each.excerpt))
        for each in examples
    ]


def candidates(
    piece: Piece, rows: Integers, topics: Integers, weights: Floats, purity: Floats, n_words: Integers, days: Any
) -> Array:
    """Some rows of a piece as candidates for their main topics. `purity` is that topic's part of the row's weights."""
    found = np.empty(len(rows), CANDIDATE)
    found["piece"], found["topic"], found["row"], found["weight"], found["day"] = piece.key, topics, rows, weights, days
    found["score"] = weights * purity * n_words / (n_words + _HALF_MARKS_WORDS)
    found["priority"] = zlib.crc32(piece.name.encode()) / 2**32
    return found


def shortlisted(found: Array, n_topics: int) -> Array:
    """Each topic's best few candidates, best first. The best of every era comes before the second best of any."""
    # Equal scores come from copies, which count once.
    order = np.lexsort((-found["priority"], -found["score"], found["topic"]))
    order = order[(np.diff(found["topic"][order], prepend=-1) != 0) | (np.diff(found["score"][order], prepend=-1) != 0)]
    topics, scores = found["topic"][order], found["score"][order]
    best = scores[np.searchsorted(topics, topics)]
    is_poor, priorities = (
        scores < _WORTH_AN_ERA * best,
        (1 + found["priority"][order]) * (scores >= _GOOD_ENOUGH * best),
    )

    cells = topics * _ERAS + _eras(found["day"][order])
    # The sorts are stable, so ties stay in order of score.
    by_cell, turns = np.lexsort((-priorities, cells)), np.empty(len(order), int)
    turns[by_cell] = ranks(cells[by_cell])
    ranked = np.lexsort((_ERA_RANKS[cells % _ERAS], turns, is_poor, topics))
    count = _KEPT if n_topics <= _LARGE_MODEL else _KEPT_IN_LARGE_MODEL
    kept: Array = found[order[ranked[ranks(topics[ranked]) < count]]]
    return kept


def _eras(days: Array) -> Integers:
    distinct, day = np.unique(days, return_inverse=True)
    return day * _ERAS // max(len(distinct), 1)


def worth_fetching(shortlist: Array, quoted: set[str]) -> Array:
    """The candidates of the pieces that are already `quoted`, and of as few others as leave no topic without one.

    A topic wants one example of each era, or several where there are no dates, and most of those wants must be met.
    """
    keys, piece = np.unique(shortlist["piece"], return_inverse=True)
    topics, eras = shortlist["topic"], _eras(shortlist["day"])
    cells = topics * _ERAS + eras
    wanted = np.minimum(np.bincount(cells), 1 if eras.any() else _WANTED_WITHOUT_DATES)
    is_taken = np.isin(keys, [key.encode() for key in quoted])
    while True:
        taken = is_taken[piece]
        lacking = np.maximum(wanted - np.bincount(cells[taken], minlength=len(wanted)), 0)
        is_bare = ~np.isin(topics, topics[taken])
        helps = ~taken & (lacking[cells] > 0) if lacking.sum() > _UNMET * wanted.sum() else is_bare
        if not helps.any():
            chosen: Array = shortlist[taken]
            return chosen
        is_taken[np.bincount(piece[helps]).argmax()] = True


def ranks(sorted_groups: Integers) -> Integers:
    """Each item's place within its run of equal values."""
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)


def fetch_examples(
    shortlist: Array,
    topic_ids: Integers,
    top_spellings: Sequence[Sequence[str]],
    pieces: Sequence[Piece],
    reading: ReadOptions,
    earlier: Sequence[Example] = (),
) -> list[Example]:
    """Excerpts of the candidates that are worth fetching, in order. Rows that `earlier` quotes are not read."""
    shortlist = worth_fetching(shortlist, {each.piece for each in earlier})
    listed = [(key.decode(), *rest) for key, *rest in shortlist[["piece", "row", "topic", "weight", "day"]].tolist()]
    quotes = {(each.piece, each.row): (each.document, each.excerpt, each.passages) for each in earlier}
    wanted: dict[str, dict[int, Sequence[str]]] = {}
    for key, row, topic, *_ in listed:
        if (key, row) not in quotes:
            wanted.setdefault(key, {})[row] = top_spellings[topic]
    if wanted:
        options = shared(reading)
        for found in compute(
            [task(_quotes, each, options, shared(wanted[each.key])) for each in pieces if each.key in wanted]
        ):
            quotes.update(found)
    examples = []
    for key, row, topic, weight, day in listed:
        document, opening, passages = quotes[key, row]
        when = day and day.isoformat()
        examples.append(Example(int(topic_ids[topic]), document, round(weight, 3), opening, passages, when, key, row))
    return examples


def _quotes(piece: Piece, reading: ReadOptions, words_by_row: dict[int, Sequence[str]]) -> dict[tuple[str, int], Any]:
    quotes = {}
    for row, document, text in pick_rows(piece, reading, words_by_row):
        line = masked_line(text, _SEARCHED_LENGTH)
        opening = clipped(line, EXCERPT_LENGTH)
        quotes[piece.key, row] = _shown_id(str(document)), opening, _passages(line, opening, words_by_row[row])
    return quotes


def _shown_id(document: str) -> str:
    """A long number is an ordinary id, and a reader needs it to find the row. An address is masked."""
    return excerpt(document, _ID_LENGTH) if "@" in document else clipped(document, _ID_LENGTH)


def _passages(line: str, opening: str, words: Sequence[str]) -> list[str]:
    lowered, shown, passages = line.lower(), opening.lower(), list[str]()
    for word in words:
        if len(passages) < _PASSAGES and word not in shown and (at := lowered.find(word)) >= 0:
            start = max(at - _PASSAGE_LENGTH // 2, 0)
            start = line.find(" ", start, at) + 1 or start
            passages.append("…" + clipped(line[start : start + 2 * _PASSAGE_LENGTH], _PASSAGE_LENGTH))
            shown += passages[-1].lower()
    return passages


def best_distinct(examples: Sequence[Example], top_words: Sequence[str], count: int) -> list[Example]:
    """Up to `count` of one topic's examples, with no near copies."""
    # A table of figures can be pure in a topic, yet show a reader none of its words.
    clear_first = sorted(examples, key=lambda each: not any(word in each.excerpt.lower() for word in top_words))
    chosen: list[tuple[Example, set[tuple[str, str]]]] = []
    for example in clear_first:
        # Pairs of words, or of characters in a script without spaces.
        words = example.excerpt.split()
        runs = set(pairwise(["", *(words if len(example.excerpt) < _LONGEST_WORD * len(words) else example.excerpt)]))
        if all(len(runs & other) < _NEARLY_THE_SAME * min(len(runs), len(other)) for _, other in chosen):
            chosen.append((example, runs))
        if len(chosen) == count:
            break
    return [example for example, _ in chosen]
