from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from anchorflow.model.metrics import npmi, pair_counts
from anchorflow.report.aggregates import Aggregates, ReportContext, merge_aggregates
from tests.support.reports import model_of, planted_scene

BOTH = {"time_column": "date", "by": "label"}


@pytest.fixture(scope="module")
def scene():
    return planted_scene()


@pytest.mark.parametrize(("n_pieces", "slice_rows"), [(1, 600), (1, 70), (20, 600)])
def test_prevalence_is_the_plain_mean_however_the_rows_are_cut(scene, tmp_path, n_pieces, slice_rows):
    mixes = scene.mixes * (np.arange(600) % 7 > 0)[:, None]
    aggregates, _, context = replace(scene, mixes=mixes).aggregated(tmp_path, n_pieces, slice_rows, **BOTH)
    labels = {
        "period": np.array([f"{day:%Y-%m}" for day in scene.table["date"].to_pylist()]),
        "group": scene.table["label"].to_numpy().astype(str),
    }
    rows = aggregates.prevalence_table().to_pylist()
    assert len(rows) == (48 + 6) * 6
    for row in rows:
        kind = "period" if row["period"] else "group"
        weights = mixes[(labels[kind] == row[kind]) & mixes.any(axis=1), row["topic"] - 10]
        assert (row["documents"], row["prevalence"]) == (len(weights), pytest.approx(weights.mean(), abs=1e-6))
        assert 0 <= row["low"] < row["prevalence"] < row["high"] <= 1
    np.testing.assert_array_equal(aggregates.pairs, pair_counts(scene.counts, context.top_words))


@pytest.mark.parametrize(
    ("dates", "period", "first", "count"),
    [
        ([1800 + row % 200 for row in range(600)], "auto", "1800s", 20),
        ([1800 + row % 200 for row in range(600)], "year", "1800", 200),
        ([1990 + row % 3 for row in range(600)], "auto", "1990", 3),
        ([date(2020, 5, 1 + row % 30) for row in range(599)] + [date.max], "auto", "2020-05-01", 31),
        ([date(2020, 5, 1 + row % 30) for row in range(599)] + [None], "week", "2020-04-27", 5),
    ],
)
def test_the_period_fits_the_dates(scene, tmp_path, dates, period, first, count):
    aggregates, *_ = scene.with_columns(date=dates).aggregated(tmp_path, time_column="date", period=period)
    periods = aggregates.prevalence_table()["period"].unique().to_pylist()
    assert (periods[0], len(periods)) == (first, count)


def test_saved_aggregates_follow_topics_by_id_and_words_by_spelling(scene, tmp_path):
    old, pieces, context = scene.aggregated(tmp_path, **BOTH)
    # Topic 10 is retired, 99 is new, and both the topics and the vocabulary are in another order.
    topics = scene.model.fitted.take(np.array([5, 4, 3, 2, 1, 0]))
    components = topics.components[:, ::-1].copy()
    components[0, np.argsort(-components[0])[:2]] *= 0.01, 3
    later = model_of(replace(topics, components=components), scene.model.words[::-1], [15, 14, 13, 12, 11, 99])
    later_context = ReportContext.of(later, context.reading, context.options)
    restated = merge_aggregates([Aggregates.from_bytes(old.to_bytes()).restated(later_context)])

    def rows(aggregates, ids):
        found = [row for row in aggregates.prevalence_table().to_pylist() if row["topic"] in ids]
        return sorted(found, key=lambda row: row["topic"])

    assert rows(restated, range(11, 16)) == rows(old, range(11, 16))
    assert {row["prevalence"] for row in rows(restated, [99])} == {0}
    assert restated.offered.tolist() == [600] * 5 + [0]
    np.testing.assert_allclose(npmi(restated.pairs)[1:5], npmi(old.pairs)[4:0:-1])
    assert npmi(restated.pairs)[0] == pytest.approx(npmi(old.pairs[:, 5:, 1:, 1:])[0])
    examples = restated.examples(pieces, context.reading)
    assert {example.topic for example in examples} == set(range(11, 16))
    assert all(scene.mixes[int(example.document)].argmax() + 10 == example.topic for example in examples)


def test_examples_quote_the_right_rows_and_skip_near_copies(scene, tmp_path):
    texts = scene.table["text"].to_pylist()
    about_first = scene.mixes.argmax(axis=1) == 0
    texts = [f"Order {row} has been shipped to you." if about_first[row] else text for row, text in enumerate(texts)]
    aggregates, pieces, context = scene.with_columns(text=texts).aggregated(tmp_path, slice_rows=70)
    examples = aggregates.examples(pieces, context.reading)
    assert np.bincount([example.topic - 10 for example in examples]).tolist() == [1, 3, 3, 3, 3, 3]
    for example in examples:
        assert texts[int(example.document)].startswith(example.excerpt.removesuffix("…"))
        assert example.weight == pytest.approx(scene.mixes[int(example.document), example.topic - 10], abs=1e-3)
