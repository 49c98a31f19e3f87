"""Boilerplate: passages that many documents share, and short footers that many end with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.words import Words, frozen
from anchorflow.kernels.counting import WINDOW_BASE, find_windows

WINDOW = 10
_LEAST_SHARE = 0.005
_LEAST_DOCUMENTS = 10

_SHORTEST_FOOTER, _LONGEST_FOOTER = 3, 24
# Short queries often end alike, and that is their content. So footers are learnt only from under this much text.
_LEAST_BODY = 12
# A footer stands mostly at the end, and each of its words comes with the rest of it at least this often.
_LEAST_SHARE_AT_THE_END = 0.6
_LEAST_BOND = 0.25

Footer = tuple[int, int]
"""The number of its words, and their hash. A signature may name a person, so its words are not kept."""


@dataclass(frozen=True, eq=False)
class Templates:
    """Sorted hashes of runs of WINDOW words.

    `frames` are those that stand around a message of its own, as a disclaimer does. The others are parts of forms,
    whose documents differ only in a word here and there.
    """

    runs: Integers
    frames: Integers


def learn_templates(sample: Tokens) -> Templates:
    """The boilerplate in a sample of distinct documents."""
    least = _least_documents(sample)
    ordered = np.sort(_windows(sample, sample.words.hashes, WINDOW)[1])
    later = ordered[least - 1 :]
    frequent = np.unique(later[later == ordered[: len(later)]])
    if not len(frequent):
        return Templates(frequent, frequent)
    ends, hashes = _windows(sample, sample.words.hashes, WINDOW, frequent)
    # Text that was written out from counts repeats its words, and is no passage.
    runs = np.sort(sample.ids[ends[:, None] - np.arange(WINDOW)], axis=1)
    is_varied = np.count_nonzero(np.diff(runs, axis=1), axis=1) >= 0.7 * WINDOW
    rows = np.searchsorted(sample.offsets, ends[is_varied], side="right") - 1
    which, rows = np.divmod(np.unique(np.searchsorted(frequent, hashes[is_varied]) * len(sample) + rows), len(sample))
    is_template = np.bincount(which, minlength=len(frequent)) >= least

    n_own, longest_own = _own_text(sample, _covered(sample, frequent[is_template]))
    is_mostly_shared = 2 * n_own <= sample.lengths
    is_message = is_mostly_shared & (longest_own >= np.maximum(3, 0.75 * n_own))
    votes, voters = (np.bincount(which, flags[rows], len(frequent)) for flags in (is_message, is_mostly_shared))
    frames = frequent[is_template & (votes > 0.8 * voters)]
    # Where most documents would be left with next to nothing, stock sentences are the content.
    are_content = 2 * np.count_nonzero(n_own < 0.1 * sample.lengths) > len(sample)
    return Templates(frames if are_content else frequent[is_template], frames)


def remove_templates(tokens: Tokens, templates: Integers) -> Tokens:
    return tokens.without(_covered(tokens, templates)) if len(templates) else tokens


def learn_footers(sample: Tokens) -> list[Footer]:
    """The endings that many documents share. Any number matches any other, as years do."""
    word_hashes, least = _hashes_with_numbers_alike(sample.words), _least_documents(sample)
    kinds, kind_of = np.unique(word_hashes, return_inverse=True)
    uses = np.bincount(kind_of[sample.ids], minlength=len(kinds))
    footers = []
    rows = np.arange(len(sample))
    hashes, n_shorter = np.zeros(len(rows), np.uint64), np.zeros(len(rows), np.int64)
    # Each round makes the endings that are still common one word longer.
    for width, weight in _widths():
        is_long = sample.lengths[rows] >= width + _LEAST_BODY
        rows, hashes, n_shorter = rows[is_long], hashes[is_long], n_shorter[is_long]
        first = sample.ids[sample.offsets[rows + 1] - width]
        hashes = hashes + weight * word_hashes[first]
        _, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        n_ending = counts[which]
        is_common = (n_ending >= least) & (n_ending >= _LEAST_BOND * np.minimum(n_shorter, uses[kind_of[first]]))
        rows, hashes, n_shorter = rows[is_common], hashes[is_common], n_ending[is_common]
        if not len(rows):
            break
        if width < _SHORTEST_FOOTER:
            continue
        common = np.unique(hashes)
        ends, found = _windows(sample, word_hashes, width, common)
        at_the_end, anywhere = (
            np.bincount(np.searchsorted(common, found), weights, len(common))
            for weights in (np.isin(ends + 1, sample.offsets), None)
        )
        footers += [(width, value) for value in common[at_the_end >= _LEAST_SHARE_AT_THE_END * anywhere].tolist()]
    return footers


def remove_footers(tokens: Tokens, footers: Sequence[Footer]) -> Tokens:
    """Cut from each document the longest of these that it ends with."""
    if not footers:
        return tokens
    word_hashes, lengths = _hashes_with_numbers_alike(tokens.words), tokens.lengths
    rows, cut = np.arange(len(tokens)), np.zeros(len(tokens), np.int64)
    hashes = np.zeros(len(rows), np.uint64)
    for width, weight in islice(_widths(), max(width for width, _ in footers)):
        rows, hashes = rows[lengths[rows] >= width], hashes[lengths[rows] >= width]
        hashes = hashes + weight * word_hashes[tokens.ids[tokens.offsets[rows + 1] - width]]
        cut[rows[np.isin(hashes, np.array([value for size, value in footers if size == width], np.uint64))]] = width
    return tokens.without(np.repeat(np.tile([False, True], len(tokens)), np.column_stack([lengths - cut, cut]).ravel()))


def _least_documents(sample: Tokens) -> int:
    return max(_LEAST_DOCUMENTS, int(np.ceil(_LEAST_SHARE * len(sample))))


def _widths() -> Iterator[tuple[int, np.uint64]]:
    """Each length of a footer, and the weight of its first word in the hash of a window."""
    return ((width, np.uint64(pow(int(WINDOW_BASE), width - 1, 2**64))) for width in range(1, _LONGEST_FOOTER + 1))


def _hashes_with_numbers_alike(words: Words) -> Integers:
    return np.where(words.is_number(), Words.of(["0"]).hashes, words.hashes)


def _covered(tokens: Tokens, templates: Integers) -> Flags:
    is_covered = np.zeros(len(tokens.ids), bool)
    if len(templates):
        ends = _windows(tokens, tokens.words.hashes, WINDOW, templates)[0]
        for back in range(WINDOW):
            is_covered[ends - back] = True
    return is_covered


def _own_text(tokens: Tokens, is_covered: Flags) -> tuple[Integers, Integers]:
    """For each document, the number of tokens outside templates, and the longest run of them."""
    is_start = np.diff(is_covered, prepend=True)
    is_start[tokens.offsets[:-1][tokens.lengths > 0]] = True
    starts = np.flatnonzero(is_start)
    sizes = np.diff(starts, append=len(is_covered)) * ~is_covered[starts]
    rows, longest = np.searchsorted(tokens.offsets, starts, side="right") - 1, np.zeros(len(tokens), np.int64)
    np.maximum.at(longest, rows, sizes)
    return np.bincount(rows, sizes, len(tokens)).astype(np.int64), longest


def _windows(
    tokens: Tokens, word_hashes: Integers, width: int, among: Integers | None = None
) -> tuple[Integers, Integers]:
    """The last position and the hash of every window, or of those whose hash is among some sorted ones."""
    # A table of leading bits rules out nearly all other windows.
    is_wanted = np.full(1 << 16, among is None)
    if among is not None:
        is_wanted[among >> np.uint64(48)] = True
    ends, hashes = np.empty(len(tokens.ids), np.int64), np.empty(len(tokens.ids), np.uint64)
    count = find_windows(frozen(tokens.ids), frozen(tokens.offsets), word_hashes, width, is_wanted, ends, hashes)
    ends, hashes = ends[:count], hashes[:count]
    if among is None:
        return ends, hashes
    is_among = among.take(np.searchsorted(among, hashes), mode="clip") == hashes
    return ends[is_among], hashes[is_among]
