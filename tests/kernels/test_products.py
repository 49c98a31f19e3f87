import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import random_array

from anchorflow.kernels.products import gram_times, times, transposed_times


@given(st.integers(0, 2500), st.integers(1, 30), st.integers(1, 40), st.integers(0, 99))
def test_products_equal_dense_ones(n_rows, n_columns, width, seed):
    random = np.random.default_rng(seed)
    block = random_array((n_rows, n_columns), density=0.2, format="csr", rng=random)
    dense, weights = block.toarray(), random.random(n_rows)
    right, left = random.random((n_columns, width)), random.random((n_rows, width))
    np.testing.assert_allclose(times(block, right), dense @ right, rtol=1e-4)
    np.testing.assert_allclose(transposed_times(block, left), dense.T @ left, rtol=1e-4)
    np.testing.assert_allclose(gram_times(block, weights, right), (dense.T * weights) @ dense @ right, rtol=1e-4)
