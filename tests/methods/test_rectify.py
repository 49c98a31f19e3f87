import numpy as np
import pytest

from anchorflow.methods import rectify
from anchorflow.methods.rectify import rectified
from anchorflow.moments.factored import FactoredMoments
from anchorflow.moments.spectrum import Spectrum, leading_spectrum
from anchorflow.runtime.tasks import compute
from anchorflow.synthetic import plant
from tests.support.moments import in_blocks


def second_moment(spectrum, row_sums):
    rows = spectrum.vectors * np.sqrt(row_sums)[:, None]
    return rows * spectrum.values @ rows.T


@pytest.mark.parametrize("checked_rows", [1000, 40])
def test_negative_entries_shrink_and_row_sums_stay(checked_rows, monkeypatch):
    monkeypatch.setattr(rectify, "_CHECKED_ROWS", checked_rows)
    moments = FactoredMoments(in_blocks(plant(200, 6, concentration=0.1).counts(200, 10)[0]), "counts")
    spectrum = compute(leading_spectrum(moments, 6, seed=0))
    before, after = (
        second_moment(each, moments.row_sums) for each in (spectrum, rectified(spectrum, moments.row_sums))
    )
    assert np.minimum(after, 0).sum() > 0.5 * np.minimum(before, 0).sum()
    np.testing.assert_allclose(after.sum(axis=1), moments.row_sums, atol=1e-6)


@pytest.mark.parametrize("n_topics", [1, 4])
def test_a_true_second_moment_is_left_alone(n_topics):
    topics = plant(50, 4).components[:n_topics]
    exact = topics.T @ topics / n_topics
    row_sums = exact.sum(axis=1) + 1e-30
    values, vectors = np.linalg.eigh(exact / np.sqrt(np.outer(row_sums, row_sums)))
    spectrum = Spectrum(vectors[:, ::-1][:, :n_topics].astype(np.float32), values[::-1][:n_topics])
    np.testing.assert_allclose(second_moment(rectified(spectrum, row_sums), row_sums), exact, atol=1e-7)
