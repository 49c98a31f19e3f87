"""Carry topics and their ids to the next version: held still, grown by new themes, or learnt again."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.errors import InputError
from anchorflow.methods.fitted import Fitted
from anchorflow.methods.inference import completion_loss
from anchorflow.methods.learn import Learned, learn_topics, relearn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.themes import Theme, find_themes, grow_topics
from anchorflow.methods.topics import Topics
from anchorflow.model.grouping import build_tree, placed
from anchorflow.model.model import Model
from anchorflow.model.origins import Origins, stored_origins
from anchorflow.model.tree import Tree
from anchorflow.model.trust import learn_trust
from anchorflow.model.words import pooled, word_frequencies
from anchorflow.runs.records import FORMAT, Changes, Trust, Unexplained
from anchorflow.runs.versions import FinishedBranches
from anchorflow.runtime.progress import stage
from anchorflow.runtime.tasks import compute, shared, task

if TYPE_CHECKING:
    from anchorflow.methods.embeddings.view import VectorView


_SHOWN_WORDS = 10
# If this share of the topics live on in a refit, they keep their groups too.
_LEAST_KEPT_FOR_GROUPS = 0.75
_LEAST_THEME_PROBABILITY = 1e-4
_TESTED_ENTRIES = 100_000
# A refit from the current topics keeps more ids, so a new start must fit better by this factor to be taken.
_NEW_START_GAIN = 1.01
# Refitting pays once the corpus is this many times larger than what was learnt from, or this much of it is new words.
_OUTGROWN, _MOST_UNSEEN = 2.0, 0.05
_WORST_PERPLEXITY_RISE, _LEAST_GAIN_KEPT = 1.25, 2 / 3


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
    lexicon: Lexicon | None = None
    """If it is not that of the corpus that was counted."""
    files: dict[str, bytes] = field(default_factory=dict)
    topics_from: str | None = None
    recent: list[str] = field(default_factory=list)
    groups: Mapping[int, int] = field(default_factory=dict)
    """The `parents` of their tree."""
    dropped: Sequence[int] = ()
    """The topics to drop, besides those that the parent had dropped."""
    vectors: "VectorView | None" = None
    """Like `trust`. Otherwise the parent's view is carried over, if it has one."""


def learning_facts(learned: Learned, method: str) -> dict[str, Any]:
    return {
        "method": method,
        "moments": learned.form,
        "passes": learned.passes,
        "held_out_perplexity": learned.held_out_perplexity,
    }


def held_or_grown(parent: Model, recent: CountedCorpus, n_rows: int, next_id: int, grow: bool) -> Findings:
    """The parent's topics as they are. With `grow`, the themes of the recent documents follow them."""
    topics, record, share = cast(Topics, parent.fitted), parent.record, recent.n_rows / n_rows
    with stage("Looking for new themes"):
        themes = find_themes(recent, topics) if recent.document_frequency.any() else []
        recent, themes = _with_theme_words(recent, themes, len(parent.words))
        grown = grow_topics(recent, topics, themes, share) if themes else topics
        perplexity = _perplexity(recent, [topics, grown] if themes else [topics], len(parent.words))
    # In format 1 every update refitted, and drift was measured from the update before.
    drift = dict.fromkeys(record.topic_ids, 0.0) | (record.changes.drift if record.format > 1 else {})
    n_learnt = record.facts.get("learnt_documents", record.facts["documents"])
    facts = {
        "unseen_share": recent.unseen_share,
        "recent_share": share,
        "recent_perplexity": perplexity,
        "learnt_documents": n_learnt,
    }
    keys = [piece.key for piece in recent.pieces]
    held = Findings(topics, record.topic_ids, files=stored_origins(parent), recent=keys, groups=parent.tree.parents)
    if grow and themes:
        added = list(range(next_id, next_id + len(themes)))
        return replace(
            held,
            fitted=grown,
            topic_ids=[*record.topic_ids, *added],
            groups=placed(parent.tree, grown, [*record.topic_ids, *added]).parents,
            facts=facts | {"topics_were": "grown", "refit_advised": False},
            notes=[f"New topic ids: {_listed(added)}."],
            changes=Changes(drift=drift, added=added),
            lexicon=recent.lexicon,
        )
    unexplained = [_described(theme, share, parent, recent.lexicon.words) for theme in themes]
    advice = _refit_advice(n_rows / n_learnt, recent.unseen_share)
    notes = [
        f"No topic explains {theme.share:.1%} of the corpus, on: {' '.join(theme.words)}. --grow adds a topic for it."
        for theme in unexplained
    ]
    return replace(
        held,
        facts=facts | {"topics_were": "held", "refit_advised": bool(advice)},
        notes=notes + advice,
        changes=Changes(drift=drift, themes=unexplained),
        lexicon=parent.lexicon,
        # Rows of format 1 may come from several models, so they are all scored again.
        topics_from=record.topics_key if record.format == FORMAT else None,
    )


