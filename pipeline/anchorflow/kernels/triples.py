"""Products with three-way tensors."""

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.compiler import kernel


@kernel
def add_contraction(
    open_index: Integers,
    first_index: Integers,
    second_index: Integers,
    values: Floats,
    first: Floats,
    second: Floats,
    result: Floats,
) -> None:
    """Contract two modes of a sparse tensor with each pair of columns of `first` and `second`."""
    for entry in range(len(values)):
        target, left, right = result[open_index[entry]], first[first_index[entry]], second[second_index[entry]]
        value = values[entry]
        for column in range(len(target)):
            target[column] += value * left[column] * right[column]
