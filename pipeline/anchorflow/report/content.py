"""Everything that the page shows, as plain values. Lists of topics are in order of share, largest first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import eye_array

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.methods.topics import Topics
from anchorflow.model.metrics import TOP_WORDS, diversity, npmi, pair_lift
from anchorflow.model.model import Model
from anchorflow.model.words import DEFAULT_RELEVANCE, POOL_SIZE, likeliest_words, relevance_order, word_frequencies
from anchorflow.report import layout
from anchorflow.report.aggregates import Aggregates
from anchorflow.report.dates import fitting_unit, period_label, period_starts
from anchorflow.report.examples import Example, best_distinct
from anchorflow.report.excerpts import clipped
from anchorflow.report.prevalence import WeightSums, prevalence

MOST_PERIODS_SHOWN = 300
MOST_GROUPS_SHOWN = 60

_SLIDER_STEPS = 10
_WORDS_SHOWN = 16
_RELATED_SHOWN = 4
_LABEL_LENGTH = 80

_DUPLICATE_COSINE = 0.85
# In short texts many pairs never meet, which puts even a good topic's NPMI below 0.
_INCOHERENT_LIFT = 1.5
_GENERAL_COSINE = 0.9
# Among fewer topics, a large one resembles the corpus because it is much of the corpus.
_FEWEST_FOR_GENERAL = 8
_MINOR_PART_OF_EVEN_SHARE = 0.02


def page_content(model: Model, aggregates: Aggregates, examples: Sequence[Example]) -> dict[str, Any]:
    order = np.argsort(-model.shares, kind="stable")
    pool = likeliest_words(model.components, POOL_SIZE)
    frequencies = word_frequencies(model.components, model.shares)
    rows = np.vstack([model.components[:, np.unique(pool)], frequencies[np.unique(pool)]])
    cosines = layout.cosines((rows @ rows.T).astype(np.float64))
    coherence = npmi(aggregates.pairs)
    are_topics = isinstance(model.fitted, Topics)
    # Causes are independent by assumption, so only their symptoms can relate them.
    similarity = layout.correlations(model.fitted.moments) if isinstance(model.fitted, Topics) else cosines[:-1, :-1]
    noun = "topic" if are_topics else "cause"
    identities, flags = _identities(model), _flags(aggregates, model.topic_ids, cosines, noun)
    spellings, words = _words(model, pool, frequencies)
    topics = [
        {
            **identities[topic],
            **words[topic],
            "coherence": round(float(coherence[topic]), 3),
            "leading": int(aggregates.leading[topic]),
            "unscored": 0,
            "flags": flags[topic],
            "related": _related(similarity, topic, model.topic_ids),
            "examples": [
                {name: getattr(each, name) for name in ("document", "weight", "excerpt")}
                for each in best_distinct([each for each in examples if each.topic == model.topic_ids[topic]], (), 3)
            ],
        }
        for topic in order
    ]
    similarity = similarity[order][:, order]
    return {
        "noun": noun,
        "row": "document" if are_topics else "record",
        "term": "word" if are_topics else "symptom",
        "rows": aggregates.n_rows,
        "scored": aggregates.n_scored,
        "coherence": float(coherence.mean()),
        "diversity": diversity(pool[:, :TOP_WORDS]),
        "slider": {"steps": _SLIDER_STEPS, "start": round((1 - DEFAULT_RELEVANCE) * _SLIDER_STEPS)},
        "spellings": spellings,
        "topics": topics,
        "circles": _rounded(layout.circles(similarity, model.shares[order])),
        "tree": layout.tree(similarity),
        "trends": _trends(aggregates, order),
        "groups": _groups(aggregates, order),
    }


def _identities(model: Model) -> list[dict[str, Any]]:
    return [
        {"id": id_, "name": model.names.get(id_), "anchor": anchor and clipped(anchor, _LABEL_LENGTH), "share": share}
        for id_, anchor, share in zip(model.topic_ids.tolist(), model.anchors, model.shares.tolist(), strict=True)
    ]


def _flags(aggregates: Aggregates, ids: Integers, cosines: Floats, noun: str) -> list[list[tuple[str, str]]]:
    """For each topic, a label and a reason for each warning. The last row of `cosines` is the whole corpus's."""
    count, leading, offered = len(ids), aggregates.leading, aggregates.n_scored
    others = cosines[:-1, :-1] * (1 - np.eye(count))
    flags: list[list[tuple[str, str]]] = [[] for _ in range(count)]
    for topic in np.flatnonzero(others.max(axis=1) >= _DUPLICATE_COSINE):
        twin, cosine = ids[others[topic].argmax()], others[topic].max()
        flags[topic].append(("duplicate", f"Nearly the same as {noun} {twin} (cosine {cosine:.2f})."))
    for topic in np.flatnonzero((npmi(aggregates.pairs) < 0) & (pair_lift(aggregates.pairs) < _INCOHERENT_LIFT)):
        reason = "Its likeliest words appear together little more often than by chance, if at all."
        flags[topic].append(("incoherent", reason))
    for topic in np.flatnonzero((cosines[-1, :-1] >= _GENERAL_COSINE) & (count >= _FEWEST_FOR_GENERAL)):
        flags[topic].append(("general", "Its words are much the same as those of the whole corpus."))
    for topic in np.flatnonzero(leading < _MINOR_PART_OF_EVEN_SHARE * offered / count):
        flags[topic].append(("minor", f"It is the main {noun} of only {leading[topic]:,} of {offered:,} rows."))
    return flags


