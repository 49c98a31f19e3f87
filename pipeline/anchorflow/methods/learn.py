"""From counted documents to topics. A few topics are learnt as one dense table, and many as a tree of branches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from anchorflow.methods.branches import BranchStore
from anchorflow.methods.calibration import calibrated
from anchorflow.methods.choosing import choose_count, count_by_size
from anchorflow.methods.flat import Learned, estimate, fit_flat, require_support
from anchorflow.methods.options import METHODS, MethodOptions
from anchorflow.methods.rare import with_rare_themes
from anchorflow.methods.refine import refine
from anchorflow.methods.sample import MatrixDocuments, Sample, draw_sample, sample_share
from anchorflow.methods.seeding import Seeds, check_seeds
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.moments.planner import peak_bytes
from anchorflow.runtime.progress import stage
from anchorflow.runtime.sharded import Documents

__all__ = ["Learned", "learn_from_sample", "learn_topics", "learning_bytes", "relearn_topics"]

# From measured peaks. Sparse tables have about a cell for each entry of the sample, in several copies.
_BYTES_PER_ENTRY, _BYTES_PER_SPARSE_CELL = 10, 54


def learn_topics(
    documents: Documents,
    n_topics: int | Literal["auto"],
    options: MethodOptions,
    seeds: Seeds = (),
    *,
    levels: Sequence[int] = (),
    store: BranchStore | None = None,
) -> Learned:
    """Seeded topics come first, in the order of `seeds`. `levels` are the stated numbers of groups above the topics."""
    check_seeds(seeds, n_topics, options, documents)
    planned = count_by_size(documents) if n_topics == "auto" else n_topics
    require_support(planned, documents.n_documents, "documents")
    if n_topics != "auto" and options.refine == 0 and METHODS[options.method].order:
        (topics,), form = estimate(documents, documents.matrix(), n_topics, options)
        return Learned(topics, None, 0, form)
    sample, remark = None, ""
    if n_topics == "auto":
        with stage("Sampling"):
            sample = draw_sample(documents, planned)
        with stage("Counting topics"):
            choice = choose_count(documents, sample.partitions, options.seed).with_room_for(len(seeds))
        n_topics, remark = choice.n_topics, choice.remark
    if _needs_branches(documents, n_topics, options):
        # A flat fit need not load the sparse kernels.
        from anchorflow.methods.tree import fit_tree

        del sample
        return replace(fit_tree(documents, n_topics, options, seeds, levels=levels, store=store), remark=remark)
    if sample is None:
        with stage("Sampling"):
            sample = draw_sample(documents, n_topics)
    learned = replace(fit_flat(documents, sample, n_topics, options, seeds), remark=remark)
    if options.refine is not None or seeds or not learned.passes:
        return learned
    return calibrated(with_rare_themes(documents, sample, learned, options), sample)


def learn_from_sample(
    documents: Documents, sample: Sample, n_topics: int, options: MethodOptions, most_passes: int = TUNING.most_passes
) -> Learned:
    """Like `learn_topics`, for fits of several sizes that share a sample."""
    if _needs_branches(documents, n_topics, options):
        return learn_topics(MatrixDocuments(sample.partitions), n_topics, options)
    return fit_flat(documents, sample, n_topics, options, most_passes=most_passes)


def relearn_topics(documents: Documents, start: Topics, options: MethodOptions) -> Learned:
    """Refit from a model, whose topics keep their order."""
    if start.is_sparse or _is_large(documents, len(start)):
        from anchorflow.methods.tree import refit_tree

        return refit_tree(documents, start, options.refine or None)
    with stage("Sampling"):
        sample = draw_sample(documents, len(start))
    with stage("Refining"):
        refined = refine(start, sample, len(start), options.refine or None, start_weight=TUNING.warm_start_weight)
    return Learned(**vars(refined if options.refine else calibrated(refined, sample)), form=None)


def learning_bytes(n_entries: int, n_words: int, n_topics: int, options: MethodOptions) -> int:
    """About the most that learning holds at once, on all workers together."""
    sampled = sample_share(n_entries, n_words, n_topics) * n_entries
    if _is_refined(options) and _is_much_work(n_entries, n_words, n_topics):
        tables = _BYTES_PER_SPARSE_CELL * min(sampled, n_words * n_topics)
        return round(_BYTES_PER_ENTRY * sampled + tables)
    return round(_BYTES_PER_ENTRY * sampled) + peak_bytes(n_words, n_topics)


def _needs_branches(documents: Documents, n_topics: int, options: MethodOptions) -> bool:
    """Branches are joined by refinement, so a method's own estimate is always flat."""
    return _is_refined(options) and _is_large(documents, n_topics)


def _is_refined(options: MethodOptions) -> bool:
    return options.refine != 0 and (options.refine is not None or METHODS[options.method].order is not None)


def _is_large(documents: Documents, n_topics: int) -> bool:
    frequency = documents.document_frequency
    return _is_much_work(int(frequency.sum()), len(frequency), n_topics)


def _is_much_work(n_entries: int, n_words: int, n_topics: int) -> bool:
    return n_topics >= TUNING.fewest_tree_topics and n_topics * (n_entries + 20 * n_words) > TUNING.most_flat_work
