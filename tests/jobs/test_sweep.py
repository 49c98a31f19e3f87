import numpy as np
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.model.comparison import Trial, stability
from anchorflow.report.sweep_page import render_sweep
from anchorflow.synthetic import made_up_words
from tests.support.browser import PHONE, chromium, opened
from tests.support.cli import invoke, summary_of
from tests.support.corpora import planted_corpus, write_texts


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    planted_corpus(folder / "corpus", n_topics=5)
    return folder, summary_of("sweep", folder / "corpus", "--topics", "15,2,5,5", "--out", folder / "out")


def test_the_planted_number_wins_and_is_called_clear(swept):
    folder, summary = swept
    few, right, many = summary["rows"]
    assert [few["topics"], right["topics"], many["topics"], summary["clear_topics"]] == [2, 5, 15, 5]
    assert right["perplexity"] < min(few["perplexity"], many["perplexity"])
    assert right["stability"] > 0.95 > many["stability"]
    assert all(-1 < row["coherence"] < 1 and 0 < row["diversity"] <= 1 for row in summary["rows"])
    assert pq.read_table(summary["table"]).to_pylist() == summary["rows"]
    assert sorted(path.name for path in (folder / "out").glob("[!.]*")) == ["sweep.html", "sweep.parquet"]


def test_a_row_does_not_depend_on_the_others_or_on_the_workers(swept, tmp_path):
    folder, summary = swept
    alone = anchorflow.run_job("sweep", corpus=folder / "corpus", topics=5, out=tmp_path, workers=1)
    assert alone.rows == summary["rows"][1:2]


def test_noise_has_no_clear_number_and_more_topics_predict_it_no_better(tmp_path):
    texts = [" ".join(words) for words in np.random.default_rng(0).choice(made_up_words(200), (600, 30))]
    summary = anchorflow.run_job("sweep", corpus=texts, topics=[1, 8], out=tmp_path)
    assert summary.facts["clear_topics"] is None
    assert "no clear number" in summary.message
    assert 200 < summary.rows[0]["perplexity"] < min(206, summary.rows[1]["perplexity"])


@pytest.mark.parametrize(("topics", "cause"), [("2,0", "topics"), ("2,x", "topics"), ("2,40", "too few for 40")])
def test_bad_numbers_are_refused_and_leave_nothing(tmp_path, topics, cause):
    words = made_up_words(40)
    corpus = write_texts(tmp_path / "corpus", [" ".join(words[start : start + 9]) for start in range(30)])
    result = invoke("sweep", corpus, "--topics", topics, "--out", tmp_path / "out")
    assert (result.exit_code, list((tmp_path / "out").glob("[!.]*"))) == (2, [])
    assert cause in result.stderr


def test_stability_matches_topics_one_to_one():
    topics = np.eye(4)
    assert stability(topics, topics[::-1]) == 1
    assert stability(topics, topics[[0, 0, 0, 3]]) == 0.5


def test_one_number_can_be_plotted():
    assert 'cx="203.5" cy="87.0"' in render_sweep([Trial(5, 100, 0.1, 1, 1)], "")


def test_the_plot_is_offline_and_fits_a_phone(swept):
    with chromium() as browser, opened(browser, swept[0] / "out" / "sweep.html", PHONE) as page:
        assert page.locator("circle").count() == 12
        assert page.get_by_role("img", name="Perplexity is best at 5 topics").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
