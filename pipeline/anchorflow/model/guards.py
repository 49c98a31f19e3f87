"""Checks that stop an unattended update from publishing a model of a broken corpus."""

import math
from collections.abc import Sequence

import numpy as np

from anchorflow.arrays import Array
from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.errors import InputError
from anchorflow.model.model import Model
from anchorflow.model.words import word_frequencies
from anchorflow.runtime.tasks import compute, task

MOST_VANISHED = 0.2
SAMPLED_DOCUMENTS = 100_000
WORST_PERPLEXITY_RISE = 1.25
LEAST_GAIN_KEPT = 2 / 3

_FIX = "Nothing was published. Check the corpus, or add --force."


def check_vanished(previous: Model, gone: Sequence[Piece], fresh: Sequence[Piece], corpus: CountedCorpus) -> None:
    """Documents are known by content, so shards that were only compacted, renamed or appended to lose none."""
    before, n_gone = previous.record.facts["documents"], sum(piece.n_rows for piece in gone)
    if n_gone <= MOST_VANISHED * before:
        return
    cache, every = corpus.cache, math.ceil(n_gone / SAMPLED_DOCUMENTS)
    old, new = compute([[task(sampled_hashes, cache, piece.key, every) for piece in side] for side in (gone, fresh)])
    vanished = n_gone - every * np.count_nonzero(np.isin(_joined(old), _joined(new)))
    if vanished > MOST_VANISHED * before:
        raise InputError(
            f"{vanished / before:.0%} of the {before:,} documents of version {previous.version} have vanished "
            f"from {previous.record.corpus or 'the corpus'}. {_FIX}"
        )


def sampled_hashes(cache: TokenCache, key: str, every: int) -> Array | None:
    """The content hashes of a piece that `every` divides; None if the cache was cleared."""
    hashes = cache.hashes(key)
    return None if hashes is None else np.compress(hashes % every == 0, hashes)


def _joined(samples: Sequence[Array | None]) -> Array:
    return np.concatenate([np.empty(0, np.uint64), *(hashes for hashes in samples if hashes is not None)])


def check_fit(previous: Model, model: Model) -> None:
    """More words alone raise perplexity, so the topics must also have lost much of their edge over word counts."""
    before, after = (each.record.facts.get("held_out_perplexity") for each in (previous, model))
    if not (before and after) or after <= WORST_PERPLEXITY_RISE * before:
        return
    if _gain(model, after) < LEAST_GAIN_KEPT * _gain(previous, before):
        raise InputError(
            f"Held-out fit has collapsed: perplexity went from {before:,.0f} in version {previous.version} "
            f"to {after:,.0f}. {_FIX}"
        )


def _gain(model: Model, perplexity: float) -> float:
    """Nats a token that the topics save over one distribution for the whole corpus."""
    frequencies = word_frequencies(model.components, model.shares)
    frequencies = frequencies[frequencies > 0]
    return float(-frequencies @ np.log(frequencies)) - math.log(perplexity)
