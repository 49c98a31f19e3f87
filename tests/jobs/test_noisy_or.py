import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import anchorflow
from tests.support.cli import invoke, summary_of
from tests.support.networks import (
    as_lists,
    draw_records,
    enumerate_posteriors,
    match_columns,
    plant_network,
    strengths_of,
    symptom_names,
)

NETWORK = plant_network(36, 3, priors=(0.05, 0.2), density=0.35)
RECORDS = draw_records(NETWORK, 10_000)
NAMES = symptom_names(36)
LISTS = as_lists(RECORDS)
WIDE = pa.table({"id": LISTS["id"], **dict(zip(NAMES, RECORDS.toarray().T.astype(np.int8), strict=True))})


def written(table, folder):
    pq.write_table(table, folder / "records.parquet")
    return folder / "records.parquet"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy-or")
    summary_of("noisy-or", written(LISTS, folder), "--out", folder / "run")
    return folder / "run"


def test_default_settings_recover_the_network_and_count_empty_records(run):
    model = anchorflow.load(run)
    order, errors = match_columns(NETWORK.strengths, strengths_of(model, NAMES))
    assert (np.diff(RECORDS.indptr) == 0).mean() > 0.4
    assert len(model) == 3
    assert errors.mean() < 0.04
    np.testing.assert_allclose(model.fitted.priors[order], NETWORK.priors, rtol=0.1)


@pytest.mark.parametrize(
    "table",
    [
        LISTS.set_column(1, "text", pc.binary_join(LISTS["text"], " ")),
        WIDE,
        WIDE.cast(pa.schema([("id", pa.int64()), *((name, pa.bool_()) for name in NAMES)])),
        pa.concat_tables([LISTS, pa.table([np.arange(-5000, 0), pa.nulls(5000)], schema=LISTS.schema)]),
    ],
    ids=["text", "integers", "booleans", "with null records"],
)
def test_every_layout_gives_the_same_network(run, tmp_path, table):
    summary_of("noisy-or", written(table, tmp_path), "--causes", 3, "--out", tmp_path / "run")
    found, expected = (strengths_of(anchorflow.load(folder), NAMES) for folder in (tmp_path / "run", run))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_transform_gives_each_records_posteriors(run, tmp_path):
    summary_of("transform", run, written(LISTS[:300], tmp_path), "--out", tmp_path / "rows", "--min-weight", 0)
    rows = pq.read_table(tmp_path / "rows").sort_by("id").to_pylist()
    found = np.array(
        [[part["weight"] for part in sorted(row["weights"], key=lambda part: part["topic"])] for row in rows]
    )
    order = match_columns(NETWORK.strengths, strengths_of(anchorflow.load(run), NAMES))[0]

    assert {row["status"] for row in rows} == {"ok"}
    assert np.abs(found[:, order] - enumerate_posteriors(NETWORK, RECORDS[:300])[0]).mean() < 0.005


def test_topics_and_export_show_the_causes(run, tmp_path):
    model = anchorflow.load(run)
    causes = summary_of("topics", run)
    np.testing.assert_allclose([cause["share"] for cause in causes], model.fitted.priors, atol=1e-3)
    for cause, strengths in zip(causes, strengths_of(model, NAMES).T, strict=True):
        assert strengths[NAMES.index(cause["words"][0])] > 0.2

    summary_of("export", run, "--out", tmp_path / "causes.npz")
    with np.load(tmp_path / "causes.npz") as exported:
        np.testing.assert_allclose(exported["weights"], model.fitted.weights)


def test_constant_columns_are_named(tmp_path):
    table = WIDE.append_column("alive", pa.repeat(True, len(WIDE))).append_column("gills", pa.repeat(False, len(WIDE)))
    summary = summary_of("noisy-or", written(table, tmp_path), "--out", tmp_path / "run")
    assert (summary["always_present"], summary["never_present"]) == (["alive"], ["gills"])
    assert "Set aside as never present: gills." in summary["notes"]


@pytest.mark.parametrize(
    ("table", "causes", "message"),
    [(LISTS, 13, "at most 12 causes"), (WIDE.append_column("age", pa.repeat(40, len(WIDE))), 3, "age")],
    ids=["too few symptoms", "not 0 or 1"],
)
def test_bad_input_is_explained(tmp_path, table, causes, message):
    result = invoke("noisy-or", written(table, tmp_path), "--causes", causes, "--out", tmp_path / "run")
    assert result.exit_code == 2
    assert message in result.stderr
