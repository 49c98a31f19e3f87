"""Nights over lake tables, checked by the formats' own readers."""

import os
from pathlib import Path

import pyarrow as pa
import pytest

import anchorflow
from anchorflow.errors import InputError, RunError
from anchorflow.methods.embeddings import learn
from anchorflow.runs.guard import Guard
from anchorflow.runs.sinks.delta import DeltaTable
from anchorflow.runs.sinks.iceberg import IcebergTable
from anchorflow.runtime import storage
from tests.support import vectors
from tests.support.clusters import two_workers
from tests.support.lakes import Delta, Iceberg, iceberg_settings, ids_in, planted_rows, use_catalog
from tests.support.runs import add_shard, daily_corpus, fit_daily, rows_in

WRITERS = {"delta": DeltaTable, "iceberg": IcebergTable}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit_daily(tmp_path_factory.mktemp("fitted"))[1]


@pytest.fixture
def corpus(tmp_path):
    return daily_corpus(tmp_path / "corpus", 3)


@pytest.fixture(scope="module")
def workers():
    with two_workers() as client:
        yield client.scheduler.address


def transform(run, corpus, out, **settings):
    return anchorflow.run_job("transform", run=run, corpus=corpus, out=out.url, format=out.format, **settings).facts


def test_the_run_and_the_scored_table_follow_every_kind_of_commit(lake_table, tmp_path):
    posts, scored, run = lake_table("posts"), lake_table("scored"), tmp_path / "run"
    posts.append(pa.concat_tables(map(planted_rows, range(6))), ["day"])
    assert anchorflow.fit(posts.url, 4, run).record.facts["snapshot"] == transform(run, posts.url, scored)["snapshot"]

    def night(**settings):
        anchorflow.run_job("update", run=run)
        n_scored = transform(run, posts.url, scored, **settings)["scored"]
        assert ids_in(anchorflow.load(run).documents()) == ids_in(scored.read()) == ids_in(posts.read())
        return n_scored

    before = {file: Path(file).stat().st_mtime_ns for file in scored.files()}
    posts.append(planted_rows(5, 30, first=100))
    assert night() == 30
    assert before.items() < {file: Path(file).stat().st_mtime_ns for file in scored.files()}.items()
    posts.delete([1000, 1001])
    assert night() == 98
    posts.merge(planted_rows(2, 20, first=90))
    assert night() == 110
    posts.compact()
    night()
    posts.mark_deleted(next(file for file in posts.files() if "day=3" in file), [4, 5])
    assert night() == 98
    posts.append(planted_rows(6, 10).append_column("stars", pa.array([5] * 10)))
    assert night() == 10
    night(keep="stars")
    kept = ["id", "day", "stars"]
    assert scored.read().select(kept).sort_by("id").to_pylist() == posts.read().select(kept).sort_by("id").to_pylist()


def test_a_table_holds_the_rows_of_a_folder_and_has_its_topics_beside_it(lake_table, run, corpus, tmp_path):
    scored, topics = lake_table("scored"), lake_table("scored_topics")
    assert transform(run, corpus, scored, keep="label")["topics_table"] == topics.url
    anchorflow.run_job("transform", run=run, corpus=corpus, out=tmp_path / "folder", keep="label")
    expected = [row | {"day": str(row["day"])} for row in rows_in(tmp_path / "folder").to_pylist()]
    assert scored.read().sort_by("id").to_pylist() == expected
    assert set(topics.read()["id"].to_pylist()) >= {row["topic"] for row in expected}

    again = anchorflow.run_job("transform", run=run, corpus=corpus, out=scored.url, keep="label")
    assert (again.facts["scored"], scored.n_commits(), topics.n_commits()) == (0, 1, 1)


