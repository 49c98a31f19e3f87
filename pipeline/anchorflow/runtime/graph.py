"""Task graphs that cost the same to extend however large they are.

`dask.delayed` copies the whole graph at each call and looks inside every dataclass. Here a task only points to
the graphs of its arguments, and they are merged once, when the work is run.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import dask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key


class Lineage(Mapping[Key, Any]):
    """One graph entry and the graphs that it needs. To the rest of Dask it is a plain graph."""

    def __init__(self, key: Key, entry: object, needs: Sequence[Mapping[Key, Any]] = ()) -> None:
        self.key, self.entry, self.needs = key, entry, needs

    @cached_property
    def _whole(self) -> dict[Key, Any]:
        return merge_graphs([self])

    def __getitem__(self, key: Key) -> Any:
        return self._whole[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._whole,)


def merge_graphs(graphs: Iterable[Mapping[Key, Any]]) -> dict[Key, Any]:
    merged: dict[Key, Any] = {}
    # Holding each graph keeps its id from being used again.
    seen: dict[int, object] = {}
    unseen = list(graphs)
    while unseen:
        graph = unseen.pop()
        if id(graph) in seen:
            continue
        seen[id(graph)] = graph
        if isinstance(graph, Lineage):
            # A finished value wins over the task that made it.
            if not isinstance(graph.entry, Task) or graph.key not in merged:
                merged[graph.key] = graph.entry
            unseen.extend(graph.needs)
        elif isinstance(graph, HighLevelGraph):
            unseen.extend(graph.layers.values())
        elif isinstance(graph, MaterializedLayer):
            unseen.append(graph.mapping)
        else:
            merged.update(graph)
    return merged


def replace_tasks(work: Any, replace: Callable[[Delayed], Any], rebuild: Callable[[type, list[Any]], Any]) -> Any:
    """Swap each task in nested lists, tuples and dicts. Whatever holds no task is returned as it is, not copied."""
    kind = type(work)
    if kind in (list, tuple, dict):
        items = list(work.items()) if kind is dict else work
        replaced = [replace_tasks(item, replace, rebuild) for item in items]
        is_unchanged = all(new is old for new, old in zip(replaced, items, strict=True))
        return work if is_unchanged else rebuild(kind, replaced)
    if isinstance(work, Delayed):
        return replace(work)
    # A Dask array or bag becomes one task that holds all of it.
    return replace(dask.delayed(work)) if hasattr(kind, "__dask_graph__") else work


def call_entry(key: Key, function: Callable[..., Any], arguments: Sequence[Any]) -> Lineage:
    needs: list[Mapping[Key, Any]] = []

    def refer(argument: Delayed) -> TaskRef:
        needs.append(argument.dask)
        return TaskRef(argument.key)

    entry = Task(key, function, *(replace_tasks(argument, refer, _container_entry) for argument in arguments))
    return Lineage(key, entry, needs)


def _container_entry(kind: type, items: list[Any]) -> Task:
    return List(items) if kind is list else Task(None, kind, List(items))
