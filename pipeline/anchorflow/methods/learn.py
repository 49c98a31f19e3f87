"""From counted documents to topics: sample, moments, method, refinement."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Literal

import numpy as np

from anchorflow.errors import InputError
from anchorflow.methods.choosing import choose_count, count_by_size
from anchorflow.methods.options import METHODS, MethodOptions
from anchorflow.methods.refine import Refined, most_promising, refine
from anchorflow.methods.sample import Sample, draw_sample, is_short
from anchorflow.methods.seeding import Seeds, check_seeds, refine_with_seeds
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.moments.interface import Form
from anchorflow.moments.planner import plan_moments
from anchorflow.runtime.progress import note, stage
from anchorflow.runtime.sharded import Documents, ShardedMatrix


@dataclass(frozen=True)
class Learned(Refined):
    form: Form | None
    remark: str = ""


def learn_topics(
    documents: Documents, n_topics: int | Literal["auto"], options: MethodOptions, seeds: Seeds = ()
) -> Learned:
    """Seeded topics come first, in the order of `seeds`."""
    check_seeds(seeds, n_topics, options, documents)
    planned = count_by_size(documents) if n_topics == "auto" else n_topics
    _require_support(planned, documents.n_documents, "documents")
    if n_topics != "auto" and options.refine == 0 and METHODS[options.method].order:
        (topics,), form = _estimate(documents, documents.matrix(), n_topics, options)
        return Learned(topics, None, 0, form)
    with stage("Sampling"):
        sample = draw_sample(documents, planned)
    if n_topics != "auto":
        return learn_from_sample(documents, sample, n_topics, options, seeds)
    with stage("Counting topics"):
        choice = choose_count(documents, sample.partitions, options.seed).with_room_for(len(seeds))
    return replace(learn_from_sample(documents, sample, choice.n_topics, options, seeds), remark=choice.remark)


def learn_from_sample(
    documents: Documents,
    sample: Sample,
    n_topics: int,
    options: MethodOptions,
    seeds: Seeds = (),
    most_passes: int = TUNING.most_passes,
) -> Learned:
    starts, form = _estimate(documents, sample.partitions, n_topics, options)
    if not seeds and (options.refine == 0 or (options.refine is None and not METHODS[options.method].order)):
        return Learned(starts[0], None, 0, form)
    start_weight = TUNING.short_text_start_weight if is_short(documents) else TUNING.start_weight
    with stage("Refining"):
        start = most_promising(starts, sample, start_weight=start_weight)
        if seeds:
            refined = refine_with_seeds(start, sample, n_topics, options.refine, seeds, start_weight=start_weight)
        else:
            refined = refine(
                start, sample, n_topics, options.refine, start_weight=start_weight, most_passes=most_passes
            )
    return Learned(**vars(refined), form=form)


def relearn_topics(documents: Documents, start: Topics, options: MethodOptions) -> Learned:
    """Refit from a model, whose topics keep their order."""
    with stage("Sampling"):
        sample = draw_sample(documents, len(start))
    with stage("Refining"):
        refined = refine(start, sample, len(start), options.refine or None, start_weight=TUNING.warm_start_weight)
    return Learned(**vars(refined), form=None)


def _estimate(
    documents: Documents, matrix: ShardedMatrix, n_topics: int, options: MethodOptions
) -> tuple[list[Topics], Form | None]:
    """The method's topics: one set, or two for refinement to choose from."""
    method = METHODS[options.method]
    solve = resolve_name(method.solve)
    if method.order is None:
        _require_support(n_topics, int(np.count_nonzero(documents.document_frequency)), "words")
        with stage("Factorizing"):
            return solve(matrix, documents, n_topics, options), None
    # Refinement merges surplus topics, which gets it out of most poor optima. Short texts would overfit first.
    surplus = TUNING.surplus if method.order == 2 else TUNING.tensor_surplus
    n_sought = n_topics if options.refine == 0 or is_short(documents) else int(n_topics * surplus)
    with stage("Moments"):
        # Surplus anchors take the place of the eigen-solver's spare columns, so they need no more room.
        rank = n_topics if method.order == 2 else n_sought
        moments = plan_moments(matrix, options.weighting, options.moments, method.order, rank)
        note(f"Using {moments.form} moments")
    n_words = int(np.count_nonzero(moments.row_sums))
    _require_support(n_topics, n_words, "words that occur with others")
    with stage("Solving"):
        return solve(moments, documents, min(n_sought, n_words), options), moments.form


def _require_support(n_topics: int, available: int, what: str) -> None:
    if available < n_topics:
        raise InputError(
            f"{n_topics} topics need at least as many {what}, and there are {available}. "
            "Ask for fewer topics, or add documents."
        )
