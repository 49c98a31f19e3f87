from datetime import date

import numpy as np
import pytest
from scipy.stats import binomtest

from anchorflow.report.dates import evident_unit, period_label, period_starts
from anchorflow.report.prevalence import WeightSums, prevalence


@pytest.mark.parametrize("size", [3, 20, 500])
@pytest.mark.parametrize("concentration", [0.3, 3.0])
def test_intervals_cover_the_true_mean_about_95_times_in_100(size, concentration):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(12), 150)
    mixes = np.vstack([rng.dirichlet(concentration * mean, size) for mean in truth])
    estimate = prevalence(WeightSums.of(np.repeat(np.arange(len(truth)), size), mixes))
    assert 0.92 < ((estimate.low <= truth) & (truth <= estimate.high)).mean() < 0.98


def test_weights_of_zero_and_one_give_wilsons_interval():
    mixes = (np.arange(400) < 30).astype(float)[:, None]
    estimate = prevalence(WeightSums.of(np.zeros(400), mixes))
    assert (estimate.low.item(), estimate.high.item()) == pytest.approx(
        binomtest(30, 400).proportion_ci(method="wilson"), abs=1e-3
    )


def test_a_lone_document_gets_a_wide_interval():
    estimate = prevalence(WeightSums.of(np.array(["only"]), np.array([[1.0, 0.0]])))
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


def test_large_cells_are_covered_though_their_mixes_are_pulled_toward_the_average():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(10, 4.0), 40)
    mixes = np.vstack([rng.dirichlet(mean, 5000) for mean in truth])
    pulled = mixes + 0.08 * (mixes.mean(axis=0) - mixes)
    estimate = prevalence(WeightSums.of(np.repeat(np.arange(40), 5000), pulled))
    assert 0.92 < ((estimate.low <= truth) & (truth <= estimate.high)).mean() < 0.99
