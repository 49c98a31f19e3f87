"""What is rising and falling: each topic's prevalence in the latest period, beside the periods before it."""

import numpy as np
import pyarrow as pa

from anchorflow.errors import InputError
from anchorflow.model.model import Model
from anchorflow.report.aggregates import Aggregates, all_levels
from anchorflow.report.dates import period_label, period_starts
from anchorflow.report.page import AGGREGATES_FILE
from anchorflow.report.prevalence import NEW_PART, chance_bar, prevalence, solid_periods

_EARLIER_PERIODS = 8


def trend_table(model: Model, level: int | None) -> pa.Table:
    """A row for each topic, or for each group of a level, with the largest rise first."""
    aggregates = Aggregates.from_bytes(model.run.read(model.record, AGGREGATES_FILE))
    sums, unit = aggregates.by_period.with_documents(), aggregates.shown_unit
    sums = sums.regrouped(period_starts(sums.keys, unit))
    if len(sums.keys) < 2:
        cause = f"Trends need two periods with documents, and {model.run} has {len(sums.keys)}."
        raise InputError(f"{cause} Fit with --time-column, and with a --period that is short enough.")
    # Thin periods at the end show little alone, so they count with the one before them.
    latest = max(solid_periods(sums.documents)[-1], 1)
    start, sums = sums.keys[latest], sums.take(np.arange(max(latest - _EARLIER_PERIODS, 0), len(sums.keys)))
    (ids, members), nodes = all_levels(model), model.topics(level=level)
    place_of = {node: place for place, node in enumerate(ids.tolist())}
    found, places = prevalence(sums.regrouped(sums.keys >= start), members), [place_of[n["id"]] for n in nodes]
    mean, low, high = found.mean[:, places], found.low[:, places], found.high[:, places]

    change, above, below = mean[1] - mean[0], high - mean, mean - low
    margin = np.where(change > 0, np.hypot(above[0], below[1]), np.hypot(below[0], above[1]))
    is_clear = np.abs(change) > margin * chance_bar(len(nodes))
    trend = np.select([~is_clear, change < 0, mean[0] < NEW_PART * mean[1]], ["steady", "falling", "new"], "rising")
    columns = {
        "topic": pa.array([node["id"] for node in nodes], pa.int32()),
        "name": [model.title(node["id"]) for node in nodes],
        "trend": trend,
        "period": [period_label(start.item(), unit)] * len(nodes),
        "prevalence": mean[1],
        "earlier": mean[0],
        "change": change,
        "words": [", ".join(node["words"]) for node in nodes],
    }
    return pa.table(columns).take(np.argsort(-change, kind="stable"))
