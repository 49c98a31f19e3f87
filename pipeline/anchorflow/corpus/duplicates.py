"""Find repeated rows across the cluster. Groups of pieces shuffle their hashes into buckets, where equal ones meet."""

from collections.abc import Callable, Sequence
from operator import getitem

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Integers
from anchorflow.corpus.tokenizing.cache import CachedPiece
from anchorflow.corpus.tokenizing.words import offsets_of
from anchorflow.runtime.tasks import evenly, task

ROWS_PER_BUCKET = 2_000_000

# Every group sends to every bucket, so tasks grow with the product. Past these, each holds more rows instead.
_MOST_GROUPS = _MOST_BUCKETS = 100
_PIECES_PER_GROUP = 4
# A place is a piece's position in its group and a row, in one number.
_ROW_BITS = 32

Hashed = tuple[Integers, Integers]
"""Hashes, and the row or the place of each."""


def find_repeats(read: Callable[[CachedPiece], Hashed], partitions: Sequence[Delayed], n_rows: int) -> list[Delayed]:
    """For each partition of a bag of CachedPiece, the rows whose hash an earlier row of the corpus has."""
    groups = evenly(partitions, min(_MOST_GROUPS, len(partitions) // _PIECES_PER_GROUP + 1))
    n_buckets = min(_MOST_BUCKETS, n_rows // ROWS_PER_BUCKET + 1)
    split = [task(_split_hashes, read, list(group), n_buckets) for group in groups]
    found = [task(_later_copies, [task(getitem, parts, bucket) for parts in split]) for bucket in range(n_buckets)]
    repeats = []
    for number, group in enumerate(groups):
        rows = task(_rows_by_piece, [task(getitem, places, number) for places in found], len(group))
        repeats += [task(getitem, rows, position) for position in range(len(group))]
    return repeats


def _split_hashes(
    read: Callable[[CachedPiece], Hashed], group: Sequence[Sequence[CachedPiece]], n_buckets: int
) -> list[Hashed]:
    parts = [read(piece) for (piece,) in group]
    hashes = np.concatenate([part_hashes for part_hashes, _ in parts])
    places = np.concatenate([rows + (position << _ROW_BITS) for position, (_, rows) in enumerate(parts)])
    buckets = (hashes % np.uint64(n_buckets)).astype(np.uint16)
    order = np.argsort(buckets, kind="stable")
    cuts = np.cumsum(np.bincount(buckets, minlength=n_buckets))[:-1]
    return [(hashes[chosen], places[chosen]) for chosen in np.split(order, cuts)]


def _later_copies(parts: Sequence[Hashed]) -> list[Integers]:
    """For each group, the places that are not the first with their hash."""
    is_later = np.ones(sum(len(hashes) for hashes, _ in parts), bool)
    is_later[np.unique(np.concatenate([hashes for hashes, _ in parts]), return_index=True)[1]] = False
    cuts = offsets_of(np.array([len(hashes) for hashes, _ in parts]))[1:-1]
    return [places[chosen] for (_, places), chosen in zip(parts, np.split(is_later, cuts), strict=True)]


def _rows_by_piece(found: Sequence[Integers], n_pieces: int) -> list[Integers]:
    positions, rows = np.divmod(np.sort(np.concatenate(found)), 1 << _ROW_BITS)
    return np.split(rows, np.searchsorted(positions, np.arange(1, n_pieces)))
