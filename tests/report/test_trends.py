import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anchorflow
from anchorflow.errors import InputError
from tests.support.runs import PLANTED, fit_daily, ids_of_planted


def test_only_planted_changes_are_called_trends(tmp_path):
    """In the last month one topic doubles and another halves. Together they keep their share. One date is a slip."""
    months = []
    for month in range(1, 6):
        alpha = np.array([0.2, 0.1, 0.1, 0.1] if month < 5 else [0.1, 0.2, 0.1, 0.1])
        table = pa.concat_tables(replace(PLANTED, alpha=alpha).tables(800, 40, seed=month)).select(["text"])
        months.append(table.append_column("date", pa.repeat(datetime.date(2024, month, 9), len(table))))
    months.append(months[0][:1].set_column(1, "date", [[datetime.date(2099, 1, 1)]]))
    model = anchorflow.fit(pa.concat_tables(months), 4, tmp_path / "run", time_column="date", period="month")
    anchorflow.run_job("export", run=tmp_path / "run", trends=True, out=tmp_path / "trends.csv")
    trends = pd.read_csv(tmp_path / "trends.csv").set_index("topic")
    planted = trends.loc[ids_of_planted(model)]
    assert planted.trend.tolist() == ["falling", "rising", "steady", "steady"]
    assert planted.change.tolist() == pytest.approx([-0.2, 0.2, 0, 0], abs=0.04)
    assert (trends.trend.iloc[0], set(trends.period)) == ("rising", {"2024-05"})


def test_a_run_without_dates_has_no_trends(tmp_path):
    with pytest.raises(InputError, match="--time-column"):
        anchorflow.run_job("export", run=fit_daily(tmp_path)[1], trends=True, out=tmp_path / "trends.csv")
