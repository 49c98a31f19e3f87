import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.sparse import csr_array

import anchorflow
from anchorflow.synthetic import plant
from tests.support.cli import invoke, summary_of
from tests.support.runs import add_shard, rows_in

# Each document is nearly all one topic. The fit is one topic short, so one of its topics holds two of these.
SEVEN = plant(400, 7, anchors=10, concentration=0.05, seed=3)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    for day in range(2):
        add_shard(folder / "corpus", day, SEVEN, rows=500)
    anchorflow.fit(folder / "corpus", (2, 6), folder / "run")
    return folder


@pytest.fixture
def run(first, tmp_path):
    return shutil.copytree(first / "run", tmp_path / "run")


def column(model, name):
    return np.array(model.documents().sort_by("id")[name].to_pylist())


def topics_of_anchors(model):
    mixes = model.transform([" ".join(SEVEN.words[word] for word in words) for words in SEVEN.anchors])
    return [int(model.topic_ids[mix.argmax()]) if mix.any() else None for mix in mixes]


def test_a_merge_a_split_and_a_drop_leave_the_other_topics_and_rollback_undoes_them(run):
    summary_of("name", run, 5, "Kept")
    before = anchorflow.load(run)
    homes = topics_of_anchors(before)
    double = max(homes, key=homes.count)
    one, other, dropped, *rest = [topic for topic in range(6) if topic != double]
    arguments = "edit", run, "--merge", f"{one},{other}", "--split", double, "--drop", dropped
    summary = summary_of(*arguments)
    assert (summary["added"], summary["retired"]) == ([8, 9, 10], sorted([one, other, double, dropped]))

    after, old, new = anchorflow.load(run), column(before, "topic"), column(anchorflow.load(run), "topic")
    assert after.record.topic_ids == [*rest, 8, 9, 10]
    np.testing.assert_array_equal(after.components[:2], before.components[rest])
    np.testing.assert_allclose(after.components.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(after.word_frequencies, before.word_frequencies, atol=1e-7)
    for key in ("name", "words", "path"):
        assert [topic[key] for topic in after.topics()[:2]] == [before.topics()[row][key] for row in rest]
    assert np.mean((new == old)[np.isin(old, rest)]) >= 0.99
    assert np.mean(new[np.isin(old, [one, other])] == 8) >= 0.99
    assert np.mean(column(after, "status")[old == dropped] == "dropped") >= 0.99
    assert set(new[column(after, "status") == "dropped"]) == {None}
    assert {now for home, now in zip(homes, topics_of_anchors(after), strict=True) if home == double} == {9, 10}
    assert topics_of_anchors(after)[homes.index(dropped)] is None
    assert after.tree.path(9) == after.tree.path(10) == before.tree.path(double)

    assert not summary_of(*arguments)["published"]
    summary_of("rollback", run)
    assert anchorflow.load(run).topics() == before.topics()
    assert anchorflow.run_job("edit", run=run, merge=[[0, 1], [2, 3]]).facts["added"] == [11, 12]


def test_an_update_keeps_the_edits(first, run, tmp_path):
    corpus = shutil.copytree(first / "corpus", tmp_path / "corpus")
    summary_of("edit", run, "--merge", "1,2", "--drop", 3)
    edited = anchorflow.load(run)
    add_shard(corpus, 2, SEVEN, rows=300)
    assert summary_of("update", run, "--corpus", corpus, "--grow")["added"] == []
    assert anchorflow.load(run).tree == edited.tree

    theme = plant(60, 2, seed=5)
    add_shard(corpus, 3, replace(theme, components=theme.components[[0, 0]], words=[f"new{w}" for w in theme.words]))
    assert summary_of("update", run, "--grow")["added"] == [9]
    grown = anchorflow.load(run)
    assert grown.tree.parents.items() > edited.tree.parents.items()
    assert len(grown.tree.path(9)) == 1

    summary_of("update", run, "--refit")
    for model in grown, anchorflow.load(run):
        assert 3 not in model.tree
        assert topics_of_anchors(model) == topics_of_anchors(edited)
        assert "dropped" in column(model, "status")[1000:1300]
    summary_of("transform", run, corpus, "--out", tmp_path / "scored")
    assert rows_in(tmp_path / "scored")["status"].to_pylist() == column(model, "status").tolist()
    assert summary_of("evaluate", run)["documents"] == np.count_nonzero(column(model, "status") != "dropped")


def test_a_group_is_dropped_with_its_topics(run, tmp_path):
    tree = anchorflow.load(run).tree
    assert summary_of("edit", run, "--drop", 7)["retired"] == tree.children(7)
    summary_of("export", run, "--tree", "--out", tmp_path / "tree.parquet")
    assert pq.read_table(tmp_path / "tree.parquet")["id"].to_pylist() == [6, *tree.children(6)]
    assert "has been dropped" in invoke("edit", run, "--split", tree.children(7)[0]).stderr


def test_a_sparse_model_is_edited_as_a_dense_one_is(run, tmp_path):
    twin = shutil.copytree(run, tmp_path / "twin")
    model = anchorflow.load(twin)
    sparse = replace(model.fitted, table=csr_array(model.components), pairs=csr_array(model.fitted.moments))
    model.run.save(model.record, replace(model, fitted=sparse).files())
    for each in run, twin:
        summary_of("edit", each, "--merge", "1,2", "--split", 0, "--drop", 3)
    dense, sparse = anchorflow.load(run), anchorflow.load(twin)
    assert sparse.fitted.is_sparse
    np.testing.assert_allclose(sparse.components, dense.components, atol=5e-3)
    np.testing.assert_allclose(sparse.shares, dense.shares, atol=0.01)
    assert np.mean(column(sparse, "topic") == column(dense, "topic")) > 0.97


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to edit"),
        ("--merge 3", "two or more topics"),
        ("--merge 3 --merge 4", "two or more topics"),
        ("--merge 3,x", "valid integer"),
        ("--merge 3,3", "Topic 3 is in 2 edits"),
        ("--split 2 --drop 2", "Topic 2 is in 2 edits"),
        ("--drop 99", "no topic or group 99"),
        ("--split 6", "6 is a group"),
        ("--drop 6,7", "every topic"),
    ],
)
def test_a_bad_edit_changes_nothing(run, flags, message):
    result = invoke("edit", run, *flags.split())
    assert (result.exit_code, anchorflow.load(run).version) == (2, 1)
    assert message in result.stderr
