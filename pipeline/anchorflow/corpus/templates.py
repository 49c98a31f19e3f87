"""Footers, disclaimers and other passages that many different documents share word for word."""

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.blocks import Tokens
from anchorflow.corpus.words import frozen
from anchorflow.kernels.counting import hash_windows

WINDOW = 10
LEAST_SHARE = 0.01
LEAST_DOCUMENTS = 10

_FILTER_BITS = 20


def learn_templates(sample: Tokens) -> Integers:
    """The sorted hashes of the runs of WINDOW words that are boilerplate in a sample of distinct documents."""
    hashes, is_whole = _windows(sample)
    least = max(LEAST_DOCUMENTS, int(np.ceil(LEAST_SHARE * len(sample))))
    ordered = np.sort(hashes[is_whole])
    frequent = np.unique(ordered[least - 1 :][ordered[least - 1 :] == ordered[: max(0, len(ordered) - least + 1)]])
    ends = _ends_among(frequent, hashes, is_whole)
    # Text that was written out from counts repeats its words, and is no passage.
    runs = np.sort(sample.ids[ends[:, None] - np.arange(WINDOW)], axis=1)
    ends = ends[np.count_nonzero(np.diff(runs, axis=1), axis=1) >= 0.7 * WINDOW]
    rows = np.searchsorted(sample.offsets, ends, side="right") - 1
    pairs = np.unique(np.searchsorted(frequent, hashes[ends]) * len(sample) + rows)
    templates: Integers = frequent[np.bincount(pairs // max(1, len(sample)), minlength=len(frequent)) >= least]
    return templates[:0] if _are_the_content(sample, templates) else templates


def remove_templates(tokens: Tokens, templates: Integers) -> Tokens:
    if not len(templates):
        return tokens
    ends = _ends_among(templates, *_windows(tokens))
    is_covered = np.zeros(len(tokens.ids), bool)
    for back in range(WINDOW):
        is_covered[ends - back] = True
    return tokens.without(is_covered)


def _are_the_content(sample: Tokens, templates: Integers) -> bool:
    """Whether most documents would be left with next to nothing, as in text put together from stock sentences."""
    is_gutted = remove_templates(sample, templates).lengths < 0.1 * sample.lengths
    return bool(2 * is_gutted.sum() > len(sample))


def _windows(tokens: Tokens) -> tuple[Integers, Flags]:
    hashes, is_whole = np.empty(len(tokens.ids), np.uint64), np.empty(len(tokens.ids), bool)
    hash_windows(frozen(tokens.ids), frozen(tokens.offsets), tokens.words.hashes, WINDOW, hashes, is_whole)
    return hashes, is_whole


def _ends_among(wanted: Integers, hashes: Integers, is_whole: Flags) -> Integers:
    """The positions at which a wanted window ends. A table of leading bits rules out nearly all others."""
    shift = np.uint64(64 - _FILTER_BITS)
    may_match = np.zeros(1 << _FILTER_BITS, bool)
    may_match[wanted >> shift] = True
    ends = np.flatnonzero(may_match.take((hashes >> shift).view(np.int64)) & is_whole)
    nearest = np.minimum(np.searchsorted(wanted, hashes[ends]), len(wanted) - 1)
    return ends[wanted[nearest] == hashes[ends]]
