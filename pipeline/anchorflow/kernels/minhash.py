"""MinHash with one permutation: a hash picks a bin, and each bin keeps a byte of its least value, or 0 if it has none.

Two documents agree in about the share of their used bins that is their Jaccard similarity. A signature has BINS bins
for the document's words, and as many for its runs of four words. Its least run in each of BANDS bands is a key.
"""

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.kernels.compiler import kernel

BINS, BANDS = 128, 16

_ODD = np.uint64(0x9E3779B97F4A7C15)
_EMPTY = np.uint32(0xFFFFFFFF)
_TO_BIN = np.uint64(57)
_RUN = 4

# Short texts such as queries are alike by nature. With these few distinct words they are never alike, or never close.
FEWEST_WORDS, _FEWEST_IF_CLOSE = 10, 16
# The least similarities of words and of runs for two documents to be alike, and to be close.
_ALIKE, _CLOSE = (0.55, 0.15), (0.62, 0.22)
# A changed word breaks several runs, while an added passage costs about as many runs as words. So scattered changes
# tell a copy from a reply that quotes. Past the second figure there is too little difference for that to matter.
_LEAST_SCATTER, _NEARLY_SAME = 1.6, 0.9


@kernel
def _n_words(bins: Integers) -> int:
    """About the number of distinct words, while that is small."""
    n_used = 0
    for place in range(BINS):
        n_used += bins[place] != 0
    return n_used


@kernel
def sign_documents(
    tokens: Integers, offsets: Integers, rows: Integers, word_hashes: Integers, bins: Integers, keys: Integers
) -> None:
    """Fill a row of `bins` and of `keys` for each of these rows. Words whose hash is 0 are passed over."""
    least = np.empty(2 * BINS, np.uint32)
    for index, row in enumerate(rows):
        least[:] = _EMPTY
        run = previous = np.uint64(0)
        length = 0
        for position in range(offsets[row], offsets[row + 1]):
            word = word_hashes[np.uint32(tokens[np.uint64(position)])]
            if word == 0:
                continue
            least[word >> _TO_BIN] = min(least[word >> _TO_BIN], np.uint32(word))
            # Text that was written out from counts repeats its words, and has no order to compare.
            length = 1 if word == previous else length + 1
            run, previous = (run << np.uint64(64 // _RUN)) + word, word
            if length >= _RUN:
                mixed = (run ^ run >> np.uint64(32)) * _ODD
                place = np.uint64(BINS) + (mixed >> _TO_BIN)
                least[place] = min(least[place], np.uint32(mixed >> np.uint64(25)))
        own = bins[index]
        for each in range(2 * BINS):
            own[each] = 0 if least[each] == _EMPTY else max(np.uint8(least[each]), np.uint8(1))
        n_words = _n_words(own)
        for band in range(BANDS):
            key = _EMPTY
            for each in range(BINS // BANDS):
                key = min(key, least[BINS + each * BANDS + band])
            keys[index, band] = key if n_words >= FEWEST_WORDS else _EMPTY


@kernel
def _slot(slots: Integers, known_keys: Integers, band: int, key: int) -> np.uint64:
    """Where a band's table has the first document with this key, or else would have it."""
    mask = np.uint64(slots.shape[1] - 1)
    slot: np.uint64 = np.uint64(key) * _ODD >> np.uint64(32) & mask
    while slots[band, slot] >= 0 and known_keys[slots[band, slot], band] != key:
        slot = slot + np.uint64(1) & mask
    return slot


@kernel
def index_keys(keys: Integers, slots: Integers) -> None:
    """`slots` has a row for each band, filled with -1: a power of two, and twice the documents or more."""
    for band in range(BANDS):
        for document in range(len(keys)):
            if keys[document, band] != _EMPTY:
                slot = _slot(slots, keys, band, keys[document, band])
                if slots[band, slot] < 0:
                    slots[band, slot] = document


@kernel
def _similarity(bins: Integers, others: Integers, first: int) -> float:
    n_same = n_used = 0
    for place in range(BINS):
        one, other = bins[np.uint64(first + place)], others[np.uint64(first + place)]
        n_same += (one == other) & (one != 0)
        n_used += (one | other) != 0
    return n_same / n_used


@kernel
def match_signatures(
    bins: Integers,
    keys: Integers,
    known_bins: Integers,
    known_keys: Integers,
    slots: Integers,
    are_known: bool,
    alike: Integers,
    is_close: Flags,
) -> None:
    """Compare each document with the first known one that has each of its keys, unless that is itself.

    `alike` is shaped as `keys` and filled with -1. It gets the known documents that each is alike to, once each.
    """
    for band in range(BANDS):
        for document in range(len(bins)):
            if keys[document, band] == _EMPTY:
                continue
            other = slots[band, _slot(slots, known_keys, band, keys[document, band])]
            is_new = other >= 0 and not (are_known and other == document)
            for earlier in range(band if is_new else 0):
                is_new &= alike[document, earlier] != other
            if not is_new:
                continue
            runs = _similarity(bins[document], known_bins[other], BINS)
            words = _similarity(bins[document], known_bins[other], 0) if runs >= _ALIKE[1] else 0.0
            if words >= _ALIKE[0]:
                alike[document, band] = other
                is_scattered = runs >= _CLOSE[1] and 1 - runs >= _LEAST_SCATTER * (1 - words)
                is_long = _n_words(bins[document]) >= _FEWEST_IF_CLOSE
                is_close[document] |= words >= _NEARLY_SAME or (words >= _CLOSE[0] and is_scattered and is_long)
