"""Decompose any three-way tensor into rank-one components: T = sum of weight * a (x) b (x) c.

Each solver takes a NumPy, `sparse` or Dask tensor and returns `(weights, factors)`: positive weights, heaviest first,
and three matrices with one unit column for each component. A symmetric tensor gets three equal matrices.
"""

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats
from anchorflow.errors import ConvergenceWarning, InputError
from anchorflow.methods.decomposition.solvers import (
    Components,
    classical_components,
    power_components,
    robust_components,
)
from anchorflow.methods.decomposition.tensors import (
    ChunkedTensor,
    DenseTensor,
    SparseTensor,
    Tensor,
    column_dots,
    least_squares_factor,
    unit_columns,
)
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.tasks import persist, shared, task

Decomposition = tuple[Floats, list[Floats]]
Search = Callable[[Tensor, int, int], Components]

_SAME_DIRECTION_COSINE = 0.99

MOST_DENSE_ENTRIES = 256**3
_SYMMETRY_TOLERANCE = 1e-6


def power_method(
    tensor: Any, rank: int, *, seed: int = 0, max_sweeps: int = 500, tolerance: float = 1e-8
) -> Decomposition:
    """Robust tensor power iteration, with restarts spread over Dask's workers. `rank` is at most the shortest side.

    The components found are polished together by least squares, until no vector moves by more than `tolerance`
    or `max_sweeps` have run, so they need not be exactly orthogonal.
    """
    return _decompose(power_components, tensor, rank, seed, max_sweeps, tolerance)


def robust_jennrich(
    tensor: Any, rank: int, *, seed: int = 0, max_sweeps: int = 500, tolerance: float = 1e-8
) -> Decomposition:
    """The top singular pairs of random slices, with trials spread over Dask's workers. Otherwise as `power_method`."""
    return _decompose(robust_components, tensor, rank, seed, max_sweeps, tolerance)


def jennrich(tensor: Any, rank: int, *, seed: int = 0) -> Decomposition:
    """Classical Jennrich: exact, with no iteration, for any independent factors, but fragile under noise.

    `rank` is at most the middle side, and the shortest side may be as small as 2.
    """
    with open_cluster(ClusterOptions()):
        checked = as_tensor(tensor)
        shortest, middle, _ = sorted(checked.shape)
        _check_rank(rank, middle if shortest > 1 else 1, checked, "its middle side, given two slices or more")
        found, n_complex = classical_components(checked, rank, seed)
    if n_complex:
        message = f"Noise made {n_complex} of {len(found)} eigenvalues complex, so their components are unreliable."
        warnings.warn(f"{message} Try robust_jennrich or power_method.", ConvergenceWarning, stacklevel=2)
    return _result(checked, found, rank, stacklevel=3)


def _decompose(search: Search, array: Any, rank: int, seed: int, max_sweeps: int, tolerance: float) -> Decomposition:
    with open_cluster(ClusterOptions()):
        tensor = as_tensor(array)
        _check_rank(rank, min(tensor.shape), tensor, "its shortest side; jennrich allows the middle one")
        found, settled = _polished(tensor, search(tensor, rank, seed), max_sweeps, tolerance)
        if not settled:
            # Least squares crawls from an orthogonal start to factors that lean together; this start suits those.
            second = _polished(tensor, classical_components(tensor, rank, seed)[0], max_sweeps, tolerance)
            found, settled = max(second, (found, settled), key=lambda attempt: attempt[0].explained(tensor))
    if not settled:
        message = f"The components were still moving after {max_sweeps} sweeps. Lower the rank, or raise max_sweeps."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return _result(tensor, found, rank, stacklevel=4)


def _check_rank(rank: int, most: int, tensor: Tensor, reason: str) -> None:
    if not isinstance(rank, Integral) or not 1 <= rank <= most:
        raise InputError(
            f"The rank must be a whole number from 1 to {most} for a tensor of shape {tensor.shape} ({reason}); "
            f"it is {rank!r}."
        )


