"""How much of each period or group is about each topic, with confidence intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Array, Floats, Integers

# The first moment costs every entry of a document a pass over all topics, so larger models do without it.
MOST_TOPICS_SOLVED = 256

NEW_PART = 0.1
"""A topic is new if it had less than this part of its later prevalence."""

NORMAL_QUANTILE = 1.959964
# How much a cell's spread leans on the other cells', in units of summed variance. Tiny cells then get an honest
# interval even when none of their documents is about the topic, and large cells speak for themselves.
_POOLED_WEIGHT = 5.0
# Word counts cannot tell apart topics that are almost equal. This leaves those as the inferred mixes divide them.
_RIDGE = 1e-4
_WHOLE_MIX = 0.98
_DENSE_FIELDS, _SPARSE_FIELDS = ("keys", "documents", "weak"), ("weights", "estimates", "squares")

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
        "mean_weight": pa.float64(),
        "weak": pa.int64(),
    }
)


@dataclass(frozen=True)
class FirstMoment:
    """An estimate of a document's mix that is linear in its word frequencies, and so is right on average.

    Inferred mixes are pulled toward the corpus's average, however many documents are averaged. Expected word
    frequencies are the mix times the topics, so weighted least squares has no such pull. It is noisy for one document.
    """

    from_words: Floats
    """Words x topics."""
    from_mixes: Floats
    """Topics x topics: what the ridge leaves to the inferred mix. It is near zero unless topics are almost equal."""

    @classmethod
    def of(cls, components: Floats, shares: Floats) -> "FirstMoment":
        topics, shares = components.astype(np.float64), np.maximum(shares, 1e-9)
        weighted = topics / np.maximum(shares @ topics, 1e-30)
        ridge = np.diag(_RIDGE / shares)
        inverse = np.linalg.inv(weighted @ topics.T + ridge)
        return cls((weighted.T @ inverse).astype(np.float32), (ridge @ inverse).astype(np.float32))

    def estimates(self, counts: csr_array, mixes: Floats) -> Floats:
        """Documents x topics. A document keeps its mix if it has no counted word, or is partly of a dropped topic."""
        # Numba is slow to import, and making the page again does not need it.
        from anchorflow.kernels.products import times

        tokens = times(counts, self.from_words)
        # A word's row sums to 1, or to 0 if no topic holds the word.
        lengths = tokens.sum(axis=1, keepdims=True)
        is_solved = (lengths > 0) & (mixes.sum(axis=1, keepdims=True) > _WHOLE_MIX)
        return np.where(is_solved, tokens / np.maximum(lengths, np.float32(1e-30)) + mixes @ self.from_mixes, mixes)


@dataclass(frozen=True)
class WeightSums:
    """Sums over the documents of each cell: a period, or a group."""

    keys: Array
    documents: Integers
    weak: Integers
    """Rows that no topic explains. They are in no other sum."""
    weights: csr_array
    """Cells x topics: the inferred mixes."""
    estimates: csr_array
    """Cells x topics: the first moment's estimates, or else the mixes again."""
    squares: csr_array
    """Cells x (topics, then groups of topics): the squares of those estimates."""

    @classmethod
    def of(cls, keys: Array, counted: Array, weak: Array, *values: csr_array | Floats) -> "WeightSums":
        """From a key for each row, masks of the counted and the weak rows, and the rows' terms of the three sums."""
        rows = np.flatnonzero(counted | weak)
        distinct, cell = np.unique(keys[rows], return_inverse=True)
        is_counted = counted[rows]
        member = csr_array(
            (np.ones(is_counted.sum()), (cell[is_counted], rows[is_counted])), shape=(len(distinct), len(keys))
        )
        documents, weak = (np.bincount(cell[which], minlength=len(distinct)) for which in (is_counted, ~is_counted))
        return cls(distinct, documents, weak, *(csr_array(member @ each) for each in values))

    @classmethod
    def merged(cls, parts: Sequence["WeightSums"]) -> "WeightSums":
        keys, documents, weak, *sums = zip(*(vars(part).values() for part in parts), strict=True)
        stacked = cls(
            np.concatenate(keys),
            np.concatenate(documents),
            np.concatenate(weak),
            *(vstack(each, "csr") for each in sums),
        )
        return stacked.regrouped(stacked.keys)

    def arrays(self, prefix: str) -> dict[str, Array]:
        arrays = {f"{prefix}.{name}": getattr(self, name) for name in _DENSE_FIELDS}
        return arrays | {
            f"{prefix}.{name}.{part}": np.asarray(getattr(getattr(self, name), part))
            for name in _SPARSE_FIELDS
            for part in ("data", "indices", "indptr", "shape")
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], prefix: str) -> "WeightSums":
        def matrix(name: str) -> csr_array:
            data, indices, starts, shape = (arrays[f"{name}.{part}"] for part in ("data", "indices", "indptr", "shape"))
            return csr_array((data, indices, starts), tuple(shape))

        keys, documents, weak = (arrays[f"{prefix}.{name}"] for name in _DENSE_FIELDS)
        return cls(keys, documents, weak, *(matrix(f"{prefix}.{name}") for name in _SPARSE_FIELDS))

    def regrouped(self, keys: Array) -> "WeightSums":
        """Give each cell a new key, and add up the cells that share one. Keys come out sorted."""
        distinct, cell = np.unique(keys, return_inverse=True)
        member = csr_array((np.ones_like(cell), (cell, np.arange(len(cell)))), shape=(len(distinct), len(cell)))
        return WeightSums(distinct, *(member @ each for each in list(vars(self).values())[1:]))

    def take(self, cells: Integers) -> "WeightSums":
        return WeightSums(*(each[cells] for each in vars(self).values()))

    def with_documents(self) -> "WeightSums":
        """Without the cells that hold only weak rows."""
        return self.take(np.flatnonzero(self.documents))