def refitted(parent: Model, corpus: CountedCorpus, next_id: int) -> Findings:
    """As many topics, learnt again from the whole corpus. Those that are close to an origin take its id."""
    words, old_ids = corpus.lexicon.words, parent.record.topic_ids
    moved = _moving(parent.words, words)
    view = None
    if parent.vectors:
        from anchorflow.model.embeddings import learn_from_both

        learned, view = learn_from_both(corpus, len(parent), parent.record.settings)
    else:
        learned = _learn_again(parent, corpus, in_vocabulary(cast(Topics, parent.fitted), parent.words, words))
    origins = Origins.of(parent)
    origins = origins._replace(table=origins.table @ moved)
    ids, drift, heirs, successors = origins.succession(old_ids, learned.topics.table, next_id)
    tree, group_heirs = _regrouped(parent, learned, ids, heirs, origins, max(next_id, max(ids) + 1))
    first_words, order = origins.rows(old_ids), np.argsort(ids)
    changes = Changes(
        drift=drift,
        added=sorted(set(ids) - set(old_ids)),
        retired=list(successors),
        earlier_words={topic_id: _likeliest(first_words[[row]], words) for row, topic_id in enumerate(old_ids)},
        successors=successors,
        heirs=heirs | group_heirs,
    )
    facts = learning_facts(learned, parent.record.settings["method"]) | {
        "topics_were": "refitted",
        "unseen_share": corpus.unseen_share,
        "learnt_documents": int(corpus.n_rows),
        "recent_share": None,
        "recent_perplexity": None,
        "refit_advised": False,
    }
    files = Origins.present(learned.topics, tree).overridden_by(origins, changes.heirs).files()
    topics, notes = learned.topics.take(order), _refit_notes(changes, parent.tree, tree)
    findings = Findings(topics, sorted(ids), facts, notes, {}, changes, files=files, groups=tree.parents)
    return replace(findings, trust=learn_trust(corpus, topics), vectors=view and view.take(order))


def check_fit(parent: Model, findings: Findings) -> None:
    """Refuse a corpus that the topics have stopped explaining, even with its new themes added."""
    before, facts = parent.record.facts.get("held_out_perplexity"), findings.facts
    after = facts.get("held_out_perplexity")
    if before and facts["recent_perplexity"]:
        after = before * (facts["recent_perplexity"] / before) ** facts["recent_share"]
    if not (before and after) or after <= _WORST_PERPLEXITY_RISE * before:
        return
    # More words alone raise perplexity, so the topics must also have lost much of their edge over word counts.
    if _gain(cast(Topics, findings.fitted), after) < _LEAST_GAIN_KEPT * _gain(cast(Topics, parent.fitted), before):
        raise InputError(
            f"Held-out fit has collapsed: perplexity went from {before:,.0f} in version {parent.version} "
            f"to {after:,.0f}. Nothing was published. Check the corpus, or add --force."
        )


