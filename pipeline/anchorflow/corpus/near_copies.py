"""Find documents that differ from another in only a few words, such as notices made from one form.

The documents with the smallest content hashes are indexed, and a row is a near copy if it is like an indexed document
with a smaller hash than its own. So neither sharding nor order matters, memory is bounded, and the first of each group
stays. A corpus that is indexed whole loses even its pairs; a larger one, every group big enough to sway a topic.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.words import frozen
from anchorflow.corpus.vocabulary.templates import Templates, remove_templates
from anchorflow.kernels.minhash import BANDS, BINS, FEWEST_WORDS, index_keys, match_signatures, sign_documents

MOST_INDEXED = 100_000
# A signature can be far larger than a short text, so those of a whole piece are never held at once.
_ROWS_AT_ONCE = 20_000
# A document that this many are alike to is a form, and being alike to it is enough. Otherwise a copy must be close.
_LEAST_FOLLOWERS = 8
# A fit learns from this share of the near copies, as long as they stay under the second share of the corpus's tokens.
_LEARNT_COPIES, _LEARNT_TOKENS = 1 / 8, 1 / 400


@dataclass(frozen=True, eq=False)
class Signatures:
    """For some rows of a block, their numbers, their content hashes and their MinHash."""

    rows: Integers
    hashes: Integers
    bins: Integers
    keys: Integers


def sign(tokens: Tokens, rows: Integers, hashes: Integers, templates: Templates) -> Iterator[Signatures]:
    """Numbers are left out, and so are frames: short messages above one long disclaimer are not copies."""
    tokens = remove_templates(tokens, templates.frames)
    word_hashes = np.where(tokens.words.is_number(), np.uint64(0), tokens.words.hashes)
    rows = rows[tokens.lengths[rows] >= FEWEST_WORDS]
    for part in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
        bins, keys = np.empty((len(part), 2 * BINS), np.uint8), np.empty((len(part), BANDS), np.uint32)
        sign_documents(frozen(tokens.ids), frozen(tokens.offsets), frozen(part), word_hashes, bins, keys)
        yield Signatures(part, hashes[part], bins, keys)


def learnt_share(token_share: float) -> float:
    """A few near copies are too few to take a topic, and enough for the words of a large family to find one.

    >>> learnt_share(0.01), learnt_share(0.5)
    (0.125, 0.005)
    """
    return min(_LEARNT_COPIES, _LEARNT_TOKENS / token_share)


def left_out(near_copies: Integers, hashes: Integers, share: float) -> Integers:
    """The rows outside the learnt share. A hash's first bits choose the sample, so its last bits decide here."""
    rows: Integers = near_copies[hashes[near_copies].astype(np.uint16) >= share * 2**16]
    return rows


class CopyIndex:
    """`copies` has the content hashes of the indexed documents that are near copies of others."""

    def __init__(self, blocks: Sequence[Sequence[Signatures]]) -> None:
        parts = [part for block in blocks for part in block]
        hashes = np.concatenate([part.hashes for part in parts])
        order = np.argsort(hashes)
        self._bins = frozen(np.concatenate([part.bins for part in parts])[order])
        self._keys = frozen(np.concatenate([part.keys for part in parts])[order])
        self._slots = np.full((BANDS, 2 << len(order).bit_length()), -1, np.int32)
        index_keys(self._keys, self._slots)
        alike, is_close = self._match(self._bins, self._keys, are_known=True)
        # The place past the last document is the one that -1 points to.
        self._is_form = np.bincount(alike[alike >= 0], minlength=len(order) + 1) >= _LEAST_FOLLOWERS
        self.copies: Integers = hashes[order][is_close | self._is_form[alike].any(axis=1)]

    def copies_among(self, others: Signatures) -> Integers:
        """The rows that are near copies of an indexed document."""
        alike, is_close = self._match(others.bins, others.keys, are_known=False)
        rows: Integers = others.rows[is_close | self._is_form[alike].any(axis=1)]
        return rows

    def _match(self, bins: Integers, keys: Integers, are_known: bool) -> tuple[Integers, Flags]:
        alike, is_close = np.full(keys.shape, -1, np.int32), np.zeros(len(keys), bool)
        known = frozen(self._bins), frozen(self._keys), frozen(self._slots)
        match_signatures(frozen(bins), frozen(keys), *known, are_known, alike, is_close)
        return alike, is_close