@dataclass(frozen=True)
class Prevalence:
    """Each array is cells x (topics, then groups of topics)."""

    mean: Floats
    low: Floats
    high: Floats


def prevalence(sums: WeightSums, members: csr_array) -> Prevalence:
    """Estimates with 95% Wilson intervals, which stay within 0 and 1 and lean the way that rare topics need.

    `members` is topics x (topics, then groups), with a 1 where a topic is or belongs to the other. Weights vary less
    than coin flips of the same mean, so each cell counts as more flips than it has documents.
    """
    documents, totals = sums.documents[:, None], sums.estimates.toarray()
    mean = np.clip(_nearest_nonnegative(totals / documents) @ members, 0, 1)
    totals = totals @ members
    # A run of format 1 has no squares for groups. No weight's square exceeds the weight.
    squares = np.hstack([sums.squares.toarray(), totals[:, sums.squares.shape[1] :]])
    spread = np.maximum(squares - totals**2 / documents, 0)
    coin_spread = (documents - 1) * mean * (1 - mean)
    # The first moment's noise does not vanish at 0 and 1 as a coin's does, so what exceeds a coin's is added apart.
    noise = np.maximum(spread - documents * mean * (1 - mean), 0)
    slack = NORMAL_QUANTILE**2 * _dispersion(spread - noise, coin_spread) / documents
    centre = (mean + slack / 2) / (1 + slack)
    margin = np.sqrt(
        (slack * mean * (1 - mean) + slack**2 / 4) / (1 + slack) ** 2
        + NORMAL_QUANTILE**2 * noise / (documents * np.maximum(documents - 1, 1))
    )
    return Prevalence(mean, np.clip(centre - margin, 0, mean), np.clip(centre + margin, mean, 1))


def chance_bar(n_compared: int) -> float:
    """How many 95% margins a difference must exceed. Among many topics, some would pass one margin by chance."""
    return float(np.sqrt(1 + 2 * np.log(n_compared) / NORMAL_QUANTILE**2))


def solid_periods(documents: Integers) -> Integers:
    """The periods that do not have far fewer documents than the usual one, as a stray date or a new month has."""
    usual = np.sort(documents)[len(documents) // 2]
    return np.flatnonzero(documents >= max(usual / 10, min(usual / 2, 100)))


def _nearest_nonnegative(means: Floats) -> Floats:
    """For each row, the nearest one that has the same sum and no negative entry."""
    if means.min(initial=0) >= 0:
        return means
    excess = np.cumsum(-np.sort(-means), axis=1) - means.sum(axis=1, keepdims=True)
    threshold = (excess / np.arange(1, means.shape[1] + 1)).max(axis=1, keepdims=True)
    nearest: Floats = np.maximum(means - threshold, 0)
    return nearest


def _dispersion(spread: Floats, coin_spread: Floats) -> Floats:
    """The variance of the weights, as a share of that of coin flips with the same mean."""
    # With nothing to go on, one imagined document makes this the coin's own variance, the largest possible.
    pooled = (spread.sum(axis=0) + 0.25) / (coin_spread.sum(axis=0) + 0.25)
    dispersion: Floats = (spread + _POOLED_WEIGHT * pooled) / (coin_spread + _POOLED_WEIGHT)
    return dispersion


def prevalence_rows(sums: WeightSums, members: csr_array, ids: Integers, **labels: list[object]) -> pa.Table:
    """A row for each topic and group of topics in each cell. `labels` are the columns that name the cells."""
    estimate = prevalence(sums, members)
    cell, topic = np.indices(estimate.mean.shape).reshape(2, -1)
    columns = {
        "topic": ids[topic],
        "documents": sums.documents[cell],
        "prevalence": estimate.mean.ravel(),
        "low": estimate.low.ravel(),
        "high": estimate.high.ravel(),
        "mean_weight": (sums.weights @ members).toarray().ravel() / sums.documents[cell],
        "weak": sums.weak[cell],
        **{name: pa.array(values, SCHEMA.field(name).type).take(cell) for name, values in labels.items()},
    }
    return pa.table([columns.get(field.name, pa.nulls(len(cell), field.type)) for field in SCHEMA], schema=SCHEMA)
