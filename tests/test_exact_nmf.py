import sys
from fractions import Fraction

import numpy as np
import pytest

from anchorflow import exact_nmf
from anchorflow.errors import InputError

SQUARE = np.array([[0, 0, 1, 1], [1, 0, 0, 1], [1, 1, 0, 0], [0, 1, 1, 0]])


def assert_factored(matrix, rank):
    answer = exact_nmf.factorize(matrix, rank)
    assert answer.status == "factored"
    assert answer.left.shape == (len(matrix), rank)
    assert min(answer.left.min(), answer.right.min()) >= 0
    np.testing.assert_allclose(answer.left @ answer.right, np.asarray(matrix, float), atol=1e-10)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_planted_matrices_are_factored(rank, seed):
    random = np.random.default_rng(seed)
    assert_factored(random.integers(0, 6, (12, rank)) @ random.integers(0, 6, (rank, 9)), rank)
    assert_factored(random.random((12, rank)) @ random.random((rank, 9)), rank)


@pytest.mark.parametrize("rank", [2, 3])
def test_z3_finds_factors_without_the_numerical_search(monkeypatch, rank):
    monkeypatch.setattr(exact_nmf, "_SEARCH_STARTS", 0)
    left = np.array([[1, 2, 0], [0, 1, 3], [2, 0, 1], [1, 1, 1], [0, 0, 0]])[:, :rank]
    right = np.array([[2, 1, 0, 1, 0], [0, 3, 1, 1, 0], [1, 0, 2, 2, 0]])[:rank]
    assert_factored(left @ right, rank)


def test_the_squares_slack_matrix_has_no_factors_of_its_rank():
    assert exact_nmf.factorize(SQUARE, 3).status == "none exists"


def test_a_smaller_square_fits_inside_a_triangle():
    assert_factored(SQUARE + Fraction(4, 3), 3)


def test_a_refutation_of_rounded_input_proves_nothing(monkeypatch):
    monkeypatch.setattr(exact_nmf, "_decide", lambda *_: exact_nmf.Answer("none exists"))
    rounded = SQUARE * np.outer([0.1, 0.7, 0.3, 0.9], [0.3, 0.1, 0.7, 1.1])
    assert exact_nmf.factorize(rounded).status == "undecided"


def test_no_time_is_undecided():
    assert exact_nmf.factorize(SQUARE, seconds=0).status == "undecided"


def test_an_inner_size_other_than_the_rank():
    assert exact_nmf.factorize(SQUARE, 2).status == "none exists"
    with pytest.raises(InputError, match="has rank 3"):
        exact_nmf.factorize(SQUARE, 4)


@pytest.mark.parametrize("matrix", [[[1, -1]], [[np.nan]], [1, 2], [[0, 0]]])
def test_bad_matrices_are_refused(matrix):
    with pytest.raises(InputError, match="nonnegative"):
        exact_nmf.factorize(matrix)


def test_a_missing_solver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    with pytest.raises(InputError, match="pip install z3-solver"):
        exact_nmf.factorize(SQUARE)
