from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anchorflow
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.tokenizing.tokens import tokenize
from anchorflow.model.scoring import Scorer
from anchorflow.synthetic import plant

PLANTED = plant(1500, 8, concentration=0.2)
WORDS = np.array(["".join("bcdfghjklm"[int(digit)] + "a" for digit in f"{number:04}") for number in range(3000)])


def texts(model, n_documents, length, seed, first_word=0):
    counts, mixes = model.counts(n_documents, length, seed)
    rows = (counts[[row]] for row in range(n_documents))
    return [" ".join(np.repeat(WORDS[first_word + row.indices], row.data.astype(int))) for row in rows], mixes


def score(model, documents):
    tokens = tokenize([pa.array(documents, pa.large_string())], model.lexicon.options)
    block = TokenBlock(None, tokens, pa.array(range(len(documents))), np.zeros(len(documents), bool))
    (scored,) = Scorer.of(model, model.lexicon, 0.01).slices(block)
    return scored, scored.rows.to_pandas()


@pytest.fixture(scope="module")
def model():
    return anchorflow.fit(texts(PLANTED, 2500, 10, 0)[0], 8)


def test_few_held_out_rows_are_weak_and_most_foreign_ones_are(model):
    own = score(model, texts(PLANTED, 2000, 10, 1)[0])[1]
    assert 0.03 < (own.status == "weak").mean() < 0.08
    foreign = score(model, texts(plant(1500, 8, seed=5), 500, 10, 2, first_word=700)[0])[1]
    assert (foreign.status == "ok").mean() < 0.1
    weak = foreign[foreign.status == "weak"]
    assert weak.topic.notna().all()
    assert (weak.confidence < weak.weight / 2).all()


def test_the_main_topic_is_right_more_often_where_confidence_is_high(model):
    documents, mixes = texts(PLANTED, 2000, 5, 3)
    rows = score(model, documents)[1].assign(truth=mixes.argmax(axis=1)).dropna()
    is_right = rows.truth == rows.groupby("topic").truth.transform(lambda truth: truth.mode()[0])
    low, middle, high = (third.mean() for third in np.array_split(is_right.to_numpy()[rows.confidence.argsort()], 3))
    assert low + 0.05 < middle <= high


def test_unknown_words_count_against_a_row_and_stop_words_do_not(model):
    known = " ".join(model.topics(words=3)[0]["words"])
    scored, rows = score(model, [known, known + " zebra" * 20])
    assert (rows.tokens.tolist(), scored.unknown.tolist(), rows.status.tolist()) == ([3, 3], [0, 20], ["ok", "weak"])
    english = anchorflow.fit([f"the {text} of it" for text in texts(PLANTED, 300, 10, 0)[0]], 2)
    assert score(english, [f"{english.words[0]} and the zebra"])[0].unknown.tolist() == [1]


def test_no_row_is_weak_where_all_fit_alike():
    rows = anchorflow.fit(texts(plant(200, 4, concentration=0.01), 400, 100, 0)[0], 4).documents()
    assert set(rows["status"].to_pylist()) == {"ok"}


def test_a_model_that_was_stored_without_a_cut_is_judged_cautiously(model):
    older = replace(model, record=model.record.model_copy(update={"trust": None}))
    own = texts(PLANTED, 500, 10, 1)[0]
    assert (score(older, own)[1].status == "weak").mean() < 0.05
    assert (score(older, [text + " zebra" * 40 for text in own])[1].status == "weak").all()


def test_non_answers_are_weak_and_swell_no_topic(tmp_path):
    answers = texts(plant(75, 3, concentration=0.01), 300, 6, 0)[0]
    refusals = ["No comment", "no comments", "Nothing to add", "I have no comment", "No further comment, sorry"]
    refusals = [f"{text}{ending}" for text in refusals for ending in ("", " really", " at all")] * 14
    frame = pd.DataFrame({"text": answers + refusals, "wave": [1, 2] * 150 + [2] * len(refusals)})
    rows = anchorflow.fit(frame, 3, by="wave", out=tmp_path / "run").documents().to_pandas()
    assert (rows.status[:300] == "ok").mean() > 0.92
    assert "weak" in set(rows.status[300:]) <= {"weak", "no_known_words"}
    shares = pd.read_parquet(tmp_path / "run" / "prevalence.parquet")
    assert shares.prevalence.max() < 0.5
