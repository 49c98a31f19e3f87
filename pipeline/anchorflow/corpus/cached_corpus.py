"""A corpus whose pieces are all in the block cache, and whose duplicates are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from anchorflow.arrays import Integers
from anchorflow.corpus.block_cache import BlockCache
from anchorflow.corpus.duplicates import find_repeats
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.pieces import Piece
from anchorflow.corpus.tally import estimate_distinct, sketch
from anchorflow.corpus.text_options import TextOptions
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
class _Survey:
    n_rows: int
    word_sketch: Integers


def cache_corpus(pieces: Sequence[Piece], read_options: ReadOptions, options: TextOptions, url: str) -> CachedCorpus:
    if not pieces:
        raise InputError("The corpus has no rows. Check the path and --filter.")
    cache, keys = BlockCache.at(url, options), [piece.key for piece in pieces]
    settings = shared(read_options), shared(options)
    survey = compute(tree_reduce(_merge_surveys, [task(_tokenize, cache, piece, *settings) for piece in pieces]))

    if options.keep_duplicates:
        skipped = [shared(np.empty(0, np.int64))] * len(keys)
    else:
        copies = find_repeats(partial(_content_hashes, cache), keys, survey.n_rows)
        skipped = persist([task(_skipped_rows, cache, key, rows) for key, rows in zip(keys, copies, strict=True)])
    sizes = tree_sum([task(_sizes, cache, key, rows) for key, rows in zip(keys, skipped, strict=True)])
    same_ids = tree_sum([task(len, rows) for rows in find_repeats(partial(_id_hashes, cache), keys, survey.n_rows)])
    (n_documents, n_tokens, n_duplicates), n_repeated_ids = compute((sizes, same_ids))
    is_ready = pa.types.is_large_list(pieces[0].types.field("text").type)
    counts = survey.n_rows, n_documents, n_tokens, n_duplicates, n_repeated_ids
    return CachedCorpus(cache, keys, skipped, is_ready, estimate_distinct(survey.word_sketch), *counts)


def chosen_rows(hashes: Integers, skipped: Integers, share: float) -> Integers:
    """About this share of the rows to learn from. A smaller share's rows are among a larger one's."""
    is_chosen = hashes <= np.uint64(min(int(share * 2**64), 2**64 - 1))
    is_chosen[skipped] = False
    return np.flatnonzero(is_chosen)


def _tokenize(cache: BlockCache, piece: Piece, read_options: ReadOptions, options: TextOptions) -> _Survey:
    cache.fill(piece, read_options, options)
    outline = cache.outline(piece.key)
    return _Survey(len(outline.hashes), sketch(outline.words.hashes))


def _merge_surveys(parts: Sequence[_Survey]) -> _Survey:
    words = sketch(np.concatenate([part.word_sketch for part in parts]))
    return _Survey(sum(part.n_rows for part in parts), words)


def _content_hashes(cache: BlockCache, key: str) -> tuple[Integers, Integers]:
    outline = cache.outline(key)
    rows = np.flatnonzero(outline.lengths)
    return outline.hashes[rows], rows


def _id_hashes(cache: BlockCache, key: str) -> tuple[Integers, Integers]:
    hashes = cache.outline(key).id_hashes
    return hashes, np.arange(len(hashes))


def _skipped_rows(cache: BlockCache, key: str, copies: Integers) -> Integers:
    return np.concatenate([copies, np.flatnonzero(cache.outline(key).lengths == 0)])


def _sizes(cache: BlockCache, key: str, skipped: Integers) -> tuple[int, int, int]:
    """The numbers of documents, of their tokens, and of copies."""
    lengths = cache.outline(key).lengths
    n_tokens = lengths.sum(dtype=np.int64) - lengths[skipped].sum(dtype=np.int64)
    return len(lengths) - len(skipped), int(n_tokens), int(np.count_nonzero(lengths[skipped]))
