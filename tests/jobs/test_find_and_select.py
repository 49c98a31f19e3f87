from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anchorflow
from anchorflow.errors import InputError
from anchorflow.jobs.select import quotas
from tests.support.cli import summary_of
from tests.support.runs import PLANTED, add_shard, rows_in

UNEVEN = replace(PLANTED, alpha=np.array([0.3, 0.1, 0.05, 0.03]))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Uneven topics, a shard with a column of its own, copies of earlier rows, and one row with a rare word."""
    folder = tmp_path_factory.mktemp("corpus")
    shards = [add_shard(folder, day, UNEVEN, rows=800) for day in range(3)]
    texts = pq.read_table(shards[0], partitioning=None)["text"].to_pylist()[:200]
    texts[-1] = f"quokka, mail me@example.com {texts[-1][:80]}"
    extra = pa.table({"id": 90_000 + np.arange(200), "text": texts, "note": ["=1+1"] * 200})
    pq.write_table(extra, shards[2].with_name("zz.parquet"))
    return folder


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    return anchorflow.fit(corpus, "2,4", tmp_path_factory.mktemp("run")).run.url


@pytest.fixture(scope="module")
def rows(run):
    return anchorflow.load(run).documents().to_pandas().set_index("id")


def test_typical_documents_are_purer_than_the_topics_rows_at_large(run, rows):
    model = anchorflow.load(run)
    hits = summary_of("find", run, "--topic", 1, "--top", 20)
    found = rows.loc[[hit["id"] for hit in hits]]
    assert len(hits) == 20
    assert set(found.topic) == {1}
    assert found.weight.min() > rows[rows.topic == 1].weight.median()
    assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)
    group = model.tree.path(1)[0]
    under = {hit["topic"] for hit in summary_of("find", run, "--topic", group, "--top", 5000)}
    assert under == set(model.tree.children(group))


def test_the_nearest_document_is_a_copy_and_never_the_document_itself(run, rows):
    original = int(rows.index[0])
    hits = summary_of("find", run, "--like", original)
    assert (hits[0]["id"], hits[0]["score"]) == (90_000, pytest.approx(1, abs=0.01))
    assert original not in [hit["id"] for hit in hits]


def test_a_word_outside_the_vocabulary_is_found_and_the_excerpt_is_masked(run):
    assert "quokka" not in anchorflow.load(run).words
    (hit,) = summary_of("find", run, "--text", "Quokka")
    assert hit["id"] == 90_199
    assert hit["excerpt"].startswith("quokka")
    assert "example.com" not in hit["excerpt"]


def test_a_run_with_embeddings_finds_a_document_that_only_they_tie_to_the_query(corpus, tmp_path):
    frame = rows_in(corpus).to_pandas()[["id", "text", "label"]][:600]
    vectors = np.eye(32)[frame.label.astype(int)] + np.random.default_rng(0).normal(size=(600, 32)) / 3
    twin = int(np.flatnonzero(frame.label == frame.label[0])[-1])
    vectors[twin] = vectors[0]
    anchorflow.fit(frame.assign(vector=list(vectors)), 4, tmp_path / "both", embedding_column="vector")
    anchorflow.fit(frame, 4, tmp_path / "words")
    both, words = (summary_of("find", tmp_path / name, "--like", frame.id[0])[0]["id"] for name in ("both", "words"))
    assert both == frame.id[twin] != words


@pytest.mark.parametrize(
    ("job", "given", "complaint"),
    [
        ("find", {"topic": 77}, "no topic or group 77"),
        ("find", {"like": "1%"}, "no document '1%'"),
        ("find", {"text": " "}, "is empty"),
        ("find", {"text": "?!"}, "has no words"),
        ("find", {"text": "a", "topic": 1}, "exactly one"),
        ("select", {"rows": 2500}, "budget is 2,500 rows"),
        ("select", {"rows": 5, "without": 77}, "no topic or group 77"),
        ("select", {}, "exactly one"),
    ],
)
def test_bad_requests_get_clear_errors(run, tmp_path, job, given, complaint):
    with pytest.raises(InputError, match=complaint):
        anchorflow.run_job(job, run=run, **given, **{"out": tmp_path / "out"} if job == "select" else {})
    assert not (tmp_path / "out").exists()


def select(run, out, **given):
    summary = anchorflow.run_job("select", run=run, out=out, **given)
    return summary, rows_in(out)


def test_a_sample_is_even_repeatable_and_made_of_corpus_rows(run, rows, corpus, tmp_path):
    summary, sample = select(run, tmp_path, rows=200)
    ids = sample["id"].to_pylist()
    assert rows.topic[ids].value_counts().tolist() == [50] * 4
    assert sum(group["documents"] for group in summary.rows) == 200
    assert not set(ids) & set(range(90_000, 90_199))
    assert sample.column_names == ["id", "text", "label", "day", "note"]
    texts = rows_in(corpus).to_pandas().set_index("id").text
    assert sample["text"].to_pylist() == texts[ids].tolist()
    assert select(run, tmp_path, rows=200, workers=1)[1] == sample
    other = select(run, tmp_path, rows=200, seed=1)[1]["id"].to_pylist()
    assert len(other) == 200
    assert len(set(other) & set(ids)) < 100


def test_balance_and_left_out_topics_and_a_budget_of_tokens(run, rows, tmp_path):
    chosen = rows.loc[select(run, tmp_path, tokens=20_000, balance=0, without=[1])[1]["id"].to_pylist()]
    assert chosen.tokens.sum() == pytest.approx(20_000, rel=0.005)
    rest = rows[(rows.topic != 1) & (rows.index < 90_000)].groupby("topic").tokens.sum()
    assert dict(chosen.groupby("topic").tokens.sum() / 20_000) == pytest.approx(dict(rest / rest.sum()), abs=0.01)


def test_a_file_that_was_put_beside_a_sample_is_not_deleted(run, tmp_path):
    select(run, tmp_path, rows=5)
    (tmp_path / "mine.parquet").touch()
    with pytest.raises(InputError, match=r"mine\.parquet"):
        select(run, tmp_path, rows=5)


def test_someone_elses_folder_is_left_alone(run, tmp_path):
    (tmp_path / "mine.parquet").touch()
    with pytest.raises(InputError, match="did not write"):
        select(run, tmp_path, rows=5)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=30).filter(any), st.floats(0.001, 1), st.floats(0, 1))
def test_quotas_fill_the_budget_with_what_there_is(sizes, share, balance):
    available, budget = np.array(sizes), max(1, int(share * sum(sizes)))
    shared_out = quotas(available, budget, balance)
    assert shared_out.sum() == budget
    assert ((shared_out >= 0) & (shared_out <= available)).all()
