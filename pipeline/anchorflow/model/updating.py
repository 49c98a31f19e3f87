"""Carry topics and their ids from one version to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.methods.fitted import Fitted
from anchorflow.methods.learn import Learned, relearn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import MatrixDocuments
from anchorflow.methods.themes import Theme, find_themes, with_themes
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model
from anchorflow.model.trust import learn_trust
from anchorflow.model.words import ranked_words
from anchorflow.runs.records import Changes, Trust, Unexplained
from anchorflow.runtime.progress import stage

THEME_WORDS = 10
LEAST_SHARE_KEPT = 0.5
# Distinct topics of one corpus are seldom closer than this Hellinger distance.
RETIRING_DRIFT = 0.6


@dataclass(frozen=True)
class Findings:
    """What learning gives a new version. Row i of `fitted` has the id `topic_ids[i]`."""

    fitted: Fitted
    topic_ids: list[int]
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)
    trust: Trust | None = None
    """Given when all topics were learnt anew. Otherwise the parent's cut stands, and with it the status of its rows."""


def learning_facts(learned: Learned, method: str) -> dict[str, Any]:
    return {
        "method": method,
        "moments": learned.form,
        "passes": learned.passes,
        "held_out_perplexity": learned.held_out_perplexity,
    }


def refitted(
    parent: Model, start: Model, corpus: CountedCorpus, fresh: Sequence[Piece], next_id: int, grow: bool
) -> Findings:
    """New topics, learnt from those of `start`, with the ids of `parent`."""
    words, options = corpus.lexicon.words, MethodOptions.applicable(parent.record.settings)
    topics = _in_words(start, words)
    themes = _themes_of(fresh, corpus, topics)
    learned, held_back = relearn_without_takeovers(
        lambda first: relearn_topics(corpus, first, options), with_themes(topics, themes) if grow else topics, grow
    )
    absorbed = [theme for theme in themes if not _is_among(theme, [*held_back, *new_in(learned.topics, topics)])]
    unexplained = [] if grow else [*held_back, *absorbed]

    old_ids = parent.record.topic_ids
    ids, drift = carry_ids(old_ids, distances(_in_words(parent, words).components, learned.topics.components), next_id)
    changes = Changes(
        drift=drift,
        added=sorted(set(ids.tolist()) - set(old_ids)),
        retired=sorted(set(old_ids) - set(drift)),
        themes=[
            Unexplained(share=each.share, words=_best_words(each.component, topics, words)) for each in unexplained
        ],
    )
    facts = learning_facts(learned, options.method) | {"unseen_share": corpus.unseen_share}
    notes = _notes(changes, corpus.unseen_share)
    return Findings(
        learned.topics.take(np.argsort(ids)),
        sorted(ids.tolist()),
        facts,
        notes,
        changes=changes,
        trust=learn_trust(corpus, learned.topics),
    )


def _in_words(model: Model, words: list[str]) -> Topics:
    return in_vocabulary(cast(Topics, model.fitted), model.words, words)


def _themes_of(pieces: Sequence[Piece], corpus: CountedCorpus, topics: Topics) -> list[Theme]:
    """What these pieces are about that the topics do not explain, with shares of the whole corpus."""
    if not pieces:
        return []
    matrix, keys = corpus.matrix(), {piece.key for piece in pieces}
    blocks = [block for block, piece in zip(matrix.blocks, corpus.pieces, strict=True) if piece.key in keys]
    share = sum(piece.n_rows for piece in pieces) / corpus.n_rows
    sizes = {"n_rows": round(share * matrix.n_rows), "n_entries": round(share * matrix.n_entries)}
    with stage("Looking for new themes"):
        themes = find_themes(MatrixDocuments(replace(matrix, blocks=blocks, **sizes)), topics)
    return [replace(theme, share=share * theme.share) for theme in themes]


def _is_among(theme: Theme, others: Sequence[Theme]) -> bool:
    return any(distances(theme.component, other.component) < RETIRING_DRIFT for other in others)


def _best_words(component: Floats, topics: Topics, words: list[str]) -> list[str]:
    """Ranked as if the theme were one more topic of average share."""
    components, shares = np.vstack([topics.components, component]), np.append(topics.shares, 1 / len(topics))
    return [words[column] for column in ranked_words(components, shares, THEME_WORDS)[-1]]


def _notes(changes: Changes, unseen_share: float) -> list[str]:
    notes = [f"Words that the last version had not seen make up {unseen_share:.1%} of the corpus."]
    if changes.added:
        notes.append(f"New topic ids: {', '.join(map(str, changes.added))}.")
    if changes.retired:
        notes.append(f"Retired, because no topic is like them any more: {', '.join(map(str, changes.retired))}.")
    return notes + [
        f"No topic explains {theme.share:.1%} of the corpus, on: {' '.join(theme.words)}. --grow adds a topic for it."
        for theme in changes.themes
    ]


def in_vocabulary(topics: Topics, old_words: Sequence[str], new_words: Sequence[str]) -> Topics:
    """The same topics over other columns. New words get no weight, and words that are gone give theirs up."""
    column_of = {word: column for column, word in enumerate(new_words)}
    columns = np.array([column_of.get(word, -1) for word in old_words])
    components = np.zeros((len(topics), len(new_words)), topics.components.dtype)
    components[:, columns[columns >= 0]] = topics.components[:, columns >= 0]
    components[components.sum(axis=1) == 0] = 1
    components /= components.sum(axis=1, keepdims=True)
    return replace(
        topics,
        table=csr_array(components) if topics.is_sparse else components,
        anchors=np.where(topics.anchors >= 0, columns[topics.anchors], -1),
    )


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


def _unmatched(old: Topics, new: Topics) -> Integers:
    """The rows of `new` that would get no old id."""
    ids, _ = carry_ids(range(len(old)), distances(old.components, new.components), len(old))
    return np.flatnonzero(ids >= len(old))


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
    lost, shares = _unmatched(learned.topics, start), roomy.topics.shares[: len(start)]
    shrunk = lost[shares[lost] / shares.sum() < LEAST_SHARE_KEPT * start.shares[lost]]
    unknown = np.union1d(_unmatched(start, roomy.topics), shrunk)
    n_revived = 2 * len(successors) - len(unknown)
    if n_revived <= 0:
        return learned, []
    n_dropped = len(successors) - n_revived if grow else len(successors)
    dropped = unknown[np.argsort(roomy.topics.shares[unknown], kind="stable")[: max(n_dropped, 0)]]
    kept = roomy.topics.take(np.setdiff1d(np.arange(len(roomy.topics)), dropped))
    return replace(roomy, topics=kept), _as_themes(roomy.topics, np.setdiff1d(dropped, shrunk))


def new_in(topics: Topics, start: Topics) -> list[Theme]:
    return _as_themes(topics, _unmatched(start, topics))


def _as_themes(topics: Topics, rows: Integers) -> list[Theme]:
    return [Theme(topics.components[row], float(topics.shares[row]), int(topics.anchors[row])) for row in rows]