def _polished(tensor: Tensor, found: Components, max_sweeps: int, tolerance: float) -> tuple[Components, bool]:
    """The components after alternating least squares, and whether they have settled."""
    if len(found) == 0:
        return found, True
    weights, factors = found.weights, [found.factors[mode % len(found.factors)] for mode in range(3)]
    for _ in range(max_sweeps):
        movement = 0.0
        for mode in range(3):
            scaled = least_squares_factor(tensor, mode, *factors[:mode], *factors[mode + 1 :])
            weights, stepped = np.linalg.norm(scaled, axis=0), unit_columns(scaled)
            movement = max(movement, np.linalg.norm(stepped - factors[mode], axis=0).max())
            factors[mode] = stepped
        if movement <= tolerance:
            return Components(weights, factors), True
    return Components(weights, factors), False


def _result(tensor: Tensor, found: Components, rank: int, stacklevel: int) -> Decomposition:
    found = found.significant().heaviest_first()
    if len(found) < rank:
        message = f"Found {len(found)} components where {rank} were asked for; only those are returned."
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)
    if len(found) == 0:
        return found.weights, [np.empty((size, 0)) for size in tensor.shape]
    return found.weights, _merged_modes(found.factors) if tensor.symmetric else found.factors


def _merged_modes(factors: list[Floats]) -> list[Floats]:
    """Give a symmetric tensor's three factors, equal up to pairs of signs, one value. Unequal ones are left."""
    cosines = np.array([column_dots(factors[0], factor) for factor in factors])
    if np.abs(cosines).min() < _SAME_DIRECTION_COSINE:
        return factors
    signs = np.sign(cosines)
    merged = unit_columns(np.sum(np.array(factors) * signs[:, None, :], axis=0)) * signs.prod(axis=0)
    return [merged.copy() for _ in factors]


def as_tensor(array: Any) -> Tensor:
    """NumPy arrays and small tensors are held dense. Large `sparse` and Dask tensors are never made dense."""
    if not hasattr(array, "shape"):
        array = np.asarray(array)
    if len(array.shape) != 3 or not all(size > 0 for size in array.shape):
        raise InputError(f"The tensor must be three-way, with known sizes of at least 1; its shape is {array.shape}.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"The tensor must hold real numbers; its type is {array.dtype}.")
    if isinstance(array, np.ndarray) or math.prod(array.shape) <= MOST_DENSE_ENTRIES:
        whole = array.compute() if hasattr(array, "compute") else array
        values = _finite(whole.todense() if hasattr(whole, "todense") else whole)
        return DenseTensor(values, _is_symmetric(DenseTensor(values, symmetric=False)))
    blocks = _persisted_blocks(array)
    return ChunkedTensor(blocks, array.shape, _is_symmetric(ChunkedTensor(blocks, array.shape, symmetric=False)))


def _persisted_blocks(array: Any) -> list[tuple[Delayed, tuple[int, ...]]]:
    if not hasattr(array, "to_delayed"):
        return [(persist(shared(_checked_block(array))), (0, 0, 0))]
    edges = [np.cumsum([0, *sizes]).tolist() for sizes in array.chunks]
    corners = [tuple(edges[mode][place[mode]] for mode in range(3)) for place in np.ndindex(*array.numblocks)]
    blocks = persist([task(_checked_block, block) for block in array.to_delayed().ravel()])
    return list(zip(blocks, corners, strict=True))


def _checked_block(block: Any) -> DenseTensor | SparseTensor:
    if isinstance(block, np.ndarray):
        return DenseTensor(_finite(block), symmetric=False)
    entries = block.asformat("coo")
    if entries.fill_value != 0:
        raise InputError(f"A sparse tensor's fill value must be 0; it is {entries.fill_value}.")
    return SparseTensor(np.ascontiguousarray(entries.coords, np.int64), _finite(entries.data), entries.shape)


def _finite(values: Any) -> Floats:
    floats = np.ascontiguousarray(values, np.float64)
    if not np.isfinite(floats).all():
        raise InputError("The tensor holds NaN or infinite entries. Replace them with numbers.")
    return floats


def _is_symmetric(tensor: Tensor) -> bool:
    """Only a symmetric tensor maps random vectors to the same image whichever modes they enter by."""
    if len(set(tensor.shape)) > 1:
        return False
    first, second = np.random.default_rng(0).standard_normal((2, tensor.shape[0], 2))
    reference, *others = (tensor.contract(mode, first, second) for mode in range(3))
    return all(np.abs(other - reference).max() <= _SYMMETRY_TOLERANCE * np.abs(reference).max() for other in others)
