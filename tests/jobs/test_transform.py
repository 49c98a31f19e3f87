import json
import shutil

import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.errors import InputError
from anchorflow.model import trust
from anchorflow.runs import sinks
from tests.support.corpora import write_shard
from tests.support.runs import SHARD_ROWS, add_shard, daily_corpus, fit_daily, rows_in, snapshot


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit_daily(tmp_path_factory.mktemp("fitted"))[1]


@pytest.fixture
def corpus(tmp_path):
    return daily_corpus(tmp_path / "corpus")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def transform(run, corpus, out, **settings):
    return anchorflow.run_job("transform", run=run, corpus=corpus, out=out, **settings).facts


def test_rows_equal_those_of_the_fit_however_they_are_sliced(run, corpus, out, monkeypatch):
    monkeypatch.setattr(trust, "SLICE_CELLS", 4 * 70)
    transform(run, corpus, out, keep="label,day")
    rows, source = rows_in(out), rows_in(corpus)
    assert rows.drop_columns(["label", "day"]).equals(anchorflow.load(run).documents().sort_by("id"))
    assert rows.select(["label", "day"]).equals(source.select(["label", "day"]))
    assert pq.ParquetFile(next(out.rglob("*.parquet"))).num_row_groups == 3


def test_only_new_and_changed_shards_are_scored_and_stale_parts_go(run, corpus, out):
    transform(run, corpus, out)
    before = snapshot(out)
    assert transform(run, corpus, out)["scored"] == 0
    assert snapshot(out) == before

    add_shard(corpus, 5)
    add_shard(corpus, 1, rows=50, seed=9)
    shutil.rmtree(corpus / "day=2")
    facts = transform(run, corpus, out)
    assert (facts["scored"], facts["parts_removed"]) == (SHARD_ROWS + 50, 1)
    assert rows_in(out)["id"] == rows_in(corpus)["id"]
    assert not (out / "day=2").exists()
    assert {name[:5] for name, time in snapshot(out).items() if before.get(name) == time} == {"day=0", "day=3", "day=4"}


def test_a_deleted_part_and_other_row_settings_are_made_good(run, corpus, out):
    transform(run, corpus, out)
    next(out.rglob("*.parquet")).unlink()
    assert transform(run, corpus, out)["parts_written"] == 1
    assert transform(run, corpus, out, min_weight=0)["parts_written"] == 5
    assert {len(weights) for weights in rows_in(out)["weights"].to_pylist()} == {4}


def test_an_interrupted_job_keeps_its_finished_parts_and_loses_track_of_none(run, corpus, out, monkeypatch):
    score_part, calls = sinks._write_part, []

    def stop_at_the_fourth(*arguments):
        calls.append(arguments[0].piece.partition)
        if len(calls) > 3:
            raise KeyboardInterrupt
        return score_part(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sinks, "_write_part", stop_at_the_fourth)
        with pytest.raises(KeyboardInterrupt):
            transform(run, corpus, out, workers=1)
    shutil.rmtree(corpus / calls[0])
    facts = transform(run, corpus, out)
    assert (facts["parts_written"], facts["parts_removed"]) == (2, 1)
    assert rows_in(out)["id"] == rows_in(corpus)["id"]


def test_files_that_it_did_not_write_are_never_touched(run, corpus, out):
    transform(run, corpus, out)
    (out / "_SUCCESS").touch()
    mine = write_shard(out / "day=1" / "mine.parquet", id=[1])
    with pytest.raises(InputError, match=r"day=1/mine\.parquet"):
        transform(run, corpus, out)
    mine.unlink()
    transform(run, corpus, out, rescore=True, min_weight=0)
    assert (out / "_SUCCESS").exists()
    with pytest.raises(InputError, match="lies in the corpus"):
        transform(run, corpus, corpus)


def test_empty_folders_are_no_obstacle_but_a_file_deep_down_is(run, corpus, out):
    mine = write_shard(out / "year=1" / "day=9" / "mine.parquet", id=[1])
    with pytest.raises(InputError, match=r"holds year=1/day=9/mine\.parquet"):
        transform(run, corpus, out)
    mine.unlink()
    (out / "lost+found").mkdir()
    transform(run, corpus, out)
    assert (out / "_anchorflow.json").exists()


def test_old_rows_stand_through_an_update_but_not_through_a_rollback_or_a_new_fit(tmp_path, out):
    corpus, run = fit_daily(tmp_path)

    def versions(**settings):
        transform(run, corpus, out, **settings)
        return rows_in(out)["version"].to_pylist()[::SHARD_ROWS]

    assert versions() == [1] * 5
    add_shard(corpus, 5)
    anchorflow.run_job("update", run=run)
    assert versions() == [1] * 5 + [2]
    assert versions(rescore=True) == [2] * 6
    assert versions(version=1) == [1] * 6
    anchorflow.fit(corpus, 3, run, overwrite=True)
    assert versions() == [3] * 6


def test_csv_input_leaves_only_parts_and_clashing_columns_are_renamed(run, corpus, out, tmp_path):
    texts = rows_in(corpus)["text"].to_pylist()[:3]
    source = tmp_path / "new.csv"
    source.write_text("id,text,status\n" + "".join(f"00{row},{text},open\n" for row, text in enumerate(texts)))
    transform(run, source, out, keep=["status", "text"])
    assert transform(run, source, out, keep=["status", "text"])["scored"] == 0
    assert len(list(out.rglob("*.parquet"))) == 1
    first = rows_in(out).to_pylist()[0]
    assert (first["id"], first["status"], first["input_status"], first["text"]) == ("000", "ok", "open", texts[0])


def test_small_text_files_are_scored_once_until_the_type_of_the_ids_changes(run, corpus, out, tmp_path):
    text, source = rows_in(corpus)["text"][0].as_py(), tmp_path / "lines"
    source.mkdir()
    for day in range(3):
        (source / f"{day}.jsonl").write_text(json.dumps({"id": day, "text": text}))
        assert transform(run, source, out)["scored"] == 1
    (source / "3.jsonl").write_text(json.dumps({"id": "x", "text": text}))
    transform(run, source, out)
    assert rows_in(out)["id"].to_pylist() == ["0", "1", "2", "x"]


def test_a_mistyped_column_leaves_the_folder_as_it_was(run, corpus, out):
    transform(run, corpus, out)
    before = snapshot(out)
    with pytest.raises(InputError, match="lable"):
        transform(run, corpus, out, keep="lable")
    assert snapshot(out) == before
