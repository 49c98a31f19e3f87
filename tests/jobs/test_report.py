import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import anchorflow
from anchorflow.synthetic import plant
from tests.support.cli import invoke, summary_of
from tests.support.corpora import in_planted_columns, match_topics, planted_table, write_shard, write_shards

PLANTED = plant(400, 5, concentration=0.5)


def fitted(folder, *flags):
    write_shards(folder / "corpus", planted_table(PLANTED, 1200))
    return summary_of("fit", folder / "corpus", "--topics", 5, "--out", folder / "run", *flags)


def quotes_the_corpus(page):
    html = page.read_text(encoding="utf-8")
    return any(text[:60] in html for text in planted_table(PLANTED, 1200)["text"].to_pylist())


def test_the_page_is_made_again_without_the_corpus_and_with_new_names(tmp_path):
    assert any("excerpts" in note for note in fitted(tmp_path, "--time-column", "date")["notes"])
    run, page = tmp_path / "run", tmp_path / "run/report.html"
    written_by_fit = page.read_bytes()
    shutil.rmtree(tmp_path / "corpus")
    summary_of("report", run)
    assert page.read_bytes() == written_by_fit
    assert quotes_the_corpus(page)

    summary_of("name", run, 3, "Shipping")
    assert summary_of("report", run, "--no-excerpts", "--title", "Q&A", "--out", tmp_path / "bare.html")["notes"] == []
    bare = (tmp_path / "bare.html").read_text(encoding="utf-8")
    assert "Shipping" in bare
    assert "<title>Q&amp;A" in bare
    assert not quotes_the_corpus(tmp_path / "bare.html")
    assert pq.read_table(tmp_path / "bare.prevalence.parquet") == pq.read_table(run / "prevalence.parquet")
    assert invoke("report", run, "--by", "label").exit_code == 2
    assert invoke("report", run, "--out", tmp_path / "page.pdf").exit_code == 2


def test_excerpts_and_groups_can_be_added_after_the_fit(tmp_path):
    fitted(tmp_path, "--no-excerpts")
    run = tmp_path / "run"
    summary_of("report", run)
    assert not quotes_the_corpus(run / "report.html")
    summary_of("report", run, "--excerpts", "--by", "label")
    assert quotes_the_corpus(run / "report.html")
    fitted(tmp_path / "again", "--by", "label")
    assert pq.read_table(run / "prevalence.parquet") == pq.read_table(tmp_path / "again/run/prevalence.parquet")


def test_after_an_update_prevalence_equals_the_mean_of_all_document_rows(tmp_path):
    fitted(tmp_path, "--by", "label", "--min-weight", 0)
    added = pa.concat_tables(PLANTED.tables(200, 40, seed=1, first_id=1200))
    write_shard(tmp_path / "corpus/new.parquet", **added.to_pydict())
    summary_of("update", tmp_path / "run")
    labels = [*planted_table(PLANTED, 1200)["label"].to_pylist(), *added["label"].to_pylist()]
    sums = np.zeros((5, 5))
    rows = [row for row in anchorflow.load(tmp_path / "run").documents().to_pylist() if row["status"] == "ok"]
    sizes = np.bincount([labels[row["id"]] for row in rows])
    for row in rows:
        for entry in row["weights"]:
            sums[labels[row["id"]], entry["topic"]] += entry["weight"]
    found = pq.read_table(tmp_path / "run/prevalence.parquet").sort_by([("group", "ascending"), ("topic", "ascending")])
    np.testing.assert_allclose(found["mean_weight"], (sums / sizes[:, None]).ravel(), atol=1e-5)
    np.testing.assert_allclose(found["prevalence"], found["mean_weight"], atol=0.05)


def test_an_ambiguous_date_stops_the_fit_before_tokenizing(tmp_path):
    write_shard(tmp_path / "corpus/a.parquet", text=["some words"] * 2, when=["03/04/2020", "05/06/2020"])
    result = invoke("fit", tmp_path / "corpus", "--topics", 2, "--out", tmp_path / "run", "--time-column", "when")
    assert result.exit_code == 2
    assert "--date-format" in result.stderr
    assert not list(tmp_path.glob("run/cache/tokens/*"))


def test_intervals_of_a_fit_cover_the_planted_prevalence(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(5, 4.0), 60)
    mixes = np.vstack([rng.dirichlet(0.5 * mean, 100) for mean in truth])
    texts = [" ".join(np.repeat(PLANTED.words, row)) for row in rng.multinomial(80, mixes @ PLANTED.components)]
    write_shard(tmp_path / "corpus/a.parquet", text=texts, year=np.repeat(1900 + np.arange(60), 100))
    model = anchorflow.fit(tmp_path / "corpus", 5, tmp_path / "run", time_column="year")
    matches, _ = match_topics(in_planted_columns(model.components, model.words, PLANTED), PLANTED.components)
    table = pq.read_table(tmp_path / "run/prevalence.parquet")
    low, high = (table[bound].to_numpy().reshape(60, 5)[:, matches] for bound in ("low", "high"))
    assert 0.9 <= ((low <= truth) & (truth <= high)).mean() <= 0.99


def test_a_groups_prevalence_is_the_sum_of_its_topics(tmp_path):
    fitted(tmp_path, "--by", "label")
    tree = anchorflow.load(tmp_path / "run").tree
    topics, groups = (pq.read_table(tmp_path / f"run/{name}prevalence.parquet").to_pylist() for name in ("", "level-"))
    assert {(row["level"], row["topic"]) for row in groups} == {(1, group) for group in tree.levels[0]}
    for row in groups:
        within = [
            each for each in topics if each["group"] == row["group"] and tree.parents[each["topic"]] == row["topic"]
        ]
        assert abs(row["prevalence"] - sum(each["prevalence"] for each in within)) < 1e-6
        assert row["low"] <= row["prevalence"] < row["high"]
