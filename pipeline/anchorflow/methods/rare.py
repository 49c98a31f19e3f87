"""Give a topic that a flat fit has to spare to a theme that is too rare for the moments to show."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.row_hashes import row_hashes
from anchorflow.methods.branches import fit_branch
from anchorflow.methods.flat import Learned
from anchorflow.methods.inference import Scorer
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.refine import refine
from anchorflow.methods.sample import Sample
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.progress import stage
from anchorflow.runtime.sharded import Documents
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce

_SLICE_ROWS = 20_000


def with_rare_themes(documents: Documents, sample: Sample, learned: Learned, options: MethodOptions) -> Learned:
    """The same fit, unless it has topics to spare and the documents that it explains worst share a theme."""
    topics = learned.topics
    spare = spare_topics(topics)
    if not len(spare) or documents.n_documents < TUNING.strange_documents:
        return learned
    with stage("Looking for rare themes"):
        share = min(1.0, TUNING.most_searched_entries / documents.document_frequency.sum())
        known = task(Topics.scorer, shared(topics))
        strange = tree_reduce(_strangest, documents.matrix(share).map(strange_rows, known))
        themes = compute(task(_themes, strange, shared(topics), len(spare), options.seed))
        if not len(themes):
            return learned
        table, pairs, spare = topics.components.copy(), topics.moments.copy(), spare[: len(themes)]
        table[spare], pairs[spare], pairs[:, spare] = themes, 0, 0
        pairs[spare, spare] = TUNING.strange_documents / documents.n_documents / len(topics)
        start = replace(topics, table=table, pairs=pairs / pairs.sum(), anchors=topics.anchors.copy())
        start.anchors[spare] = np.where(topics.anchors[spare] < 0, -1, themes.argmax(axis=1))
        again = refine(start, sample, len(topics), None, start_weight=TUNING.steered_start_weight)
    before, after = learned.held_out_perplexity or 0, again.held_out_perplexity or 0
    if after > before * (1 + TUNING.rare_theme_allowance):
        return learned
    return replace(
        learned, topics=again.topics, held_out_perplexity=after or None, passes=learned.passes + again.passes
    )


def spare_topics(topics: Topics) -> Integers:
    """The topics that add next to nothing to the second moment: copies of others, or words that all documents share.

    There are as many as there are eigenvalues below a steep drop. The eigenvalues of real text have none.
    """
    scaled = topics.components / np.sqrt(topics.shares @ topics.components + 1e-30).astype(np.float32)
    spreads, axes = np.linalg.eigh(topics.moments)
    root = axes * np.sqrt(spreads.clip(0)) @ axes.T
    values, vectors = np.linalg.eigh(root @ (scaled @ scaled.T) @ root)
    # The largest eigenvalue is the mean's, and always stands apart.
    drops = np.flatnonzero(values[1:-1] > TUNING.spare_drop * values[:-2])
    n_spare = drops[-1] + 1 if len(drops) else 0
    return np.argsort(-np.square(vectors[:, :n_spare]).sum(axis=1), kind="stable")[:n_spare]


def log_chances(block: csr_array, topics: Scorer, mixes: Floats | csr_array | None = None) -> Floats:
    """Each row's log likelihood under its own mix."""
    mixes = topics.compact_mixes(block) if mixes is None else mixes
    logs = block.data * np.log(topics.chances(block, mixes) + np.float32(1e-12))
    sums: Floats = csr_array((logs, block.indices, block.indptr), block.shape).sum(axis=1)
    return sums


def strange_rows(block: csr_array, topics: Scorer) -> tuple[csr_array, Floats]:
    """The rows that the topics explain worst, and their log likelihood a token."""
    parts = [block[start : start + _SLICE_ROWS] for start in range(0, max(block.shape[0], 1), _SLICE_ROWS)]
    # One more token makes the shortest rows, which are strange by chance, seem less so.
    return _strangest([(part, log_chances(part, topics) / (part.sum(axis=1) + 1)) for part in parts])


def _strangest(parts: list[tuple[csr_array, Floats]]) -> tuple[csr_array, Floats]:
    rows, fits = vstack([rows for rows, _ in parts], "csr"), np.concatenate([fits for _, fits in parts])
    worst = np.lexsort((row_hashes(rows), fits))[: TUNING.strange_documents]
    return rows[worst], fits[worst]


def _themes(strange: tuple[csr_array, Floats], topics: Topics, most: int, seed: int) -> Floats:
    """Topics of half of these documents that explain some of the other half far better than the model does."""
    learning, testing = strange[0][::2], strange[0][1::2]
    found = fit_branch(
        learning, len(topics) + most, MethodOptions.applicable({"refine": TUNING.branch_passes, "seed": seed})
    )
    new = found.scorer()
    gains, main = log_chances(testing, new) - log_chances(testing, topics.scorer()), new.mixes(testing).argmax(axis=1)
    totals, tokens = (np.bincount(main, values, len(found)) for values in (gains, testing.sum(axis=1)))
    is_theme = totals > TUNING.rare_theme_gain * tokens
    is_theme &= np.bincount(main, minlength=len(found)) >= TUNING.fewest_theme_documents / 2
    best = [topic for topic in np.argsort(-totals, kind="stable") if is_theme[topic]]
    # The fit has many topics for few documents, so one theme may have come in several parts.
    roots, kept = np.sqrt(found.components), list[int]()
    for topic in best:
        if all(roots[topic] @ roots[other] < 0.3 for other in kept):
            kept.append(topic)
    return found.components[kept[:most]]
