"""Build and run task graphs. The same calls serve threads on a laptop and workers on a cluster."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dask
from dask.delayed import Delayed

T = TypeVar("T")

FAN_IN = 8


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """A lazy call, named after its function in Dask's task stream. Arguments may be tasks or lists of tasks."""
    name = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
    return dask.delayed(function)(*arguments, dask_key_name=name)


def shared(value: object) -> Delayed:
    """A value that many tasks read: it enters the graph once."""
    return dask.delayed(value, name=f"shared-{uuid.uuid4().hex}", traverse=False)


def compute(work: Any) -> Any:
    """Run a task, or any nesting of tasks in lists and tuples, and bring the results to the client."""
    return dask.compute(work, optimize_graph=False)[0]


def persist(work: T) -> T:
    """Like `compute`, but the results stay where they were made and come back as tasks."""
    kept: T = dask.persist(work, optimize_graph=False)[0]
    return kept


def tree_reduce(merge: Callable[[list[Any]], Any], parts: Sequence[Delayed]) -> Delayed:
    """Merge neighbours level by level. The order depends on the parts alone, so results repeat bit for bit."""
    level = list(parts)
    while len(level) > 1:
        level = [task(merge, level[start : start + FAN_IN]) for start in range(0, len(level), FAN_IN)]
    return level[0]


def add(parts: Sequence[Any]) -> Any:
    """Sum numbers, arrays or sparse matrices, or tuples of them place by place."""
    if isinstance(parts[0], tuple):
        return tuple(add(place) for place in zip(*parts, strict=True))
    if len(parts) == 1:
        return parts[0]
    total = parts[0] + parts[1]
    for part in parts[2:]:
        total += part
    return total


def tree_sum(parts: Sequence[Delayed]) -> Delayed:
    return tree_reduce(add, parts)


def evenly(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """Cut a sequence into at most `most` runs of nearly equal length."""
    count = min(most, len(items))
    return [items[len(items) * run // count : len(items) * (run + 1) // count] for run in range(count)]