def test_columns_may_come_go_and_change_their_type(lake_table, run, tmp_path):
    posts, scored = lake_table("posts"), lake_table("scored")
    posts.append(planted_rows(0, 3))
    transform(run, posts.url, scored, keep="day")
    other = {"id": ["a"], "text": ["x"], "day": ["monday"], "at": pa.array([1001], pa.timestamp("ns"))}
    transform(run, pa.table(other), scored, keep="at,day")
    (row,) = scored.read().to_pylist()
    assert (next(iter(row)), row["id"], row["day"], row["at"].microsecond) == ("id", "a", "monday", 1)
    transform(run, posts.url, scored)
    assert "day" not in scored.read().column_names


@pytest.mark.parametrize("is_first", [True, False])
def test_a_job_stopped_before_its_commit_shows_nothing_and_its_files_are_reused(
    lake_table, run, corpus, monkeypatch, is_first
):
    scored = lake_table("scored")
    if not is_first:
        transform(run, corpus, scored)
    add_shard(corpus, 3)
    spare = add_shard(corpus, 4)

    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(WRITERS[scored.format], "commit", stop)
        with pytest.raises(KeyboardInterrupt):
            transform(run, corpus, scored)
    assert not WRITERS[scored.format](scored.url).exists if is_first else len(scored.read()) == 600
    spare.unlink()
    assert transform(run, corpus, scored)["scored"] == 0
    assert ids_in(scored.read()) == ids_in(rows_in(corpus))
    assert set(map(str, Path(min(scored.files())).parent.glob("*.parquet"))) == scored.files()


@pytest.mark.parametrize("is_first", [True, False])
def test_of_two_jobs_that_reach_their_commits_together_one_publishes(lake_table, run, corpus, monkeypatch, is_first):
    """Only the table's own commit settles this, so the guard is taken out of the way."""
    scored = lake_table("scored")
    if not is_first:
        transform(run, corpus, scored)
    add_shard(corpus, 3)
    writer, commit = WRITERS[scored.format], WRITERS[scored.format].commit

    def be_overtaken(*arguments):
        monkeypatch.setattr(writer, "commit", commit)
        transform(run, corpus, scored)
        commit(*arguments)

    monkeypatch.setattr(storage, "file_lock", lambda path: storage.FileLock(path.with_name(storage.partial_name())))
    monkeypatch.setattr(Guard, "check", lambda guard: None)
    monkeypatch.setattr(writer, "commit", be_overtaken)
    with pytest.raises(RunError, match="Another writer"):
        transform(run, corpus, scored)
    assert ids_in(scored.read()) == ids_in(rows_in(corpus))
    assert (transform(run, corpus, scored)["scored"], scored.n_commits()) == (0, 2 - is_first)


def test_compaction_of_the_scored_table_stands_and_other_changes_are_made_good(lake_table, run, corpus):
    scored = lake_table("scored")

    def n_scored():
        facts = transform(run, corpus, scored)
        assert ids_in(scored.read()) == ids_in(rows_in(corpus))
        return facts["scored"]

    n_scored()
    scored.compact()
    (compacted,) = scored.files()
    add_shard(corpus, 3)
    assert n_scored() == 200
    assert compacted in scored.files()
    add_shard(corpus, 1, rows=150)
    assert n_scored() == 550
    scored.delete([3000])
    assert n_scored() == 200
    with Path(max(scored.files())).open("r+b") as file:
        file.write(b"PAR2")
    assert n_scored() in (150, 200)
    scored.mark_deleted(min(scored.files()), [0])
    assert n_scored() == 750
    (ledger,) = Path(WRITERS[scored.format](scored.url).root).glob("_anchorflow/*")
    ledger.unlink()
    assert n_scored() == 750


