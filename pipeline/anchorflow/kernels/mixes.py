"""The E-step, which divides each document's tokens among the topics. Refinement and scoring spend their time here."""

from typing import Any

import numpy as np

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.kernels.compiler import inlined, kernel
from anchorflow.kernels.vectors import WIDTH, larger, load, pack, prefetch, spread, store, total, totals, unpack

# Far below any count that matters, and far enough above zero that products never turn denormal and slow.
_TINY = 1e-9
# Entries of a group share their loads and hide each other's latency. A batch's words stay in the nearest cache.
_GROUP = 8
_BATCH = 32


@kernel
def pack_table(table: Floats, packed: Floats) -> None:
    """Halve a padded table's bytes, since reading it is what iterations wait for."""
    for word in range(len(table)):
        for at in range(0, packed.shape[1], WIDTH):
            second = load(table, word, 2 * at + WIDTH) if 2 * at + WIDTH < table.shape[1] else spread(0)
            store(packed, word, at, pack(load(table, word, 2 * at), second))


@inlined
def _group(entries: Array, first: int) -> tuple[Any, ...]:
    group = entries[0, np.uint64(first) :]
    return group[0], group[1], group[2], group[3], group[4], group[5], group[6], group[7]


@inlined
def _add_weighed(chance: Any, cells: Any, weight: tuple[Any, Any]) -> Any:
    first, second = unpack(cells)
    return chance + first * weight[0] + second * weight[1]


@inlined
def _chances(packed: Floats, words: tuple[int, ...], weights: Floats, row: int) -> Any:
    """For each word of a group, the sum over topics of cell times weight."""
    a = b = c = d = e = f = g = h = spread(0)
    for at in range(0, packed.shape[1], WIDTH):
        weight = load(weights, row, 2 * at), load(weights, row, 2 * at + WIDTH)
        a = _add_weighed(a, load(packed, words[0], at), weight)
        b = _add_weighed(b, load(packed, words[1], at), weight)
        c = _add_weighed(c, load(packed, words[2], at), weight)
        d = _add_weighed(d, load(packed, words[3], at), weight)
        e = _add_weighed(e, load(packed, words[4], at), weight)
        f = _add_weighed(f, load(packed, words[5], at), weight)
        g = _add_weighed(g, load(packed, words[6], at), weight)
        h = _add_weighed(h, load(packed, words[7], at), weight)
    return totals((a, b, c, d, e, f, g, h))


@inlined
def _add_gains(packed: Floats, words: tuple[int, ...], ratios: tuple[float, ...], gains: Floats) -> None:
    """For each topic, add the sum over a group's words of cell times ratio."""
    for at in range(0, packed.shape[1], WIDTH):
        first_gain, second_gain = load(gains, 0, 2 * at), load(gains, 0, 2 * at + WIDTH)
        for entry in range(_GROUP):
            first, second = unpack(load(packed, words[entry], at))
            first_gain = first_gain + first * spread(ratios[entry])
            second_gain = second_gain + second * spread(ratios[entry])
        store(gains, 0, 2 * at, first_gain)
        store(gains, 0, 2 * at + WIDTH, second_gain)


@inlined
def _move_counts(
    counts: Floats, weights: Floats, row: int, gains: Floats, is_last: bool, tolerance: float, over_relaxation: float
) -> bool:
    """Take the counts that an iteration gives, and tell whether they have converged."""
    moved = length = spread(0)
    for at in range(0, counts.shape[1], WIDTH):
        count = load(weights, row, at) * load(gains, 0, at)
        moved = moved + larger(count - load(counts, row, at), spread(0))
        length = length + count
    converged: bool = is_last or total(moved) <= tolerance * total(length)
    further = spread(0 if converged else over_relaxation)
    for at in range(0, counts.shape[1], WIDTH):
        count = load(weights, row, at) * load(gains, 0, at)
        store(counts, row, at, larger(count + further * (count - load(counts, row, at)), spread(0.5) * count))
    return converged