def in_vocabulary(topics: Topics, old_words: Sequence[str], new_words: Sequence[str]) -> Topics:
    """The same topics over other columns. New words get no weight, and words that are gone give theirs up."""
    moved = _moving(old_words, new_words)
    table = csr_array(topics.table) @ moved
    # A topic that has lost all its words starts as an even spread.
    is_empty = csr_array((table.sum(axis=1) == 0)[:, None], dtype=np.float32)
    table = table + is_empty @ csr_array(np.ones((1, len(new_words)), np.float32))
    table = csr_array(diags_array(1 / table.sum(axis=1)) @ table)
    columns = (moved @ np.arange(1, len(new_words) + 1)).astype(topics.anchors.dtype) - 1
    anchors = np.where(topics.anchors >= 0, columns[topics.anchors], -1)
    return replace(topics, table=table if topics.is_sparse else table.toarray(), anchors=anchors)


def _refit_notes(changes: Changes, old: Tree, tree: Tree) -> list[str]:
    heirs = changes.heirs
    listed: dict[str, Sequence[object]] = {
        "New topics": [node for node in changes.added if node not in heirs.values()],
        "The same themes in other words, so under new ids, with their names": [f"{a} is {b}" for a, b in heirs.items()],
        "Retired, because no topic is close to what they first were": [n for n in changes.retired if n not in heirs],
        "Groups that are no longer the same, and so lose their ids and names": sorted(
            {group for group in old.parents.values() if group not in tree and group not in heirs}
        ),
    }
    return [f"{what}: {_listed(nodes)}." for what, nodes in listed.items() if nodes]


def _learn_again(parent: Model, corpus: CountedCorpus, start: Topics) -> Learned:
    """From the current topics, or from a new start if that fits clearly better."""
    options = MethodOptions.applicable(parent.record.settings)
    # Seeded and edited topics would be lost in a new start.
    if parent.record.settings.get("seeds") or "last_edit" in parent.record.facts:
        return relearn_topics(corpus, start, options)
    anew = learn_topics(corpus, len(start), options, levels=_stated_levels(parent), store=FinishedBranches(parent.run))
    if anew.held_out_perplexity is None:
        return anew
    onward = relearn_topics(corpus, start, options)
    return anew if _NEW_START_GAIN * anew.held_out_perplexity < (onward.held_out_perplexity or 0) else onward


def _stated_levels(model: Model) -> list[int]:
    sizes = model.record.settings["topics"]
    return sizes[:-1] if isinstance(sizes, list) else []


def _regrouped(
    parent: Model, learned: Learned, ids: list[int], heirs: dict[int, int], origins: Origins, next_id: int
) -> tuple[Tree, dict[int, int]]:
    """The tree of a refit, and the heirs of groups. Groups keep their ids as topics do, each within its level."""
    old, topics = parent.tree, learned.topics
    sizes = [size for size in _stated_levels(parent) or old.sizes[:-1] if size < len(ids)]
    parents = {heirs.get(node, node): group for node, group in old.parents.items()}
    if np.mean([topic_id in parents for topic_id in ids]) < _LEAST_KEPT_FOR_GROUPS:
        tree = build_tree(topics, ids, next_id, sizes, learned.branches)
    elif (tree := placed(Tree(ids, parents), topics, ids)).sizes[:-1] != sizes:
        # A group has lost all its topics, so another is divided.
        tree = build_tree(topics, ids, next_id, sizes, tree.owners(len(tree.levels) - 1))
    new_ids, group_heirs = dict(zip(ids, ids, strict=True)), dict[int, int]()
    for level, groups in enumerate(tree.levels[:-1], 1):
        before = old.ids(level) if len(old.levels) == len(tree.levels) else []
        found = origins.succession(before, pooled(topics.table, topics.shares, tree.owners(level))[0], next_id)
        new_ids |= zip(groups, found.ids, strict=True)
        group_heirs |= found.heirs
        next_id += len(groups) - len(found.drift)
    return Tree(ids, {new_ids[node]: new_ids[group] for node, group in tree.parents.items()}), group_heirs


