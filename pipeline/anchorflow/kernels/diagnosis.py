"""Posteriors of a noisy-OR network, by best-first search over the sets of active causes.

The search keeps a record's likeliest sets. For each it also knows the chance of every cause given the others, and
averaging those chances makes up for most of the sets that were left out.

`misses[i, j]` is the chance that an active cause j fails to produce symptom i, and `quiet[i]` that its leak does.
`empty_odds[j]` is the log odds of cause j in a record with no symptom, and `base_odds[j]` given the absent ones alone.
"""

import numpy as np

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.kernels.compiler import kernel

# Chances of presence are at least SMALLEST_LEAK, so a product of this many stays within float64.
_FACTORS_PER_LOG = 32
SMALLEST_LEAK = 1e-8
_NEGLIGIBLE = 1e-5


@kernel
def _observe(present: Integers, weights: Floats, quiet: Floats, empty_odds: Floats, base_odds: Floats) -> float:
    """Fill `base_odds`, and return the log odds that leaks alone produced the symptoms."""
    leak_odds = 0.0
    for cause in range(len(base_odds)):
        base_odds[cause] = empty_odds[cause]
    for symptom in present:
        leak_odds += np.log(1.0 / quiet[symptom] - 1.0)
        for cause in range(len(base_odds)):
            base_odds[cause] += weights[symptom, cause]
    return leak_odds


@kernel
def _absences(present: Integers, active: Flags, misses: Floats, quiet: Floats, absences: Floats) -> None:
    """The chance that each present symptom would have been absent under these causes."""
    for place in range(len(present)):
        absences[place] = quiet[present[place]]
    for cause in range(len(active)):
        if active[cause]:
            for place in range(len(present)):
                absences[place] *= misses[present[place], cause]


@kernel
def _flip_gains(
    present: Integers, active: Flags, absences: Floats, misses: Floats, base_odds: Floats, gains: Floats, work: Floats
) -> None:
    """The change in log probability from switching each cause, the others staying as they are."""
    n_causes = len(active)
    for cause in range(n_causes):
        gains[cause] = -base_odds[cause] if active[cause] else base_odds[cause]
    for start in range(0, len(present), _FACTORS_PER_LOG):
        stop = min(start + _FACTORS_PER_LOG, len(present))
        current = 1.0
        for cause in range(n_causes):
            work[cause] = 1.0
        for place in range(start, stop):
            absence, row = absences[place], misses[present[place]]
            current *= 1.0 - absence
            for cause in range(n_causes):
                work[cause] *= 1.0 - absence * row[cause]
        for cause in range(n_causes):
            if active[cause]:
                work[cause] = 1.0
                for place in range(start, stop):
                    work[cause] *= 1.0 - absences[place] / misses[present[place], cause]
            gains[cause] += np.log(work[cause] / current)


@kernel
def _close_duplicates(sets: Flags, newest: int, frontier: Floats) -> None:
    """Strike from the newest set's neighbours those that are an earlier set, or already the neighbour of one."""
    for earlier in range(newest):
        distance = 0
        for cause in range(sets.shape[1]):
            distance += sets[earlier, cause] != sets[newest, cause]
        if distance <= 2:
            for cause in range(sets.shape[1]):
                if sets[earlier, cause] != sets[newest, cause]:
                    frontier[newest, cause] = -np.inf


@kernel
def _search(
    present: Integers,
    misses: Floats,
    quiet: Floats,
    base_odds: Floats,
    sets: Flags,
    scores: Floats,
    gains: Floats,
    frontier: Floats,
    absences: Floats,
    depth: float,
) -> int:
    """Fill `sets` with the likeliest sets and return their number. Scores are log odds against the empty set.

    The search ends when `sets` is full, or when the next set scores more than `depth` below the best.
    """
    n_causes = len(base_odds)
    for cause in range(n_causes):
        sets[0, cause] = False
    scores[0] = best = 0.0
    for newest in range(len(sets)):
        _absences(present, sets[newest], misses, quiet, absences)
        _flip_gains(present, sets[newest], absences, misses, base_odds, gains[newest], frontier[newest])
        for cause in range(n_causes):
            frontier[newest, cause] = scores[newest] + gains[newest, cause]
        _close_duplicates(sets, newest, frontier)

        score, parent, flipped = -np.inf, 0, 0
        for earlier in range(newest + 1):
            for cause in range(n_causes):
                if frontier[earlier, cause] > score:
                    score, parent, flipped = frontier[earlier, cause], earlier, cause
        if score < best - depth or newest + 1 == len(sets):
            break
        frontier[parent, flipped] = -np.inf
        for cause in range(n_causes):
            sets[newest + 1, cause] = sets[parent, cause] != (cause == flipped)
        scores[newest + 1] = score
        best = max(best, score)
    return newest + 1


