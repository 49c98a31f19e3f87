"""The E-step among thousands of topics. A document's words elect a few dozen, and it iterates over those alone.

The table is words x topics, and waiting for its lines to come from memory takes most of the time. So a cell is one
float whose last bits are its topic. The longest rows also have dense copies, which hold the upper half of each float.
Indices are unsigned throughout, which spares Numba a check for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.kernels.compiler import inlined, kernel
from anchorflow.kernels.vectors import WIDTH, larger, load, lowest_bit, prefetch, reaching, spread, store, total, totals

LEADERS = 16
"""A word votes for this many of its topics."""
MOST_ACTIVE = 64
"""A document iterates over at most this many topics."""
NOISE_VALUES = 4096

_TINY = 1e-9
# A topic needs this share of a document's votes to stand at all, or else this many tokens' worth.
_LEAST_VOTE_SHARE, _LEAST_VOTE = 0.003, 0.3
_GROUP = 8
_BINS = 256
_AHEAD = np.uint64(6)
_ONE, _FIVE, _HALF = np.uint64(1), np.uint64(5), np.uint64(32)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Layout(NamedTuple):
    """A table as the kernels read it."""

    starts: Integers
    cells: Floats
    """One row that holds all words' cells."""
    dense_rows: Integers
    """Each word's row of `dense`, or -1."""
    dense: Integers
    leaders: Floats
    """Each word's leading topics, with their shares of the word."""
    rarity: Floats
    topic_bits: np.uint32


@inlined
def _vote(words: Array, values: Floats, size: int, table: Layout, length: Any, tally: Floats) -> None:
    """Share the tokens out among each word's leading topics, twice. The product of `tally`'s rows is then the votes."""
    leads, leaders, mask = table.leaders, table.leaders.view(np.uint32), table.topic_bits
    votes, pulls = tally[0], tally[1]
    for entry in range(size):
        word, value = words[entry], values[0, entry]
        for place in range(LEADERS):
            votes[leaders[word, place] & mask] += value * leads[word, place]
    for at in range(0, tally.shape[1], WIDTH):
        vote = larger(load(tally, 0, at), spread(_TINY))
        store(tally, 1, at, vote * vote / (vote + spread(1)) * load(table.rarity, 0, at))
        store(tally, 0, at, spread(0))
    for entry in range(size):
        word = words[entry]
        # The word's other topics are taken to have a part of their usual share of the document.
        chance = np.float32(0.25) * length * (np.float32(1.001) - total(load(leads, word, 0)))
        for place in range(LEADERS):
            chance += pulls[leaders[word, place] & mask] * leads[word, place]
        values[1, entry] = values[0, entry] / chance
    for entry in range(size):
        word, ratio = words[entry], values[1, entry]
        for place in range(LEADERS):
            votes[leaders[word, place] & mask] += ratio * leads[word, place]


@inlined
def _bin(bits: int) -> Any:
    """Eight bins to an octave, from 2^-20 upwards."""
    return np.uint64(min(max(int(np.int64(bits) >> 20) - 107 * 8, 0), _BINS - 1))


@inlined
def _elect(tally: Floats, length: Any, wanted: int, scratch: Any, active: Array, counts: Floats) -> int:
    """List about the `wanted` topics with the most votes, and their votes. Returns how many there are."""
    (bins, candidates), n_candidates = scratch, np.uint64(0)
    least, heights = spread(min(length * _LEAST_VOTE_SHARE, _LEAST_VOTE)), tally.view(np.uint32)
    bins[:] = 0
    for at in range(0, tally.shape[1], WIDTH):
        vote = load(tally, 0, at) * load(tally, 1, at)
        store(tally, 0, at, spread(0))
        store(tally, 1, at, vote)
        bits = reaching(vote, least)
        while bits:
            candidates[n_candidates] = np.uint64(at) + lowest_bit(bits)
            n_candidates, bits = n_candidates + _ONE, bits & (bits - _ONE)
    for place in range(n_candidates):
        bins[_bin(heights[1, candidates[place]])] += 1
    edge, above = _BINS - 1, 0
    while edge and above + bins[edge] < wanted:
        above, edge = above + bins[edge], edge - 1
    n_active, n_tied = 0, wanted - above
    for place in range(n_candidates):
        topic = candidates[place]
        height = np.int64(_bin(heights[1, topic]))
        if height > edge or (height == edge and n_tied > 0):
            n_tied -= height == edge
            active[n_active], counts[0, n_active] = topic, tally[1, topic]
            n_active += 1
    return n_active


