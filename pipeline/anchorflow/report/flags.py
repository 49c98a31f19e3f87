"""Warnings on topics that a reader should not lean on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from anchorflow.arrays import Floats, Integers

_DUPLICATE_COSINE = 0.85
# In short texts many pairs never meet, which puts even a good topic's NPMI below 0.
_INCOHERENT_LIFT = 1.5
_GENERAL_COSINE = 0.9
# Among fewer topics, a large one resembles the corpus because it is much of the corpus.
_FEWEST_FOR_GENERAL = 8
_MINOR_PART_OF_EVEN_SHARE = 0.02


@dataclass(frozen=True)
class Signs:
    """What is known of each topic, in the model's order."""

    ids: Integers
    word_cosines: Floats
    """Topics x topics."""
    corpus_cosines: Floats
    """Between each topic's words and the whole corpus's."""
    coherence: Floats
    pair_lift: Floats
    leading: Integers
    """Documents whose main topic it is."""
    offered: Integers


def flags(signs: Signs, topic: int, noun: str) -> Iterator[tuple[str, str]]:
    """A short label and a reason for each warning. `noun` is "topic" or "cause"."""
    count = len(signs.ids)
    others = np.where(np.arange(count) == topic, 0, signs.word_cosines[topic])
    if others.max() >= _DUPLICATE_COSINE:
        yield "duplicate", f"Nearly the same as {noun} {signs.ids[others.argmax()]} (cosine {others.max():.2f})."
    if signs.coherence[topic] < 0 and signs.pair_lift[topic] < _INCOHERENT_LIFT:
        yield "incoherent", "Its likeliest words appear together little more often than by chance, if at all."
    if count >= _FEWEST_FOR_GENERAL and signs.corpus_cosines[topic] >= _GENERAL_COSINE:
        yield "general", "Its words are much the same as those of the whole corpus."
    if signs.leading[topic] < _MINOR_PART_OF_EVEN_SHARE * signs.offered[topic] / count:
        yield "minor", f"It is the main {noun} of only {signs.leading[topic]:,} of {signs.offered[topic]:,} rows."
