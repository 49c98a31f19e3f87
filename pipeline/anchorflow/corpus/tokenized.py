"""A corpus in the token cache, with its sizes and the rows that a fit may learn from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.bag
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from anchorflow.arrays import Array, Integers
from anchorflow.corpus.duplicates import Hashed, find_repeats
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.cache import CachedPiece, TokenCache
from anchorflow.corpus.tokenizing.encoding import BlockSummary
from anchorflow.corpus.tokenizing.korean import is_korean
from anchorflow.corpus.vocabulary.frequencies import estimate_distinct, sketch
from anchorflow.errors import InputError
from anchorflow.runtime.progress import stage
from anchorflow.runtime.tasks import compute, persist, shared, task, tree_sum


@dataclass(frozen=True, eq=False)
class TokenizedCorpus:
    """A corpus in the token cache. Each partition computes to a list of one CachedPiece, as a bag's does.

    `skipped` has each piece's rows that are not learnt from; `n_documents` and `n_tokens` count the others.
    `usual_length` is about the geometric mean of their lengths, and none is longer than `most_length`.
    """

    cache: TokenCache
    pieces: Sequence[Piece]
    partitions: Sequence[Delayed]
    skipped: Sequence[Delayed]
    n_rows: int
    n_documents: int
    n_tokens: int
    n_duplicates: int
    n_repeated_ids: int
    n_distinct_words: int
    usual_length: float
    most_length: int
    korean_share: float
    n_near_copies: int

    @property
    def is_ready(self) -> bool:
        """Whether the input is lists of tokens."""
        return bool(pa.types.is_large_list(self.pieces[0].types.field("text").type))

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Delayed]:
        """`function(partition, skipped, *arguments)` for each piece."""
        return [task(function, *each, *arguments) for each in zip(self.partitions, self.skipped, strict=True)]

    def rows(self, share: float = 1.0) -> list[Delayed]:
        """For each piece, the numbers of its rows in a sample of this share.

        Empty rows and copies are not among them, nor are the near copies that are left out.
        """
        return self.map(_chosen_rows, share)


@stage("Tokenizing")
def tokenize_corpus(
    pieces: Sequence[Piece], read_options: ReadOptions, options: TextOptions, cache_url: str
) -> TokenizedCorpus:
    """Fill the cache, and find the copies and the repeated ids."""
    if not pieces:
        raise InputError("The corpus has no rows. Check the path and --filter.")
    if any(piece.is_count_matrix for piece in pieces):
        if options.phrases:
            raise InputError("A count matrix has no word order, so it has no phrases. Drop --phrases.")
        options = options.model_copy(update={"keep_duplicates": True})
    cache = TokenCache(cache_url, read_options, options)
    partitions = persist(cache.fill(pieces).to_delayed())
    n_rows = sum(piece.n_rows for piece in pieces)
    if cache.options.keep_duplicates:
        skipped = [shared(np.empty(0, np.int64))] * len(pieces)
    else:
        copies = find_repeats(_content_hashes, partitions, n_rows)
        skipped = persist([task(_with_empty_rows, *each) for each in zip(partitions, copies, strict=True)])
    each_piece = zip(partitions, skipped, find_repeats(_id_hashes, partitions, n_rows), strict=True)
    words = dask.bag.from_delayed(partitions).reduction(_sketch_words, sketch)
    sizes, smallest = compute((tree_sum([task(_sizes, *each) for each in each_piece]), words.to_delayed()))
    by_bits, n_tokens, n_copies, n_same_ids, n_entries, n_korean = sizes
    n_documents, bits = int(by_bits.sum()), np.flatnonzero(by_bits)
    return TokenizedCorpus(
        cache,
        pieces,
        partitions,
        skipped,
        n_rows,
        n_documents,
        n_tokens,
        n_duplicates=n_copies,
        n_repeated_ids=n_same_ids,
        n_distinct_words=estimate_distinct(smallest),
        usual_length=2 ** (int(bits @ by_bits[bits]) / max(n_documents, 1) - 0.5),
        most_length=2 ** int(bits.max(initial=0)),
        korean_share=n_korean / max(n_entries, 1),
        n_near_copies=0,
    )


def _chosen_rows(partition: Sequence[CachedPiece], skipped: Integers, share: float) -> Integers:
    return choose_rows(partition[0].summary(), skipped, share)


def choose_rows(summary: BlockSummary, skipped: Integers, share: float) -> Integers:
    """About this share of the rows to learn from. A smaller share's rows are among a larger one's."""
    is_chosen = summary.hashes <= np.uint64(min(int(share * 2**64), 2**64 - 1))
    is_chosen[skipped] = False
    return np.flatnonzero(is_chosen)


def read_rows(
    partition: Sequence[CachedPiece], skipped: Integers, share: float
) -> tuple[BlockSummary, Integers, Tokens]:
    """The summary, the chosen rows, and tokens in which the other rows are empty."""
    summary = partition[0].summary()
    rows = choose_rows(summary, skipped, share)
    return summary, rows, partition[0].tokens(summary, rows)


def _content_hashes(piece: CachedPiece) -> Hashed:
    summary = piece.summary()
    rows = np.flatnonzero(summary.lengths)
    return summary.hashes[rows], rows


def _id_hashes(piece: CachedPiece) -> Hashed:
    hashes = piece.summary().id_hashes
    return hashes, np.arange(len(hashes))


def _with_empty_rows(partition: Sequence[CachedPiece], copies: Integers) -> Integers:
    return np.concatenate([copies, np.flatnonzero(partition[0].summary().lengths == 0)])


def _sketch_words(partition: Iterable[CachedPiece]) -> Integers:
    return sketch(piece.summary().words.hashes for piece in partition)


def _sizes(partition: Sequence[CachedPiece], skipped: Integers, same_ids: Integers) -> tuple[Any, ...]:
    """Documents by the bits of their lengths, and their tokens; copies; repeated ids; entries, and the Korean ones."""
    summary = partition[0].summary()
    kept = np.delete(summary.lengths, skipped)
    by_bits, sums = np.bincount(np.frexp(kept)[1], minlength=64), (kept, summary.lengths[skipped] > 0)
    entries = summary.frequency, summary.frequency[is_korean(summary.words)]
    return by_bits, *map(_exact_sum, sums), len(same_ids), *map(_exact_sum, entries)


def _exact_sum(values: Array) -> int:
    return int(values.sum(dtype=np.int64))
