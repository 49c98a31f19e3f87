from datetime import date

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import binomtest

from anchorflow.report.dates import evident_unit, period_label, period_starts
from anchorflow.report.prevalence import FirstMoment, WeightSums, prevalence
from anchorflow.synthetic import plant


def estimated(keys, mixes, members=None):
    members = csr_array(np.eye(mixes.shape[1]) if members is None else members)
    counted = np.ones(len(keys), bool)
    return prevalence(WeightSums.of(keys, counted, ~counted, mixes, mixes, (mixes @ members) ** 2), members)


@pytest.mark.parametrize("size", [3, 20, 500])
@pytest.mark.parametrize("concentration", [0.3, 3.0])
def test_intervals_cover_the_true_mean_about_95_times_in_100(size, concentration):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(12), 150)
    mixes = np.vstack([rng.dirichlet(concentration * mean, size) for mean in truth])
    estimate = estimated(np.repeat(np.arange(len(truth)), size), mixes)
    assert 0.92 < ((estimate.low <= truth) & (truth <= estimate.high)).mean() < 0.98


def test_weights_of_zero_and_one_give_wilsons_interval():
    mixes = (np.arange(400) < 30).astype(float)[:, None]
    estimate = estimated(np.zeros(400), mixes)
    assert (estimate.low.item(), estimate.high.item()) == pytest.approx(
        binomtest(30, 400).proportion_ci(method="wilson"), abs=1e-3
    )


def test_a_lone_document_gets_a_wide_interval():
    estimate = estimated(np.array(["only"]), np.array([[1.0, 0.0]]))
    assert estimate.low[0, 0] < 0.3
    assert estimate.high[0, 1] > 0.7


@pytest.mark.parametrize(
    ("day", "unit", "start", "label"),
    [
        ("1863-11-19", "day", "1863-11-19", "1863-11-19"),
        ("1863-11-19", "week", "1863-11-16", "1863-11-16"),
        ("1863-11-19", "month", "1863-11-01", "1863-11"),
        ("1863-11-19", "quarter", "1863-10-01", "1863 Q4"),
        ("1969-12-31", "year", "1969-01-01", "1969"),
        ("1869-12-31", "decade", "1860-01-01", "1860s"),
        ("2024-02-29", "century", "2000-01-01", "2000s"),
        ("0005-03-01", "decade", "0001-01-01", "1s"),
    ],
)
def test_periods(day, unit, start, label):
    found = period_starts(np.array([day], "datetime64[D]"), unit).item()
    assert (found, period_label(found, unit)) == (date.fromisoformat(start), label)


def test_first_days_stand_for_their_year_or_month():
    units = [
        evident_unit(np.array(["2020-01-01", other], "datetime64[D]"), "day")
        for other in ("2021-01-01", "2020-04-01", "2020-01-02")
    ]
    assert units == ["year", "month", "day"]


@pytest.mark.parametrize(("size", "shared"), [(10, 0.0), (1000, 0.0), (1000, 0.6)])
def test_the_first_moment_covers_topics_and_their_groups_whatever_the_mixes(size, shared):
    rng, components = np.random.default_rng(0), plant(60, 6).components
    components = (1 - shared) * components + shared * components.mean(axis=0)
    truth = rng.dirichlet(np.full(6, 4.0), 80)
    counts = rng.multinomial(40, np.vstack([rng.dirichlet(3 * mean, size) for mean in truth]) @ components)
    even = np.full((len(counts), 6), 1 / 6, np.float32)
    estimates = FirstMoment.of(components, even[0]).estimates(csr_array(counts.astype(np.float32)), even)
    members = np.column_stack([np.eye(6), np.arange(6) < 2, np.arange(6) >= 2])
    estimate = estimated(np.repeat(np.arange(80), size), estimates, members)
    covered = (estimate.low <= truth @ members) & (truth @ members <= estimate.high)
    assert 0.92 < covered[:, :6].mean() < 0.98
    assert 0.88 < covered[:, 6:].mean() < 1
    np.testing.assert_allclose(estimate.mean[:, :6].sum(axis=1), 1, atol=1e-4)


def test_equal_topics_are_divided_as_the_mixes_divide_them():
    components = np.array([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]])
    solver = FirstMoment.of(components, np.full(3, 1 / 3))
    found = solver.estimates(csr_array(np.array([[2, 2, 4], [0, 0, 0]], np.float32)), np.array([[0.4, 0.1, 0.5]] * 2))
    np.testing.assert_allclose(found, [[0.4, 0.1, 0.5]] * 2, atol=1e-3)
