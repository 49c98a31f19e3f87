"""Join a run to its vectors: where they come from, topics learnt with them, and their view in later versions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.vectors import ColumnVectors, ModelVectors, Vectors, probe_of
from anchorflow.errors import InputError
from anchorflow.methods.embeddings.learn import count_topics, learn_with_vectors, placed_by_words, vector_share
from anchorflow.methods.embeddings.view import VectorView
from anchorflow.methods.fitted import Fitted
from anchorflow.methods.learn import Learned
from anchorflow.methods.sample import Side
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model
from anchorflow.runs.folder import TOKENS
from anchorflow.runtime.progress import note
from anchorflow.runtime.tasks import compute, shared, task


def vectors_for(model: Model, reading: ReadOptions | None = None, column: str | None = None) -> Vectors | None:
    """The vectors that score the run's own corpus, or with `reading` another. None where words alone do."""
    view, settings = model.vectors, model.record.settings
    if view is None and column:
        raise InputError(f"{model.run} was fitted without embeddings. Leave out --embedding-column, or fit with it.")
    if view is None or not (view.is_scored or column):
        return None
    if column or settings["embedding_column"]:
        name = column or settings["embedding_column"]
        return ColumnVectors(reading or model.reading, name, view.width, is_required=bool(column))
    cache_url = None if reading else model.run.path(TOKENS)
    return ModelVectors(reading or model.reading, settings["embed"], view.width, cache_url, view.probe)


def learn_from_both(
    corpus: CountedCorpus, n_topics: int | str, settings: Mapping[str, Any], levels: Sequence[int] = ()
) -> tuple[Learned, VectorView]:
    """`settings` are the run's, and name a column or a model."""
    reading, is_scored, remark, probe = corpus.cache.reading, True, "", None
    if isinstance(n_topics, str):
        choice = count_topics(corpus, settings["seed"])
        n_topics, remark = choice.n_topics, choice.remark
    if column := settings["embedding_column"]:
        source: Vectors = compute(task(ColumnVectors.found_in, shared(corpus.pieces), reading, column))
    else:
        share = vector_share(corpus, n_topics)
        if not (is_scored := settings["embed_all"] or share == 1):
            note(f"Embedding a sample of {share:.1%}. Rows are scored by their words, unless you add --embed-all.")
        probe = compute(task(probe_of, settings["embed"]))
        source = ModelVectors(reading, settings["embed"], len(probe), corpus.cache.url if is_scored else None, probe)
    learned, view = learn_with_vectors(corpus, _side(corpus, source), n_topics, settings["seed"], levels)
    remark = f"{remark} {learned.remark}".strip()
    return replace(learned, remark=remark), replace(view, is_scored=is_scored, probe=probe)


def carried_view(parent: Model, fitted: Fitted, topic_ids: Sequence[int], corpus: CountedCorpus) -> VectorView | None:
    """The parent's view for the next version's topics. Those that are new or changed are placed by their words."""
    view, row_of = parent.vectors, {topic_id: row for row, topic_id in enumerate(parent.record.topic_ids)}
    if view is None:
        return None
    topics = cast(Topics, fitted)
    rows = np.flatnonzero([topic_id in row_of for topic_id in topic_ids])
    earlier = np.array([row_of[topic_ids[row]] for row in rows.tolist()], np.int64)
    old = csr_array(cast(Topics, parent.fitted).table[earlier])
    is_still = abs(csr_array(topics.table[rows])[:, : old.shape[1]] - old).max(axis=1).toarray() <= 1e-4
    means, is_new = np.zeros((len(topics), view.means.shape[1]), np.float32), np.ones(len(topics), bool)
    means[rows[is_still]], is_new[rows[is_still]] = view.means[earlier[is_still]], False
    view, source = replace(view, means=means), vectors_for(parent)
    return placed_by_words(corpus, _side(corpus, source), topics, view, is_new) if source and is_new.any() else view


def _side(corpus: CountedCorpus, source: Vectors) -> Side:
    return lambda share: [task(source.take, *each) for each in zip(corpus.pieces, corpus.rows(share), strict=True)]