@kernel
def e_step(
    starts: Integers,
    columns: Integers,
    values: Floats,
    packed: Floats,
    priors: Floats,
    discount: Floats,
    most_iterations: int,
    tolerance: float,
    over_relaxation: float,
    counts: Floats,
    weights: Floats,
    ratios: Floats,
    gains: Floats,
) -> None:
    """Improve `counts`, each document's expected tokens of each topic, until they converge. `gains` is a scratch row.

    `packed` is words x topics, and `priors` has two rows: alpha, and what makes each column of the table sum to 1.
    A token must not vote for itself, so a topic weighs count^2 / (count + discount) + alpha. After the last iteration,
    entry e of document d gives topic t this many tokens: ratios[e] * weights[d, t] * table[word, t].
    """
    longest = 0
    for row in range(len(starts) - 1):
        longest = max(longest, starts[row + 1] - starts[row])
    # One document's entries, filled up to whole groups with no tokens of word 0.
    room = (1, longest + WIDTH)
    own_words, own_values, own_ratios = (
        np.empty(room, np.uint32),
        np.empty(room, np.float32),
        np.empty(room, np.float32),
    )
    for row in range(len(starts) - 1):
        first, size = np.uint64(starts[row]), starts[row + 1] - starts[row]
        for entry in range(np.uint64(size)):
            own_words[0, entry], own_values[0, entry] = columns[first + entry], values[first + entry]
            for at in range(0, packed.shape[1], WIDTH):
                prefetch(packed, own_words[0, entry], at)
        for entry in range(size, size + WIDTH):
            own_words[0, entry], own_values[0, entry] = 0, 0
        for iteration in range(most_iterations):
            for at in range(0, counts.shape[1], WIDTH):
                count = larger(load(counts, row, at), spread(_TINY))
                weight = count * count / (count + spread(discount[row])) + load(priors, 0, at)
                store(weights, row, at, weight * load(priors, 1, at))
                store(gains, 0, at, spread(0))
            for batch in range(0, size, _BATCH):
                for group in range(batch, min(batch + _BATCH, size), _GROUP):
                    chances = _chances(packed, _group(own_words, group), weights, row)
                    store(own_ratios, 0, group, load(own_values, 0, group) / chances)
                for group in range(batch, min(batch + _BATCH, size), _GROUP):
                    _add_gains(packed, _group(own_words, group), _group(own_ratios, group), gains)
            if _move_counts(counts, weights, row, gains, iteration == most_iterations - 1, tolerance, over_relaxation):
                break
        for entry in range(np.uint64(size)):
            ratios[first + entry] = own_ratios[0, entry]


@kernel
def collapsed_e_step(
    starts: Integers,
    columns: Integers,
    values: Floats,
    cells: Floats,
    priors: Floats,
    sweeps: int,
    discount: float,
    counts: Floats,
    gains: Floats,
) -> None:
    """Fill `counts`, which start at zero, and add each word's expected tokens over their cells to `gains`.

    Each word in turn is divided by the document's other tokens, as in collapsed variational Bayes. That leaves out its
    own vote exactly, which matters in a text of a few words and is slow in a long one.
    """
    longest = 0
    for row in range(len(starts) - 1):
        longest = max(longest, starts[row + 1] - starts[row])
    shares, weights = np.empty((longest, cells.shape[1]), np.float32), np.empty((1, cells.shape[1]), np.float32)
    for row in range(len(starts) - 1):
        first, size = starts[row], starts[row + 1] - starts[row]
        for entry in range(size):
            for at in range(0, cells.shape[1], WIDTH):
                store(shares, entry, at, spread(0))
        for sweep in range(sweeps):
            for entry in range(size):
                word, chance = columns[first + entry], spread(0)
                for at in range(0, cells.shape[1], WIDTH):
                    others = larger(load(counts, row, at) - load(shares, entry, at), spread(_TINY))
                    # The other tokens tend to share one topic, so thinly spread votes count for less.
                    votes = others * others * spread(1 + discount) / (others + spread(discount))
                    store(weights, 0, at, (votes + load(priors, 0, at)) * load(priors, 1, at))
                    chance = chance + load(weights, 0, at) * load(cells, word, at)
                ratio, uses = spread(1 / total(chance)), spread(values[first + entry])
                for at in range(0, cells.shape[1], WIDTH):
                    weight = ratio * load(weights, 0, at)
                    share = weight * load(cells, word, at)
                    store(counts, row, at, load(counts, row, at) + uses * (share - load(shares, entry, at)))
                    store(shares, entry, at, share)
                    if sweep == sweeps - 1:
                        store(gains, word, at, load(gains, word, at) + uses * weight)


@kernel
def m_step(table: Floats, gains: Floats, kept: float, gained: float, floor: float, out: Floats, sums: Floats) -> None:
    """Write table * (kept + gained * gains) + floor to `out`, and add its columns to `sums`."""
    for word in range(len(table)):
        for at in range(0, table.shape[1], WIDTH):
            count = load(table, word, at) * (spread(kept) + spread(gained) * load(gains, word, at)) + spread(floor)
            store(out, word, at, count)
            store(sums, 0, at, load(sums, 0, at) + count)
