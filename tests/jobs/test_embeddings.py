import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cut_tree, ward
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import adjusted_rand_score

import anchorflow
from anchorflow.corpus import vectors as vector_sources
from anchorflow.errors import InputError
from anchorflow.methods.embeddings import learn, view
from anchorflow.methods.embeddings.starts import ward_groups
from tests.support.vectors import CENTERS, WIDTH, WORDS, agreement, planted

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def scored(run, frame, out, **settings):
    anchorflow.run_job("transform", run=run, corpus=frame, out=out, **settings)
    return pd.concat(pd.read_parquet(part) for part in sorted(out.glob("[!_.]*.parquet"))).sort_values("id")


def updated(run, **settings):
    anchorflow.run_job("update", run=run, **settings)
    return anchorflow.load(run)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embeddings") / "run"
    anchorflow.fit(planted(1500, 1), 6, embedding_column="vector", out=folder)
    return folder


def test_vectors_find_the_topics_that_few_words_only_hint_at(run):
    frame, model = planted(1500, 1), anchorflow.load(run)
    assert agreement(model.documents(), frame) > 0.97 > 0.6 > agreement(anchorflow.fit(frame, 6).documents(), frame)
    own_words = sorted(sorted(topic["words"]) for topic in model.topics(words=8))
    assert own_words == sorted(sorted(WORDS[8 * label : 8 * label + 8]) for label in range(6))
    mixes = model.transform(frame.text, frame.vector)
    np.testing.assert_allclose(mixes.max(axis=1), model.documents()["weight"], atol=1e-4)


def test_a_row_is_scored_by_whatever_it_has(run, tmp_path):
    frame = planted(400, 2, keyword_share=0.9)
    frame.loc[:99, "vector"], frame.loc[100:199, "text"], frame.loc[:1, "text"] = None, "zebra", "zebra"
    frame.at[399, "vector"] = CENTERS[7] - CENTERS[:6].sum(axis=0) / 6
    frame.loc[399, "text"] = None
    rows = scored(run, frame, tmp_path / "both")
    assert rows.status.tolist()[:2] == ["no_known_words"] * 2
    assert rows.status.iloc[-1] == "weak"
    assert (rows.status[2:399] == "ok").mean() > 0.85
    assert agreement(rows[2:399], frame) > 0.95
    assert agreement(scored(run, frame[200:399].drop(columns="vector"), tmp_path / "words"), frame) > 0.95
    renamed = scored(run, frame.rename(columns={"vector": "other"}), tmp_path / "renamed", embedding_column="other")
    assert renamed.confidence.tolist()[2:] == rows.confidence.tolist()[2:]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.ones(WIDTH + 1), r"b\.parquet, row 7 .*25 values where 24 are expected"),
        (np.append(np.ones(WIDTH - 1), np.nan), r"b\.parquet, row 7 .*NaN"),
    ],
)
def test_a_bad_vector_is_named_by_its_shard_and_row(run, tmp_path, bad, message):
    (tmp_path / "corpus").mkdir()
    frame = planted(300, 3)
    frame.at[207, "vector"] = bad
    frame[:200].to_parquet(tmp_path / "corpus/a.parquet")
    frame[200:].to_parquet(tmp_path / "corpus/b.parquet", index=False)
    with pytest.raises(InputError, match=message):
        anchorflow.fit(tmp_path / "corpus", 3, embedding_column="vector", filter=f"id != {frame.id[202]}")
    with pytest.raises(InputError, match=message):
        anchorflow.run_job("transform", run=run, corpus=tmp_path / "corpus", out=tmp_path / "out")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"embedding_column": "vectro"}, "There is no column 'vectro'"),
        ({"embedding_column": "label"}, "needs a list of numbers"),
        ({"embedding_column": "vector", "method": "nmf"}, "--method does nothing"),
        ({"embed_all": True}, "add --embed"),
    ],
)
def test_mistaken_settings_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        anchorflow.fit(planted(200, 1), 3, **settings)


def test_a_sample_in_small_batches_gives_the_same_bits_on_any_workers_and_list_type(tmp_path, monkeypatch):
    monkeypatch.setattr(learn, "_ROWS_PER_TOPIC", 150)
    monkeypatch.setattr(learn, "_ROWS", (1, 10**6))
    frame = planted(3000, 1)
    values = pa.array(np.vstack(frame.vector).astype(np.float16).ravel())
    fixed = pa.FixedSizeListArray.from_arrays(values, WIDTH)
    results = []
    tensors = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float16(), [WIDTH]), fixed)
    for workers, column in (1, tensors), (3, fixed.cast(pa.large_list(pa.float64()))):
        path = tmp_path / f"{workers}.parquet"
        pq.write_table(pa.table({"id": frame.id, "text": frame.text, "vector": column}), path, row_group_size=700)
        results.append(anchorflow.fit(path, 6, embedding_column="vector", workers=workers).documents())
        monkeypatch.setattr(vector_sources, "_BATCH_VALUES", 10_000)
    assert results[0] == results[1]
    assert agreement(results[0], frame) > 0.97


