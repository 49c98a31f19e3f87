import numpy as np
import pytest

from anchorflow.kernels.mixes import pack_table
from anchorflow.kernels.vectors import WIDTH, padded, padded_zeros


@pytest.mark.parametrize("n_topics", [1, 16, 17, 33, 100])
def test_packed_cells_are_close_and_unbiased_at_any_size(n_topics):
    cells = np.exp(np.random.default_rng(0).uniform(-27, 20, (5000, n_topics)))
    packed = padded_zeros(len(cells), -(-n_topics // 2))
    pack_table(padded(cells), packed)
    first = packed.reshape(len(cells), -1, WIDTH)
    second = (first.view(np.uint32) << 16).view(np.float32)
    unpacked = np.concatenate([first, second], axis=2).reshape(len(cells), -1)
    errors = unpacked[:, :n_topics] / cells - 1
    assert np.abs(errors).max() < 0.004
    assert abs(errors.mean()) < 1e-4
    # Padding that turned denormal would slow many processors down.
    assert not unpacked[:, n_topics:].any()