@inlined
def _gathering(n_topics: int, most_entries: int) -> Any:
    return np.full(n_topics, MOST_ACTIVE, np.uint8), np.zeros((most_entries, 3), np.uint32)


@inlined
def _gather(words: Array, size: int, table: Layout, active: Array, n_active: int, scratch: Any, own: Floats) -> None:
    """Copy the cells of the document's words and active topics. Other topics of a short row go to a spare column.

    The table lies in main memory, so rows are asked for well before they are read, and no branch waits for one.
    """
    starts, cells, dense_rows, dense, mask = table.starts, table.cells, table.dense_rows, table.dense, table.topic_bits
    (slots, rows), topics, own_bits = scratch, cells.view(np.uint32), own.view(np.uint32)
    # Short rows are listed from the front of `rows`, and long ones from the back.
    n_short, n_long, last = np.uint64(0), np.uint64(0), np.uint64(size - 1)
    for entry in range(size):
        word = words[entry]
        is_long = np.uint64(dense_rows[word] >= 0)
        spot = last - n_long if is_long else n_short
        rows[spot, 0], rows[spot, 1] = entry, starts[word]
        rows[spot, 2] = dense_rows[word] if is_long else starts[word + np.uint32(1)]
        n_short, n_long = n_short + _ONE - is_long, n_long + is_long
        for at in range(0, MOST_ACTIVE, WIDTH):
            store(own, entry, at, spread(0))

    for slot in range(n_active):
        slots[active[slot]] = slot
    for place in range(n_short):
        coming = min(place + _AHEAD, n_short - _ONE)
        for at in range(rows[coming, 1], rows[coming, 2] + WIDTH - 1, WIDTH):
            prefetch(cells, 0, at)
        entry = rows[place, 0]
        for cell in range(np.uint64(rows[place, 1]), np.uint64(rows[place, 2])):
            bits = topics[0, cell]
            own_bits[entry, slots[bits & mask]] = bits
    for slot in range(n_active):
        slots[active[slot]] = MOST_ACTIVE

    for place in range(n_short, np.uint64(size)):
        entry, row = rows[place, 0], rows[place, 2]
        for slot in range(np.uint64(n_active)):
            own_bits[entry, slot] = np.uint32(dense[row, active[slot]]) << np.uint32(16)


@inlined
def _chances(own: Floats, first: int, state: Floats, width: int) -> Any:
    a = b = c = d = e = f = g = h = spread(0)
    for at in range(0, width, WIDTH):
        weight = load(state, 1, at)
        a, b = a + load(own, first, at) * weight, b + load(own, first + 1, at) * weight
        c, d = c + load(own, first + 2, at) * weight, d + load(own, first + 3, at) * weight
        e, f = e + load(own, first + 4, at) * weight, f + load(own, first + 5, at) * weight
        g, h = g + load(own, first + 6, at) * weight, h + load(own, first + 7, at) * weight
    return totals((a, b, c, d, e, f, g, h))


