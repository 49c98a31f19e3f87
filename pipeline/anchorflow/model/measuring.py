"""What `evaluate` counts in one piece. The counts of pieces add."""

import math
from collections import Counter
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.arrays import Array, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.errors import InputError
from anchorflow.methods.inference import Scorer as TopicScorer
from anchorflow.methods.inference import halves
from anchorflow.methods.topics import Topics
from anchorflow.model.metrics import pair_counts
from anchorflow.model.model import Model
from anchorflow.model.scoring import Scorer
from anchorflow.runs.folder import TOKENS
from anchorflow.runs.rows import main_topics
from anchorflow.runtime.tasks import compute, task

_SAMPLED_DOCUMENTS = 100_000
_MOST_LABELS = 10_000
_NO_TOPIC = -1


@dataclass(frozen=True)
class Totals:
    n_scored: int
    """Documents with a known word."""
    loss: float
    n_hidden_tokens: float
    pairs: Integers
    labels: Counter[tuple[str, int]]
    """Documents by label and main topic."""
    n_checked: int
    n_seen: int

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


@dataclass(frozen=True)
class FittedDocuments:
    """The content hashes of the documents that a model was fitted to; of a large corpus, those that `every` divides."""

    hashes: Array
    every: int

    @classmethod
    def of(cls, model: Model) -> "FittedDocuments | None":
        """None if the run's token cache is gone."""
        cache = TokenCache(model.run.path(TOKENS), model.reading, model.lexicon.options)
        every = math.ceil(model.record.facts["documents"] / _SAMPLED_DOCUMENTS)
        found = compute(
            [task(_sampled_hashes, cache, part.key, every) for part in model.run.parts(model.record.folder)]
        )
        return None if any(hashes is None for hashes in found) else cls(np.concatenate(found), every)

    def check(self, hashes: Array) -> tuple[int, int]:
        """How many of these documents can be looked up, and how many of those are found."""
        checked = hashes[hashes % self.every == 0]
        return len(checked), int(np.count_nonzero(np.isin(checked, self.hashes)))


@dataclass(frozen=True)
class Evaluation:
    """What a worker needs to measure a piece. `words` are each topic's likeliest."""

    scorer: Scorer
    topics: Topics
    words: Integers
    reading: ReadOptions
    label_column: str | None
    fitted: FittedDocuments | None

    @cached_property
    def layout(self) -> TopicScorer:
        return self.topics.scorer()


def measure_block(block: TokenBlock, evaluation: Evaluation) -> Totals:
    losses, pairs, slices = [], [], []
    for scored in evaluation.scorer.slices(block):
        losses.append(evaluation.layout.completion_loss(*halves(scored.counts)))
        main, weights = main_topics(scored.mixes)
        is_scored = weights > 0
        pairs.append(pair_counts(scored.counts[is_scored], evaluation.words))
        slices.append(np.where(is_scored, main, _NO_TOPIC))
    chosen = np.concatenate(slices)
    rows = np.flatnonzero(chosen != _NO_TOPIC)
    loss, n_hidden = np.sum(losses, axis=0).tolist()
    labels = _count_labels(block.piece, evaluation, chosen)
    n_checked, n_seen = evaluation.fitted.check(block.tokens.hashes()[rows]) if evaluation.fitted else (0, 0)
    return Totals(len(rows), loss, n_hidden, np.sum(pairs, axis=0), labels, n_checked, n_seen)


def _sampled_hashes(cache: TokenCache, key: str, every: int) -> Array | None:
    hashes = cache.hashes(key)
    return None if hashes is None else np.compress(hashes % every == 0, hashes)


def _count_labels(piece: Piece, evaluation: Evaluation, main_topics: Integers) -> Counter[tuple[str, int]]:
    if not (name := evaluation.label_column) or not len(main_topics):
        return Counter()
    values = pa.chunked_array([batch[name] for batch in read_piece(piece, evaluation.reading, [name], text=False)])
    try:
        labels = values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"Column {name!r} in {piece.origin} is {values.type}. Give one label a row.") from None
    if pc.count_distinct(labels).as_py() > _MOST_LABELS:
        raise InputError(f"Column {name!r} has over {_MOST_LABELS:,} distinct values. Choose a column of classes.")
    is_missing = pc.or_kleene(pc.is_null(values, nan_is_null=True), pc.equal(labels, ""))
    table = pa.table({"label": labels, "topic": main_topics, "is_missing": is_missing})
    table = table.filter(~pc.field("is_missing") & (pc.field("topic") != _NO_TOPIC))
    cells = table.group_by(["label", "topic"], use_threads=False).aggregate([([], "count_all")])
    return Counter({(cell["label"], cell["topic"]): cell["count_all"] for cell in cells.to_pylist()})
