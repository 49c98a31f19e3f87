"""Short ways from strings to tokens and to a counted corpus."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from anchorflow.corpus.counted import CountedCorpus, count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.tokens import tokenize
from anchorflow.runtime.tasks import compute
from tests.support.corpora import write_shards


def as_tokens(texts: Sequence[str | None], **settings) -> Tokens:
    return tokenize([pa.array(texts, pa.large_string())], TextOptions(**settings))


def as_lists(tokens: Tokens) -> list[list[str]]:
    words = tokens.words.to_list()
    return [[words[word] for word in row] for row in np.split(tokens.ids, tokens.offsets[1:-1])]


def count_folder(corpus: Path, cache: Path, previous=None, cache_url=None, **settings) -> CountedCorpus:
    pieces = plan_pieces(str(corpus), ReadOptions(), str(cache / "staged")).pieces
    return count_corpus(pieces, ReadOptions(), TextOptions(**settings), cache_url or str(cache), previous)


def count(folder: Path, texts: Sequence, pieces: int = 1, ids: Sequence | None = None, **settings) -> CountedCorpus:
    """Count texts, or lists of tokens, in this many pieces."""
    scratch = Path(tempfile.mkdtemp(dir=folder))
    table = pa.table({"id": range(len(texts)) if ids is None else ids, "text": texts})
    for piece in range(pieces):
        # Partitions are never read together, however small they are.
        rows = table[len(table) * piece // pieces : len(table) * (piece + 1) // pieces]
        write_shards(scratch / "corpus" / f"part={piece:03d}", rows, 1)
    return count_folder(scratch / "corpus", scratch / "cache", **settings)


def dense(corpus: CountedCorpus, share: float = 1.0) -> np.ndarray:
    return sp.vstack(compute(corpus.matrix(share).blocks)).toarray()


def bag(corpus: CountedCorpus, text: str) -> dict[str, int]:
    row = corpus.lexicon.count_texts([text])
    return {corpus.lexicon.words[column]: int(times) for column, times in zip(row.indices, row.data, strict=True)}


def random_texts(words: Sequence[str], n_documents: int, length: int, seed: int = 0) -> list[str]:
    """Documents of words drawn with falling chances."""
    chances = 1 / np.arange(5, len(words) + 5)
    rows = np.random.default_rng(seed).choice(words, (n_documents, length), p=chances / chances.sum())
    return [" ".join(row) for row in rows]
