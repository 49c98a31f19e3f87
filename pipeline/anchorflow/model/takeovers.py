"""Keep a large new theme from taking over a topic whose own documents are still there, which would cost it its id."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anchorflow.arrays import Integers
from anchorflow.methods.learn import Learned
from anchorflow.methods.themes import Theme, with_themes
from anchorflow.methods.topics import Topics
from anchorflow.model.alignment import strangers

LEAST_SHARE_KEPT = 0.5


def relearn_without_takeovers(
    relearn: Callable[[Topics], Learned], start: Topics, grow: bool
) -> tuple[Learned, list[Theme]]:
    """The refit, and the themes that were held back from it.

    When topics are lost, their successors get places of their own and the refit is repeated. If lost topics then live
    on, they were taken over: `grow` keeps both them and the successors, and otherwise the successors are held back.
    """
    learned = relearn(start)
    successors = new_in(learned.topics, start)
    if not successors:
        return learned, []
    roomy = relearn(with_themes(start, successors))
    lost, shares = strangers(learned.topics, start), roomy.topics.shares[: len(start)]
    withered = lost[shares[lost] / shares.sum() < LEAST_SHARE_KEPT * start.shares[lost]]
    unknown = np.union1d(strangers(start, roomy.topics), withered)
    n_revived = 2 * len(successors) - len(unknown)
    if n_revived <= 0:
        return learned, []
    n_dropped = len(successors) - n_revived if grow else len(successors)
    dropped = unknown[np.argsort(roomy.topics.shares[unknown], kind="stable")[: max(n_dropped, 0)]]
    kept = roomy.topics.take(np.setdiff1d(np.arange(len(roomy.topics)), dropped))
    return replace(roomy, topics=kept), _as_themes(roomy.topics, np.setdiff1d(dropped, withered))


def new_in(topics: Topics, start: Topics) -> list[Theme]:
    return _as_themes(topics, strangers(start, topics))


def _as_themes(topics: Topics, rows: Integers) -> list[Theme]:
    return [Theme(topics.components[row], float(topics.shares[row]), int(topics.anchors[row])) for row in rows]