@inlined
def _iterate(own: Floats, entries: Floats, size: int, state: Floats, width: int, discount: float, rule: Any) -> None:
    """The dense E-step on the active topics. Rows of `state`: counts, weights, gains, alpha and each topic's scale.

    Rows of `entries`: values, ratios, and the chance that alpha gives a word through all topics, active or not.
    """
    most_iterations, tolerance, over_relaxation = rule
    for iteration in range(most_iterations):
        for at in range(0, width, WIDTH):
            count = larger(load(state, 0, at), spread(_TINY))
            store(state, 1, at, count * count / (count + spread(discount)))
            store(state, 2, at, spread(0))
        for group in range(0, size, _GROUP):
            chances = _chances(own, group, state, width) + load(entries, 2, group)
            store(entries, 1, group, load(entries, 0, group) / chances)
        for at in range(0, width, WIDTH):
            even = odd = spread(0)
            for entry in range(0, size, 2):
                even = even + load(own, entry, at) * spread(entries[1, entry])
                odd = odd + load(own, entry + 1, at) * spread(entries[1, entry + 1])
            store(state, 2, at, (even + odd) * (load(state, 1, at) + load(state, 3, at)))
        moved = length = spread(0)
        for at in range(0, width, WIDTH):
            moved = moved + larger(load(state, 2, at) - load(state, 0, at), spread(0))
            length = length + load(state, 2, at)
        converged = iteration == most_iterations - 1 or total(moved) <= tolerance * total(length)
        further = spread(0 if converged else over_relaxation)
        for at in range(0, width, WIDTH):
            count = load(state, 2, at)
            store(state, 0, at, larger(count + further * (count - load(state, 0, at)), spread(0.5) * count))
        if converged:
            break


@inlined
def _seed(words: Array, size: int, salt: int) -> Any:
    seed = np.uint64(salt)
    for entry in range(size):
        seed += (np.uint64(words[entry]) + _ONE) * _ODD >> _FIVE
    return seed


@inlined
def _noise_place(seed: Any, word: int) -> Any:
    return np.int64(((seed ^ np.uint64(word)) * _ODD >> _HALF) % np.uint64(NOISE_VALUES))


@inlined
def _draw(words: Array, size: int, own: Floats, state: Floats, n_active: int, active: Array, out: Any, at: int) -> None:
    """Draw one topic for each entry: the one whose chance is largest when divided by exponential noise."""
    _, salt, noise, _, _, drawn = out
    seed = _seed(words, size, salt)
    for entry in range(size):
        offset, best, highest = _noise_place(seed, words[entry]), np.uint64(0), np.float32(0)
        for slot in range(np.uint64(n_active)):
            height = own[entry, slot] * state[1, slot] * noise[1, np.uint64(offset) + slot]
            best, highest = (np.uint64(slot), height) if height > highest else (best, highest)
        drawn[at + entry] = active[best]


@inlined
def _hand_out(
    words: Array, size: int, own: Floats, entries: Floats, state: Floats, width: int, active: Array, out: Any, at: int
) -> int:
    """List each entry's tokens by topic, in whole quanta. Rounding is random and fair, and fixed by the document."""
    quanta_per_token, salt, noise, listed, unlisted, _ = out
    seed = _seed(words, size, salt)
    for entry in range(size):
        word, ratio = words[entry], entries[1, entry] * quanta_per_token
        unlisted[word] += np.int64(ratio * entries[2, entry] * np.float32(NOISE_VALUES))
        offset, bits = _noise_place(seed, word), np.uint64(0)
        for slot in range(0, width, WIDTH):
            quanta = load(own, entry, slot) * load(state, 1, slot) * spread(ratio) + load(noise, 0, offset + slot)
            store(state, 2, slot, quanta)
            bits |= reaching(quanta, spread(1)) << np.uint64(slot)
        while bits:
            taker, place = lowest_bit(bits), np.uint64(at)
            listed[place, 0], listed[place, 1], listed[place, 2] = word, active[taker], np.int32(state[2, taker])
            bits &= bits - _ONE
            at += 1
    return at


