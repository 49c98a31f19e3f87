import operator
import pickle
from dataclasses import dataclass

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
import scipy.sparse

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
    for _ in range(600):
        value = task(divmod, task(operator.add, value, 1), 10_000)[1]
    assert compute(value) == compute(pickle.loads(pickle.dumps(value))) == 600


def test_tasks_mix_with_dask_collections():
    array = da.from_delayed(task(np.arange, 4.0), (4,), float) * 2
    assert compute(task(np.sum, array)) == 12
    assert compute(tree_sum([task(np.sum, block) for block in array.rechunk(2).to_delayed()])) == 12
    assert dask.compute(task(same, 3) + 1) == (4,)


def test_bags_arrays_and_tasks_are_computed_and_persisted_together():
    calls = []
    bag = db.from_sequence(range(4), npartitions=2).map(lambda number: calls.append(number) or number)
    work = {"bag": bag, "task": task(same, 1), "array": da.arange(4, chunks=2), "item": bag.sum(), "last": shared(2)}
    kept = persist(work)
    assert sorted(calls) == [0, 1, 2, 3]
    values = compute(kept | {"array": kept["array"].sum(), "bag": kept["bag"].map(operator.neg)})
    assert values == {"bag": [0, -1, -2, -3], "task": 1, "array": 6, "item": 6, "last": 2}
    assert len(calls) == 4


def test_a_tree_keeps_the_order_of_its_parts():
    assert compute(tree_reduce("".join, [shared(f"{n},") for n in range(70)])) == "".join(f"{n}," for n in range(70))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_a_sum_of_32_bit_parts_is_exact_past_32_bits_and_leaves_them_alone(dtype, form):
    most = int(np.iinfo(dtype).max)
    part = form(np.array([[most]], dtype))
    total, count = compute(tree_sum([shared((part, 1))] * 9))
    assert (total[0, 0], count, part[0, 0]) == (9 * most, 9, most)


def test_evenly_keeps_every_item_in_order():
    assert evenly(list(range(7)), 3) == [[0, 1], [2, 3], [4, 5, 6]]
    assert evenly([1], 3) == [[1]]