def test_what_others_wrote_is_never_replaced(lake_table, run, corpus):
    theirs, scored = lake_table("theirs"), lake_table("scored")
    theirs.append(planted_rows(0, 2))
    with pytest.raises(InputError, match="a table that transform did not write"):
        transform(run, corpus, theirs)
    with pytest.raises(InputError, match="Leave out --format"):
        anchorflow.run_job("transform", run=run, corpus=corpus, out=theirs.url, format="parquet")
    lake_table("scored_topics").append(planted_rows(0, 2))
    assert transform(run, corpus, scored)["topics_table"] is None
    assert len(lake_table("scored_topics").read()) == 2
    scored.append(scored.read().slice(0, 1))
    with pytest.raises(InputError, match="holds rows that transform did not write"):
        transform(run, corpus, scored)


def test_a_folder_has_the_partitions_that_every_file_of_an_evolved_table_shares(tmp_path, catalog, run):
    posts = Iceberg(tmp_path, "posts")
    rows = [planted_rows(day, 2).append_column("town", pa.array(["Zürich/Nord"] * 2)) for day in range(2)]
    posts.append(rows[0], ["town"])
    posts.table.update_spec().add_identity("day").commit()
    posts.append(rows[1])
    anchorflow.run_job("transform", run=run, corpus=posts.url, out=tmp_path / "out", keep="day")
    assert {path.parent.name for path in (tmp_path / "out").rglob("*.parquet")} == {"town=Zürich%2FNord"}
    assert rows_in(tmp_path / "out")["day"].to_pylist() == [0, 0, 1, 1]


def test_worker_processes_read_and_write_tables(lake_table, run, workers):
    posts, scored = lake_table("posts"), lake_table("scored")
    posts.append(pa.concat_tables(map(planted_rows, range(3))), ["day"])
    transform(run, posts.url, scored, cluster=workers)
    assert ids_in(scored.read()) == ids_in(posts.read())


def test_vectors_follow_their_rows_and_give_the_same_bits_on_worker_processes(lake_table, workers, monkeypatch):
    posts, frame = lake_table("posts"), vectors.planted(600, 1)
    # One kind of table gets its topics in branches, and the other in one table.
    monkeypatch.setattr(learn, "_MOST_FLAT_TOPICS", 4 if isinstance(posts, Delta) else 6)
    posts.append(pa.Table.from_pandas(frame.assign(day=frame.id % 2)), ["day"])
    posts.delete(frame.id[:50].tolist())
    here, there = (
        anchorflow.fit(posts.url, 6, embedding_column="vector", **place) for place in ({}, {"cluster": workers})
    )
    assert (here.documents(), here.files()["model.npz"]) == (there.documents(), there.files()["model.npz"])
    assert (len(here.documents()), vectors.agreement(here.documents(), frame) > 0.97) == (550, True)


def test_delta_on_an_object_store(s3, run, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    bucket = s3.bucket()
    posts, scored = Delta(bucket, "posts"), Delta(bucket, "scored")
    for day in range(2):
        posts.append(planted_rows(day), ["day"])
        assert transform(run, posts.url, scored)["scored"] == 100
    assert ids_in(scored.read()) == ids_in(posts.read())


def test_iceberg_files_are_reached_with_the_catalogs_own_store_settings(s3, run, tmp_path, monkeypatch):
    settings = iceberg_settings(tmp_path, s3.bucket())
    use_catalog(monkeypatch, settings | {"PYICEBERG_CATALOG__LOCAL__S3__ENDPOINT": os.environ["AWS_ENDPOINT_URL"]})
    monkeypatch.setenv("PYICEBERG_CATALOG__LOCAL__S3__REGION", "us-east-1")
    use_catalog(monkeypatch, {"PYICEBERG_CATALOG__LOCAL__PY_IO_IMPL": "pyiceberg.io.fsspec.FsspecFileIO"})
    for name in "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3":
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    type(storage.filesystem("s3://any")[0]).clear_instance_cache()
    posts, scored = Iceberg(tmp_path, "posts"), Iceberg(tmp_path, "scored")
    posts.append(planted_rows(0))
    transform(run, posts.url, scored)
    assert ids_in(scored.read()) == ids_in(posts.read())
