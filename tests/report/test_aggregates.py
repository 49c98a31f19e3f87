from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.sparse import csr_array

from anchorflow.model.metrics import pair_counts
from anchorflow.report.page import prevalence_files
from tests.support.reports import planted_scene

BOTH = {"time_column": "date", "by": "label"}
ROWS = np.arange(600)


@pytest.fixture(scope="module")
def scene():
    return planted_scene()


def stored_table(scene, aggregates):
    return pq.read_table(pa.py_buffer(prevalence_files(scene.model, aggregates)["prevalence.parquet"]))


def table_of(scene, folder, **options):
    return stored_table(scene, scene.aggregated(folder, **options)[0])


@pytest.mark.parametrize(
    ("n_pieces", "slice_rows", "form"), [(1, 600, np.array), (1, 70, csr_array), (20, 600, np.array)]
)
def test_sums_are_those_of_the_counted_rows_however_the_rows_are_cut(scene, tmp_path, n_pieces, slice_rows, form):
    mixes, weak, repeated = scene.mixes * (ROWS % 7 > 0)[:, None], ROWS % 11 == 1, ROWS % 13 == 2
    marked = replace(scene, mixes=form(mixes), weak=weak, repeated=repeated)
    aggregates, _, context = marked.aggregated(tmp_path, n_pieces, slice_rows, **BOTH)
    counted = mixes.any(axis=1) & ~weak & ~repeated
    labels = {
        "period": np.array([f"{day:%Y-%m}" for day in scene.table["date"].to_pylist()]),
        "group": scene.table["label"].to_numpy().astype(str),
    }
    rows = stored_table(scene, aggregates).to_pylist()
    assert len(rows) == (48 + 6) * 6
    for row in rows:
        in_cell = labels["period"] == row["period"] if row["period"] else labels["group"] == row["group"]
        weights = mixes[in_cell & counted, row["topic"] - 10]
        assert (row["documents"], row["mean_weight"]) == (len(weights), pytest.approx(weights.mean(), abs=1e-6))
        assert row["weak"] == (in_cell & weak & ~repeated).sum()
        assert row["prevalence"] == pytest.approx(weights.mean(), abs=0.08)
        assert 0 <= row["low"] <= row["prevalence"] < row["high"] <= 1
    assert (aggregates.n_rows, aggregates.n_scored, aggregates.n_repeated) == (600, counted.sum(), repeated.sum())
    np.testing.assert_array_equal(aggregates.leading, np.bincount(mixes[counted].argmax(axis=1)))
    np.testing.assert_array_equal(aggregates.pairs, pair_counts(scene.counts[~repeated], context.top_words))


def test_mixes_that_are_pulled_toward_the_average_do_not_move_the_estimate(scene, tmp_path):
    pulled = replace(scene, mixes=(scene.mixes + scene.mixes.mean(axis=0)) / 2)
    table, labels = table_of(pulled, tmp_path, by="label"), scene.table["label"].to_numpy()
    truth = np.concatenate([scene.mixes[labels == label].mean(axis=0) for label in range(6)])
    np.testing.assert_allclose(table["prevalence"], truth, atol=0.025)
    assert np.abs(table["mean_weight"].to_numpy() - truth).max() > 0.25


def test_a_group_of_only_weak_rows_has_no_prevalence(scene, tmp_path):
    table = table_of(replace(scene, weak=scene.table["label"].to_numpy() == 2), tmp_path, by="label")
    assert table["group"].unique().to_pylist() == ["0", "1", "3", "4", "5"]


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
    table = table_of(scene.with_columns(date=dates), tmp_path, time_column="date", period=period)
    periods = table["period"].unique().to_pylist()
    assert (periods[0], len(periods)) == (first, count)
