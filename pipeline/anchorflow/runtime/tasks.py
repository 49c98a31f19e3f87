"""Build and run task graphs. The same calls serve threads on a laptop and workers on a cluster."""

import operator
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import dask
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode

from anchorflow.runtime.cluster import current_scheduler

T = TypeVar("T")

FAN_IN = 8


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """A lazy call, named after its function in Dask's task stream.

    Arguments may be Dask collections, or lists, tuples and dicts of them. Other objects are passed on unopened.

    >>> compute(task(sum, [task(abs, -1), 2]))
    3
    """
    # Given a list, `delayed` would copy the whole graph for each task in it, so the tasks are handed over one by one.
    needs: list[Any] = []

    def take_out(collection: Any) -> type:
        needs.append(collection)
        return _Gap

    call = partial(_fill_and_call, function, _swap(arguments, take_out))
    key = _new_key(function.__name__.strip("_"))
    return dask.delayed(call, name=key)(*needs, dask_key_name=key)


def shared(value: object) -> Delayed:
    """A value that many tasks read: it enters the graph once."""
    key = _new_key("shared")
    return dask.delayed(DataNode(key, value), name=key, traverse=False)


def compute(work: Any) -> Any:
    """Run tasks, bags and arrays, in any nesting of lists, tuples and dicts, and bring the results to the client."""
    return _run(dask.compute, current_scheduler().get, work)


def persist(work: T) -> T:
    """Like `compute`, but the results stay where they were made, and come back as collections of the same kinds."""
    kept: T = _run(dask.persist, current_scheduler().hold, work)
    return kept


def _run(run: Callable[..., Any], scheduler: Callable[..., Any], work: Any) -> Any:
    found: dict[int, Any] = {}
    _swap(work, lambda collection: found.setdefault(id(collection), collection))
    # Dask returns the results of mixed collections grouped by kind, whatever order they were given in.
    collections = sorted(found.values(), key=lambda each: "" if isinstance(each, Delayed) else type(each).__name__)
    # Optimizing fuses the steps of bags and arrays. Tasks have nothing to fuse.
    optimize = not all(isinstance(collection, Delayed) for collection in collections)
    results = run(*collections, scheduler=scheduler, traverse=False, optimize_graph=optimize)
    by_id = dict(zip(map(id, collections), results, strict=True))
    return _swap(work, lambda collection: by_id[id(collection)])


class _Gap:
    """Marks where the result of another task belongs among a task's arguments."""


def _fill_and_call(function: Callable[..., Any], arguments: tuple[Any, ...], *results: Any) -> Any:
    waiting = iter(results)
    return function(*_swap(arguments, lambda _: next(waiting), lambda item: item is _Gap))


def _is_collection(item: object) -> bool:
    return hasattr(type(item), "__dask_graph__")


def _swap(work: Any, replace: Callable[[Any], Any], is_wanted: Callable[[Any], bool] = _is_collection) -> Any:
    """Replace items in nested lists, tuples and dicts. Whatever holds none is returned as it is, not copied."""
    kind = type(work)
    if kind in (list, tuple, dict):
        items = list(work.items()) if kind is dict else work
        replaced = [_swap(item, replace, is_wanted) for item in items]
        return work if all(map(operator.is_, replaced, items)) else kind(replaced)
    return replace(work) if is_wanted(work) else work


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
    """Sum numbers, arrays or sparse matrices, or tuples of them place by place. Integers are summed in 64 bits."""
    if isinstance(parts[0], tuple):
        return tuple(add(place) for place in zip(*parts, strict=True))
    if len(parts) == 1:
        return parts[0]
    dtype = getattr(parts[0], "dtype", None)
    is_narrow = dtype is not None and dtype.kind in "iu" and dtype.itemsize < 8
    total = (parts[0].astype(np.int64) if is_narrow else parts[0]) + parts[1]
    for part in parts[2:]:
        total += part
    return total


def tree_sum(parts: Sequence[Delayed]) -> Delayed:
    return tree_reduce(add, parts)


def evenly(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """Cut a sequence into at most `most` runs of nearly equal length.

    >>> evenly(list(range(7)), 3)
    [[0, 1], [2, 3], [4, 5, 6]]
    """
    count = min(most, len(items))
    return [items[len(items) * run // count : len(items) * (run + 1) // count] for run in range(count)]
