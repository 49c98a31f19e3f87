"""The mean topic weight of the documents in each period or group, with confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from anchorflow.arrays import Array, Floats, Integers

_NORMAL_QUANTILE = 1.959964

# How much a cell's spread leans on the other cells', in units of summed variance. Tiny cells then get an honest
# interval even when none of their documents is about the topic, and large cells speak for themselves.
_POOLED_WEIGHT = 5.0

# Inferred mixes show less than the whole of a cell's difference from the average, however many documents it has.
# This is the share that the intervals allow to have been lost; docs/report.md gives the measurements.
_PULL = 0.1

SCHEMA = pa.schema(
    {
        "topic": pa.int32(),
        "period": pa.string(),
        "period_start": pa.date32(),
        "group": pa.string(),
        "documents": pa.int64(),
        "prevalence": pa.float64(),
        "low": pa.float64(),
        "high": pa.float64(),
    }
)


@dataclass(frozen=True)
class WeightSums:
    """Sums over the documents of each cell: a period, or a group."""

    keys: Array
    documents: Integers
    weights: Floats
    """Cells x topics."""
    squares: Floats
    """Cells x topics."""

    @classmethod
    def of(cls, keys: Array, mixes: Floats) -> "WeightSums":
        """From one key and one mix for each document."""
        weights = mixes.astype(np.float64)
        return cls(keys, np.ones(len(keys), np.int64), weights, weights**2).regrouped(keys)

    @classmethod
    def merged(cls, parts: Sequence["WeightSums"]) -> "WeightSums":
        columns = zip(*((part.keys, part.documents, part.weights, part.squares) for part in parts), strict=True)
        stacked = cls(*map(np.concatenate, columns))
        return stacked.regrouped(stacked.keys)

    def regrouped(self, keys: Array) -> "WeightSums":
        """Give each cell a new key, and add up the cells that share one. Keys come out sorted."""
        distinct, cell = np.unique(keys, return_inverse=True)
        member = csr_array((np.ones_like(cell), (cell, np.arange(len(cell)))), shape=(len(distinct), len(cell)))
        return WeightSums(distinct, member @ self.documents, member @ self.weights, member @ self.squares)


@dataclass(frozen=True)
class Prevalence:
    """Each array is cells x topics."""

    mean: Floats
    low: Floats
    high: Floats


def prevalence(sums: WeightSums) -> Prevalence:
    """Means with 95% Wilson intervals, which stay within 0 and 1 and lean the way that rare topics need.

    Weights vary less than coin flips of the same mean, so each cell counts as more flips than it has documents.
    The end that faces away from the average also makes room for the pull of the mixes toward it.
    """
    documents = sums.documents[:, None]
    mean = np.clip(sums.weights / documents, 0, 1)
    slack = _NORMAL_QUANTILE**2 * _dispersion(sums, mean) / documents
    centre = (mean + slack / 2) / (1 + slack)
    margin = np.sqrt(slack * mean * (1 - mean) + slack**2 / 4) / (1 + slack)
    lost = (mean - sums.weights.sum(axis=0) / max(sums.documents.sum(), 1)) * _PULL / (1 - _PULL)
    low, high = centre - margin + np.minimum(lost, 0), centre + margin + np.maximum(lost, 0)
    return Prevalence(mean, np.clip(low, 0, mean), np.clip(high, mean, 1))


def _dispersion(sums: WeightSums, mean: Floats) -> Floats:
    """The variance of the weights, as a share of that of coin flips with the same mean."""
    spread = np.maximum(sums.squares - sums.weights * mean, 0)
    coin_spread = (sums.documents[:, None] - 1) * mean * (1 - mean)
    # With nothing to go on, one imagined document makes this the coin's own variance, the largest possible.
    pooled = (spread.sum(axis=0) + 0.25) / (coin_spread.sum(axis=0) + 0.25)
    dispersion: Floats = (spread + _POOLED_WEIGHT * pooled) / (coin_spread + _POOLED_WEIGHT)
    return dispersion


def prevalence_rows(sums: WeightSums, topic_ids: Integers, **labels: list[object]) -> pa.Table:
    """A row for each topic in each cell. `labels` are the columns that name the cells."""
    cell, topic = np.indices(sums.weights.shape).reshape(2, -1)
    estimate = prevalence(sums)
    columns = {
        "topic": topic_ids[topic],
        "documents": sums.documents[cell],
        "prevalence": estimate.mean.ravel(),
        "low": estimate.low.ravel(),
        "high": estimate.high.ravel(),
        **{name: pa.array(values, SCHEMA.field(name).type).take(cell) for name, values in labels.items()},
    }
    return pa.table([columns.get(field.name, pa.nulls(len(cell), field.type)) for field in SCHEMA], schema=SCHEMA)
