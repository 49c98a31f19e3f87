"""Carry topics and their ids from one version to the next."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anchorflow.arrays import Floats, Integers
from anchorflow.methods.topics import Topics

# Distinct topics of one corpus are seldom closer than this Hellinger distance.
RETIRING_DRIFT = 0.6


def in_vocabulary(topics: Topics, old_words: Sequence[str], new_words: Sequence[str]) -> Topics:
    """The same topics over other columns. New words get no weight, and words that are gone give theirs up."""
    column_of = {word: column for column, word in enumerate(new_words)}
    columns = np.array([column_of.get(word, -1) for word in old_words])
    components = np.zeros((len(topics), len(new_words)), topics.components.dtype)
    components[:, columns[columns >= 0]] = topics.components[:, columns >= 0]
    components[components.sum(axis=1) == 0] = 1
    components /= components.sum(axis=1, keepdims=True)
    return replace(topics, components=components, anchors=np.where(topics.anchors >= 0, columns[topics.anchors], -1))


def distances(old: Floats, new: Floats) -> Floats:
    """Old x new: the Hellinger distance between word distributions, 0 when equal and 1 with no word in common."""
    apart: Floats = np.sqrt(np.clip(1 - np.sqrt(old) @ np.sqrt(new).T, 0, 1))
    return apart


def carry_ids(old_ids: Sequence[int], apart: Floats, next_id: int) -> tuple[Integers, dict[int, float]]:
    """Ids for the new topics, and the drift of each id that lives on.

    The closest pairs are matched first, so an id follows its theme even if the refit moved that to another row.
    A new topic close to no free old one gets an id that was never used.
    """
    ids = np.full(apart.shape[1], -1)
    drift: dict[int, float] = {}
    close = np.argwhere(apart < RETIRING_DRIFT)
    for old, new in close[np.argsort(apart[tuple(close.T)], kind="stable")]:
        if ids[new] < 0 and old_ids[old] not in drift:
            ids[new] = old_ids[old]
            drift[old_ids[old]] = round(float(apart[old, new]), 4)
    ids[ids < 0] = next_id + np.arange(np.count_nonzero(ids < 0))
    return ids, dict(sorted(drift.items()))


def strangers(old: Topics, new: Topics) -> Integers:
    """The rows of `new` that would get no old id."""
    ids, _ = carry_ids(range(len(old)), distances(old.components, new.components), len(old))
    return np.flatnonzero(ids >= len(old))
