from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.methods import branches, learn
from anchorflow.methods.topics import Topics
from anchorflow.runs.versions import FinishedBranches
from anchorflow.synthetic import plant
from tests.support.cli import invoke, summary_of
from tests.support.runs import add_shard, fit_daily

WORDS = plant(700, 2).words


def write_family(corpus, family):
    """Three topics that share a third of their tokens, over words that no other family has."""
    own = plant(150, 3, anchors=10, concentration=0.1, seed=family)
    components = np.hstack([own.components * 2 / 3, np.full((3, 20), 1 / 60)])
    model = replace(own, components=components, words=WORDS[170 * family : 170 * family + 170])
    table = pa.concat_tables(model.tables(300, 40, seed=family, first_id=1000 * family))
    corpus.mkdir(exist_ok=True)
    pq.write_table(table.append_column("family", [[family] * 300]), corpus / f"{family}.parquet")


def group_of(model, family):
    mix = model.transform([" ".join(WORDS[170 * family : 170 * family + 170])])
    return model.tree.ids(1)[(mix @ model.tree.membership(1)).argmax()]


def test_stated_levels_find_the_families_and_a_refit_keeps_only_the_groups_that_are_the_same(tmp_path):
    corpus, run = tmp_path / "corpus", tmp_path / "run"
    for family in 0, 1:
        write_family(corpus, family)
    summary_of("fit", corpus, "--topics", "2,6", "--out", run, "--max-df", 1)
    groups = summary_of("topics", run, "--level", 1)
    assert [(group["id"], group["n_topics"], group["path"]) for group in groups] == [(6, 3, []), (7, 3, [])]
    assert [group["share"] for group in groups] == pytest.approx([0.5, 0.5], abs=0.03)
    measured = summary_of("evaluate", run, "--label-column", "family", "--level", 1)
    assert measured["nmi"] == measured["nmi_by_level"][0] == pytest.approx(1)
    assert measured["nmi_by_level"][1] < 0.7
    assert [row["id"] for row in measured["rows"]] == [6, 7]

    kept, lost = (group_of(anchorflow.load(run), family) for family in (0, 1))
    for group in kept, lost:
        summary_of("name", run, group, f"Group {group}")
    (corpus / "1.parquet").unlink()
    write_family(corpus, 2)
    added = summary_of("update", run, "--refit", "--force")["added"]
    model = anchorflow.load(run)
    assert model.tree.sizes == [2, 6]
    assert (group_of(model, 0), group_of(model, 2)) == (kept, max(added) + 1)
    assert [group["name"] for group in model.topics(level=1)] == [f"Group {kept}", None]
    assert model.run.published().next_topic_id == max(added) + 2


def test_a_version_that_stored_no_tree_gets_one_that_its_update_keeps(tmp_path):
    corpus, run = fit_daily(tmp_path)
    model = anchorflow.load(run)
    model.run.save(model.record.model_copy(update={"format": 1, "groups": None}), {})
    derived = anchorflow.load(run).tree
    assert derived.ids(1) == [1_000_000, 1_000_001]
    assert derived.owners(1).tolist() == model.tree.owners(1).tolist()
    add_shard(corpus, 5)
    summary_of("update", run)
    assert anchorflow.load(run).record.groups == derived.parents
    assert summary_of("edit", run, "--merge", "0,1")["added"] == [6]


@pytest.fixture
def in_branches(tmp_path, monkeypatch):
    """A corpus, and fits that treat it as a large one."""
    monkeypatch.setattr(learn, "_is_large", lambda *_: True)
    for family in range(3):
        write_family(tmp_path / "corpus", family)
    return tmp_path / "corpus"


def test_a_killed_fit_keeps_its_finished_branches(in_branches, tmp_path, monkeypatch):
    unbroken, run = anchorflow.fit(in_branches, (3, 9)), tmp_path / "run"
    save, fit_branch, fitted = FinishedBranches.save, branches.fit_branch, []

    def save_two(store, key, data):
        if len(list(run.glob("versions/branches/*"))) == 2:
            raise KeyboardInterrupt
        save(store, key, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(FinishedBranches, "save", save_two)
        anchorflow.fit(in_branches, (3, 9), run, workers=1)
    damaged, _ = run.glob("versions/branches/*")
    damaged.write_bytes(damaged.read_bytes()[:-9])

    monkeypatch.setattr(branches, "fit_branch", lambda *given: fitted.append(1) or fit_branch(*given))
    resumed = anchorflow.fit(in_branches, (3, 9), run)
    assert len(fitted) == 2
    np.testing.assert_array_equal(resumed.components, unbroken.components)
    assert resumed.tree == unbroken.tree
    assert len({group_of(resumed, family) for family in range(3)}) == 3
    assert not (run / "versions/branches").exists()


def test_no_job_makes_the_dense_table_of_a_large_model(in_branches, tmp_path, monkeypatch):
    # A branch's own fit is dense.
    components, run = Topics.components.fget, tmp_path / "run"
    monkeypatch.setattr(Topics, "components", property(lambda own: components(own) if len(own) < 8 else 1 / 0))
    model = anchorflow.fit(in_branches, (3, 9), run)
    assert "components_indptr" in np.load(run / model.record.folder / "model.npz")
    summary_of("export", run, "--out", tmp_path / "words.parquet")
    assert pq.read_metadata(tmp_path / "words.parquet").num_rows == model.fitted.table.nnz
    summary_of("export", run, "--level", 1, "--out", tmp_path / "groups.xlsx")
    assert summary_of("evaluate", run, "--label-column", "family")["nmi_by_level"][0] > 0.95
    summary_of("edit", run, "--merge", "0,1", "--split", 2, "--drop", 3)
    write_family(in_branches, 3)
    assert summary_of("update", run, "--grow")["added"]
    summary_of("update", run, "--refit")
    assert anchorflow.load(run).tree.sizes[0] == 3
    summary_of("sweep", in_branches, "--topics", 9, "--out", tmp_path / "sweep")

    counts = model.lexicon.count_texts(pq.read_table(in_branches)["text"])
    estimator = anchorflow.TopicModel((4, 12)).fit(counts)
    assert (estimator.groups_.shape, estimator.groups_.max()) == ((1, 12), 3)
    assert estimator.transform(counts).shape == (1200, 12)
    assert len(estimator.top_words(model.words)) == 12


@pytest.mark.parametrize(("topics", "message"), [("1,000", "as 1000"), ("20,5", "larger"), ("5,", "commas part")])
def test_levels_must_grow(tmp_path, topics, message):
    assert message in invoke("fit", tmp_path, "--topics", topics, "--out", tmp_path / "run").stderr
