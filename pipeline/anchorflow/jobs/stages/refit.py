"""The learning half of an update: look for new themes, refit the topics, and give each its id."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.jobs.stages.outcome import learning_facts
from anchorflow.methods.learn import relearn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import MatrixDocuments
from anchorflow.methods.themes import Theme, find_themes, with_themes
from anchorflow.methods.topics import Topics
from anchorflow.model.alignment import RETIRING_DRIFT, carry_ids, distances, in_vocabulary
from anchorflow.model.model import Model
from anchorflow.model.records import Changes, Unexplained
from anchorflow.model.takeovers import new_in, relearn_without_takeovers
from anchorflow.model.words import ranked_words
from anchorflow.runtime.progress import stage

THEME_WORDS = 10


def refitted(
    child: Model, start: Model, corpus: CountedCorpus, fresh: Sequence[Piece], next_id: int, grow: bool
) -> Model:
    """`child` still has its parent's topics. It comes back with new ones, learnt from those of `start`."""
    words, options = corpus.lexicon.words, MethodOptions.applicable(child.record.settings)
    topics = _in_words(start, words)
    themes = _themes_of(fresh, corpus, topics)
    learned, held_back = relearn_without_takeovers(
        lambda first: relearn_topics(corpus, first, options), with_themes(topics, themes) if grow else topics, grow
    )
    absorbed = [theme for theme in themes if not _is_among(theme, [*held_back, *new_in(learned.topics, topics)])]
    unexplained = [] if grow else [*held_back, *absorbed]

    old_ids = child.record.topic_ids
    ids, drift = carry_ids(old_ids, distances(_in_words(child, words).components, learned.topics.components), next_id)
    changes = Changes(
        drift=drift,
        added=sorted(set(ids.tolist()) - set(old_ids)),
        retired=sorted(set(old_ids) - set(drift)),
        themes=[
            Unexplained(share=each.share, words=_best_words(each.component, topics, words)) for each in unexplained
        ],
    )
    facts = learning_facts(learned, options.method) | {"unseen_share": corpus.unseen_share}
    record = child.record.model_copy(
        update={
            "topic_ids": sorted(ids.tolist()),
            "changes": changes,
            "facts": child.record.facts | facts,
            "notes": [*child.record.notes, *_notes(changes, corpus.unseen_share)],
        }
    )
    return Model(child.run, record, learned.topics.take(np.argsort(ids)), words, corpus.lexicon.to_bytes())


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
