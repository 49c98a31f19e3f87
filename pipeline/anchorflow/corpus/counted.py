"""From a tokenized corpus to a count matrix: learn the rules, find near copies, choose the words."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import dask.bag
import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.corpus import damping
from anchorflow.corpus.near_copies import MOST_INDEXED, CopyIndex, Signatures, learnt_share, left_out, sign
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import BuiltIn, TextOptions, with_files_read
from anchorflow.corpus.tokenized import TokenizedCorpus, choose_rows, read_rows, tokenize_corpus
from anchorflow.corpus.tokenizing.blocks import TokenBlock, Tokens
from anchorflow.corpus.tokenizing.cache import CachedPiece
from anchorflow.corpus.vocabulary import choice
from anchorflow.corpus.vocabulary.frequencies import common_words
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


@dataclass(frozen=True, eq=False)
class CountedCorpus(TokenizedCorpus):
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
        blocks = self.map(_count_block, self._shared_lexicon, share, *self._damping)
        n_entries = int(self.document_frequency.sum())
        return ShardedMatrix(blocks, round(share * self.n_documents), len(self.lexicon), round(share * n_entries))

    def with_unknown(self, share: float) -> list[Delayed]:
        """Each block of `matrix(share)`, paired with its rows' numbers of unknown tokens."""
        return self.map(_count_with_unknown, self._shared_lexicon, min(share, 1.0))

    @cached_property
    def _by_key(self) -> dict[str, Delayed]:
        return {piece.key: partition for piece, partition in zip(self.pieces, self.partitions, strict=True)}

    @cached_property
    def _shared_lexicon(self) -> Delayed:
        return shared(self.lexicon)

    @cached_property
    def _damping(self) -> tuple[float, Delayed]:
        """The length past which a document is damped, and the uses of each word that it keeps."""
        long = math.inf if self.cache.options.keep_duplicates else damping.LONG_DOCUMENT * self.usual_length
        giant = max(long, self.n_tokens / damping.MOST_GIANTS)
        if self.most_length <= giant:
            return long, shared(np.zeros(len(self.lexicon), np.float32))
        return long, persist(task(damping.shared_uses, self.map(_repetitive_rows, self._shared_lexicon, giant)))


def count_corpus(
    pieces: Sequence[Piece],
    read_options: ReadOptions,
    text_options: TextOptions,
    cache_url: str,
    previous: Lexicon | None = None,
) -> CountedCorpus:
    """With `previous`, its settings and rules stay, its words that still occur stay, and new words follow them."""
    options = previous.options if previous else with_files_read(text_options)
    corpus = tokenize_corpus(pieces, read_options, options, cache_url)
    if not corpus.n_tokens:
        raise InputError(
            f"The vocabulary is empty: none of the {corpus.n_rows:,} rows holds a word. "
            "Check --text-column and --filter."
        )
    takes_stems = not (previous or corpus.is_ready or options.tokenizer or options.vocabulary)
    if takes_stems and corpus.korean_share >= _LEAST_KOREAN_SHARE:
        corpus = tokenize_corpus(pieces, read_options, options.with_built_in(BuiltIn(korean=True)), cache_url)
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
    corpus = tokenize_corpus(pieces, read_options, lexicon.options, cache_url)
    if corpus.n_tokens:
        return _choose_words(corpus, lexicon, is_growth=True)
    frequency = np.zeros(len(lexicon), np.int64)
    return CountedCorpus(**vars(corpus), lexicon=lexicon, document_frequency=frequency, unseen_share=0.0)


@stage("Choosing words")
def _choose_words(corpus: TokenizedCorpus, previous: Lexicon | None, is_growth: bool) -> CountedCorpus:
    options = corpus.cache.options
    sample = _sample(corpus)
    templates = task(learn_templates, sample)
    if previous or options.vocabulary:
        rules = shared(previous and previous.rules)
    else:
        rules = task(choice.learn_rules, sample, templates, shared(options), corpus.is_ready)
    if not options.keep_duplicates:
        rules, near_copies = persist((rules, _find_near_copies(corpus, templates)))
        corpus = _without(corpus, near_copies, is_growth)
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


def _sample(corpus: TokenizedCorpus) -> Delayed:
    options = corpus.cache.options
    n_tokens = _PHRASE_SAMPLE_TOKENS if options.phrases else _SAMPLE_TOKENS
    share = max(n_tokens / corpus.n_tokens, _SAMPLE_DOCUMENTS / corpus.n_documents)
    return task(choice.join_sample, corpus.map(_sample_block, share), shared(options))


