import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
import sparse
from dask_ml.model_selection import GridSearchCV
from scipy.optimize import nnls
from scipy.sparse import coo_matrix, csc_array, csr_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted

from anchorflow import NMF, InputError, NoisyOr
from anchorflow.synthetic import plant
from tests.support.clusters import two_workers
from tests.support.networks import draw_records, enumerate_posteriors, plant_network

NETWORK = plant_network(30, 3, priors=(0.1, 0.3), density=0.4)
RECORDS = draw_records(NETWORK, 1500).toarray()
MODELS = [NMF(3), NMF(3, "kullback-leibler"), NoisyOr(3)]

# The only checks that NoisyOr fails. Their data has fewer than three columns that vary, which is too few for a cause.
TOO_FEW_SYMPTOMS = {
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_fit2d_1feature",
    "check_fit2d_1sample",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
    "check_readonly_memmap_input",
}


def failures(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    return {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [NMF(2), NMF(2, "kullback-leibler")], ids=repr)
def test_nmf_passes_every_estimator_check(estimator):
    assert failures(estimator) == {}


@pytest.mark.filterwarnings("ignore")
def test_noisy_or_passes_every_estimator_check_that_has_enough_symptoms():
    failed = failures(NoisyOr(1, binarize=0.5, refine=2))
    assert set(failed) <= TOO_FEW_SYMPTOMS
    assert all("Too few symptoms" in str(error) for error in failed.values())


def test_noisy_or_has_the_properties_of_the_excepted_checks_on_real_records():
    model, records = NoisyOr(3), RECORDS.copy()
    records.flags.writeable = False
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    parameters = model.get_params()
    assert model.fit(records) is model
    check_is_fitted(model)
    assert (model.get_params(), model.n_features_in_) == (parameters, 30)
    np.testing.assert_array_equal(model.transform(records), model.fit_transform(records))
    with pytest.raises(ValueError, match="expecting 30 features"):
        model.score(records[:, 1:])


@pytest.mark.parametrize("model", [NMF(3), NoisyOr(3)], ids=repr)
def test_every_container_gives_the_same_fit(model):
    expected = clone(model).fit_transform(RECORDS)
    for container in (csc_array, coo_matrix, sparse.COO, pd.DataFrame, lambda X: X.astype(bool)):
        np.testing.assert_allclose(clone(model).fit_transform(container(RECORDS)), expected, atol=1e-5)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("chunk_type", [np.asarray, csr_array, sparse.COO])
def test_dask_arrays_fit_and_transform_lazily_with_the_right_shape(model, chunk_type):
    array = da.from_array(RECORDS, chunks=((700, 0, 800), (20, 10))).map_blocks(chunk_type)
    fitted = clone(model).fit(array)
    assert fitted.score(array) == pytest.approx(clone(model).fit(RECORDS).score(RECORDS), rel=0.01)

    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("transform computed something")):
        lazy = fitted.transform(array)
    expected = fitted.transform(RECORDS)
    fitted.fit(RECORDS[:500])
    assert (lazy.chunks, lazy.dtype) == (((700, 0, 800), (3,)), np.float32)
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-5)


def test_dask_frames_keep_their_column_names():
    frame = pd.DataFrame(RECORDS.astype(bool), columns=[f"s{number}" for number in range(30)])
    model = NoisyOr(3).fit(dd.from_pandas(frame, npartitions=3))
    assert list(model.feature_names_in_) == list(frame.columns)
    np.testing.assert_allclose(model.transform(dd.from_pandas(frame, npartitions=2)).compute(), model.transform(frame))
    with pytest.raises(ValueError, match="29 features"), pytest.warns(UserWarning, match="feature names"):
        model.transform(da.zeros((5, 29)))


def test_an_open_client_does_the_work_and_gives_the_same_bits():
    array = da.from_array(RECORDS, chunks=(500, -1))
    models = [NMF(3, tol=1e-2), NoisyOr(3, refine=2)]
    expected = [clone(model).fit_transform(array).compute() for model in models]
    with (
        two_workers(processes=False) as cluster,
        distributed.Client(cluster.scheduler.address),
        distributed.get_task_stream() as stream,
    ):
        found = [clone(model).fit_transform(array).compute() for model in models]
    np.testing.assert_array_equal(found, expected)
    assert {"step_rows", "e_step"} <= {str(task["key"]).split("-")[0] for task in stream.data}


