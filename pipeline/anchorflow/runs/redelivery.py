"""Find rows that were delivered again, with the id and text of an earlier row, so that they count once.

A run keeps a hash of every row in a few index files. A night looks its rows up there, and opens no earlier piece.
"""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Integers
from anchorflow.corpus.duplicates import Hashed, find_repeats
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.cache import CachedPiece, TokenCache
from anchorflow.runs.folder import INDEX, RunFolder
from anchorflow.runs.records import sealed, unsealed
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import shared, task

# An index file is written again each night until it has this many rows, which are 16 MB.
_ROWS_IN_A_FILE = 2_000_000


class Indexed(NamedTuple):
    """The earlier pieces that one index file has, and the task that reads their hashes."""

    path: str | None
    pieces: Sequence[Piece]
    hashes: Delayed


def read_index(run: RunFolder, cache: TokenCache, by_file: Mapping[str | None, Sequence[Piece]]) -> list[Indexed]:
    return [Indexed(path, pieces, task(_indexed, run, path, cache, pieces)) for path, pieces in by_file.items()]


def repeated_rows(cache: TokenCache, pieces: Sequence[Piece], earlier: Sequence[Indexed] = ()) -> list[Delayed]:
    """For each of the pieces, the rows that repeat a row before them, or one of the earlier pieces."""
    partitions = [shared([CachedPiece(cache, piece)]) for piece in pieces]
    repeats = find_repeats(_hashed_rows, partitions, sum(piece.n_rows for piece in pieces))
    if not earlier:
        return repeats
    own = [task(_row_hashes, shared(cache), piece) for piece in pieces]
    wanted = task(_joined, own)
    known = task(_joined, [task(_among, wanted, file.hashes) for file in earlier])
    return [task(_with_known, rows, hashes, known) for rows, hashes in zip(repeats, own, strict=True)]


def write_index(
    run: RunFolder, folder: str, cache: TokenCache, pieces: Sequence[Piece], earlier: Sequence[Indexed]
) -> tuple[dict[str, str], list[Delayed]]:
    """Each piece's index file by its key, and the tasks that write the files that are new."""
    paths: dict[str, str] = {}
    groups = [(task(_hashes_by_key, shared(cache), piece), [piece]) for piece in pieces]
    for path, group, hashes in earlier:
        if path and sum(piece.n_rows for piece in group) >= _ROWS_IN_A_FILE:
            paths |= {piece.key: path for piece in group}
        else:
            groups.insert(0, (hashes, list(group)))
    files: dict[str, list[Delayed]] = defaultdict(list)
    number = n_rows = 0
    for hashes, group in groups:
        if n_rows >= _ROWS_IN_A_FILE:
            number, n_rows = number + 1, 0
        path = f"{folder}/{INDEX}/{number:05d}.bin"
        files[path].append(hashes)
        paths |= {piece.key: path for piece in group}
        n_rows += sum(piece.n_rows for piece in group)
    return paths, [task(_write, run.path(path), hashes) for path, hashes in files.items()]


def _row_hashes(cache: TokenCache, piece: Piece) -> Integers:
    return cache.summary(piece).row_hashes


def _hashes_by_key(cache: TokenCache, piece: Piece) -> dict[str, Integers]:
    return {piece.key: _row_hashes(cache, piece)}


def _hashed_rows(piece: CachedPiece) -> Hashed:
    hashes = piece.summary().row_hashes
    return hashes, np.arange(len(hashes))


def _indexed(run: RunFolder, path: str | None, cache: TokenCache, pieces: Sequence[Piece]) -> dict[str, Integers]:
    """The pieces' hashes. The token cache stands in for a file that is missing or damaged."""
    stored: dict[str, Integers] = {}
    if path:
        with suppress(FileNotFoundError, ValueError):
            arrays = np.load(io.BytesIO(unsealed(storage.read_bytes(run.path(path)))))
            stored = dict(zip(arrays["keys"].tolist(), np.split(arrays["hashes"], arrays["ends"][:-1]), strict=True))
    return {piece.key: stored[piece.key] if piece.key in stored else _row_hashes(cache, piece) for piece in pieces}


def _write(url: str, groups: Sequence[Mapping[str, Integers]]) -> None:
    hashes, file = {key: each for group in groups for key, each in group.items()}, io.BytesIO()
    ends = np.cumsum([len(each) for each in hashes.values()])
    np.savez(file, keys=list(hashes), ends=ends, hashes=_joined(list(hashes.values())))
    storage.write_bytes(url, sealed(file.getvalue()))


def _joined(parts: Sequence[Integers]) -> Integers:
    return np.concatenate(parts)


def _among(wanted: Integers, stored: Mapping[str, Integers]) -> Integers:
    hashes = np.sort(_joined(list(stored.values())))
    found: Integers = wanted[hashes[np.minimum(np.searchsorted(hashes, wanted), len(hashes) - 1)] == wanted]
    return found


def _with_known(rows: Integers, hashes: Integers, known: Integers) -> Integers:
    return np.union1d(rows, np.flatnonzero(np.isin(hashes, known)))
