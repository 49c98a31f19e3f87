"""Footers, disclaimers and other passages that many different documents share word for word."""

import numpy as np

from anchorflow.arrays import Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.words import frozen
from anchorflow.kernels.counting import find_windows

WINDOW = 10
LEAST_SHARE = 0.005
LEAST_DOCUMENTS = 10


def learn_templates(sample: Tokens) -> Integers:
    """The sorted hashes of the runs of WINDOW words that are boilerplate in a sample of distinct documents."""
    least = max(LEAST_DOCUMENTS, int(np.ceil(LEAST_SHARE * len(sample))))
    ordered = np.sort(_windows(sample)[1])
    later = ordered[least - 1 :]
    frequent = np.unique(later[later == ordered[: len(later)]])
    ends, hashes = _windows(sample, frequent)
    # Text that was written out from counts repeats its words, and is no passage.
    runs = np.sort(sample.ids[ends[:, None] - np.arange(WINDOW)], axis=1)
    is_varied = np.count_nonzero(np.diff(runs, axis=1), axis=1) >= 0.7 * WINDOW
    rows = np.searchsorted(sample.offsets, ends[is_varied], side="right") - 1
    pairs = np.unique(np.searchsorted(frequent, hashes[is_varied]) * len(sample) + rows)
    templates: Integers = frequent[np.bincount(pairs // max(1, len(sample)), minlength=len(frequent)) >= least]
    return templates[:0] if _are_the_content(sample, templates) else templates


def remove_templates(tokens: Tokens, templates: Integers) -> Tokens:
    if not len(templates):
        return tokens
    ends = _windows(tokens, templates)[0]
    is_covered = np.zeros(len(tokens.ids), bool)
    for back in range(WINDOW):
        is_covered[ends - back] = True
    return tokens.without(is_covered)


def _are_the_content(sample: Tokens, templates: Integers) -> bool:
    """Whether most documents would be left with next to nothing, as in text put together from stock sentences."""
    is_gutted = remove_templates(sample, templates).lengths < 0.1 * sample.lengths
    return bool(2 * is_gutted.sum() > len(sample))


def _windows(tokens: Tokens, among: Integers | None = None) -> tuple[Integers, Integers]:
    """The last position and the hash of every window, or of those whose hash is among some sorted ones."""
    # A table of leading bits rules out nearly all other windows.
    is_wanted = np.full(1 << 16, among is None)
    if among is not None:
        is_wanted[among >> np.uint64(48)] = True
    ends, hashes = np.empty(len(tokens.ids), np.int64), np.empty(len(tokens.ids), np.uint64)
    count = find_windows(
        frozen(tokens.ids), frozen(tokens.offsets), tokens.words.hashes, WINDOW, is_wanted, ends, hashes
    )
    ends, hashes = ends[:count], hashes[:count]
    if among is None:
        return ends, hashes
    is_among = among.take(np.searchsorted(among, hashes), mode="clip") == hashes
    return ends[is_among], hashes[is_among]