def test_words_get_a_say_where_the_vectors_mostly_tell_something_else():
    frame = planted(3000, 1, keyword_share=0.6, noise=1.5)
    frame["vector"] = list(
        np.vstack(frame.vector) + 1.1 * np.random.default_rng(1).normal(size=(6, WIDTH))[frame.id % 6]
    )
    model = anchorflow.fit(frame, 6, embedding_column="vector")
    assert model.vectors.word_weight > 0
    assert agreement(model.documents(), frame) > 0.8


def test_words_that_have_nothing_to_do_with_the_vectors_get_no_say_and_a_note():
    frame = planted(1500, 1, keyword_share=0)
    model = anchorflow.fit(frame, 6, embedding_column="vector")
    assert agreement(model.documents(), frame) > 0.97
    assert "belongs to its row" in " ".join(model.record.notes)


def test_updates_hold_grow_and_refit_with_the_vectors(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    nights = [planted(1500, 1), planted(300, 2), planted(200, 3, labels=[6], keyword_share=0.8)]
    nights[0].to_parquet(corpus / "0.parquet")
    first = anchorflow.fit(corpus, 6, embedding_column="vector", out=tmp_path / "run")
    nights[1].to_parquet(corpus / "1.parquet")
    assert agreement(updated(tmp_path / "run").documents(), *nights) > 0.97
    nights[2].to_parquet(corpus / "2.parquet")
    grown = updated(tmp_path / "run", grow=True)
    np.testing.assert_array_equal(grown.vectors.means[:6], first.vectors.means)
    assert (len(grown), agreement(grown.documents(), *nights) > 0.95) == (7, True)
    refitted = updated(tmp_path / "run", refit=True)
    assert set(refitted.topic_ids) >= set(first.topic_ids)
    assert agreement(refitted.documents(), *nights) > 0.95


def test_the_estimator_takes_vectors():
    frame = planted(1500, 1)
    counts, vectors = CountVectorizer().fit_transform(frame.text), np.vstack(frame.vector)
    model = anchorflow.TopicModel(6)
    assert adjusted_rand_score(frame.label, model.fit_transform(counts, vectors=vectors).argmax(axis=1)) > 0.97
    assert 0.4 < adjusted_rand_score(frame.label, model.transform(counts).argmax(axis=1)) < 0.9
    with pytest.raises(InputError, match="1500 rows x 24"):
        model.transform(counts, vectors[:, :5])


@pytest.mark.parametrize(
    ("texts", "n_topics"), [(["box fox"] * 2, 1), (["box fox", "fox sox", "sox box"], 3), (["box fox", "sox"] * 2, 4)]
)
def test_tiny_corpora_with_equal_vectors_give_finite_topics(texts, n_topics, monkeypatch):
    monkeypatch.setattr(learn, "_MOST_FLAT_TOPICS", 3)
    frame = pd.DataFrame({"text": texts, "vector": [[1.0]] * len(texts)})
    model = anchorflow.fit(frame, n_topics, embedding_column="vector", min_df=1, max_df=1.0, keep_duplicates=True)
    assert np.isfinite(model.documents()["confidence"].to_numpy()).all()


def animals_and_instruments():
    kinds = (
        ["dog", "cat", "horse", "sheep", "rabbit", "goat", "tiger", "wolf"],
        ["piano", "violin", "guitar", "flute", "cello", "trumpet", "harp", "drum"],
    )
    return pd.DataFrame(
        [(label, f"{one} and {two}") for label, kind in enumerate(kinds) for one in kind for two in kind if one < two],
        columns=["label", "text"],
    ).reset_index(names="id")


def record_embedded(monkeypatch):
    embedded, embed = [], vector_sources.embed_texts
    monkeypatch.setattr(vector_sources, "embed_texts", lambda *each: embedded.extend(each[1]) or embed(*each))
    return embedded


def test_a_named_model_embeds_each_piece_once_and_removed_rows_leave_its_cache(tmp_path, monkeypatch):
    pytest.importorskip("sentence_transformers")
    (corpus := tmp_path / "corpus").mkdir()
    frame = animals_and_instruments()
    frame.to_parquet(corpus / "a.parquet")
    model = anchorflow.fit(corpus, 2, embed=MODEL, out=tmp_path / "run")
    assert agreement(model.documents(), frame) == 1
    assert model.transform(["donkey", "saxophone", "dog", "piano"]).argmax(axis=1).tolist() in ([0, 1] * 2, [1, 0] * 2)

    embedded = record_embedded(monkeypatch)
    pd.DataFrame({"id": [100], "text": ["donkey"]}).to_parquet(corpus / "b.parquet")
    assert updated(tmp_path / "run", rescore=True).documents()["topic"].null_count == 0
    assert embedded == ["donkey"]
    (corpus / "b.parquet").unlink()
    updated(tmp_path / "run")
    assert len(list(tmp_path.glob("run/cache/tokens/*.vectors.npz"))) == 1


def test_a_named_model_embeds_only_the_sample_unless_told_and_is_refused_once_it_changes(tmp_path, monkeypatch):
    encoder = pytest.importorskip("sentence_transformers").SentenceTransformer(MODEL)
    encoder.save(folder := str(tmp_path / "model"))
    monkeypatch.setattr(learn, "_ROWS", (40, 40))
    frame, embedded = animals_and_instruments(), record_embedded(monkeypatch)
    sampled = anchorflow.fit(frame, 2, embed=folder, workers=1)
    assert 20 < len(embedded) == len(set(embedded)) < len(frame) == 56
    assert agreement(sampled.documents(), frame) == 1
    assert not sampled.transform(["donkey"]).any()

    embedded.clear()
    (corpus := tmp_path / "corpus").mkdir()
    frame.to_parquet(corpus / "a.parquet")
    whole = anchorflow.fit(corpus, 2, embed=folder, embed_all=True, workers=1, out=tmp_path / "run")
    assert sorted(embedded) == sorted(frame.text)
    assert whole.transform(["donkey"]).argmax() == whole.transform(["dog"]).argmax()

    for weights in encoder.parameters():
        weights.data.mul_(0.7)
    encoder.save(folder)
    monkeypatch.setattr(vector_sources, "_loaded", threading.local())
    pd.DataFrame({"id": [100], "text": ["donkey"]}).to_parquet(corpus / "b.parquet")
    with pytest.raises(InputError, match="has changed since the fit"):
        updated(tmp_path / "run", workers=1)
    embedded.clear()
    refitted = updated(tmp_path / "run", refit=True, workers=1)
    assert (len(embedded), refitted.transform(["donkey"]).any()) == (len(frame) + 1, True)


def test_many_topics_are_learnt_in_branches_and_kept_sparse_through_updates_and_edits(tmp_path, monkeypatch):
    monkeypatch.setattr(learn, "_MOST_FLAT_TOPICS", 4)
    monkeypatch.setattr(view, "_MOST_DENSE_TOPICS", 4)
    nights = [planted(1500, 1, range(7), keyword_share=0.8), planted(200, 2, [7], keyword_share=0.8)]
    (corpus := tmp_path / "corpus").mkdir()
    nights[0].to_parquet(corpus / "0.parquet")
    model = anchorflow.fit(corpus, (3, 7), embedding_column="vector", out=tmp_path / "run")
    assert (model.fitted.is_sparse, model.tree.sizes) == (True, [3, 7])
    assert agreement(model.documents(), nights[0]) > 0.97
    mixes = model.transform(nights[0].text, nights[0].vector)
    np.testing.assert_allclose(mixes.max(axis=1), model.documents()["weight"], atol=1e-4)
    assert adjusted_rand_score(nights[0].label, model.transform(nights[0].text).argmax(axis=1)) > 0.95
    nights[1].to_parquet(corpus / "1.parquet")
    grown = updated(tmp_path / "run", grow=True)
    np.testing.assert_array_equal(grown.vectors.means[:7], model.vectors.means)
    assert (len(grown), agreement(grown.documents(), *nights) > 0.95) == (8, True)
    anchorflow.run_job("edit", run=tmp_path / "run", merge=["0,1"])
    assert anchorflow.load(tmp_path / "run").documents()["topic"].value_counts().field(1).to_numpy().max() > 400


@given(st.integers(0, 1000), st.integers(1, 12))
def test_wards_rule_on_weighted_items_is_scipys_on_repeated_ones(seed, n_groups):
    random = np.random.default_rng(seed)
    places, sizes = random.normal(size=(12, 3)), random.integers(1, 5, 12)
    expected = cut_tree(ward(np.repeat(places, sizes, axis=0)), n_groups)[sizes.cumsum() - 1, 0]
    found = ward_groups(places, sizes, n_groups).indices
    np.testing.assert_array_equal(found[:, None] == found, expected[:, None] == expected)


def test_edits_place_the_changed_topics_and_leave_the_others(tmp_path):
    frame = planted(1200, 1, keyword_share=0.6)
    first = anchorflow.fit(frame, 6, embedding_column="vector", out=tmp_path / "run")
    before = first.documents().to_pandas()
    anchorflow.run_job("edit", run=tmp_path / "run", merge=["0,1"], drop=[5])
    after = anchorflow.load(tmp_path / "run").documents().to_pandas()
    assert (after.topic == before.topic)[before.topic.isin([2, 3, 4])].mean() > 0.98
    assert (after.status == "dropped")[before.topic == 5].mean() > 0.98
    assert after.topic[before.topic < 2].value_counts(normalize=True, dropna=False).iloc[0] > 0.95
