"""`--dry-run`: what a job would read, and about how much memory it would take. No cluster is started."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, Piece, plan_pieces
from anchorflow.corpus.text_options import TextOptions, with_files_read
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.corpus.vocabulary.choice import least_documents
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.methods.options import MethodOptions
from anchorflow.model.model import Model
from anchorflow.model.trust import SLICE_CELLS
from anchorflow.runs.places import location
from anchorflow.runs.versions import shards_in
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.scratch import temporary_folder

# These come from measured peaks. A task holds a piece's text, tokens and counts, and a slice of topic mixes.
LIBRARY_BYTES = 255 * 2**20
_BYTES_PER_TEXT_BYTE = 4
_BYTES_PER_SLICE_CELL = 8
_MODEL_COPIES = 4
# Of a text's distinct words, about this share are not stop words.
_COUNTED_SHARE = 0.7
_STEEPEST_GROWTH = 0.7


class Learning(NamedTuple):
    text: TextOptions
    n_topics: int | Literal["auto"] = 0
    """No topics means no model."""
    options: MethodOptions = MethodOptions.applicable({})


def plan_summary(
    source: object,
    reading: ReadOptions,
    place: ClusterOptions,
    model: Model | Learning,
    done: Sequence[Piece] = (),
) -> Summary:
    """`model` is the one that the job scores with, or what it is to learn.

    Formats other than Parquet have to be converted to be measured; that copy is thrown away.
    """
    with temporary_folder() as staging, open_cluster(ClusterOptions(workers=place.workers or CPU_COUNT)):
        layout = plan_pieces(source, reading, staging, done)
        threads = 1 if place.cluster else place.workers or CPU_COUNT
        n_topics, n_words, memory = _sizes(layout.pieces, reading, model, min(threads, len(layout.pieces)))
    unchanged = shards_in(done).items()
    to_read = [piece for piece in layout.pieces if not shards_in([piece]).items() <= unchanged]
    facts: dict[str, Any] = {
        "dry_run": True,
        "corpus": location(source),
        "shards": len(layout.shards),
        "documents": sum(piece.n_rows for piece in layout.pieces),
        "text_bytes": sum(piece.n_bytes for piece in layout.pieces),
        "pieces": len(layout.pieces),
        "pieces_to_read": len(to_read),
        "documents_to_read": sum(piece.n_rows for piece in to_read),
        "words": n_words,
        "threads": threads,
        "memory_bytes": memory,
    }
    size = f"{quantity(facts['documents'], 'row')} and {format_bytes(facts['text_bytes'])} of text"
    where = "if one worker held it all" if place.cluster else f"in all, on {quantity(threads, 'thread')}"
    held = f"{n_topics:,} topics and about {n_words:,} words" if n_topics else "reading, without the moments"
    notes = [
        f"Corpus: {quantity(len(layout.shards), 'shard')}, {size}, cut into {quantity(len(layout.pieces), 'piece')}.",
        f"To read: {quantity(len(to_read), 'piece')}, {quantity(facts['documents_to_read'], 'row')}.",
        f"Memory: about {format_bytes(memory)} {where}, for {held}.",
        *skipped_notes(layout),
    ]
    return Summary("Dry run: nothing was changed.", facts, notes=notes)


def skipped_notes(layout: Layout) -> list[str]:
    return [f"Skipped {shard.reason}" for shard in layout.skipped]


def _sizes(
    pieces: Sequence[Piece], reading: ReadOptions, model: Model | Learning, n_tasks: int
) -> tuple[int, int, int]:
    """The numbers of topics and of words, and the peak memory."""
    memory = LIBRARY_BYTES + n_tasks * _BYTES_PER_TEXT_BYTE * max(piece.n_bytes for piece in pieces)
    if isinstance(model, Model):
        memory += _MODEL_COPIES * sum(array.nbytes for array in model.whole.fitted.arrays().values())
        cells = min(SLICE_CELLS, len(model) * max(piece.n_rows for piece in pieces))
        return len(model), len(model.words), memory + n_tasks * _BYTES_PER_SLICE_CELL * cells
    # A job that only scores need not load the methods.
    from anchorflow.methods.choosing import likely_count
    from anchorflow.methods.learn import learning_bytes

    n_words, n_entries = _likely_counts(pieces, reading, model.text)
    n_rows = sum(piece.n_rows for piece in pieces)
    n_topics = likely_count(n_rows, n_words) if model.n_topics == "auto" else model.n_topics
    return n_topics, n_words, memory + (learning_bytes(n_entries, n_words, n_topics, model.options) if n_topics else 0)


def _likely_counts(pieces: Sequence[Piece], reading: ReadOptions, text: TextOptions) -> tuple[int, int]:
    """The corpus's words and its entries of documents x words, from the largest piece."""
    largest = max(pieces, key=lambda piece: piece.n_bytes)
    growth = max(1, sum(piece.n_bytes for piece in pieces) / max(largest.n_bytes, 1))
    tokens = tokenize_piece(largest, reading, text).tokens
    frequency = tokens.document_frequency(np.arange(len(tokens)))
    # A word of the vocabulary is in this many of the piece's documents, on average.
    least = least_documents(text, sum(piece.n_rows for piece in pieces)) / growth
    n_words = float(np.count_nonzero(frequency >= max(round(least), 2)))
    if least < 2:
        # By Zipf's law, each halving of that number multiplies the words alike.
        power = math.log2(max(len(frequency), 1) / max(n_words, 1))
        n_words = max(n_words, 1) * (2 / max(least, 1e-9)) ** min(power, _STEEPEST_GROWTH)
    given = with_files_read(text).vocabulary
    return len(given) if given else min(text.max_words, round(n_words)), round(
        _COUNTED_SHARE * growth * frequency.sum()
    )
