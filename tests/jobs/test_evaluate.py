import itertools
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import normalized_mutual_info_score

import anchorflow
from anchorflow import InputError
from anchorflow.estimators.matrices import as_block
from anchorflow.methods.inference import halves
from tests.support.cli import summary_of
from tests.support.corpora import planted_table, write_shards
from tests.support.runs import PLANTED, snapshot

SEEN, UNSEEN = planted_table(PLANTED, 600), planted_table(PLANTED, 400, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    anchorflow.fit(write_shards(folder / "corpus", SEEN), 4, folder / "run")
    return folder / "run"


def evaluate(run, corpus=None, **settings):
    return anchorflow.run_job("evaluate", run=run, corpus=corpus, **settings)


def dense_npmi(present, words):
    scores = []
    for first, second in itertools.combinations(present[:, words].T, 2):
        both = (first & second).mean()
        scores.append(np.log(both / first.mean() / second.mean()) / -np.log(both) if both else -1)
    return np.mean(scores)


def dense_perplexity(topics, counts):
    """Plain EM gives the mixes. Only the split into halves is the product's."""
    seen, hidden = (half.toarray() for half in halves(as_block(counts)))
    mixes = np.ones((len(seen), len(topics)))
    for _ in range(100):
        mixes = mixes * ((seen / (mixes @ topics.components)) @ topics.components.T) + topics.alpha
        mixes /= mixes.sum(axis=1, keepdims=True)
    return np.exp(-(hidden * np.log(mixes @ topics.components)).sum() / hidden.sum())


def test_every_measure_agrees_with_a_dense_computation(run, tmp_path):
    labels = [None if row % 7 == 0 else f"class {label}" for row, label in enumerate(UNSEEN["label"].to_pylist())]
    texts = UNSEEN["text"].to_pylist()
    for day, rows in enumerate([slice(0, 150), slice(150, None)]):
        table = pa.table({"text": [*texts[rows], None, "unheard"], "kind": [*labels[rows], "class 0", "other"]})
        write_shards(tmp_path / f"day={day}", table)
    found = summary_of("evaluate", run, tmp_path, "--label-column", "kind")

    model = anchorflow.load(run)
    counts = CountVectorizer(vocabulary=model.words).transform(texts)
    top = np.argsort(-model.components)[:, :10]
    coherence = [dense_npmi(counts.toarray() > 0, words) for words in top]
    labelled = [
        (label, topic) for label, topic in zip(labels, model.transform(texts).argmax(axis=1), strict=True) if label
    ]
    assert (found["documents"], found["labelled_documents"], found["is_held_out"]) == (400, len(labelled), True)
    assert found["perplexity"] == pytest.approx(dense_perplexity(model.fitted, counts), rel=0.01)
    assert [row["npmi"] for row in found["rows"]] == pytest.approx(coherence)
    assert found["npmi"] == pytest.approx(np.mean(coherence))
    assert found["diversity"] == len(set(top.ravel())) / 40
    assert found["nmi"] == pytest.approx(normalized_mutual_info_score(*zip(*labelled, strict=True)))


def test_the_runs_own_corpus_is_not_called_held_out(run):
    summary = evaluate(run)
    assert [summary.facts[name] for name in ("documents", "seen_share", "is_held_out", "nmi")] == [600, 1, False, None]
    assert "not held out" in summary.notes[0]
    assert f"{anchorflow.load(run).record.facts['held_out_perplexity']:.1f}" in summary.notes[0]


def test_fitted_documents_are_recognized_in_another_file_and_the_run_is_untouched(run, tmp_path):
    pyarrow.csv.write_csv(pa.concat_tables([SEEN[:100], UNSEEN[:300]]), tmp_path / "mixed.csv")
    before = snapshot(run)
    facts = evaluate(run, tmp_path / "mixed.csv").facts
    assert (facts["seen_share"], facts["is_held_out"]) == (0.25, False)
    assert snapshot(run) == before


def test_without_the_token_cache_nothing_is_claimed(run, tmp_path):
    shutil.rmtree(shutil.copytree(run, tmp_path / "run") / "cache")
    summary = evaluate(tmp_path / "run", UNSEEN)
    assert (summary.facts["seen_share"], summary.facts["is_held_out"]) == (None, False)
    assert "cannot tell" in summary.notes[0]


@pytest.mark.parametrize(
    ("corpus", "settings", "cause"),
    [
        (None, {"label_column": "lable"}, "lable"),
        (None, {"filter": "label = 1"}, "--filter says how to read a corpus"),
        (["unheard words"], {}, "too few of the model's words"),
        (UNSEEN.append_column("tags", [[["a"]] * 400]), {"label_column": "tags"}, "one label a row"),
        (UNSEEN.append_column("gaps", [[np.nan] * 400]), {"label_column": "gaps"}, "labels no document"),
    ],
)
def test_bad_input_is_explained(run, corpus, settings, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(run, corpus, **settings)
