"""What is rising and falling: each topic's prevalence in the latest period, beside the periods before it."""

import numpy as np
import pyarrow as pa

from anchorflow.errors import InputError
from anchorflow.model.model import Model
from anchorflow.report.aggregates import Aggregates, all_levels
from anchorflow.report.dates import period_label, period_starts
from anchorflow.report.page import AGGREGATES_FILE
from anchorflow.report.prevalence import NORMAL_QUANTILE, prevalence

_EARLIER_PERIODS = 8
# A topic is new if it had less than this part of its latest prevalence.
_NEW_PART = 0.1


def trend_table(model: Model, level: int | None) -> pa.Table:
    """A row for each topic, or for each group of a level, with the largest rise first."""
    aggregates = Aggregates.from_bytes(model.run.read(model.record, AGGREGATES_FILE))
    sums, unit = aggregates.by_period.with_documents(), aggregates.shown_unit
    sums = sums.regrouped(period_starts(sums.keys, unit))
    if len(sums.keys) < 2:
        cause = f"Trends need two periods with documents, and {model.run} has {len(sums.keys)}."
        raise InputError(f"{cause} Fit with --time-column, and with a --period that is short enough.")
    sums = sums.take(np.arange(len(sums.keys))[-_EARLIER_PERIODS - 1 :])
    (ids, members), nodes = all_levels(model), model.topics(level=level)
    place_of = {node: place for place, node in enumerate(ids.tolist())}
    found, places = prevalence(sums.regrouped(sums.keys == sums.keys[-1]), members), [place_of[n["id"]] for n in nodes]
    mean, low, high = found.mean[:, places], found.low[:, places], found.high[:, places]

    change, above, below = mean[1] - mean[0], high - mean, mean - low
    margin = np.where(change > 0, np.hypot(above[0], below[1]), np.hypot(below[0], above[1]))
    # Among many topics some would pass a 95% bar by chance, so the bar rises with their number, as on the page.
    is_clear = np.abs(change) > margin * np.sqrt(1 + 2 * np.log(len(nodes)) / NORMAL_QUANTILE**2)
    trend = np.select([~is_clear, change < 0, mean[0] < _NEW_PART * mean[1]], ["steady", "falling", "new"], "rising")
    columns = {
        "topic": pa.array([node["id"] for node in nodes], pa.int32()),
        "name": [model.title(node["id"]) for node in nodes],
        "trend": trend,
        "period": [period_label(sums.keys[-1].item(), unit)] * len(nodes),
        "prevalence": mean[1],
        "earlier": mean[0],
        "change": change,
        "words": [", ".join(node["words"]) for node in nodes],
    }
    return pa.table(columns).take(np.argsort(-change, kind="stable"))
