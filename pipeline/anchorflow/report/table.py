"""Topic prevalence as a table: one row for each topic in each period, then in each group."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.model.periods import period_label
from anchorflow.model.prevalence import WeightSums, prevalence
from anchorflow.report.digest import Digest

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


def prevalence_table(digest: Digest) -> pa.Table:
    starts, unit = digest.by_period.keys.tolist(), digest.shown_unit
    periods = {"period": [period_label(start, unit) for start in starts], "period_start": starts}
    groups = {"group": digest.by_group.keys.tolist()}
    return pa.concat_tables([_rows(digest, digest.by_period, periods), _rows(digest, digest.by_group, groups)])


def prevalence_parquet(digest: Digest) -> bytes:
    file = io.BytesIO()
    pq.write_table(prevalence_table(digest), file)
    return file.getvalue()


def _rows(digest: Digest, sums: WeightSums, labels: dict[str, list[object]]) -> pa.Table:
    cell, topic = np.indices(sums.weights.shape).reshape(2, -1)
    estimate = prevalence(sums)
    columns = {
        "topic": digest.topic_ids[topic],
        "documents": sums.documents[cell],
        "prevalence": estimate.mean.ravel(),
        "low": estimate.low.ravel(),
        "high": estimate.high.ravel(),
        **{name: pa.array(values, SCHEMA.field(name).type).take(cell) for name, values in labels.items()},
    }
    return pa.table([columns.get(field.name, pa.nulls(len(cell), field.type)) for field in SCHEMA], schema=SCHEMA)
