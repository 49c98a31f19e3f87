import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sparse
from dask_ml.model_selection import GridSearchCV
from scipy.sparse import csc_array, csr_matrix
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from anchorflow import InputError, TopicModel
from anchorflow.synthetic import plant
from tests.support.corpora import match_topics, planted_table

PLANTED = plant(150, 4, concentration=0.4)
COUNTS = PLANTED.counts(900, 40)[0]
DENSE = COUNTS.toarray()
CHUNKED = da.from_array(DENSE, chunks=(250, 80))

INPUTS = {
    "numpy": DENSE.astype(int),
    "csc": csc_array(COUNTS),
    "sparse": sparse.COO(DENSE),
    "dask of numpy": CHUNKED,
    "dask of scipy": CHUNKED.rechunk({1: -1}).map_blocks(csr_matrix),
    "dask of sparse": CHUNKED.map_blocks(sparse.COO),
    "dask frame": dd.from_pandas(pd.DataFrame(DENSE), npartitions=3),
}


@pytest.fixture(scope="module")
def model():
    return TopicModel().fit(COUNTS)


def refuse_to_compute(*arguments, **keywords):
    raise AssertionError("computed too early")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [TopicModel(), TopicModel(2, refine=2)], ids=repr)
def test_every_estimator_check_passes(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_planted_topics_are_found_largest_first(model):
    matches, cosines = match_topics(model.components_, PLANTED.components)
    assert (model.n_components_, model.shares_.tolist()) == (4, sorted(model.shares_, reverse=True))
    assert cosines.min() > 0.97
    best = model.top_words(PLANTED.words, 5)
    assert all(PLANTED.words[anchor] in best[topic] for topic, [anchor] in zip(matches, PLANTED.anchors, strict=True))
    assert model.perplexity(COUNTS) < 0.9 * TopicModel(1).fit(COUNTS).perplexity(COUNTS)


@pytest.mark.parametrize("kind", INPUTS)
def test_every_kind_of_matrix_gives_the_same_model_and_mixes(model, kind):
    other = TopicModel().fit(INPUTS[kind])
    np.testing.assert_allclose(other.components_, model.components_, atol=1e-6)
    np.testing.assert_allclose(np.asarray(other.transform(INPUTS[kind])), model.transform(COUNTS), atol=1e-4)


def test_transform_of_a_dask_array_is_lazy_and_has_its_true_shape(model):
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = model.transform(INPUTS["dask of scipy"])
    assert lazy.chunks == ((250, 250, 250, 150), (4,))
    np.testing.assert_array_equal(lazy[260:300, 1:].compute(), model.transform(COUNTS)[260:300, 1:])


def test_grid_search_picks_the_planted_number():
    search = GridSearchCV(TopicModel(), {"n_components": [2, 4, 16]}, cv=2, scheduler="sync").fit(
        CHUNKED.rechunk({1: -1})
    )
    assert search.best_params_ == {"n_components": 4}


@pytest.mark.parametrize("first_seed", [0, 2, 4])
@pytest.mark.parametrize("weights", [[], [TfidfTransformer()]], ids=["counts", "tf-idf"])
def test_in_a_pipeline_from_text_to_labels(weights, first_seed):
    train, test = (planted_table(PLANTED, 500, seed=first_seed + step).to_pydict() for step in (0, 1))
    pipeline = make_pipeline(CountVectorizer(), *weights, TopicModel(4), LogisticRegression())
    assert pipeline.fit(train["text"], train["label"]).score(test["text"], test["label"]) > 0.85
    assert pipeline[:-1].get_feature_names_out().tolist() == [f"topicmodel{topic}" for topic in range(4)]


def test_seeded_topics_come_first():
    seeded = TopicModel(4, seeds=PLANTED.anchors[[2, 0]]).fit(COUNTS)
    assert match_topics(seeded.components_, PLANTED.components)[0][[2, 0]].tolist() == [0, 1]


def test_empty_documents_get_zeros_and_cannot_be_scored(model):
    assert not model.transform(np.zeros((2, 150))).any()
    with pytest.raises(InputError, match="score"):
        model.score(np.zeros((2, 150)))


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"method": "lda"},
        {"weighting": None},
        {"refine": -1},
        {"seeds": [[150]]},
        {"seeds": [["word"]]},
        {"seeds": [[]]},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        TopicModel(**settings).fit(COUNTS)


@pytest.mark.parametrize("counts", [np.zeros((20, 10)), np.eye(20)], ids=["empty", "one word each"])
def test_a_matrix_without_pairs_of_words_is_refused(counts):
    with pytest.raises(InputError, match=r"[Nn]o document"):
        TopicModel().fit(counts)


def test_weights_that_sum_to_less_than_two_tokens_are_fitted():
    planted = plant(200, 4)
    model = TopicModel(4, refine=0).fit(planted.counts(3000, 20)[0] / 20)
    assert match_topics(model.components_, planted.components)[1].min() > 0.9
