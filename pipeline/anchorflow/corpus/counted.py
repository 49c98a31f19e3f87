"""From pieces of text to a count matrix: tokenize, learn the rules, find copies, choose the words."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask.bag
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.corpus.duplicates import Hashed, find_repeats
from anchorflow.corpus.near_copies import MOST_INDEXED, CopyIndex, Signatures, sign
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import BuiltIn, TextOptions, with_files_read
from anchorflow.corpus.tokenizing.blocks import TokenBlock, Tokens
from anchorflow.corpus.tokenizing.cache import CachedPiece, TokenCache
from anchorflow.corpus.tokenizing.encoding import BlockSummary
from anchorflow.corpus.tokenizing.korean import is_korean
from anchorflow.corpus.vocabulary import choice
from anchorflow.corpus.vocabulary.frequencies import common_words, estimate_distinct, sketch
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.corpus.vocabulary.templates import Templates, learn_templates
from anchorflow.errors import InputError
from anchorflow.runtime.progress import stage
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import add, compute, persist, shared, task, tree_sum

_SAMPLE_TOKENS = 1_000_000
_PHRASE_SAMPLE_TOKENS = 8_000_000
_SAMPLE_DOCUMENTS = 1000
_LONGEST_SAMPLED = 4000
_MOST_NOMINATING_PIECES = 1000
_LEAST_KOREAN_SHARE = 0.05
# With fewer documents than this left, near copies are all that there is to learn from, and they stay.
_FEWEST_ORIGINALS = 50
# A document this many times the usual length is learnt from as if it used its words at most this often on average.
_LONG_DOCUMENT, _MOST_USES = 4, 8


@dataclass(frozen=True, eq=False)
class _Tokenized:
    """A corpus in the token cache. Each partition computes to a list of one CachedPiece, as a bag's does.

    `skipped` has each piece's rows that are not learnt from; `n_documents` and `n_tokens` count the others, and
    `usual_length` is about the geometric mean of their lengths.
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
    korean_share: float
    n_near_copies: int

    @property
    def is_ready(self) -> bool:
        """Whether the input is lists of tokens."""
        return bool(pa.types.is_large_list(self.pieces[0].types.field("text").type))

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Delayed]:
        """`function(partition, skipped, *arguments)` for each piece."""
        return [task(function, *each, *arguments) for each in zip(self.partitions, self.skipped, strict=True)]


