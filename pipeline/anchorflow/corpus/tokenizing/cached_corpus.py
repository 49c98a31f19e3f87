"""A corpus whose pieces are all in the block cache, and whose duplicates are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from anchorflow.arrays import Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.block_cache import BlockCache
from anchorflow.corpus.tokenizing.duplicates import find_repeats, in_bundles
from anchorflow.corpus.vocabulary.tally import estimate_distinct, sketch
from anchorflow.errors import InputError
from anchorflow.runtime.tasks import compute, persist, shared, task, tree_reduce, tree_sum


@dataclass(frozen=True, eq=False)
class CachedCorpus:
    """`skipped` has, for each piece, the rows not to learn from; `n_documents` and `n_tokens` count the others.

    `is_ready` says that the input is lists of tokens. `n_distinct` is an estimate of the distinct words.
    """

    cache: BlockCache
    keys: Sequence[str]
    skipped: Sequence[Delayed]
    is_ready: bool
    n_distinct: int
    n_rows: int
    n_documents: int
    n_tokens: int
    n_duplicates: int
    n_repeated_ids: int

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Delayed]:
        """`function(cache, key, skipped, *arguments)` for each piece."""
        pieces = zip(self.keys, self.skipped, strict=True)
        return [task(function, self.cache, key, skipped, *arguments) for key, skipped in pieces]


@dataclass(frozen=True, eq=False)
class _Census:
    n_rows: int
    word_sketch: Integers


def cache_corpus(pieces: Sequence[Piece], read_options: ReadOptions, options: TextOptions, url: str) -> CachedCorpus:
    if not pieces:
        raise InputError("The corpus has no rows. Check the path and --filter.")
    cache, keys = BlockCache.at(url, options), [piece.key for piece in pieces]
    bundles = in_bundles(keys)
    if lacking := cache.lacking(pieces):
        _tokenize(lacking, cache, read_options, options)
    census = compute(tree_reduce(_merge_censuses, [task(_census, cache, bundle) for bundle in bundles]))

    skipped = persist(_rows_to_skip(cache, bundles, census.n_rows, options.keep_duplicates))
    sizes = tree_sum([task(_sizes, cache, bundle, rows) for bundle, rows in zip(bundles, skipped, strict=True)])
    same_ids = [task(_count_rows, rows) for rows in find_repeats(partial(_id_hashes, cache), bundles, census.n_rows)]
    (n_documents, n_tokens, n_duplicates), n_repeated_ids = compute((sizes, tree_sum(same_ids)))
    by_piece = [
        task(getitem, rows, at) for bundle, rows in zip(bundles, skipped, strict=True) for at in range(len(bundle))
    ]
    is_ready = pa.types.is_large_list(pieces[0].types.field("text").type)
    counts = census.n_rows, n_documents, n_tokens, n_duplicates, n_repeated_ids
    return CachedCorpus(cache, keys, persist(by_piece), is_ready, estimate_distinct(census.word_sketch), *counts)


def chosen_rows(hashes: Integers, skipped: Integers, share: float) -> Integers:
    """About this share of the rows to learn from. A smaller share's rows are among a larger one's."""
    is_chosen = hashes <= np.uint64(min(int(share * 2**64), 2**64 - 1))
    is_chosen[skipped] = False
    return np.flatnonzero(is_chosen)


def _tokenize(pieces: Sequence[Piece], cache: BlockCache, read_options: ReadOptions, options: TextOptions) -> None:
    """Dask fuses the bag's two steps into one task for each piece, so its text never leaves the worker."""
    import dask.bag

    batches = dask.bag.from_sequence(pieces, partition_size=1).map(_read, read_options, shared(options))
    compute(batches.starmap(cache.store).to_delayed())


def _read(piece: Piece, reading: ReadOptions, options: TextOptions) -> tuple[str, list[pa.RecordBatch], TextOptions]:
    """The text options are only passed on: a second step that needed them itself would not be fused."""
    return piece.key, read_piece(piece, reading), options


def _census(cache: BlockCache, keys: Sequence[str]) -> _Census:
    outlines = map(cache.outline, keys)
    return _merge_censuses([_Census(len(outline.hashes), sketch(outline.words.hashes)) for outline in outlines])


def _merge_censuses(parts: Sequence[_Census]) -> _Census:
    words = sketch(np.concatenate([part.word_sketch for part in parts]))
    return _Census(sum(part.n_rows for part in parts), words)


def _content_hashes(cache: BlockCache, key: str) -> tuple[Integers, Integers]:
    outline = cache.outline(key)
    rows = np.flatnonzero(outline.lengths)
    return outline.hashes[rows], rows


def _id_hashes(cache: BlockCache, key: str) -> tuple[Integers, Integers]:
    hashes = cache.outline(key).id_hashes
    return hashes, np.arange(len(hashes))


def _rows_to_skip(cache: BlockCache, bundles: Sequence[Sequence[str]], n_rows: int, keep_all: bool) -> list[Delayed]:
    """For each bundle, a list with each piece's copies and empty rows."""
    if keep_all:
        return [shared([np.empty(0, np.int64)] * len(bundle)) for bundle in bundles]
    copies = find_repeats(partial(_content_hashes, cache), bundles, n_rows)
    return [task(_with_empty_rows, cache, bundle, rows) for bundle, rows in zip(bundles, copies, strict=True)]


def _with_empty_rows(cache: BlockCache, keys: Sequence[str], copies: Sequence[Integers]) -> list[Integers]:
    empty = (np.flatnonzero(cache.outline(key).lengths == 0) for key in keys)
    return [np.concatenate(rows) for rows in zip(copies, empty, strict=True)]


def _sizes(cache: BlockCache, keys: Sequence[str], skipped: Sequence[Integers]) -> tuple[int, int, int]:
    """The numbers of documents, of their tokens, and of copies."""
    n_documents = n_tokens = n_copies = 0
    for key, rows in zip(keys, skipped, strict=True):
        lengths = cache.outline(key).lengths
        n_documents += len(lengths) - len(rows)
        n_tokens += int(np.delete(lengths, rows).sum(dtype=np.int64))
        n_copies += int(np.count_nonzero(lengths[rows]))
    return n_documents, n_tokens, n_copies


def _count_rows(by_piece: Sequence[Integers]) -> int:
    return sum(map(len, by_piece))