def test_nmf_in_a_pipeline():
    counts, mixes = plant(200, 4).counts(600, 60)
    labels = mixes.argmax(axis=1)
    pipeline = make_pipeline(TfidfTransformer(), NMF(4), LogisticRegression(C=100)).fit(counts[:400], labels[:400])
    assert pipeline.score(counts[400:], labels[400:]) > 0.85
    assert list(pipeline[1].get_feature_names_out()) == ["nmf0", "nmf1", "nmf2", "nmf3"]


@pytest.mark.filterwarnings("ignore::anchorflow.errors.ConvergenceWarning")
def test_grid_search_finds_the_planted_sizes():
    counts = plant(200, 4).counts(600, 60)[0]
    for loss in ("frobenius", "kullback-leibler"):
        search = GridSearchCV(NMF(beta_loss=loss), {"n_components": [2, 4, 16]}, cv=2).fit(counts)
        assert search.best_params_ == {"n_components": 4}
    search = GridSearchCV(NoisyOr(refine=10), {"n_causes": [1, 3, 8]}, cv=2).fit(
        da.from_array(RECORDS, chunks=(500, -1))
    )
    assert search.best_params_ == {"n_causes": 3}


def test_nmf_transform_is_nonnegative_least_squares():
    model = NMF(5).fit(RECORDS.astype(float))
    expected = [nnls(model.components_.T, row)[0] for row in RECORDS[:50]]
    rows = model.transform(RECORDS.astype(float))
    np.testing.assert_allclose(rows[:50], expected, atol=1e-6)
    assert np.linalg.norm(RECORDS - model.inverse_transform(rows)) == pytest.approx(model.reconstruction_err_, rel=1e-4)


def test_noisy_or_scores_the_mean_log_likelihood():
    model = NoisyOr(3).fit(RECORDS)
    posteriors, log_likelihoods = enumerate_posteriors(model._causes(), csr_array(RECORDS))
    assert model.score(RECORDS) == pytest.approx(log_likelihoods.mean(), abs=1e-4)
    np.testing.assert_allclose(model.transform(RECORDS), posteriors, atol=1e-3)


def test_constant_symptoms_are_named():
    frame = pd.DataFrame(RECORDS).add_prefix("s").assign(alive=1, gills=0)
    with pytest.warns(UserWarning, match="Set aside") as caught:
        model = NoisyOr(3).fit(frame)
    assert [str(warning.message) for warning in caught] == [
        "Set aside as never present: gills.",
        "Set aside as always present: alive.",
    ]
    assert list(model.set_aside_) == [30, 31]


@pytest.mark.parametrize("container", [np.asarray, csr_array, da.from_array])
@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (NMF(2), -1, "Negative values"),
        (NMF(2), np.nan, "NaN"),
        (NMF(2), np.inf, "infinity"),
        (NoisyOr(2), 2, "must be 0 or 1"),
        (NoisyOr(2), 0.5, "must be 0 or 1"),
        (NoisyOr(2, binarize=0), np.nan, "NaN"),
    ],
)
def test_bad_values_are_refused(container, model, value, message):
    matrix = RECORDS[:100].copy()
    matrix[3, 4] = value
    with pytest.raises(ValueError, match=message):
        model.fit(container(matrix))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NMF(0), "n_components"),
        (NMF(2.5), "n_components"),
        (NMF(2, "l1"), "beta_loss"),
        (NMF(2, solver="cd"), "solver"),
        (NMF(2, tol=-1), "tol"),
        (NoisyOr("many"), "n_causes"),
        (NoisyOr(refine=-1), "refine"),
        (NoisyOr(moments="dense"), "moments"),
        (NoisyOr(binarize=-1), "binarize"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(RECORDS)


@pytest.mark.parametrize("value", [0, 1e-60])
def test_a_matrix_that_is_zero_in_float32_is_refused(value):
    with pytest.raises(InputError, match="only zeros"):
        NMF(2).fit(np.full((4, 4), value))


def test_the_input_is_left_as_it_was():
    matrix = csr_array(RECORDS * 2)
    NoisyOr(3, binarize=0).fit_transform(matrix)
    NMF(3, "kullback-leibler").fit_transform(matrix)
    np.testing.assert_array_equal(matrix.toarray(), RECORDS * 2)


def test_dask_ml_is_imported_only_for_dask_input():
    script = "import sys, anchorflow; anchorflow.NMF(1).fit_transform([[1, 2]]); sys.exit('dask_ml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
