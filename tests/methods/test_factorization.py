import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.special import kl_div
from sklearn.decomposition import NMF as ReferenceNMF  # noqa: N811
from sklearn.feature_extraction.text import TfidfTransformer

from anchorflow.errors import ConvergenceWarning, InputError
from anchorflow.estimators.matrices import as_block, as_sharded
from anchorflow.methods.nmf import factorize, nmf_topics, separable_basis
from anchorflow.methods.nmf_descent import DIRECTLY, Factors, choose_loss, merge_by_mass, merge_by_squares
from anchorflow.methods.options import MethodOptions
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared
from anchorflow.synthetic import plant
from tests.support.corpora import match_topics

RULES = [("frobenius", "hals"), ("frobenius", "mu"), ("kullback-leibler", "mu")]
PLANTED = plant(300, 6)
COUNTS = PLANTED.counts(1200, 40)[0]
TFIDF = TfidfTransformer().fit_transform(COUNTS)


def cut(matrix, edges):
    whole = as_block(matrix)
    blocks = [shared(whole[start:stop]) for start, stop in zip([0, *edges], [*edges, None], strict=True)]
    return ShardedMatrix(blocks, *whole.shape, whole.nnz)


def dense_loss(name, matrix, fitted):
    return np.square(matrix - fitted).sum() / 2 if name == "frobenius" else kl_div(matrix, fitted).sum()


def noisy_low_rank():
    random = np.random.default_rng(0)
    return random.random((80, 6)) ** 3 @ random.random((6, 30)) ** 3 + 0.05 * random.random((80, 30))


@pytest.mark.filterwarnings("ignore:Maximum number of iterations")
@pytest.mark.parametrize("matrix", [TFIDF, noisy_low_rank()], ids=["sparse", "dense"])
@pytest.mark.parametrize(("name", "solver"), RULES)
def test_the_loss_falls_is_the_true_one_and_is_as_low_as_scikit_learns(matrix, name, solver):
    loss = choose_loss(name, solver)
    found = factorize(as_sharded(matrix), 6, loss, seed=0)
    fitted = loss.best_rows(as_block(matrix), found.components.T) @ found.components
    reference = ReferenceNMF(6, beta_loss=name, solver="cd" if solver == "hals" else "mu", random_state=0).fit(matrix)

    assert (np.diff(found.losses) <= 0).all()
    assert dense_loss(name, csr_array(matrix).toarray(), fitted) == pytest.approx(found.losses[-1], rel=2e-3)
    assert found.losses[-1] <= reference.reconstruction_err_**2 / 2 * (1 + 1e-4)


@pytest.mark.parametrize(("name", "solver"), RULES)
def test_each_plain_step_lowers_the_loss_without_the_descents_safeguard(name, solver):
    loss, matrix, random = choose_loss(name, solver), noisy_low_rank(), np.random.default_rng(1)
    rows, basis = random.random((80, 4), np.float32), random.random((30, 4), np.float32)
    values = [dense_loss(name, matrix, rows @ basis.T)]
    for _ in range(10):
        rows, sums = loss.step_rows(as_block(matrix), rows, basis)
        values.append(dense_loss(name, matrix, rows @ basis.T))
        basis, _ = loss.step_basis(sums, basis)
        values.append(dense_loss(name, matrix, rows @ basis.T))
    assert (np.diff(values) < 0).all()


@pytest.mark.filterwarnings("ignore::anchorflow.errors.ConvergenceWarning")
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 11), st.sampled_from(RULES), st.integers(-25, 25))
def test_any_shape_rank_and_scale_gives_finite_nonnegative_factors(n_rows, n_columns, rank, rule, exponent):
    matrix = np.random.default_rng([n_rows, n_columns]).poisson(0.7, (n_rows, n_columns)) * 10.0**exponent
    matrix[0, 0] = 10.0**exponent
    loss = choose_loss(*rule)
    found = factorize(as_sharded(matrix), rank, loss, seed=0, most_iterations=40)
    rows = loss.best_rows(as_block(matrix), found.components.T)

    assert found.components.shape == (rank, n_columns)
    assert all(np.isfinite(part).all() and (part >= 0).all() for part in (rows, found.components))
    assert np.linalg.norm(matrix - rows @ found.components) < np.linalg.norm(matrix)


@pytest.mark.parametrize(("name", "solver"), RULES)
def test_blocks_change_only_rounding_and_workers_change_nothing(name, solver):
    loss, found = choose_loss(name, solver), []
    for workers, edges in [(1, []), (1, [300, 300, 900]), (3, [300, 300, 900])]:
        with open_cluster(ClusterOptions(workers=workers)):
            found.append(factorize(cut(TFIDF, edges), 6, loss, seed=0))
    assert found[1].losses[-1] == pytest.approx(found[0].losses[-1], rel=1e-4)
    np.testing.assert_array_equal(found[1].components, found[2].components)


def test_the_start_alone_solves_a_separable_matrix():
    random = np.random.default_rng(0)
    right = np.hstack([np.eye(4), 0.5 * random.random((4, 8))])
    matrix = random.random((200, 4)) ** 4 @ right
    basis = compute(separable_basis(as_sharded(matrix), matrix.sum(axis=0), 4, seed=0))
    assert match_topics(basis.T, right)[1].min() > 0.9999


@pytest.mark.parametrize("merge", [merge_by_squares, merge_by_mass])
def test_merging_rejoins_a_component_that_was_split(merge):
    random = np.random.default_rng(0)
    rows, basis = random.random((50, 4)) ** 3, random.random((20, 4)) ** 3
    basis[:, 3] = 2 * basis[:, 1]
    merged = merge(Factors(DIRECTLY, [], [rows[:20], rows[20:]], basis), 3)
    assert merged.basis.shape == (20, 3)
    np.testing.assert_allclose(np.vstack(merged.rows) @ merged.basis.T, rows @ basis.T, rtol=1e-6)


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        factorize(as_sharded(TFIDF), 6, choose_loss("frobenius", "auto"), seed=0, most_iterations=2)


def test_hals_is_refused_for_the_divergence():
    with pytest.raises(InputError, match="solver to mu"):
        choose_loss("kullback-leibler", "hals")


@pytest.mark.parametrize(("tfidf", "matrix"), [(True, TFIDF), (False, COUNTS)])
def test_topics_are_the_components_of_the_weighted_counts(tfidf, matrix):
    topics = nmf_topics(cut(COUNTS, [500]), 6, MethodOptions(method="nmf", tfidf=tfidf))
    reference = ReferenceNMF(6, random_state=0, max_iter=1000).fit(matrix)

    assert match_topics(topics.components, reference.components_)[1].min() > 0.999
    np.testing.assert_allclose(topics.components.sum(axis=1), 1, rtol=1e-5)
    order = match_topics(topics.components, PLANTED.components)[0]
    np.testing.assert_allclose(topics.shares[order], PLANTED.alpha / PLANTED.alpha.sum(), atol=0.05)
