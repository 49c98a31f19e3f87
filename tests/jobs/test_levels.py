from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.synthetic import plant
from tests.support.cli import invoke, summary_of
from tests.support.runs import add_shard, fit_daily

WORDS = plant(600, 2).words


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


@pytest.mark.parametrize(("topics", "message"), [("1,000", "as 1000"), ("20,5", "larger"), ("5,", "commas part")])
def test_levels_must_grow(tmp_path, topics, message):
    assert message in invoke("fit", tmp_path, "--topics", topics, "--out", tmp_path / "run").stderr
