import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from anchorflow.runs.rows import ROW_FIELDS, Status, document_rows, part_path


@given(st.integers(0, 30), st.integers(1, 12), st.sampled_from([0, 0.01, 0.25, 1]), st.integers(0, 99))
def test_rows_agree_with_a_plain_loop(n_rows, n_topics, min_weight, seed):
    random = np.random.default_rng(seed)
    mixes = random.dirichlet(np.full(n_topics, 0.2), n_rows).astype(np.float32)
    statuses, topic_ids = random.choice([0, 0, 0, 1, 2, 3, 4], n_rows), random.permutation(50)[:n_topics]
    trust = {"tokens": np.full(n_rows, 9, np.float32), "confidence": mixes.max(axis=1) / 2}
    table = document_rows(pa.array(range(n_rows), pa.int16()), mixes, statuses, topic_ids, 7, min_weight, **trust)
    table.validate(full=True)
    assert table.schema == pa.schema([("id", pa.int16()), *ROW_FIELDS])
    for row, mix, status in zip(table.to_pylist(), mixes, statuses, strict=True):
        ranked = sorted(zip(topic_ids, mix, strict=True), key=lambda pair: -pair[1]) if status in (0, 4) else []
        listed = ranked[:1] + [pair for pair in ranked[1:] if pair[1] >= min_weight]
        assert [(pair["topic"], pair["weight"]) for pair in row["weights"]] == listed
        assert row["topic"] == (listed[0][0] if listed else None)
        assert (row["weight"], row["confidence"]) == ((max(mix), max(mix) / 2) if listed else (None, None))
        assert (row["status"], row["version"]) == (Status(status).name.lower(), 7)


def test_a_partition_never_shadows_a_column():
    assert part_path("year=2020/Topic=a=b", "part-1") == "year=2020/input_Topic=a=b/part-1.parquet"
    assert part_path("", "part-1") == "part-1.parquet"