def _moving(old_words: Sequence[str], new_words: Sequence[str]) -> csr_array:
    """Old x new words: 1 where they are the same."""
    column_of = {word: column for column, word in enumerate(new_words)}
    columns = np.array([column_of.get(word, -1) for word in old_words])
    rows = np.flatnonzero(columns >= 0)
    return csr_array((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(old_words), len(new_words)))


def _with_theme_words(
    documents: CountedCorpus, themes: Sequence[Theme], n_known: int
) -> tuple[CountedCorpus, list[Theme]]:
    """Of the new words, keep those that a theme uses. No topic could explain the others."""
    if not themes:
        return documents, []
    is_kept = np.max([theme.component for theme in themes], axis=0) >= _LEAST_THEME_PROBABILITY
    is_kept[:n_known] = is_kept[[theme.anchor for theme in themes]] = True
    columns = np.flatnonzero(is_kept)
    lexicon = replace(documents.lexicon, words=[documents.lexicon.words[column] for column in columns.tolist()])
    narrowed = [
        replace(
            theme,
            component=theme.component[columns] / theme.component[columns].sum(),
            anchor=int(np.searchsorted(columns, theme.anchor)),
        )
        for theme in themes
    ]
    return replace(documents, lexicon=lexicon, document_frequency=documents.document_frequency[columns]), narrowed


def _perplexity(documents: CountedCorpus, models: Sequence[Topics], n_known: int) -> float | None:
    """How well the best of the models predicts a sample of the documents, in the words that were known before."""
    share = _TESTED_ENTRIES / max(int(documents.document_frequency.sum()), 1)
    sample = task(_stacked, documents.matrix(share).blocks, n_known)
    loss, n_tokens = min(compute([task(_completion_loss, shared(topics), sample) for topics in models]))
    return math.exp(loss / n_tokens) if n_tokens else None


def _stacked(blocks: Sequence[csr_array], n_known: int) -> csr_array:
    return vstack(blocks, format="csr")[:, :n_known]


def _completion_loss(topics: Topics, counts: csr_array) -> tuple[float, float]:
    shape = counts.shape[0], topics.table.shape[1]
    return completion_loss(topics, csr_array((counts.data, counts.indices, counts.indptr), shape))


def _gain(topics: Topics, perplexity: float) -> float:
    """Nats a token that the topics save over one distribution for the whole corpus."""
    frequencies = word_frequencies(topics.table, topics.shares)
    frequencies = frequencies[frequencies > 0]
    return float(-frequencies @ np.log(frequencies)) - math.log(perplexity)


def _described(theme: Theme, share: float, parent: Model, words: list[str]) -> Unexplained:
    """Its words are those that it has most of beyond the corpus's own share of them."""
    usual = word_frequencies(cast(Topics, parent.fitted).table, parent.shares)
    excess = np.maximum(theme.component - np.pad(usual, (0, len(words) - len(usual))), 0)
    return Unexplained(share=share * theme.share, words=_likeliest(csr_array(excess[None]), words))


def _likeliest(row: csr_array, words: list[str]) -> list[str]:
    return [words[column] for column in row.indices[np.argsort(-row.data, kind="stable")[:_SHOWN_WORDS]]]


def _refit_advice(growth: float, unseen_share: float) -> list[str]:
    if growth >= _OUTGROWN:
        return [f"The corpus is {growth:.1f} times as large as when the topics were learnt. --refit would use it all."]
    if unseen_share > _MOST_UNSEEN:
        return [f"The topics lack {unseen_share:.0%} of the words of recent documents. --refit would take them in."]
    return []


def _listed(ids: Iterable[object]) -> str:
    return ", ".join(map(str, ids))
