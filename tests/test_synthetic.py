import numpy as np
import pyarrow.parquet as pq
import pytest
import stopwordsiso
from sklearn.feature_extraction.text import CountVectorizer

from anchorflow import synthetic
from anchorflow.errors import InputError
from anchorflow.synthetic import made_up_words, plant


def test_documents_follow_their_mixes():
    model = plant(60, 4)
    counts, mixes = model.counts(20_000, 50)
    estimate = np.linalg.lstsq(mixes, counts.toarray() / 50)[0]
    assert np.abs(estimate - model.components).sum(axis=1).max() < 0.02
    assert (counts.dtype, counts.indices.dtype) == (np.float32, np.int32)


@pytest.mark.parametrize("correlated", [False, True])
def test_mixes_have_the_planted_mean_and_correlation(correlated):
    model = plant(100, 10, concentration=2, correlated=correlated)
    mixes = model.counts(20_000, 1)[1]
    np.testing.assert_allclose(mixes.mean(axis=0), model.alpha / 2, atol=0.006)
    correlation = np.corrcoef(mixes.T)
    assert (correlation[0, 1] > 0.1) == correlated
    assert correlation[0, 2] < 0


@pytest.mark.parametrize("anchors", [0, 1, 2])
def test_only_anchor_words_belong_to_one_topic(anchors):
    model = plant(500, 5, anchors=anchors)
    purity = model.components.max(axis=0) / model.components.sum(axis=0)
    assert sorted(model.anchors.ravel()) == list(np.flatnonzero(purity > 0.85))
    assert model.anchors.shape == (5, anchors)


def test_files_hold_the_same_documents_as_the_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "CHUNK_DOCUMENTS", 70)
    model = plant(100, 3)
    model.write(tmp_path / "corpus", 500, 20, shards=3, seed=4)
    table = pq.read_table(tmp_path / "corpus")
    recounted = CountVectorizer(vocabulary=model.words).transform(table["text"].to_pylist())
    np.testing.assert_array_equal(recounted.toarray(), model.counts(500, 20, seed=4)[0].toarray())
    assert table["id"].to_pylist() == list(range(500))
    assert len(list((tmp_path / "corpus").iterdir())) == 3


@pytest.mark.parametrize("count", [6400, 100_000])
def test_words_are_distinct_letters_and_no_stop_words(count):
    words = made_up_words(count)
    assert words == sorted(set(words))
    assert len(words) == count
    assert "".join(words).isalpha()
    assert not set(words) & stopwordsiso.stopwords(stopwordsiso.langs())


def test_too_few_words_are_refused():
    with pytest.raises(InputError, match="10 topics in 12 words"):
        plant(12, 10)
