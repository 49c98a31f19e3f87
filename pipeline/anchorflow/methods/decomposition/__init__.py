"""Decompose three-way tensors into rank-one components."""
