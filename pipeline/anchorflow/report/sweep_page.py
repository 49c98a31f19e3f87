"""A sweep as one HTML file: a chart for each measure and a table, with no script."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.model.comparison import Trial
from anchorflow.report.page import templates

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 345, 12, 162
_LABEL_ROOM = 22


class Measure(NamedTuple):
    name: str
    meaning: str
    format: str
    lower_is_better: bool = False


MEASURES = (
    Measure("perplexity", "How well one half's topics predict the other half's text.", "{:,.1f}", True),
    Measure("coherence", "How often a topic's ten likeliest words share a document (NPMI).", "{:.3f}"),
    Measure("diversity", "The share of those words that are distinct.", "{:.3f}"),
    Measure("stability", "How alike the two halves' topics are (cosine).", "{:.3f}"),
)


def render_sweep(trials: Sequence[Trial], verdict: str, corpus: str = "") -> str:
    counts = [trial.topics for trial in trials]
    across = _scaled(np.log(counts), _LEFT, _RIGHT)
    return (
        templates()
        .get_template("sweep.html")
        .render(
            verdict=verdict,
            corpus=corpus,
            counts=counts,
            labels=_spaced(across, counts),
            charts=[_chart(measure, trials, across) for measure in MEASURES],
        )
    )


def _chart(measure: Measure, trials: Sequence[Trial], across: Floats) -> dict[str, Any]:
    values = np.array([getattr(trial, measure.name) for trial in trials])
    heights, texts = _scaled(values, _BOTTOM, _TOP), [measure.format.format(value) for value in values]
    return {
        "measure": measure,
        "texts": texts,
        "points": list(zip(across, heights, strict=True)),
        "levels": {heights[place]: texts[place] for place in (values.argmin(), values.argmax())},
        "best": int(values.argmin() if measure.lower_is_better else values.argmax()),
    }


def _scaled(values: Floats, low: float, high: float) -> Floats:
    shares = (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(len(values), 0.5)
    places: Floats = (low + shares * (high - low)).round(1)
    return places


def _spaced(across: Floats, counts: Sequence[int]) -> list[tuple[float, int]]:
    """The counts that have room for a label."""
    labels: list[tuple[float, int]] = []
    for place, count in zip(across.tolist(), counts, strict=True):
        if not labels or place - labels[-1][0] >= _LABEL_ROOM:
            labels.append((place, count))
    return labels
