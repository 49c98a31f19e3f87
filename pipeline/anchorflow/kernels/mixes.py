"""Share out each document's tokens among the topics: the loop that refinement and scoring spend their time in."""

import numpy as np

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.compiler import kernel
from anchorflow.kernels.padding import WIDTH
from anchorflow.kernels.vectors import LOOK_AHEAD, larger, load, prefetch, spread, store, total

# Far below any count that matters, and far enough above zero that products never turn denormal and slow.
_TINY = 1e-9
_LEAP = 0.8
# A document has settled when a sweep moves no more than this share of its tokens.
_TOLERANCE = 0.005


@kernel
def share_out(
    starts: Integers,
    columns: Integers,
    values: Floats,
    table: Floats,
    priors: Floats,
    softness: Floats,
    most_sweeps: int,
    counts: Floats,
    weights: Floats,
    ratios: Floats,
) -> None:
    """Improve `counts`, each document's expected tokens of each topic, until they settle.

    `table` is words x topics, and `priors` has two rows: alpha, and what makes each column of the table sum to 1.
    A token must not vote for itself, so a topic weighs count^2 / (count + softness) + alpha. The last sweep leaves
    `weights` and `ratios` such that entry e of document d gives topic t: ratios[e] * weights[d, t] * table[word, t].
    """
    width = table.shape[1]
    gains = np.empty((1, width), np.float32)
    for row in range(len(starts) - 1):
        first, last = starts[row], starts[row + 1] - 1
        soft = spread(softness[row])
        for sweep in range(most_sweeps):
            for at in range(0, width, WIDTH):
                count = larger(load(counts, row, at), spread(_TINY))
                weight = count * count / (count + soft) + load(priors, 0, at)
                store(weights, row, at, weight * load(priors, 1, at))
                store(gains, 0, at, spread(0))
            # Four entries at a time share their loads and hide each other's latency. The last is repeated to fill up.
            for a in range(first, last + 1, 4):
                if sweep == 0:
                    for coming in range(a + LOOK_AHEAD, min(a + LOOK_AHEAD + 4, len(columns))):
                        for at in range(0, width, WIDTH):
                            prefetch(table, columns[coming], at)
                b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                word_a, word_b, word_c, word_d = columns[a], columns[b], columns[c], columns[d]
                chance_a = chance_b = chance_c = chance_d = spread(0)
                for at in range(0, width, WIDTH):
                    weight = load(weights, row, at)
                    chance_a = chance_a + weight * load(table, word_a, at)
                    chance_b = chance_b + weight * load(table, word_b, at)
                    chance_c = chance_c + weight * load(table, word_c, at)
                    chance_d = chance_d + weight * load(table, word_d, at)
                ratios[a], ratios[b] = values[a] / total(chance_a), values[b] / total(chance_b)
                ratios[c], ratios[d] = values[c] / total(chance_c), values[d] / total(chance_d)
                ratio_a, ratio_b = spread(ratios[a]), spread(ratios[b] if b > a else np.float32(0))
                ratio_c = spread(ratios[c] if c > b else np.float32(0))
                ratio_d = spread(ratios[d] if d > c else np.float32(0))
                for at in range(0, width, WIDTH):
                    gain = ratio_a * load(table, word_a, at) + ratio_b * load(table, word_b, at)
                    gain = gain + ratio_c * load(table, word_c, at) + ratio_d * load(table, word_d, at)
                    store(gains, 0, at, load(gains, 0, at) + gain)
            moved = length = spread(0)
            for at in range(0, width, WIDTH):
                count = load(weights, row, at) * load(gains, 0, at)
                moved = moved + larger(count - load(counts, row, at), spread(0))
                length = length + count
                store(gains, 0, at, count)
            settled = sweep == most_sweeps - 1 or total(moved) <= _TOLERANCE * total(length)
            # Sweeps creep, so all but the last go further the way that they went.
            leap = spread(0 if settled else _LEAP)
            for at in range(0, width, WIDTH):
                count = load(gains, 0, at)
                store(counts, row, at, larger(count + leap * (count - load(counts, row, at)), spread(0.5) * count))
            if settled:
                break


@kernel
def blend(table: Floats, gains: Floats, kept: float, gained: float, floor: float, out: Floats, sums: Floats) -> None:
    """out = table * (kept + gained * gains) + floor, and its column sums."""
    for word in range(len(table)):
        for at in range(0, table.shape[1], WIDTH):
            count = load(table, word, at) * (spread(kept) + spread(gained) * load(gains, word, at)) + spread(floor)
            store(out, word, at, count)
            store(sums, 0, at, load(sums, 0, at) + count)