def _words(model: Model, pool: Integers, frequencies: Floats) -> tuple[list[str], list[dict[str, Any]]]:
    """The spellings in use, and for each topic: its words as positions among them, and their order at each step."""
    used, positions = np.unique(pool, return_inverse=True)
    in_topic = np.take_along_axis(model.components, pool, axis=1)
    relevances = [1 - step / _SLIDER_STEPS for step in range(_SLIDER_STEPS + 1)]
    orders = np.stack([relevance_order(in_topic, frequencies[pool], value) for value in relevances], axis=1)
    # In parts per million: whole numbers are the shortest in JSON.
    weights = np.rint(in_topic * 1e6).astype(int)
    present = np.maximum((in_topic > 0).sum(axis=1), 1)
    topics = [
        {
            "words": positions[topic, :count].tolist(),
            "weights": weights[topic, :count].tolist(),
            "orders": orders[topic, :, : min(count, _WORDS_SHOWN)].tolist(),
        }
        for topic, count in enumerate(present)
    ]
    return [clipped(model.words[word], _LABEL_LENGTH) for word in used.tolist()], topics


def _related(similarity: Floats, topic: int, ids: Integers) -> list[tuple[int, float]]:
    nearest = [other for other in np.argsort(-similarity[topic], kind="stable")[: _RELATED_SHOWN + 1] if other != topic]
    pairs = [(int(ids[other]), round(float(similarity[topic, other]), 2)) for other in nearest[:_RELATED_SHOWN]]
    return [(other, value) for other, value in pairs if value > 0]


def _trends(aggregates: Aggregates, order: Integers) -> dict[str, Any] | None:
    sums = aggregates.by_period.with_documents()
    if not len(sums.keys):
        return None
    unit = fitting_unit(sums.keys, aggregates.shown_unit, MOST_PERIODS_SHOWN)
    sums = sums.regrouped(period_starts(sums.keys, unit))
    return {
        "unit": unit,
        "labels": [period_label(start, unit) for start in sums.keys.tolist()],
        "days": sums.keys.astype(int).tolist(),
        **_estimates(sums, np.arange(len(sums.keys)), order),
    }


def _groups(aggregates: Aggregates, order: Integers) -> dict[str, Any] | None:
    sums = aggregates.by_group.with_documents()
    if not len(sums.keys):
        return None
    largest = np.sort(np.argsort(-sums.documents, kind="stable")[:MOST_GROUPS_SHOWN])
    return {
        "count": len(sums.keys),
        "labels": [clipped(name, _LABEL_LENGTH) for name in sums.keys[largest].tolist()],
        **_estimates(sums, largest, order),
    }


def _estimates(sums: WeightSums, cells: Integers, order: Integers) -> dict[str, Any]:
    """`mean`, `low` and `high` are topics x cells."""
    return {
        "documents": sums.documents[cells].tolist(),
        "covered": int(sums.documents.sum()),
        "overall": _rounded(sums.weights.sum(axis=0)[order] / sums.documents.sum()),
        **{
            name: _rounded(values[cells].T[order])
            for name, values in vars(prevalence(sums, eye_array(len(order), format="csr"))).items()
        },
    }


def _rounded(values: Array) -> Any:
    return np.round(values.astype(np.float64), 4).tolist()
