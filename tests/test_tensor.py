import dask.array as da
import numpy as np
import pytest
import sparse

from anchorflow.errors import ConvergenceWarning, InputError
from anchorflow.methods.decomposition import decompose
from anchorflow.tensor import jennrich, power_method, robust_jennrich
from tests.support.tensors import compose, gaussian_noise, matched_cosines, planted_factors

pytestmark = pytest.mark.filterwarnings("error::anchorflow.errors.ConvergenceWarning")
every_solver = pytest.mark.parametrize("solve", [power_method, jennrich, robust_jennrich])
robust_solvers = pytest.mark.parametrize("solve", [power_method, robust_jennrich])


@every_solver
@pytest.mark.parametrize("orthogonal", [True, False])
@pytest.mark.parametrize(("shape", "symmetric"), [((12, 12, 12), True), ((12, 12, 12), False), ((14, 8, 11), False)])
def test_exact_tensors_are_recovered(solve, shape, symmetric, orthogonal):
    truth = planted_factors(shape, 6, seed=1, symmetric=symmetric, orthogonal=orthogonal)
    planted = np.array([20.0, 9, -5, 3, 2, 1])
    tensor = compose(planted, truth)
    weights, factors = solve(tensor, 6)
    assert matched_cosines(truth, factors).min() > 1 - 1e-9
    np.testing.assert_allclose(weights, np.abs(planted), rtol=1e-5)
    np.testing.assert_allclose(compose(weights, factors), tensor, atol=1e-5)
    assert symmetric == np.array_equal(factors[0], factors[2])


@robust_solvers
@pytest.mark.parametrize("seed", range(2))
def test_every_component_survives_noise_as_large_as_itself(solve, seed):
    truth = planted_factors((50, 50, 50), 50, seed)
    _, factors = solve(compose(np.ones(50), truth) + gaussian_noise(50, 1.0, seed), 50, seed=seed)
    assert matched_cosines(truth, factors).min() > 0.9


@robust_solvers
@pytest.mark.parametrize("planted", [np.ones(5), np.geomspace(1, 1e-3, 5)], ids=["equal", "unequal"])
def test_positive_factors_which_lean_together_are_recovered(solve, planted):
    factors = np.random.default_rng(0).random((3, 12, 5))
    truth = list(factors / np.linalg.norm(factors, axis=1, keepdims=True))
    assert matched_cosines(truth, solve(compose(planted, truth), 5)[1]).min() > 1 - 1e-9


def test_power_method_is_no_less_accurate_than_tensorly():
    from tensorly.decomposition import parafac_power_iteration

    truth = planted_factors((10, 10, 10), 10, seed=0)
    tensor = compose(np.linspace(1, 2, 10), truth) + gaussian_noise(10, 0.3, seed=0)
    ours, theirs = power_method(tensor, 10), parafac_power_iteration(tensor, 10, n_repeat=3)
    assert np.linalg.norm(tensor - compose(*ours)) <= np.linalg.norm(tensor - compose(*theirs))


def test_classical_jennrich_needs_only_two_slices_and_warns_under_noise():
    truth = planted_factors((9, 2, 7), 6, seed=3, orthogonal=False)
    assert matched_cosines(truth, jennrich(compose(np.ones(6), truth), 6)[1]).min() > 1 - 1e-9
    with pytest.warns(ConvergenceWarning, match="complex"):
        weights, _ = jennrich(gaussian_noise(20, 1.0, seed=0), 20)
    assert np.isfinite(weights).all()


@every_solver
@pytest.mark.parametrize("most_dense", [10**6, 0], ids=["dense", "by-block"])
@pytest.mark.parametrize(
    "convert",
    [sparse.COO, lambda x: da.from_array(x, (5, 8, 4)), lambda x: da.from_array(sparse.COO(x), (4, 5, 7))],
    ids=["sparse", "dask", "dask-sparse"],
)
def test_sparse_and_dask_tensors(solve, convert, most_dense, monkeypatch):
    monkeypatch.setattr(decompose, "MOST_DENSE_ENTRIES", most_dense)
    tensor = compose(np.array([3.0, 2, 1]), planted_factors((9, 8, 7), 3, seed=2))
    np.testing.assert_allclose(compose(*solve(convert(tensor), 3)), tensor, atol=1e-6)


@every_solver
def test_a_sparse_tensor_too_large_to_hold_dense(solve):
    tensor = sparse.COO([[7, 4000, 90]] * 3, [3.0, 2.0, 1.0], shape=(5000,) * 3)
    weights, factors = solve(tensor, 3)
    np.testing.assert_allclose(weights, [3, 2, 1])
    assert factors[0].argmax(axis=0).tolist() == [7, 4000, 90]


@every_solver
@pytest.mark.parametrize("true_rank", [0, 3])
def test_fewer_components_than_asked_for(solve, true_rank):
    tensor = compose(np.ones(true_rank), planted_factors((8, 8, 8), true_rank, seed=0))
    with pytest.warns(ConvergenceWarning, match=f"Found {true_rank} components where 5"):
        weights, factors = solve(tensor, 5)
    assert [factor.shape for factor in factors] == [(8, true_rank)] * 3
    np.testing.assert_allclose(weights, 1)


@robust_solvers
def test_stopping_early_warns(solve):
    with pytest.warns(ConvergenceWarning, match="still moving after 2 sweeps"):
        solve(gaussian_noise(10, 1.0, seed=0), 5, max_sweeps=2)


@robust_solvers
def test_a_seed_fixes_the_result(solve):
    tensor = compose(np.ones(5), planted_factors((8, 8, 8), 5, seed=0)) + gaussian_noise(8, 0.2, seed=0)
    first, again, other = (solve(tensor, 5, seed=seed)[1][0] for seed in (4, 4, 5))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@every_solver
@pytest.mark.parametrize(
    ("tensor", "rank", "message"),
    [
        (np.ones((3, 3)), 1, r"three-way.*\(3, 3\)"),
        (np.ones((3, 0, 3)), 1, "three-way"),
        (np.full((3, 3, 3), np.nan), 1, "NaN"),
        (sparse.COO([[0], [1], [2]], [np.inf], shape=(999,) * 3), 1, "infinite"),
        (np.ones((3, 3, 3), complex), 1, "real numbers"),
        (np.ones((3, 3, 3)), 4, "from 1 to 3"),
        (np.ones((3, 3, 3)), 0, "from 1 to 3"),
        (np.ones((3, 3, 3)), 1.5, "whole number"),
    ],
)
def test_bad_input(solve, tensor, rank, message):
    with pytest.raises(InputError, match=message):
        solve(tensor, rank)