@kernel
def sparse_e_step(
    starts: Integers,
    columns: Integers,
    values: Floats,
    table: Layout,
    word_priors: Floats,
    topic_priors: Floats,
    discounts: Floats,
    wanted: Integers,
    rule: Any,
    chosen: Integers,
    counts: Floats,
    out: Any,
) -> tuple[int, int]:
    """Write each document's active topics to `chosen` and their expected tokens to `counts`; both begin as zeros.

    `word_priors` has two columns: a word's chance through alpha, and its least chance in any topic. `topic_priors` has
    alpha, and what makes a topic's cells sum to 1. `rule` is the most iterations, tolerance and over-relaxation.
    If `out` asks for quanta, rows of (word, topic, quanta) are listed in it, until it might run out of room.
    If it has room for a topic for each entry, those are drawn.
    Returns the numbers of documents done and of rows listed.
    """
    n_topics, longest = len(topic_priors), 0
    for row in range(len(starts) - 1):
        longest = max(longest, starts[row + 1] - starts[row])
    room = longest + 2 * WIDTH
    words, entries = np.zeros(room, np.uint32), np.zeros((3, room), np.float32)
    own, state = np.zeros((room, MOST_ACTIVE + WIDTH), np.float32), np.zeros((5, MOST_ACTIVE), np.float32)
    tally = np.zeros((2, table.rarity.shape[1]), np.float32)
    scratch = np.zeros(_BINS, np.int32), np.zeros(n_topics, np.uint32)
    slots, active = _gathering(n_topics, room), np.zeros(MOST_ACTIVE, np.uint32)
    n_listed = 0
    for row in range(len(starts) - 1):
        first, size, length = np.uint64(starts[row]), starts[row + 1] - starts[row], np.float32(0)
        if out[0] and n_listed + size * MOST_ACTIVE > len(out[3]):
            return row, n_listed
        for entry in range(np.uint64(size)):
            word = np.uint32(columns[first + entry])
            words[entry], entries[0, entry], entries[2, entry] = word, values[first + entry], word_priors[word, 0]
            length += entries[0, entry]
            prefetch(table.leaders, word, 0)
        store(entries, 0, size, spread(0))
        store(entries, 2, size, spread(1))

        if not length > 0:
            continue
        _vote(words, entries, size, table, length, tally)
        state[:] = 0
        n_active = _elect(tally, length, wanted[row], scratch, active, state)
        if not n_active:
            # No topic holds any of the words, so the largest takes them.
            n_active, active[0] = 1, topic_priors[:, 1].argmin()
        width = -(-n_active // WIDTH) * WIDTH
        for slot in range(n_active):
            state[0, slot] += np.float32(0.1) * length / np.float32(n_active)
            state[3, slot], state[4, slot] = topic_priors[active[slot], 0], topic_priors[active[slot], 1]
        _gather(words, size, table, active, n_active, slots, own)
        for entry in range(size):
            floor = word_priors[words[entry], 1]
            for at in range(0, width, WIDTH):
                scale = load(state, 4, at)
                is_active = scale / larger(scale, spread(1e-30))
                store(own, entry, at, load(own, entry, at) * scale + spread(floor) * is_active)

        _iterate(own, entries, size, state, width, discounts[row], rule)
        for slot in range(n_active):
            chosen[row, slot], counts[row, slot] = active[slot], state[0, slot]
        if out[0]:
            n_listed = _hand_out(words, size, own, entries, state, width, active, out, n_listed)
        if len(out[5]):
            _draw(words, size, own, state, n_active, active, out, starts[row])
    return len(starts) - 1, n_listed


@kernel
def sparse_chances(
    starts: Integers, columns: Integers, mixes: Any, table: Layout, scales: Floats, chances: Floats
) -> None:
    """Add to each entry its word's probability under its row of `mixes`, which are the three arrays of a CSR matrix."""
    mix_starts, mix_topics, mix_weights = mixes
    slots, active = _gathering(len(scales), MOST_ACTIVE), np.zeros(MOST_ACTIVE, np.uint32)
    own, weights = np.zeros((MOST_ACTIVE, MOST_ACTIVE + WIDTH), np.float32), np.zeros(MOST_ACTIVE, np.float32)
    words = columns.view(np.uint32)
    for row in range(len(starts) - 1):
        for first_topic in range(mix_starts[row], mix_starts[row + 1], MOST_ACTIVE):
            n_active = min(MOST_ACTIVE, mix_starts[row + 1] - first_topic)
            for slot in range(n_active):
                active[slot] = mix_topics[first_topic + slot]
                weights[slot] = mix_weights[first_topic + slot] * scales[active[slot]]
            for first in range(starts[row], starts[row + 1], len(own)):
                size = min(len(own), starts[row + 1] - first)
                _gather(words[first:], size, table, active, n_active, slots, own)
                for entry in range(size):
                    chance = np.float32(0)
                    for slot in range(n_active):
                        chance += own[entry, slot] * weights[slot]
                    chances[first + entry] += chance
