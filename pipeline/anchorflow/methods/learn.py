"""From counted documents to topics: sample, moments, method, refinement."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from anchorflow.errors import InputError
from anchorflow.methods.anchors import anchor_topics
from anchorflow.methods.choosing import choose_count, count_by_size
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.refine import Refined, most_promising, refine
from anchorflow.methods.sample import Sample, draw_sample
from anchorflow.methods.seeding import Seeds, check_seeds, refine_with_seeds
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.moments.interface import Form
from anchorflow.moments.planner import plan_moments
from anchorflow.runtime.progress import note, stage
from anchorflow.runtime.sharded import Documents, ShardedMatrix, mean_entries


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
    if n_topics != "auto" and options.refine == 0 and options.method != "nmf":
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
    if not seeds and (options.refine == 0 or (options.refine is None and options.method == "nmf")):
        return Learned(starts[0], None, 0, form)
    start_weight = TUNING.short_text_start_weight if _is_short(documents) else TUNING.start_weight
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
    # The other methods are loaded late, so that the default fit starts sooner.
    if options.method == "nmf":
        from anchorflow.methods.nmf import nmf_topics

        _require_support(n_topics, int(np.count_nonzero(documents.document_frequency)), "words")
        with stage("Factorizing"):
            return [nmf_topics(matrix, n_topics, options)], None
    n_sought = _with_surplus(n_topics, documents, options)
    with stage("Moments"):
        # Surplus anchors take the place of the eigen-solver's spare columns, so they need no more room.
        order, rank = (2, n_topics) if options.method == "anchors" else (3, n_sought)
        moments = plan_moments(matrix, options.weighting, options.moments, order, rank)
        note(f"Using {moments.form} moments")
    n_words = int(np.count_nonzero(moments.row_sums))
    _require_support(n_topics, n_words, "words that occur with others")
    n_found = min(n_sought, n_words)
    with stage("Solving"):
        if options.method == "anchors":
            # In short texts a word's pairs with itself bring out keywords, or else drown the topics. Try both.
            trials = (True, False) if options.refine != 0 and _is_short(documents) else (True,)
            starts = [anchor_topics(moments, documents, n_found, options, self_pairs=kept) for kept in trials]
            return starts, moments.form
        from anchorflow.methods.tensor import jennrich_topics, tensor_topics

        method = tensor_topics if options.method == "tensor" else jennrich_topics
        return [method(moments, n_found, options)], moments.form


def _with_surplus(n_topics: int, documents: Documents, options: MethodOptions) -> int:
    """Refinement merges surplus topics, which gets it out of most poor optima. Short texts would overfit first."""
    if options.refine == 0 or _is_short(documents):
        return n_topics
    return int(n_topics * (TUNING.surplus if options.method == "anchors" else TUNING.tensor_surplus))


def _is_short(documents: Documents) -> bool:
    return mean_entries(documents) < TUNING.short_text_words


def _require_support(n_topics: int, available: int, what: str) -> None:
    if available < n_topics:
        raise InputError(
            f"{n_topics} topics need at least as many {what}, and there are {available}. "
            "Ask for fewer topics, or add documents."
        )