@dataclass(frozen=True, eq=False)
class CountedCorpus(_Tokenized):
    """The `Documents` of a corpus. `unseen_share` is the share of its entries in words new to an update."""

    lexicon: Lexicon
    document_frequency: Integers
    unseen_share: float

    def cached_names(self, piece: Piece) -> Sequence[str]:
        """The piece's files within the cache folder."""
        return self.cache.files(piece.key)

    def blocks(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        """A bag with one TokenBlock a partition."""
        return dask.bag.from_delayed([self._by_key[piece.key] for piece in pieces]).map(CachedPiece.block)

    def block(self, piece: Piece) -> Delayed:
        return task(_read_block, self._by_key[piece.key])

    def matrix(self, share: float = 1.0) -> ShardedMatrix:
        """Block i holds rows of piece i. Unless copies are kept, the repeats within a long document are damped too."""
        share = min(share, 1.0)
        longest = math.inf if self.cache.options.keep_duplicates else _LONG_DOCUMENT * self.usual_length
        blocks = self.map(_count_block, self._shared_lexicon, share, longest)
        n_entries = int(self.document_frequency.sum())
        return ShardedMatrix(blocks, round(share * self.n_documents), len(self.lexicon), round(share * n_entries))

    def with_unknown(self, share: float) -> list[Delayed]:
        """Each block of `matrix(share)`, paired with its rows' numbers of unknown tokens."""
        return self.map(_count_with_unknown, self._shared_lexicon, min(share, 1.0))

    def rows(self, share: float = 1.0) -> list[Delayed]:
        """For each block of `matrix(share)`, the numbers of its rows within their piece.

        Empty rows, copies and near copies are not among them.
        """
        return self.map(_chosen_rows, share)

    @cached_property
    def _by_key(self) -> dict[str, Delayed]:
        return {piece.key: partition for piece, partition in zip(self.pieces, self.partitions, strict=True)}

    @cached_property
    def _shared_lexicon(self) -> Delayed:
        return shared(self.lexicon)


def count_corpus(
    pieces: Sequence[Piece],
    read_options: ReadOptions,
    text_options: TextOptions,
    cache_url: str,
    previous: Lexicon | None = None,
) -> CountedCorpus:
    """With `previous`, its settings and rules stay, its words that still occur stay, and new words follow them."""
    options = previous.options if previous else with_files_read(text_options)
    corpus = _tokenize(pieces, read_options, options, cache_url)
    if not corpus.n_tokens:
        raise InputError(
            f"The vocabulary is empty: none of the {corpus.n_rows:,} rows holds a word. "
            "Check --text-column and --filter."
        )
    takes_stems = not (previous or corpus.is_ready or options.tokenizer or options.vocabulary)
    if takes_stems and corpus.korean_share >= _LEAST_KOREAN_SHARE:
        corpus = _tokenize(pieces, read_options, options.with_built_in(BuiltIn(korean=True)), cache_url)
    counted = _choose_words(corpus, previous, is_growth=False)
    if options.vocabulary and not counted.document_frequency.any():
        raise InputError("No word of --vocabulary occurs in the corpus. Check the file and --text-column.")
    if not len(counted.lexicon):
        raise InputError(
            f"The vocabulary is empty: no word of the {corpus.n_documents:,} documents is left after stop words and "
            "frequency bounds. Try --min-df 1, --max-df 1 or --stop-words none."
        )
    return counted


def grown_lexicon(
    lexicon: Lexicon, pieces: Sequence[Piece], read_options: ReadOptions, cache_url: str
) -> CountedCorpus:
    """Count new pieces alone. Every word of the lexicon keeps its column, and their frequent new words follow."""
    corpus = _tokenize(pieces, read_options, lexicon.options, cache_url)
    if corpus.n_tokens:
        return _choose_words(corpus, lexicon, is_growth=True)
    frequency = np.zeros(len(lexicon), np.int64)
    return CountedCorpus(**vars(corpus), lexicon=lexicon, document_frequency=frequency, unseen_share=0.0)


@stage("Choosing words")
def _choose_words(corpus: _Tokenized, previous: Lexicon | None, is_growth: bool) -> CountedCorpus:
    options = corpus.cache.options
    sample = _sample(corpus)
    templates = task(learn_templates, sample)
    if previous or options.vocabulary:
        rules = shared(previous and previous.rules)
    else:
        rules = task(choice.learn_rules, sample, templates, shared(options), corpus.is_ready)
    if not options.keep_duplicates:
        rules, near_copies = persist((rules, _find_near_copies(corpus, templates)))
        corpus = _without(corpus, near_copies)
    candidates = _candidates(corpus, rules, previous)
    frequencies = dask.bag.from_delayed(corpus.map(_document_frequency, shared(candidates)))
    frequency = compute(frequencies.reduction(_total, _total, name="document-frequency"))
    if options.vocabulary:
        return CountedCorpus(**vars(corpus), lexicon=candidates, document_frequency=frequency, unseen_share=0.0)
    n_known = len(previous) if previous else 0
    columns = choice.choose_columns(candidates, frequency, corpus.n_documents, n_known, corpus.is_ready, is_growth)
    lexicon = replace(candidates, words=[candidates.words[column] for column in columns.tolist()])
    kept = frequency[columns]
    unseen_share = float(kept[columns >= n_known].sum() / max(kept.sum(), 1)) if previous else 0.0
    return CountedCorpus(**vars(corpus), lexicon=lexicon, document_frequency=kept, unseen_share=unseen_share)


@stage("Tokenizing")
def _tokenize(pieces: Sequence[Piece], read_options: ReadOptions, options: TextOptions, cache_url: str) -> _Tokenized:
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
    n_documents, n_tokens, n_bits, n_copies, n_same_ids, n_entries, n_korean = sizes
    return _Tokenized(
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
        usual_length=2 ** (n_bits / max(n_documents, 1) - 0.5),
        korean_share=n_korean / max(n_entries, 1),
        n_near_copies=0,
    )


def _sample(corpus: _Tokenized) -> Delayed:
    options = corpus.cache.options
    n_tokens = _PHRASE_SAMPLE_TOKENS if options.phrases else _SAMPLE_TOKENS
    share = max(n_tokens / corpus.n_tokens, _SAMPLE_DOCUMENTS / corpus.n_documents)
    return task(choice.join_sample, corpus.map(_sample_block, share), shared(options))


def _find_near_copies(corpus: _Tokenized, templates: Delayed) -> list[Delayed]:
    share = MOST_INDEXED / corpus.n_documents
    index = task(CopyIndex, corpus.map(_sign_block, share, templates))
    # Where every document is indexed, the hashes of the copies are all that has to reach the workers.
    return corpus.map(_near_copies, share, task(getattr, index, "copies"), index if share < 1 else None, templates)


def _without(corpus: _Tokenized, near_copies: Sequence[Delayed]) -> _Tokenized:
    each_piece = zip(corpus.partitions, near_copies, strict=True)
    n_copies, n_tokens = compute(tree_sum([task(_rows_and_tokens, *each) for each in each_piece]))
    if corpus.n_documents - n_copies < _FEWEST_ORIGINALS:
        return corpus
    return replace(
        corpus,
        skipped=[task(np.concatenate, [*each]) for each in zip(corpus.skipped, near_copies, strict=True)],
        n_documents=corpus.n_documents - n_copies,
        n_tokens=corpus.n_tokens - n_tokens,
        n_near_copies=n_copies,
    )


def _candidates(corpus: _Tokenized, rules: Delayed, previous: Lexicon | None) -> Lexicon:
    """A lexicon with the final rules, and every word that might be chosen."""
    options = corpus.cache.options
    if options.vocabulary:
        return previous or choice.given_lexicon(options, corpus.is_ready)
    # Rare forms of one stem can add up; and numbers and stop words take places among the leaders.
    least = 1 if options.stem else choice.least_documents(options, corpus.n_documents)
    most = (4 if options.stem else 3) * options.max_words // 2 + 5000
    # Part of a huge corpus is enough to nominate words, with a margin. The whole of it counts them afterwards.
    stride = math.ceil(len(corpus.pieces) / _MOST_NOMINATING_PIECES)
    nominating = dask.bag.from_delayed(corpus.partitions[::stride])
    common = common_words(nominating, corpus.n_distinct_words, max(1, least // (2 * stride - 1)), most)
    known = shared(previous.words if previous else ())
    candidates: Lexicon = compute(task(choice.candidate_lexicon, common, rules, shared(options), known))
    return candidates


def _read_block(partition: Sequence[CachedPiece]) -> TokenBlock:
    return partition[0].block()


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


def _sizes(partition: Sequence[CachedPiece], skipped: Integers, same_ids: Integers) -> tuple[int, ...]:
    """Documents, their tokens and the bits of their lengths; copies; repeated ids; entries, and the Korean ones."""
    summary = partition[0].summary()
    kept = np.delete(summary.lengths, skipped)
    sums = kept, np.frexp(kept)[1], summary.lengths[skipped] > 0
    entries = summary.frequency, summary.frequency[is_korean(summary.words)]
    return len(kept), *map(_exact_sum, sums), len(same_ids), *map(_exact_sum, entries)


def _exact_sum(values: Array) -> int:
    return int(values.sum(dtype=np.int64))


def _rows_and_tokens(partition: Sequence[CachedPiece], rows: Integers) -> tuple[int, int]:
    return len(rows), _exact_sum(partition[0].summary().lengths[rows]) if len(rows) else 0


def _chosen_rows(partition: Sequence[CachedPiece], skipped: Integers, share: float) -> Integers:
    return _choose(partition[0].summary(), skipped, share)


def _choose(summary: BlockSummary, skipped: Integers, share: float) -> Integers:
    """About this share of the rows to learn from. A smaller share's rows are among a larger one's."""
    is_chosen = summary.hashes <= np.uint64(min(int(share * 2**64), 2**64 - 1))
    is_chosen[skipped] = False
    return np.flatnonzero(is_chosen)


def _read(partition: Sequence[CachedPiece], skipped: Integers, share: float) -> tuple[BlockSummary, Integers, Tokens]:
    """The summary, the chosen rows, and tokens in which the other rows are empty."""
    summary = partition[0].summary()
    rows = _choose(summary, skipped, share)
    return summary, rows, partition[0].tokens(summary, rows)


def _sample_block(partition: Sequence[CachedPiece], skipped: Integers, share: float) -> Tokens:
    summary, rows, tokens = _read(partition, skipped, share)
    return tokens.take(rows[np.unique(summary.hashes[rows], return_index=True)[1]], _LONGEST_SAMPLED)


def _sign_block(
    partition: Sequence[CachedPiece], skipped: Integers, share: float, templates: Templates
) -> list[Signatures]:
    summary, rows, tokens = _read(partition, skipped, share)
    return list(sign(tokens, rows, summary.hashes, templates))


def _near_copies(
    partition: Sequence[CachedPiece],
    skipped: Integers,
    share: float,
    indexed_copies: Integers,
    index: CopyIndex | None,
    templates: Templates,
) -> Integers:
    summary = partition[0].summary()
    indexed = _choose(summary, skipped, share)
    copies = indexed[np.isin(summary.hashes[indexed], indexed_copies)]
    if index is None:
        return copies
    others = _choose(summary, np.concatenate([skipped, indexed]), 1.0)
    signatures = sign(partition[0].tokens(summary, others), others, summary.hashes, templates)
    return np.concatenate([copies, *map(index.copies_among, signatures)])


def _count_block(
    partition: Sequence[CachedPiece], skipped: Integers, lexicon: Lexicon, share: float, longest: float
) -> csr_array:
    summary, rows, tokens = _read(partition, skipped, share)
    counts = lexicon.count_rows(tokens, rows)
    for row in np.flatnonzero(summary.lengths[rows] > longest):
        uses = counts.data[counts.indptr[row] : counts.indptr[row + 1]]
        if (n_tokens := uses.sum(dtype=np.float64)) > _MOST_USES * len(uses):
            uses[:] = np.ceil(uses.astype(np.float64) * (_MOST_USES * len(uses)) / n_tokens)
    return counts


def _count_with_unknown(
    partition: Sequence[CachedPiece], skipped: Integers, lexicon: Lexicon, share: float
) -> tuple[csr_array, Floats]:
    _, rows, tokens = _read(partition, skipped, share)
    return lexicon.count_with_unknown(tokens, rows)


def _document_frequency(partition: Sequence[CachedPiece], skipped: Integers, lexicon: Lexicon) -> list[Integers]:
    (piece,) = partition
    if lexicon.rules.changes_frequencies:
        _, rows, tokens = _read(partition, skipped, 1.0)
        return [lexicon.document_frequency(tokens, rows)]
    # The cached frequencies serve, though a document with both straße and strasse is in them twice.
    summary = piece.summary()
    held = summary.frequency
    if summary.lengths[skipped].any():
        held = held - piece.tokens(summary, skipped).document_frequency(skipped)
    frequency = np.bincount(lexicon.columns(summary.words), held, len(lexicon) + 1)[:-1].astype(np.int64)
    return [np.minimum(frequency, len(summary.lengths) - len(skipped))]


def _total(parts: Iterable[Integers]) -> Integers:
    total: Integers = add(list(parts))
    return total
