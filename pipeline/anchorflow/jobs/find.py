"""Find a run's documents: the most typical of a topic or group, or the nearest to a text or to another document."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from anchorflow.arrays import Array, Floats
from anchorflow.corpus.buffers import to_numpy
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import pick_rows
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.corpus.tokenizing.words import Words
from anchorflow.corpus.vectors import ModelVectors, Vectors, embed_texts
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.settings import FindSettings
from anchorflow.model.embeddings import vectors_for
from anchorflow.model.model import Model, load
from anchorflow.report.excerpts import excerpt
from anchorflow.runs.folder import TOKENS, RunFolder
from anchorflow.runs.records import Part
from anchorflow.runs.rows import listed_weights, numbers, read_rows
from anchorflow.runs.versions import readable_again
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce, tree_sum

# A document of this many tokens gets half marks: a very short one is pure in its topic, but shows little.
_HALF_MARKS_TOKENS = 15
# Nearness is this much of shared topics, and the rest of shared words.
_TOPIC_PART = 0.2
# Shared words are any tokens, also those too rare or too common for the vocabulary, so they are known by hash.
_BUCKETS = 2**20
_MOST_PIECES_FOR_RARITY = 16

_HIT = np.dtype([("score", "f8"), ("piece", "i8"), ("row", "i8"), ("topic", "i8")])


@dataclass(frozen=True)
class _Typical:
    """Scores rows by their weight in some topics, by how well they are explained, and by their length."""

    topic_ids: Array

    def scores(self, rows: pa.Table, piece: Piece) -> Floats:
        mixes = listed_weights(rows, int(self.topic_ids.max()) + 1)
        is_led = np.isin(numbers(rows, "topic", -1), self.topic_ids)
        scores: Floats = is_led * mixes[:, self.topic_ids].sum(axis=1)
        # Rows of format 1 have neither column, and those of causes have no confidence.
        if "tokens" in rows.column_names:
            tokens = numbers(rows, "tokens")
            fit = numbers(rows, "confidence", 1) / numbers(rows, "weight", 1)
            scores = scores * fit * tokens / (tokens + _HALF_MARKS_TOKENS)
        return scores


@dataclass(frozen=True)
class _Near:
    """Scores rows by the cosine of their tf-idf vector, and of the root of their mix, with the query's.

    Where the query and a row both have an embedding, its cosine counts as much as those two together.
    """

    cache: TokenCache
    rarity: Floats
    words: Floats
    mix_roots: Floats
    """By topic id."""
    own_id: str | None
    vectors: Vectors | None
    vector: Floats | None

    def scores(self, rows: pa.Table, piece: Piece) -> Floats:
        by_topics = listed_weights(rows, len(self.mix_roots)).sqrt() @ self.mix_roots
        weighed = _tf_idf(self.cache.block(piece).tokens, self.rarity)
        by_words = weighed @ self.words
        weighed.data **= 2
        by_words /= np.sqrt(np.maximum(weighed.sum(axis=1), 1e-30))
        scores: Floats = _TOPIC_PART * by_topics + (1 - _TOPIC_PART) * by_words
        if self.vectors and self.vector is not None:
            cosines = np.concatenate([_cosines(batch, self.vector) for batch in self.vectors.batches(piece)])
            scores = np.where(np.isnan(cosines), scores, (scores + cosines) / 2)
        if self.own_id is not None:
            scores[_rows_with_id(rows, self.own_id)] = 0
        return scores


def run(settings: FindSettings) -> Summary:
    model = load(settings.run, settings.version, settings.tokenizer)
    wanted = None if settings.topic is None else model.topic_ids[model.tree.rows(settings.topic)]
    with open_cluster(settings):
        pieces, parts = readable_again(model.run, model.record), model.run.parts(model.record.folder)
        query = shared(_near(model, pieces, parts, settings) if wanted is None else _Typical(wanted))
        each = [
            task(_best_in, query, model.run, number, piece, part, settings.top)
            for number, (piece, part) in enumerate(zip(pieces, parts, strict=True))
        ]
        hits = compute(tree_reduce(lambda found: _best(np.concatenate(found), settings.top), each))
        opened = {
            number: task(_openings, pieces[number], shared(model.reading), hits["row"][hits["piece"] == number])
            for number in np.unique(hits["piece"]).tolist()
        }
        texts = compute(opened)
    return Summary(
        rows=[
            {"id": texts[piece][row][0], "score": round(score, 4), "topic": topic if topic >= 0 else None}
            | {"excerpt": texts[piece][row][1]}
            for score, piece, row, topic in hits.tolist()
        ]
    )


def _near(model: Model, pieces: Sequence[Piece], parts: Sequence[Part], settings: FindSettings) -> _Near:
    model.as_topics("find --text or --like", "Use --topic.")
    lexicon, text = model.lexicon, settings.text
    cache = TokenCache(model.run.path(TOKENS), model.reading, lexicon.options)
    vectors, vector = vectors_for(model) if model.vectors else None, None
    if settings.like is None:
        tokens = lexicon.tokenize([text])
        vector = embed_texts(vectors.model, [text], vectors.probe)[0] if isinstance(vectors, ModelVectors) else None
    else:
        places = compute([task(_places_of, model.run, part, settings.like) for part in parts])
        holding = [(piece, rows[:1].astype(np.int64)) for piece, rows in zip(pieces, places, strict=True) if len(rows)]
        if not holding:
            raise InputError(f"{model.run} has no document {settings.like!r}. `export --documents` lists the ids.")
        tokens = compute(task(_tokens_of, shared(cache), *holding[0]))
        vector = compute(task(vectors.take, *holding[0]))[0] if vectors else None
    if not len(tokens.ids):
        subject = f"Document {settings.like!r}" if text is None else "The text"
        raise InputError(f"{subject} has no words, so nothing is near it. Give another.")
    counted = pieces[:: math.ceil(len(pieces) / _MOST_PIECES_FOR_RARITY)]
    frequency = compute(tree_sum([task(_document_frequency, shared(cache), piece) for piece in counted]))
    rarity = (1 + np.log((1 + sum(piece.n_rows for piece in counted)) / (1 + frequency))).astype(np.float32)
    mix = model.whole.fitted.inference()(lexicon.count_rows(tokens, np.arange(1)))[0, model.shown_rows]
    words, mix_roots = _tf_idf(tokens, rarity).toarray()[0], np.zeros(int(model.topic_ids.max()) + 1, np.float32)
    mix_roots[model.topic_ids] = np.sqrt(mix)
    return _Near(cache, rarity, words / np.linalg.norm(words), mix_roots, settings.like, vectors, vector)


def _cosines(vectors: Floats, vector: Floats) -> Floats:
    """NaN where either is missing, which is all zeros."""
    with np.errstate(invalid="ignore"):
        cosines: Floats = vectors @ vector / (np.linalg.norm(vectors, axis=1) * np.linalg.norm(vector))
    return cosines


def _document_frequency(cache: TokenCache, piece: Piece) -> Array:
    summary = cache.summary(piece)
    return np.bincount(_buckets(summary.words), summary.frequency, _BUCKETS)


def _buckets(words: Words) -> Array:
    return (words.hashes % _BUCKETS).astype(np.int32)


def _tf_idf(tokens: Tokens, rarity: Floats) -> csr_array:
    counts = tokens.count(_buckets(tokens.words), _BUCKETS, np.arange(len(tokens)))
    counts.data = (1 + np.log(counts.data)) * rarity[counts.indices]
    return counts


def _rows_with_id(rows: pa.Table, wanted: str) -> Array:
    return to_numpy(pc.indices_nonzero(pc.match_like(rows["id"].cast(pa.string()), _literal(wanted))))


def _literal(text: str) -> str:
    """A pattern takes Python text as it is. A scalar would make Arrow import pandas."""
    return text.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")


def _places_of(run: RunFolder, part: Part, wanted: str) -> Array:
    return _rows_with_id(read_rows(run, part), wanted)


def _tokens_of(cache: TokenCache, piece: Piece, rows: Array) -> Tokens:
    return cache.block(piece).tokens.take(rows)


def _best_in(query: _Typical | _Near, run: RunFolder, number: int, piece: Piece, part: Part, count: int) -> Array:
    rows = read_rows(run, part)
    hits = np.empty(len(rows), _HIT)
    hits["score"], hits["piece"], hits["row"] = query.scores(rows, piece), number, np.arange(len(rows))
    hits["topic"] = numbers(rows, "topic", -1)
    return _best(hits[hits["score"] > 0], count)


def _best(hits: Array, count: int) -> Array:
    best: Array = hits[np.argsort(-hits["score"], kind="stable")[:count]]
    return best


def _openings(piece: Piece, reading: ReadOptions, rows: Array) -> dict[int, tuple[Any, str]]:
    """Each row's id, as JSON can hold it, and its excerpt."""
    return {
        row: (document if isinstance(document, int | str | None) else str(document), excerpt(text))
        for row, document, text in pick_rows(piece, reading, rows.tolist())
    }
