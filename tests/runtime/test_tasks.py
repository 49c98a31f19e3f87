import operator
import pickle
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import pytest

from anchorflow.runtime.tasks import compute, evenly, persist, shared, task, tree_reduce, tree_sum


def same(value):
    return value


def test_tasks_are_found_in_lists_tuples_and_dicts():
    one = task(same, 1)
    nested = {"a": [one, (one, 2)], "b": [[one]], "c": "text"}
    expected = {"a": [1, (1, 2)], "b": [[1]], "c": "text"}
    assert compute(nested) == compute(task(same, nested)) == compute(persist(nested)) == expected
    assert compute([]) == []


@dataclass(frozen=True)
class Settings:
    values: list[int]


@pytest.mark.parametrize("value", [Settings([1]), [1, 2], (len, "not a call"), {"a": [1]}])
def test_other_values_are_passed_as_they_are(value):
    assert compute(task(same, value)) is value
    assert compute(task(same, shared(value))) is value
    assert compute(persist(task(same, value))) is value


def test_a_persisted_task_runs_once_and_nothing_runs_before_it_is_asked_for():
    calls = []
    lazy = task(calls.append, 1)
    assert calls == []
    kept = persist(lazy)
    compute([kept, lazy])
    compute([lazy, task(same, kept)])
    assert calls == [1]


def test_a_chain_deeper_than_the_stack_is_built_pickled_and_run():
    value = shared(0)
    for _ in range(1500):
        value = task(divmod, task(operator.add, value, 1), 10_000)[1]
    assert compute(value) == compute(pickle.loads(pickle.dumps(value))) == 1500


def test_tasks_mix_with_dask_collections():
    array = da.from_delayed(task(np.arange, 4.0), (4,), float) * 2
    assert compute(task(np.sum, array)) == 12
    assert compute(tree_sum([task(np.sum, block) for block in array.rechunk(2).to_delayed()])) == 12
    assert dask.compute(task(same, 3) + 1) == (4,)


def test_a_tree_keeps_the_order_of_its_parts():
    assert compute(tree_reduce("".join, [shared(f"{n},") for n in range(70)])) == "".join(f"{n}," for n in range(70))


def test_a_sum_leaves_its_parts_alone_and_is_exact_past_32_bits():
    part = np.array([2**31 - 1])
    total, count = compute(tree_sum([shared((part, 1))] * 9))
    assert (total[0], count, part[0]) == (9 * (2**31 - 1), 9, 2**31 - 1)


def test_evenly_keeps_every_item_in_order():
    assert evenly(list(range(7)), 3) == [[0, 1], [2, 3], [4, 5, 6]]
    assert evenly([1], 3) == [[1]]
