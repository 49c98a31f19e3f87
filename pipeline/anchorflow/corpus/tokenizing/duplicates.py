"""Find repeated hashes across the cluster: bundles of pieces deal their hashes to buckets, where equal ones meet."""

from collections.abc import Callable, Sequence
from operator import getitem

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Integers
from anchorflow.corpus.tokenizing.words import offsets_of
from anchorflow.runtime.tasks import evenly, task

ROWS_PER_BUCKET = 2_000_000

# Every bundle sends to every bucket, so tasks grow with the product. Past these, each holds more rows instead.
_MOST_BUNDLES = _MOST_BUCKETS = 100
_PIECES_PER_BUNDLE = 4

# For a piece's key: hashes, and the row of each.
HashReader = Callable[[str], tuple[Integers, Integers]]
Share = tuple[Integers, Integers]

# A place is a piece's position in its bundle and a row, in one number.
_ROW_BITS = 32


def in_bundles(keys: Sequence[str]) -> list[Sequence[str]]:
    return evenly(keys, min(_MOST_BUNDLES, len(keys) // _PIECES_PER_BUNDLE + 1))


def find_repeats(read: HashReader, bundles: Sequence[Sequence[str]], n_rows: int) -> list[Delayed]:
    """For each bundle, a list with each piece's rows whose hash an earlier row of the corpus has."""
    n_buckets = min(_MOST_BUCKETS, n_rows // ROWS_PER_BUCKET + 1)
    dealt = [task(_deal_hashes, read, bundle, n_buckets) for bundle in bundles]
    found = [task(_later_copies, [task(getitem, shares, bucket) for shares in dealt]) for bucket in range(n_buckets)]
    return [
        task(_rows_by_piece, [task(getitem, places, number) for places in found], len(bundle))
        for number, bundle in enumerate(bundles)
    ]


def _deal_hashes(read: HashReader, keys: Sequence[str], n_buckets: int) -> list[Share]:
    parts = [read(key) for key in keys]
    hashes = np.concatenate([part_hashes for part_hashes, _ in parts])
    places = np.concatenate([rows + (position << _ROW_BITS) for position, (_, rows) in enumerate(parts)])
    buckets = (hashes % np.uint64(n_buckets)).astype(np.uint16)
    order = np.argsort(buckets, kind="stable")
    cuts = np.cumsum(np.bincount(buckets, minlength=n_buckets))[:-1]
    return [(hashes[chosen], places[chosen]) for chosen in np.split(order, cuts)]


def _later_copies(shares: Sequence[Share]) -> list[Integers]:
    """For each bundle, the places that are not the first with their hash."""
    is_later = np.ones(sum(len(hashes) for hashes, _ in shares), bool)
    is_later[np.unique(np.concatenate([hashes for hashes, _ in shares]), return_index=True)[1]] = False
    cuts = offsets_of(np.array([len(hashes) for hashes, _ in shares]))[1:-1]
    return [places[chosen] for (_, places), chosen in zip(shares, np.split(is_later, cuts), strict=True)]


def _rows_by_piece(found: Sequence[Integers], n_pieces: int) -> list[Integers]:
    positions, rows = np.divmod(np.sort(np.concatenate(found)), 1 << _ROW_BITS)
    return np.split(rows, np.searchsorted(positions, np.arange(1, n_pieces)))
