"""`--dry-run`: what a job would read, and about how much memory it would take. No cluster is started."""

import math
from collections.abc import Sequence
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import format_bytes

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, Piece, plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.model.trust import SLICE_CELLS
from anchorflow.moments.planner import peak_bytes
from anchorflow.runs.places import location
from anchorflow.runs.versions import shards_in
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.scratch import temporary_folder

LIBRARY_BYTES = 300 * 2**20


def plan_summary(
    source: object,
    reading: ReadOptions,
    place: ClusterOptions,
    n_topics: int,
    words: int | TextOptions,
    done: Sequence[Piece] = (),
) -> Summary:
    """`words` is the size of the vocabulary, or the settings that will choose it. No topics means no model.

    Formats other than Parquet have to be converted to be measured; that copy is thrown away.
    """
    with temporary_folder() as staging, open_cluster(ClusterOptions(workers=place.workers or CPU_COUNT)):
        layout = plan_pieces(source, reading, staging, done)
        n_words = words if isinstance(words, int) else _likely_words(layout.pieces, reading, words)
    unchanged = shards_in(done).items()
    to_read = [piece for piece in layout.pieces if not shards_in([piece]).items() <= unchanged]
    threads = 1 if place.cluster else place.workers or CPU_COUNT
    memory = _worker_bytes(layout.pieces, n_topics, n_words, threads)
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
    where = "for each one-thread worker" if place.cluster else f"in all, on {quantity(threads, 'thread')}"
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


def _likely_words(pieces: Sequence[Piece], reading: ReadOptions, text: TextOptions) -> int:
    """From the largest piece, by Heaps' law: distinct words grow about as the square root of the text."""
    largest = max(pieces, key=lambda piece: piece.n_bytes)
    growth = math.sqrt(sum(piece.n_bytes for piece in pieces) / max(largest.n_bytes, 1))
    return min(text.max_words, round(growth * len(tokenize_piece(largest, reading, text).tokens.words)))


def _worker_bytes(pieces: Sequence[Piece], n_topics: int, n_words: int, threads: int) -> int:
    cells = min(SLICE_CELLS, n_topics * max(piece.n_rows for piece in pieces))
    text = max(piece.n_bytes for piece in pieces)
    return LIBRARY_BYTES + peak_bytes(n_words, n_topics, min(threads, len(pieces)), text, cells)
