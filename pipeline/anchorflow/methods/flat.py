"""A flat fit: moments, a method's estimate and dense refinement. It finds all of a small model, or one branch."""

from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np

from anchorflow.arrays import Integers
from anchorflow.errors import InputError
from anchorflow.methods.options import METHODS, MethodOptions
from anchorflow.methods.refine import Refined, most_promising, refine
from anchorflow.methods.sample import Sample, is_short
from anchorflow.methods.seeding import Seeds, refine_with_seeds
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
    branches: Integers | None = None
    """The number of each topic's branch, if the topics were learnt in branches."""


def fit_flat(
    documents: Documents,
    sample: Sample,
    n_topics: int,
    options: MethodOptions,
    seeds: Seeds = (),
    most_passes: int = TUNING.most_passes,
    with_surplus: bool = True,
) -> Learned:
    # Anchors only start refinement, and part of a large sample gives as good a start.
    is_start = options.refine != 0 and METHODS[options.method].order == 2
    wanted = max(
        TUNING.start_entries_per_parameter * sample.partitions.n_columns * n_topics, TUNING.fewest_start_entries
    )
    starts, form = estimate(
        documents, sample.first(wanted) if is_start else sample.partitions, n_topics, options, with_surplus
    )
    if not seeds and (options.refine == 0 or (options.refine is None and not METHODS[options.method].order)):
        return Learned(starts[0], None, 0, form)
    start_weight = TUNING.steered_start_weight if seeds or not with_surplus else TUNING.start_weight
    with stage("Refining"):
        start = most_promising(starts, sample, start_weight=start_weight)
        if seeds:
            refined = refine_with_seeds(start, sample, n_topics, options.refine, seeds, start_weight=start_weight)
        else:
            refined = refine(
                start, sample, n_topics, options.refine, start_weight=start_weight, most_passes=most_passes
            )
    return Learned(**vars(refined), form=form)


def estimate(
    documents: Documents, matrix: ShardedMatrix, n_topics: int, options: MethodOptions, with_surplus: bool = False
) -> tuple[list[Topics], Form | None]:
    """The method's topics: one set, or two for refinement to choose from."""
    method = METHODS[options.method]
    solve = resolve_name(method.solve)
    if method.order is None:
        require_support(n_topics, int(np.count_nonzero(documents.document_frequency)), "words")
        with stage("Factorizing"):
            return solve(matrix, documents, n_topics, options), None
    # Refinement merges surplus topics, which gets it out of most poor optima. Short texts would overfit first.
    surplus = TUNING.surplus if method.order == 2 else TUNING.tensor_surplus
    n_sought = int(n_topics * surplus) if with_surplus and options.refine != 0 and not is_short(documents) else n_topics
    with stage("Moments"):
        # Surplus anchors take the place of the eigen-solver's spare columns, so they need no more room.
        rank = n_topics if method.order == 2 else n_sought
        moments = plan_moments(matrix, options.weighting, options.moments, method.order, rank)
        note(f"Using {moments.form} moments")
    n_words = int(np.count_nonzero(moments.row_sums))
    require_support(n_topics, n_words, "words that occur with others")
    with stage("Solving"):
        return solve(moments, documents, min(n_sought, n_words), options), moments.form


def require_support(n_topics: int, available: int, what: str) -> None:
    if available < n_topics:
        raise InputError(
            f"{n_topics} topics need at least as many {what}, and there are {available}. "
            "Ask for fewer topics, or add documents."
        )
