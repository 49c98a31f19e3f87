"""Everything that the page shows, as plain values. A node is a topic or a group of topics, and topics come first."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.model.metrics import TOP_WORDS, diversity, npmi
from anchorflow.model.model import Model
from anchorflow.model.words import DEFAULT_RELEVANCE, POOL_SIZE, relevance_order
from anchorflow.report.aggregates import Aggregates, all_levels
from anchorflow.report.dates import fitting_unit, period_label, period_starts
from anchorflow.report.examples import Example, best_distinct
from anchorflow.report.excerpts import clipped
from anchorflow.report.prevalence import NEW_PART, WeightSums, chance_bar, prevalence, solid_periods
from anchorflow.report.relations import Similarity, flags

# These budgets keep a page of 1,000 topics under 5 MB. Each is shared among the nodes.
_PERIOD_VALUES, _GROUP_VALUES, _WORD_VALUES, _EXAMPLE_BYTES = 130_000, 70_000, 40_000, 1_300_000
_PERIODS_SHOWN, _GROUPS_SHOWN, _EXAMPLES_SHOWN = (30, 300), (20, 2000), 4

_SLIDER_STEPS = 10
_WORDS_SHOWN = 16
_LABEL_LENGTH = 80
_LEAST_DRIFT = 0.005


def page_content(model: Model, aggregates: Aggregates, examples: Sequence[Example]) -> dict[str, Any]:
    (noun, row, term), (ids, members) = model.fitted.nouns, all_levels(model)
    groups = [model.top_words(POOL_SIZE, level) for level in range(1, len(model.tree.levels))]
    pool, chances = map(np.vstack, zip(model.top_words(POOL_SIZE), *groups, strict=True))
    topic_pool, similarity, coherence = pool[: len(model)], Similarity(model, members), npmi(aggregates.pairs)

    nodes = _nodes(model, ids, members, similarity)
    vocabulary = _add_words(nodes, model, pool, chances)
    top_spellings = [[model.words[word] for word in topic] for topic in topic_pool[:, :TOP_WORDS].tolist()]
    drift, earlier = model.record.changes.drift, model.record.changes.earlier_words
    moved = {topic: round(value, 3) for topic, value in drift.items() if value >= _LEAST_DRIFT}
    topic_columns = {
        "anchor": [anchor and clipped(anchor, _LABEL_LENGTH) for anchor in model.anchors],
        "coherence": coherence.round(3).tolist(),
        "leading": aggregates.leading.tolist(),
        "flags": flags(model, aggregates, topic_pool, chances[: len(model)]),
        "related": similarity.related(model.topic_ids),
        "examples": _examples(examples, model.topic_ids, top_spellings),
        "drift": [moved.get(topic) for topic in model.record.topic_ids],
        "earlier": [earlier.get(topic) if topic in moved else None for topic in model.record.topic_ids],
    }
    for name, values in topic_columns.items():
        for node, value in zip(nodes, values, strict=False):
            node |= {} if value in (None, []) else {name: value}
    return {
        "noun": noun,
        "row": row,
        "term": term,
        "count": len(model),
        "rows": aggregates.n_rows,
        "scored": aggregates.n_scored,
        "left_out": {
            f"Rows with no {noun}": aggregates.n_rows - aggregates.n_scored - aggregates.n_weak - aggregates.n_repeated,
            "Weak rows, counted apart": aggregates.n_weak,
            "Rows delivered again": aggregates.n_repeated,
        },
        "coherence": float(coherence.mean()),
        "diversity": diversity(topic_pool[:, :TOP_WORDS]),
        "slider": {"steps": _SLIDER_STEPS, "start": round((1 - DEFAULT_RELEVANCE) * _SLIDER_STEPS)},
        **vocabulary,
        "nodes": nodes,
        "chance_bars": {size: chance_bar(size) for size in model.tree.sizes},
        "changes": _changes(model),
        "trends": _trends(aggregates, members),
        "groups": _groups(aggregates, members),
    }


def _nodes(model: Model, ids: Integers, members: csr_array, similarity: Similarity) -> list[dict[str, Any]]:
    """`place` orders the members of one group so that alike ones are neighbours."""
    parents, siblings, places = model.tree.parents, defaultdict(list), np.empty(len(ids), int)
    for index, node in enumerate(ids.tolist()):
        siblings[parents.get(node)].append(index)
    for each in siblings.values():
        places[similarity.ordered(np.array(each))] = np.arange(len(each))
    labels, shares = model.labels, _significant(model.shares @ members)
    return [
        {"id": node, "parent": parents.get(node), "place": place, "share": share}
        | ({"name": model.names[node]} if node in model.names else {"label": clipped(labels[node], _LABEL_LENGTH)})
        for node, place, share in zip(ids.tolist(), places.tolist(), shares, strict=True)
    ]


def _add_words(nodes: list[dict[str, Any]], model: Model, pool: Integers, chances: Floats) -> dict[str, Any]:
    """Give each node its words, as positions in the list that is returned, and their chances in parts per million.

    Where the whole pools do not fit, a node keeps its likeliest words and those that the slider can bring to the top.
    """
    frequencies = model.word_frequencies
    is_kept = np.tile(np.arange(pool.shape[1]) < _WORD_VALUES // len(nodes), (len(nodes), 1))
    for relevance in np.linspace(0, 1, _SLIDER_STEPS + 1) if not is_kept.all() else ():
        np.put_along_axis(is_kept, relevance_order(chances, frequencies[pool], relevance)[:, :_WORDS_SHOWN], True, 1)
    is_kept[:, 1:] &= chances[:, 1:] > 0
    used = np.unique(pool[is_kept])
    positions, weights = np.searchsorted(used, pool), np.rint(chances * 1e6).astype(int)
    for node, kept, own_positions, own_weights in zip(nodes, is_kept, positions, weights, strict=True):
        node.update(words=own_positions[kept].tolist(), weights=own_weights[kept].tolist())
    return {
        "spellings": [clipped(model.words[word], _LABEL_LENGTH) for word in used.tolist()],
        "frequencies": _significant(np.maximum(frequencies[used] * 1e6, 1e-6)),
    }


def _examples(examples: Sequence[Example], ids: Integers, top_spellings: list[list[str]]) -> list[list[dict[str, Any]]]:
    """For each topic, in order of date, as many as its part of the budget holds. The first is always shown."""
    offered, shown = defaultdict(list), []
    for example in examples:
        offered[example.topic].append(example)
    for topic, words in zip(ids.tolist(), top_spellings, strict=True):
        room, quotes = _EXAMPLE_BYTES // len(ids), list[dict[str, Any]]()
        chosen = best_distinct(offered[topic], words, _EXAMPLES_SHOWN)
        for example in chosen:
            quote = {name: getattr(example, name) for name in ("document", "weight", "excerpt", "day")}
            if _size(quote) <= room or not quotes:
                quotes.append(quote)
                room -= _size(quote)
                if _size(example.passages) <= room // 2:
                    quote["passages"] = example.passages
                    room -= _size(example.passages)
        shown.append(sorted(quotes, key=lambda quote: quote["day"] or ""))
    return shown


def _size(value: object) -> int:
    return len(repr(value).encode())


def _changes(model: Model) -> dict[str, Any]:
    changes = model.record.changes
    retired = [
        {"id": topic, "name": model.names.get(topic), "words": changes.earlier_words.get(topic)}
        | {"successor": changes.successors.get(topic)}
        for topic in changes.retired
    ]
    return {"added": changes.added, "retired": retired, "themes": [theme.words for theme in changes.themes]}


def _trends(aggregates: Aggregates, members: csr_array) -> dict[str, Any] | None:
    sums = aggregates.by_period.with_documents()
    if not len(sums.keys):
        return None
    most = int(np.clip(_PERIOD_VALUES // members.shape[1], *_PERIODS_SHOWN))
    unit = fitting_unit(sums.keys, aggregates.shown_unit, most)
    sums = sums.regrouped(period_starts(sums.keys, unit))
    return {
        "unit": unit,
        "labels": [period_label(start, unit) for start in sums.keys.tolist()],
        "days": sums.keys.astype(int).tolist(),
        "solid": solid_periods(sums.documents).tolist(),
        "new_part": NEW_PART,
        "covered": int(sums.documents.sum()),
        **_estimates(sums, members),
    }


def _groups(aggregates: Aggregates, members: csr_array) -> dict[str, Any] | None:
    sums = aggregates.by_group.with_documents()
    if not len(sums.keys):
        return None
    most = int(np.clip(_GROUP_VALUES // members.shape[1], *_GROUPS_SHOWN))
    largest = sums.take(np.sort(np.argsort(-sums.documents, kind="stable")[:most]))
    return {
        "count": len(sums.keys),
        "labels": [clipped(name, _LABEL_LENGTH) for name in largest.keys.tolist()],
        "covered": int(sums.documents.sum()),
        **_estimates(largest, members),
    }


def _estimates(sums: WeightSums, members: csr_array) -> dict[str, Any]:
    packed = {name: _packed(values.T) for name, values in vars(prevalence(sums, members)).items()}
    return {"documents": sums.documents.tolist(), **packed}


def _packed(shares: Floats) -> str:
    """Two bytes for each. They hold its square root, so that small shares keep their digits."""
    return base64.b64encode(np.rint(np.sqrt(shares) * 65535).astype("<u2").tobytes()).decode()


def _significant(values: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values.tolist()]
