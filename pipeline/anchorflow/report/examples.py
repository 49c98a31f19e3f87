"""Fetch the opening words of a few distinct documents for each topic."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anchorflow.arrays import Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import pick_rows
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.report.digest import Digest
from anchorflow.report.shortlist import EXAMPLES_SHOWN, worth_fetching
from anchorflow.runtime.tasks import compute, shared, task

EXCERPT_LENGTH = 320
_ID_LENGTH = 100
_NEARLY_THE_SAME = 0.6


class Example(NamedTuple):
    topic: int
    """The topic's id."""
    document: str
    """The document's id."""
    weight: float
    excerpt: str


def fetch_examples(digest: Digest, pieces: Sequence[Piece], reading: ReadOptions) -> list[Example]:
    candidates = worth_fetching(digest.shortlist)
    by_key = {piece.key.encode(): piece for piece in pieces}
    options = shared(reading)
    openings = compute(
        {
            key: task(_read_openings, by_key[key], options, candidates["row"][candidates["piece"] == key])
            for key in np.unique(candidates["piece"]).tolist()
        }
    )
    offers: list[list[tuple[float, Example]]] = [[] for _ in digest.topic_ids]
    for key, topic, row, weight, score in candidates.tolist():
        document, excerpt = openings[key][row]
        example = Example(int(digest.topic_ids[topic]), document, round(weight, 3), excerpt)
        offers[topic].append((score * _clarity(excerpt, digest.top_spellings[topic].tolist()), example))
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
