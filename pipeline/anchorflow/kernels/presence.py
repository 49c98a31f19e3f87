"""Count the pairs and triples of symptoms that share a record."""

from anchorflow.arrays import Integers
from anchorflow.kernels.compiler import kernel


@kernel
def count_together(starts: Integers, symptoms: Integers, pairs: Integers, triples: Integers) -> None:
    """Each record's symptoms are sorted. Sets a < b < c are packed in order of c, then b, then a; pairs likewise."""
    for record in range(len(starts) - 1):
        first = starts[record]
        for third in range(first, starts[record + 1]):
            c = symptoms[third]
            for second in range(first, third):
                b = symptoms[second]
                pairs[c * (c - 1) // 2 + b] += 1
                run = triples[c * (c - 1) * (c - 2) // 6 + b * (b - 1) // 2 :]
                for place in range(first, second):
                    run[symptoms[place]] += 1
