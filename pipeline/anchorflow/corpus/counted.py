"""From pieces of text to a count matrix: tokenize, find duplicates, learn the rules, choose the words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.block_cache import BlockCache
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.cached_corpus import CachedCorpus, cache_corpus, chosen_rows
from anchorflow.corpus.tokenizing.word_files import with_files_read
from anchorflow.corpus.vocabulary.choice import (
    candidate_lexicon,
    choose_columns,
    given_lexicon,
    learn_rules,
    least_documents,
)
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.corpus.vocabulary.tally import common_words
from anchorflow.errors import InputError
from anchorflow.runtime.progress import stage
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task, tree_sum

_SAMPLE_TOKENS = 1_000_000
_PHRASE_SAMPLE_TOKENS = 8_000_000
_SAMPLE_DOCUMENTS = 1000
_LONGEST_SAMPLED = 4000
_MOST_NOMINATING_PIECES = 1000


@dataclass(frozen=True, eq=False)
class CountedCorpus:
    """The `Documents` of a corpus. `unseen_share` is the share of its entries in words new to an update."""

    cached: CachedCorpus
    pieces: Sequence[Piece]
    lexicon: Lexicon
    document_frequency: Integers
    unseen_share: float

    @property
    def n_rows(self) -> int:
        return self.cached.n_rows

    @property
    def n_documents(self) -> int:
        return self.cached.n_documents

    @property
    def n_duplicates(self) -> int:
        return self.cached.n_duplicates

    @property
    def n_repeated_ids(self) -> int:
        return self.cached.n_repeated_ids

    def cached_names(self, piece: Piece) -> Sequence[str]:
        """The piece's files within the cache folder."""
        return self.cached.cache.files(piece.key)

    def block(self, piece: Piece) -> Delayed:
        return task(self.cached.cache.block, piece.key)

    def matrix(self, share: float = 1.0) -> ShardedMatrix:
        share = min(share, 1.0)
        blocks = self.cached.map(_count_block, self._shared_lexicon, share)
        n_entries = int(self.document_frequency.sum())
        return ShardedMatrix(blocks, round(share * self.n_documents), len(self.lexicon), round(share * n_entries))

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
    """With `previous`, its settings and rules stay, and new words follow its own."""
    options = previous.options if previous else with_files_read(text_options)
    if any(piece.is_count_matrix for piece in pieces):
        if options.phrases:
            raise InputError("A count matrix has no word order, so it has no phrases. Drop --phrases.")
        options = options.model_copy(update={"keep_duplicates": True})
    with stage("Tokenizing"):
        cached = cache_corpus(pieces, read_options, options, cache_url)
    if not cached.n_tokens:
        raise InputError(
            f"The vocabulary is empty: none of the {cached.n_rows:,} rows holds a word. "
            "Check --text-column and --filter."
        )
    with stage("Choosing words"):
        candidates = _candidates(cached, options, previous)
        frequency = compute(tree_sum(cached.map(_count_documents, shared(candidates))))
        if options.vocabulary:
            if not frequency.any():
                raise InputError("No word of --vocabulary occurs in the corpus. Check the file and --text-column.")
            return CountedCorpus(cached, pieces, candidates, frequency, 0.0)
        n_known = len(previous) if previous else 0
        columns = choose_columns(candidates, frequency, cached.n_documents, n_known, cached.is_ready)
    if not len(columns):
        raise InputError(
            f"The vocabulary is empty: no word of the {cached.n_documents:,} documents is left after stop words and "
            "frequency bounds. Try --min-df 1, --max-df 1 or --stop-words none."
        )
    lexicon, kept = (
        replace(candidates, words=[candidates.words[column] for column in columns.tolist()]),
        frequency[columns],
    )
    unseen_share = float(kept[columns >= n_known].sum() / kept.sum()) if previous else 0.0
    return CountedCorpus(cached, pieces, lexicon, kept, unseen_share)


def _candidates(cached: CachedCorpus, options: TextOptions, previous: Lexicon | None) -> Lexicon:
    """A lexicon with the final rules, and every word that might be chosen."""
    if options.vocabulary:
        return previous or given_lexicon(options, cached.is_ready)
    rules = shared(previous.rules) if previous else _learn_rules(cached, options)
    # Rare forms of one stem can add up; and numbers and stop words take places among the leaders.
    least = 1 if options.stem else least_documents(options, cached.n_documents)
    most = (4 if options.stem else 3) * options.max_words // 2 + 5000
    # Part of a huge corpus is enough to nominate words, with a margin. The whole of it counts them afterwards.
    stride = math.ceil(len(cached.keys) / _MOST_NOMINATING_PIECES)
    least = max(1, least // (2 * stride - 1))
    common = common_words(cached.cache, cached.keys[::stride], cached.n_distinct, least, most)
    candidates: Lexicon = compute(
        task(candidate_lexicon, common, rules, shared(options), shared(previous.words if previous else ()))
    )
    return candidates


def _learn_rules(cached: CachedCorpus, options: TextOptions) -> Delayed:
    n_tokens = _PHRASE_SAMPLE_TOKENS if options.phrases else _SAMPLE_TOKENS
    share = max(n_tokens / cached.n_tokens, _SAMPLE_DOCUMENTS / cached.n_documents)
    return task(learn_rules, cached.map(_sample_block, share), shared(options), cached.is_ready)


def _sample_block(cache: BlockCache, key: str, skipped: Integers, share: float) -> Tokens:
    hashes = cache.outline(key).hashes
    rows = chosen_rows(hashes, skipped, share)
    distinct = rows[np.unique(hashes[rows], return_index=True)[1]]
    return cache.block(key).tokens.take(distinct, _LONGEST_SAMPLED)


def _count_documents(cache: BlockCache, key: str, skipped: Integers, lexicon: Lexicon) -> Integers:
    outline = cache.outline(key)
    if lexicon.rules.changes_frequencies:
        return lexicon.document_frequency(cache.block(key).tokens, chosen_rows(outline.hashes, skipped, 1.0))
    # The tokenizer's own counts serve, though a document with both straße and strasse is in them twice.
    held = outline.frequency
    if outline.lengths[skipped].any():
        own_columns = np.arange(len(held), dtype=np.int32)
        held = held - cache.block(key).tokens.document_frequency(own_columns, len(held), skipped)
    frequency = np.bincount(lexicon.columns(outline.words), held, len(lexicon) + 1)[:-1].astype(np.int64)
    return np.minimum(frequency, len(outline.hashes) - len(skipped))


def _count_block(cache: BlockCache, key: str, skipped: Integers, lexicon: Lexicon, share: float) -> csr_array:
    return lexicon.count_rows(cache.block(key).tokens, chosen_rows(cache.outline(key).hashes, skipped, share))
