"""Decompositions of any three-way tensor (NumPy, `sparse` or Dask), each `(tensor, rank) -> (weights, factors)`."""

from anchorflow.methods.decomposition.decompose import jennrich, power_method, robust_jennrich

__all__ = ["jennrich", "power_method", "robust_jennrich"]
