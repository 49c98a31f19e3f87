import datetime
import json
import os
import shutil

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.errors import InputError
from anchorflow.jobs import transform as job
from anchorflow.model import trust
from anchorflow.runs.sinks import parts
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
    facts = transform(run, corpus, out, force=True)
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
    score_part, calls = parts._write_part, []

    def stop_at_the_fourth(*arguments):
        calls.append(arguments[0].piece.partition)
        if len(calls) > 3:
            raise KeyboardInterrupt
        return score_part(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(parts, "_write_part", stop_at_the_fourth)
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


def test_new_topics_score_every_row_again_and_their_table_lies_beside_the_folder(tmp_path, out):
    corpus, run = fit_daily(tmp_path)
    facts = transform(run, corpus, out)
    assert sum(facts["statuses"].values()) == facts["scored"] == 5 * SHARD_ROWS
    add_shard(corpus, 5)
    anchorflow.run_job("update", run=run, refit=True)
    anchorflow.run_job("name", run=run, topic=int(anchorflow.load(run).topic_ids[0]), name="First")
    assert transform(run, corpus, out)["scored"] == 6 * SHARD_ROWS
    assert rows_in(out).drop_columns("day").equals(anchorflow.load(run).documents().sort_by("id"))
    joined = f"select distinct name from '{out}/**/*.parquet' s join '{facts['topics_table']}' t on s.topic = t.id"
    assert set(duckdb.sql(joined).fetchall()) == {("First",), (None,)}


def test_the_runs_own_corpus_is_scored_from_its_cache_which_stays_as_it_is(tmp_path, out, monkeypatch):
    corpus, run = fit_daily(tmp_path)
    next(run.rglob("*.tokens.arrow")).write_bytes(b"damaged")
    add_shard(corpus, 5)
    before, tokenized, tokenize = snapshot(run), [], job.tokenize_piece
    monkeypatch.setattr(job, "tokenize_piece", lambda *given: tokenized.append(given) or tokenize(*given))
    transform(run, corpus, out)
    assert (len(tokenized), snapshot(run)) == (2, before)
    assert rows_in(out).drop_columns("day")[: 5 * SHARD_ROWS].equals(anchorflow.load(run).documents().sort_by("id"))


def test_the_table_of_topics_never_replaces_a_file_or_joins_the_corpus(run, corpus, out):
    mine = write_shard(out.with_name("out_topics.parquet"), id=[1])
    assert transform(run, corpus, out)["topics_table"] is None
    assert pq.read_table(mine).to_pydict() == {"id": [1]}
    assert transform(run, f"{corpus}/day=0/*.parquet", corpus / "day=0/scored")["topics_table"] is None


def test_vanished_rows_stop_the_job_but_moved_ones_do_not(run, corpus, out):
    transform(run, corpus, out)
    for day in range(3):
        (corpus / f"day={day}").rename(corpus / f"day=1{day}")
    assert transform(run, corpus, out)["parts_removed"] == 3
    before = snapshot(out)
    for day in 3, 4:
        add_shard(corpus, day, seed=50)
    with pytest.raises(InputError, match=r"40% of the 1,000 .* vanished"):
        transform(run, corpus, out)
    assert snapshot(out) == before
    assert transform(run, corpus, out, force=True)["scored"] == 2 * SHARD_ROWS
    assert transform(run, corpus, out, filter="day = 3")["documents"] == SHARD_ROWS


@pytest.mark.parametrize("place", [0.0, 0.3, 0.9, 0.999])
@pytest.mark.parametrize("damage", ["truncate", "flip"])
@pytest.mark.parametrize("name", ["day=1/*.parquet", "_anchorflow.json", "../out_topics.parquet"])
def test_a_damaged_file_is_made_again(run, corpus, out, name, damage, place):
    transform(run, corpus, out)
    (path,) = out.glob(name)
    whole = path.read_bytes()
    at = int(place * len(whole))
    path.write_bytes(whole[:at] + (bytes([whole[at] ^ 1]) + whole[at + 1 :]) * (damage == "flip"))
    assert transform(run, corpus, out)["parts_written"] == name.startswith("day")
    assert path.read_bytes() == whole or path.suffix == ".json"


def test_a_copied_folder_needs_no_scoring_and_rescore_finds_silent_damage(run, corpus, out, tmp_path):
    transform(run, corpus, tmp_path / "first")
    shutil.copytree(tmp_path / "first", out, copy_function=shutil.copyfile)
    assert transform(run, corpus, out)["scored"] == 0
    path = next(out.rglob("*.parquet"))
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert transform(run, corpus, out, rescore=True)["parts_written"] == 1


def test_a_folder_of_the_first_release_is_brought_to_one_schema(run, corpus, out):
    transform(run, corpus, out)
    expected, paths = rows_in(out), sorted(out.rglob("*.parquet"))
    stamp = {"piece_key": "0", "model": anchorflow.load(run).record.folder, "shape": "0"}
    for path in paths:
        rows = pq.ParquetFile(path).read(["id", "topic", "weights", "status", "version"])
        pq.write_table(rows.replace_schema_metadata({"anchorflow": json.dumps(stamp)}), path)
    paths[0].write_bytes(b"")
    listed = {path.relative_to(out).as_posix(): {"piece": {}, "stamp": stamp} for path in paths}
    (out / "_anchorflow.json").write_text(json.dumps({"parts": listed, "unsure": []}))
    assert transform(run, corpus, out)["parts_written"] == 5
    assert rows_in(out).equals(expected)


NOON = datetime.datetime(2024, 1, 1, 12)


@pytest.mark.parametrize(
    ("first", "second", "kind", "values"),
    [
        (pa.nulls(1, pa.float64()), [7], pa.int64(), [None, 7]),
        (pa.nulls(1), pa.nulls(1), pa.string(), [None, None]),
        ([4], [4.5], pa.float64(), [4, 4.5]),
        ([2**53 + 1], [4.5], pa.string(), [str(2**53 + 1), "4.5"]),
        ([-1], pa.array([2**64 - 1], pa.uint64()), pa.decimal128(20), [-1, 2**64 - 1]),
        ([7], ["a7"], pa.string(), ["7", "a7"]),
        ([NOON.date()], pa.array([NOON], pa.timestamp("ns")), pa.timestamp("us"), [NOON.replace(hour=0), NOON]),
    ],
)
@pytest.mark.parametrize("nights", [1, 2])
def test_a_kept_column_has_one_type_that_holds_every_value(run, tmp_path, out, first, second, kind, values, nights):
    for number, column in enumerate([first, second]):
        write_shard(tmp_path / f"corpus/{number}.parquet", id=[number], text=["word"], kept=column)
        if number + nights > 1:
            transform(run, tmp_path / "corpus", out, keep="kept")
    assert {pq.read_schema(path).field("kept").type for path in out.glob("*.parquet")} == {kind}
    assert rows_in(out)["kept"].to_pylist() == values


def test_a_widened_column_is_read_again_from_json_and_shards_outside_partitions_get_null_ones(run, tmp_path, out):
    (tmp_path / "corpus/lang=en").mkdir(parents=True)
    (tmp_path / "corpus/lang=en/a.jsonl").write_text(json.dumps({"id": 1, "text": "word", "stars": 4}))
    transform(run, tmp_path / "corpus", out, keep="stars")
    (tmp_path / "corpus/b.jsonl").write_text(json.dumps({"id": 2, "text": "word", "stars": 4.5}))
    transform(run, tmp_path / "corpus", out, keep="stars,lang")
    found = duckdb.sql(f"select lang, stars from '{out}/**/*.parquet' order by id").fetchall()
    assert found == [("en", 4), (None, 4.5)]


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_a_night_on_an_object_store_touches_no_earlier_part(s3, run, tmp_path, form):
    corpus, out, requests = daily_corpus(tmp_path / "corpus", 12), f"{s3.bucket()}/scored", []
    transform(run, corpus, out, format=form)
    add_shard(corpus, 12)
    with s3.hooked(lambda request, serve: requests.append(request.path) or serve()):
        assert transform(run, corpus, out)["parts_written"] == 1
    assert len({path for path in requests if path.endswith(".parquet") and "/scored/" in path}) == 1
    assert len(requests) < (30 if form == "parquet" else 60)
