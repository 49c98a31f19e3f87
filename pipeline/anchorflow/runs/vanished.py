"""Stop an unattended job from following a corpus that has lost many of its rows."""

from collections.abc import Callable, Sequence

import dask.bag
import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.errors import InputError
from anchorflow.runtime.tasks import compute, shared

MOST_VANISHED = 0.2
_SAMPLED_ROWS = 1024


def content_sample(block: TokenBlock) -> Integers:
    """The content hashes of some of a block's rows, to keep until its piece is gone.

    Rows are drawn by position. Drawn by hash, a text that many rows share would be in with all of them, or with none.
    """
    hashes = block.tokens.hashes()
    return np.random.default_rng(0).choice(hashes, min(len(hashes), _SAMPLED_ROWS), replace=False)


def may_have_vanished(n_before: int, n_gone: int) -> bool:
    """If not, there is no need to fetch the samples."""
    return n_gone > MOST_VANISHED * n_before


def check_vanished(
    n_before: int,
    gone: Sequence[tuple[int, Integers | None]],
    fresh: Sequence[Piece],
    blocks: Callable[[Sequence[Piece]], dask.bag.Bag],
    what: str,
) -> None:
    """`gone` has the number of rows of each piece that is gone, and its `content_sample` if one was kept.

    Rows are known by content, so shards that were compacted or renamed lose none, and new rows make up for none.
    """
    n_gone = sum(n_rows for n_rows, _ in gone)
    if not may_have_vanished(n_before, n_gone):
        return
    vanished: float = n_gone - sum(piece.n_rows for piece in fresh)
    sampled = [(n_rows, sample) for n_rows, sample in gone if sample is not None and len(sample)]
    if fresh and sampled:
        hashes = np.concatenate([sample for _, sample in sampled])
        rows_each = np.concatenate([np.full(len(sample), n_rows / len(sample)) for n_rows, sample in sampled])
        is_present = compute(blocks(fresh).map(_holds, shared(hashes)).fold(np.logical_or))
        vanished = max(vanished, rows_each[~is_present].sum())
    if round(vanished) > MOST_VANISHED * n_before:
        raise InputError(
            f"{vanished / n_before:.0%} of the {n_before:,} documents of {what} have vanished from the corpus. "
            "Nothing was changed. Check the corpus, or add --force."
        )


def _holds(block: TokenBlock, hashes: Integers) -> Flags:
    return np.isin(hashes, block.tokens.hashes())