@kernel
def _credit(
    present: Integers, active: Flags, absences: Floats, misses: Floats, weight: float, chances: Floats, credit: Floats
) -> None:
    """Add, for each present symptom, the weight of each cause (and last, of the leak) over the symptom's chance."""
    n_causes = len(active)
    for place in range(len(present)):
        credit[present[place], n_causes] += weight / (1.0 - absences[place])
    for cause in range(n_causes):
        if chances[cause] > _NEGLIGIBLE:
            for place in range(len(present)):
                miss = 1.0 if active[cause] else misses[present[place], cause]
                credit[present[place], cause] += chances[cause] / (1.0 - absences[place] * miss)


@kernel
def diagnose(
    indptr: Integers,
    indices: Integers,
    weights: Floats,
    misses: Floats,
    quiet: Floats,
    empty_odds: Floats,
    most_sets: int,
    depth: float,
    posteriors: Floats,
    evidence: Floats,
    credit: Floats,
) -> None:
    """Add each record's posteriors, and write its log odds against a record with no symptom and no cause.

    `credit` is symptoms x (causes + 1) and takes the sums that EM needs; with no rows, that work is skipped.
    """
    n_symptoms, n_causes = misses.shape
    sets = np.empty((most_sets, n_causes), np.bool_)
    gains, frontier = np.empty((most_sets, n_causes)), np.empty((most_sets, n_causes))
    scores, absences, chances = np.empty(most_sets), np.empty(n_symptoms), np.empty(n_causes)
    base_odds = np.empty(n_causes)
    for record in range(len(indptr) - 1):
        present = indices[indptr[record] : indptr[record + 1]]
        leak_odds = _observe(present, weights, quiet, empty_odds, base_odds)
        n_sets = _search(present, misses, quiet, base_odds, sets, scores, gains, frontier, absences, depth)
        best, kept, passed_over = 0.0, 0.0, 0.0
        for found in range(n_sets):
            best = max(best, scores[found])
        for found in range(n_sets):
            kept += np.exp(scores[found] - best)
        for found in range(n_sets):
            weight = np.exp(scores[found] - best) / kept
            if weight < _NEGLIGIBLE:
                continue
            for cause in range(n_causes):
                odds_against = gains[found, cause] if sets[found, cause] else -gains[found, cause]
                chances[cause] = weight / (1.0 + np.exp(odds_against))
                posteriors[record, cause] += chances[cause]
                passed_over += np.exp(frontier[found, cause] - best)
            if len(credit):
                _absences(present, sets[found], misses, quiet, absences)
                _credit(present, sets[found], absences, misses, weight, chances, credit)
        evidence[record] = leak_odds + best + np.log(kept + passed_over)


@kernel
def count_together(starts: Integers, symptoms: Integers, pairs: Integers, triples: Integers) -> None:
    """Count the pairs and triples of symptoms that share a record, whose symptoms must be sorted.

    Sets a < b < c are packed in order of c, then b, then a. Pairs are packed likewise.
    """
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


@kernel
def sum_over_triples(singles: Floats, pairs: Floats, sums: Floats) -> None:
    """For each triple, the sum over its three symptoms and its three pairs. All are packed as by `count_together`."""
    first = 0
    for c in range(len(singles)):
        with_c = pairs[c * (c - 1) // 2 :]
        for b in range(c):
            with_b, run, shared = pairs[b * (b - 1) // 2 :], sums[first:], singles[c] + singles[b] + with_c[b]
            for a in range(b):
                run[a] = shared + singles[a] + with_b[a] + with_c[a]
            first += b


@kernel
def absent_triples(misses: Floats, priors: Floats, chances: Floats) -> None:
    """Multiply in, for each triple, the chance that no cause produces any of it. Here `misses` is causes x symptoms."""
    first = 0
    for c in range(misses.shape[1]):
        for b in range(c):
            run = chances[first:]
            for cause in range(len(priors)):
                row, inactive = misses[cause], 1.0 - priors[cause]
                both_missed = priors[cause] * row[b] * row[c]
                for a in range(b):
                    run[a] *= inactive + both_missed * row[a]
            first += b


@kernel
def project_triples(triples: Floats, directions: Floats, products: Floats) -> None:
    """For each pair b < c, the sum over a < b of its triples times each direction's entry a."""
    first = pair = 0
    for c in range(directions.shape[1]):
        for b in range(c):
            run = triples[first:]
            for direction in range(len(directions)):
                row, total = directions[direction], 0.0
                for a in range(b):
                    total += run[a] * row[a]
                products[pair, direction] = total
            first, pair = first + b, pair + 1
