import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import qr
from scipy.optimize import nnls

from anchorflow.kernels.simplex import furthest_rows, nonnegative_mixes


@given(st.integers(1, 20), st.integers(0, 99))
def test_furthest_rows_are_the_pivots_of_lapacks_qr(rank, seed):
    points = np.random.default_rng(seed).normal(size=(60, rank))
    rows, directions = furthest_rows(points, rank)
    assert rows.tolist() == qr(points.T, pivoting=True)[2][:rank].tolist()
    np.testing.assert_allclose(directions @ directions.T, np.eye(rank), atol=1e-9)


@given(st.integers(1, 20), st.integers(0, 99))
def test_mixes_equal_scipys_nonnegative_least_squares(rank, seed):
    random = np.random.default_rng(seed)
    corners, points = random.normal(size=(rank, 50)), random.normal(size=(10, 50))
    expected = [nnls(corners.T, point)[0] for point in points]
    np.testing.assert_allclose(nonnegative_mixes(points, corners), expected, atol=1e-3)
