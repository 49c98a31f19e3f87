import csv
import json
from datetime import date
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

import anchorflow
from anchorflow.runs.table_files import write_csv, write_workbook
from tests.support.cli import invoke, summary_of
from tests.support.runs import fit_daily, rows_in


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    corpus, run = fit_daily(tmp_path_factory.mktemp("fitted"))
    summary_of("name", run, 1, "=cmd|' /C calc'!A0")
    return corpus, run


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cells_of(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_name("rows", load_merged_cells=False).to_python()


def test_every_format_holds_the_same_topics(fitted, tmp_path):
    model = anchorflow.load(fitted[1])
    for suffix in ("npz", "parquet", "csv"):
        summary_of("export", fitted[1], "--out", tmp_path / f"topics.{suffix}")
    saved = np.load(tmp_path / "topics.npz", allow_pickle=False)
    np.testing.assert_array_equal(saved["components"], model.components)
    assert (saved["vocabulary"].tolist(), saved["topic_ids"].tolist()) == (model.words, [0, 1, 2, 3])
    assert saved["topic_moments"].sum() == pytest.approx(1)

    for rows in (pq.read_table(tmp_path / "topics.parquet").to_pylist(), read_csv(tmp_path / "topics.csv")):
        table = np.zeros_like(model.components)
        for row in rows:
            table[int(row["topic"]), model.words.index(row["word"])] = float(row["probability"])
        np.testing.assert_allclose(table, model.components, rtol=1e-6)
    assert {row["name"] for row in rows} == {"", "'=cmd|' /C calc'!A0"}


def test_document_rows_carry_kept_columns(fitted, tmp_path):
    corpus, run = fitted
    for suffix in ("parquet", "csv"):
        summary_of("export", run, "--documents", "--keep", "label,day", "--out", tmp_path / f"rows.{suffix}")
    rows = rows_in(tmp_path / "rows.parquet")
    assert rows.drop_columns(["label", "day", "topic_name", "topic_path", "topic_group_1"]).equals(
        anchorflow.load(run).documents()
    )
    assert rows["label"] == rows_in(corpus)["label"]
    for line, row in zip(read_csv(tmp_path / "rows.csv"), rows.to_pylist(), strict=True):
        assert (int(line["id"]), int(line["label"])) == (row["id"], row["label"])
        assert json.loads(line["weights"]) == [pytest.approx(pair) for pair in row["weights"]]


def test_csv_defuses_formulas_and_nothing_else(tmp_path):
    words = ["=cmd", "+a", "-b", "@c", "\t=d", " =e", "-12", "007", 'a"b,\nc', "c++"]
    write_csv(tmp_path / "words.csv", [pa.table({"=word": words, "tags": [["x", "é"]] * len(words)})])
    rows = read_csv(tmp_path / "words.csv")
    assert [row["'=word"] for row in rows] == [f"'{word}" for word in words[:6]] + words[6:]
    assert json.loads(rows[0]["tags"]) == ["x", "é"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--out", "topics.ods"], ".parquet, .csv, .xlsx, .npz"),
        (["--out", "rows.npz", "--documents"], ".parquet, .csv, .xlsx."),
        (["--out", "rows.csv", "--keep", "label"], "--documents"),
        (["--out", "rows.csv", "--documents", "--keep", "lable"], "lable"),
    ],
)
def test_bad_requests_write_nothing(fitted, tmp_path, monkeypatch, flags, complaint):
    monkeypatch.chdir(tmp_path)
    result = invoke("export", fitted[1], *flags)
    assert result.exit_code == 2
    assert complaint in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_moved_run_still_finds_its_staged_input(fitted, tmp_path):
    source = rows_in(fitted[0]).select(["id", "text", "label"])
    write_csv(tmp_path / "corpus.csv", [source])
    anchorflow.fit(tmp_path / "corpus.csv", 4, tmp_path / "run")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    summary_of("export", moved, "--documents", "--keep", "label", "--out", tmp_path / "rows.csv")
    assert [int(row["label"]) for row in read_csv(tmp_path / "rows.csv")] == source["label"].to_pylist()


def test_documents_carry_the_names_of_their_topic_and_its_groups(fitted, tmp_path):
    model = anchorflow.load(fitted[1])
    summary_of("export", fitted[1], "--documents", "--out", tmp_path / "rows.parquet")
    for row in pq.read_table(tmp_path / "rows.parquet").to_pylist()[:100]:
        topic = model.topics()[row["topic"]]
        assert (row["topic_name"], row["topic_path"]) == (topic["name"] or topic["label"], topic["path"])
        assert row["topic_group_1"] == model.labels[topic["path"][0]]


def test_a_level_is_exported_as_the_topics_are(fitted, tmp_path):
    model = anchorflow.load(fitted[1])
    for suffix in ("npz", "parquet"):
        summary_of("export", fitted[1], "--level", 1, "--out", tmp_path / f"groups.{suffix}")
    saved, rows = np.load(tmp_path / "groups.npz"), pq.read_table(tmp_path / "groups.parquet")
    tokens = model.tree.membership(1).T @ (model.shares[:, None] * model.components)
    np.testing.assert_allclose(saved["shares"][:, None] * saved["components"], tokens, atol=1e-7)
    assert saved["topic_ids"].tolist() == rows["topic"].unique().to_pylist() == [4, 5]
    assert "no level 3" in invoke("export", fitted[1], "--level", 3, "--out", tmp_path / "none.csv").stderr


def test_a_workbook_holds_text_as_text_and_numbers_as_numbers(fitted, tmp_path):
    texts = ["=1+1", "+1", "007", "1e5", "2024-01-02", "http://example.org", "<r>a&b</r>", "a\x01b", "_x0041_"]
    others = [[2**60, 3], [float("nan"), 0.5], [date(1850, 1, 2), date(2024, 1, 2)]]
    table = pa.table([texts, *(each + [None] * 7 for each in others)], ["=text", "id", "number", "day"])
    write_workbook(tmp_path / "cells.xlsx", [table])
    header, *rows = cells_of(tmp_path / "cells.xlsx")
    assert (header, [row[0] for row in rows]) == (table.column_names, texts)
    assert [row[1:] for row in rows[:2]] == [[str(2**60), "nan", "1850-01-02"], [3, 0.5, date(2024, 1, 2)]]
    assert b"<f>" not in ZipFile(tmp_path / "cells.xlsx").read("xl/worksheets/sheet1.xml")

    summary_of("export", fitted[1], "--documents", "--out", tmp_path / "rows.xlsx")
    header, *rows = cells_of(tmp_path / "rows.xlsx")
    assert [row[header.index("topic")] for row in rows] == anchorflow.load(fitted[1]).documents()["topic"].to_pylist()