def _find_near_copies(corpus: TokenizedCorpus, templates: Delayed) -> list[Delayed]:
    share = MOST_INDEXED / corpus.n_documents
    index = task(CopyIndex, corpus.map(_sign_block, share, templates))
    # Where every document is indexed, the hashes of the copies are all that has to reach the workers.
    return corpus.map(_near_copies, share, task(getattr, index, "copies"), index if share < 1 else None, templates)


def _without(corpus: TokenizedCorpus, near_copies: Sequence[Delayed], is_growth: bool) -> TokenizedCorpus:
    """Leave out the near copies. A fit still learns from a few, and a search for new themes from none."""

    def sizes(rows: Sequence[Delayed]) -> Delayed:
        return tree_sum([task(_rows_and_tokens, *each) for each in zip(corpus.partitions, rows, strict=True)])

    n_copies, n_tokens = compute(sizes(near_copies))
    if not n_copies or corpus.n_documents - n_copies < _FEWEST_ORIGINALS:
        return corpus
    share = 0.0 if is_growth else learnt_share(n_tokens / corpus.n_tokens)
    gone = persist([task(_left_out, *each, share) for each in zip(corpus.partitions, near_copies, strict=True)])
    n_gone, n_tokens = compute(sizes(gone))
    return replace(
        corpus,
        skipped=[task(np.concatenate, [*each]) for each in zip(corpus.skipped, gone, strict=True)],
        n_documents=corpus.n_documents - n_gone,
        n_tokens=corpus.n_tokens - n_tokens,
        n_near_copies=n_copies,
    )


def _candidates(corpus: TokenizedCorpus, rules: Delayed, previous: Lexicon | None) -> Lexicon:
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


def _rows_and_tokens(partition: Sequence[CachedPiece], rows: Integers) -> tuple[int, int]:
    return len(rows), int(partition[0].summary().lengths[rows].sum(dtype=np.int64)) if len(rows) else 0


def _sample_block(partition: Sequence[CachedPiece], skipped: Integers, share: float) -> Tokens:
    summary, rows, tokens = read_rows(partition, skipped, share)
    return tokens.take(rows[np.unique(summary.hashes[rows], return_index=True)[1]], _LONGEST_SAMPLED)


def _sign_block(
    partition: Sequence[CachedPiece], skipped: Integers, share: float, templates: Templates
) -> list[Signatures]:
    summary, rows, tokens = read_rows(partition, skipped, share)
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
    indexed = choose_rows(summary, skipped, share)
    copies = indexed[np.isin(summary.hashes[indexed], indexed_copies)]
    if index is None:
        return copies
    others = choose_rows(summary, np.concatenate([skipped, indexed]), 1.0)
    signatures = sign(partition[0].tokens(summary, others), others, summary.hashes, templates)
    return np.concatenate([copies, *map(index.copies_among, signatures)])


def _left_out(partition: Sequence[CachedPiece], near_copies: Integers, share: float) -> Integers:
    return left_out(near_copies, partition[0].summary().hashes, share)


def _repetitive_rows(partition: Sequence[CachedPiece], skipped: Integers, lexicon: Lexicon, length: float) -> csr_array:
    summary = partition[0].summary()
    rows = np.setdiff1d(np.flatnonzero(summary.lengths > length), skipped)
    if not len(rows):
        return csr_array((0, len(lexicon)), dtype=np.float32)
    counts = lexicon.count_rows(partition[0].tokens(summary, rows), rows)
    return counts[damping.is_repetitive(counts)]


def _count_block(
    partition: Sequence[CachedPiece], skipped: Integers, lexicon: Lexicon, share: float, long: float, uses: Floats
) -> csr_array:
    summary, rows, tokens = read_rows(partition, skipped, share)
    counts = lexicon.count_rows(tokens, rows)
    damping.damp(counts, summary.lengths[rows] > long, uses)
    return counts


def _count_with_unknown(
    partition: Sequence[CachedPiece], skipped: Integers, lexicon: Lexicon, share: float
) -> tuple[csr_array, Floats]:
    _, rows, tokens = read_rows(partition, skipped, share)
    return lexicon.count_with_unknown(tokens, rows)


def _document_frequency(partition: Sequence[CachedPiece], skipped: Integers, lexicon: Lexicon) -> list[Integers]:
    (piece,) = partition
    if lexicon.rules.changes_frequencies:
        _, rows, tokens = read_rows(partition, skipped, 1.0)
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
