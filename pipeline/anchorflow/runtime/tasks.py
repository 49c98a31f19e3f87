"""Build and run task graphs. The same calls serve threads on a laptop and workers on a cluster."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from dask.delayed import Delayed
from dask.task_spec import DataNode
from dask.typing import Key

from anchorflow.runtime.backend import Graph, current_backend
from anchorflow.runtime.graph import Lineage, call_entry, merge_graphs, replace_tasks

T = TypeVar("T")

FAN_IN = 8


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """A lazy call, named after its function in Dask's task stream.

    Arguments may be tasks, or lists, tuples and dicts of tasks. Other objects are passed on unopened.
    """
    key = _new_key(function.__name__.strip("_"))
    return Delayed(key, call_entry(key, function, arguments))


def shared(value: object) -> Delayed:
    """A value that many tasks read: it enters the graph once."""
    key = _new_key("shared")
    return Delayed(key, Lineage(key, DataNode(key, value)))


def compute(work: Any) -> Any:
    """Run a task, or any nesting of tasks in lists, tuples and dicts, and bring the results to the client."""
    return _run(work, current_backend().compute, lambda key, value: value)


def persist(work: T) -> T:
    """Like `compute`, but the results stay where they were made and come back as tasks."""
    kept: T = _run(work, current_backend().persist, lambda key, entry: Delayed(key, Lineage(key, entry)))
    return kept


def _run(work: Any, run: Callable[[Graph, list[Key]], Sequence[Any]], wrap: Callable[[Key, Any], Any]) -> Any:
    wanted: dict[Key, Delayed] = {}
    work = replace_tasks(work, lambda found: wanted.setdefault(found.key, found), _container)
    if not wanted:
        return work
    graph = merge_graphs(found.dask for found in wanted.values())
    results = dict(zip(wanted, run(graph, list(wanted)), strict=True))
    return replace_tasks(work, lambda found: wrap(found.key, results[found.key]), _container)


def _container(kind: type, items: list[Any]) -> Any:
    return kind(items)


def _new_key(name: str) -> str:
    return f"{name}-{os.urandom(16).hex()}"


def tree_reduce(merge: Callable[[list[Any]], Any], parts: Sequence[Delayed]) -> Delayed:
    """Merge neighbours level by level. The order depends on the parts alone, so results repeat bit for bit."""
    return task(merge, tree_top(merge, parts)) if len(parts) > 1 else parts[0]


def tree_top(merge: Callable[[list[Any]], Any], parts: Sequence[Delayed]) -> list[Delayed]:
    """A reduction short of its last merge. A task that does that merge itself saves a trip through the scheduler."""
    level = list(parts)
    while len(level) > FAN_IN:
        level = [task(merge, level[start : start + FAN_IN]) for start in range(0, len(level), FAN_IN)]
    return level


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
