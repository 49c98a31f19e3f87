"""The tensor solvers on planted tensors: accuracy over noise levels, and speed beside TensorLy.

Run from the repository's root: python -m benchmarks.checks.tensor_solvers noise|speed
"""

import argparse
import itertools
import json
import time
import warnings

import numpy as np

from anchorflow import ConvergenceWarning
from anchorflow.tensor import jennrich, power_method, robust_jennrich
from tests.support.tensors import compose, gaussian_noise, matched_cosines, planted_factors


def vector_errors(truth, factors):
    return np.sqrt(np.maximum(2 - 2 * matched_cosines(truth, factors), 0))


def noise_table(size: int, seeds: int) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    for norm in (0.01, 0.1, 0.5, 1.0, 2.0, 3.0):
        for solve in (jennrich, robust_jennrich, power_method):
            errors = []
            for seed in range(seeds):
                truth = planted_factors((size,) * 3, size, seed)
                tensor = compose(np.ones(size), truth) + gaussian_noise(size, norm, seed)
                errors.extend(vector_errors(truth, solve(tensor, size, seed=seed)[1]))
            found = np.mean(np.array(errors) <= np.sqrt(2 - 2 * 0.9))
            row = {"noise": norm, "solver": solve.__name__, "found": found, "median_error": np.median(errors)}
            print(json.dumps(row), flush=True)


def speed(size: int) -> None:
    from tensorly.decomposition import parafac_power_iteration, symmetric_parafac_power_iteration

    def symmetric_peer(tensor, rank):
        weights, factor = symmetric_parafac_power_iteration(tensor, rank)
        return weights, [factor] * 3

    for symmetric, peer in ((True, symmetric_peer), (False, parafac_power_iteration)):
        truth = planted_factors((size,) * 3, size, seed=0, symmetric=symmetric)
        noise = gaussian_noise(size, 0.1, seed=0)
        if symmetric:
            noise = np.mean([noise.transpose(order) for order in itertools.permutations(range(3))], axis=0)
        tensor = compose(np.linspace(1, 2, size), truth) + noise
        for name, solve in (("anchorflow", power_method), ("tensorly", peer)):
            started = time.perf_counter()
            _, factors = solve(tensor, size)
            seconds, errors = time.perf_counter() - started, vector_errors(truth, factors)
            row = {"symmetric": symmetric, "solver": name, "seconds": round(seconds, 3)}
            print(json.dumps({**row, "mean_error": errors.mean(), "worst_error": errors.max()}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["noise", "speed"])
    parser.add_argument("--size", type=int, help="side and rank: 50 for noise and 100 for speed by default")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.check == "noise":
        noise_table(arguments.size or 50, arguments.seeds)
    else:
        speed(arguments.size or 100)
