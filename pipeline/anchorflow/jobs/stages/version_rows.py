"""Write a version's document rows, one part for each piece, and sum them up for its report."""

from collections.abc import Sequence

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.jobs.settings.base import RowOptions, restored
from anchorflow.jobs.stages.scoring import Scorer
from anchorflow.model.model import Model
from anchorflow.model.records import Part
from anchorflow.model.rows import RowWriter, part_path
from anchorflow.model.run import TOKENS, RunFolder
from anchorflow.report.aggregates import Aggregates, Aggregator, ReportContext, merge_aggregates
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce

DIGESTS = "digests"


def write_rows(
    model: Model, corpus: CountedCorpus, context: ReportContext, kept: Sequence[Part]
) -> tuple[list[Part], Aggregates]:
    """Pieces with a kept part, and those that an earlier attempt finished, are not scored again."""
    run, folder = model.run, model.record.folder
    earlier = {part.key: part for part in kept}
    parts = [earlier.get(piece.key) or _new_part(folder, piece, corpus) for piece in corpus.pieces]
    finished = {f"{folder}/{DIGESTS}/{name}" for name in storage.list_names(run.path(folder, DIGESTS))}
    scorer = shared(Scorer.of(model, corpus.lexicon, restored(RowOptions, model.record.settings).min_weight))
    shared_context = shared(context)
    digests = [
        task(_saved_digest, run.path(part.digest), shared_context)
        if piece.key in earlier or part.digest in finished
        else task(_score_piece, corpus.block(piece), piece, scorer, shared_context, run, part)
        for piece, part in zip(corpus.pieces, parts, strict=True)
    ]
    return parts, compute(tree_reduce(merge_aggregates, digests))


def _new_part(folder: str, piece: Piece, corpus: CountedCorpus) -> Part:
    return Part(
        key=piece.key,
        piece=piece.model_dump(mode="json"),
        rows=f"{folder}/documents/{part_path(piece.partition, piece.name)}",
        digest=f"{folder}/{DIGESTS}/{piece.key}.bin",
        cached=[f"{TOKENS}/{name}" for name in corpus.cached_names(piece)],
    )


def _score_piece(
    block: TokenBlock, piece: Piece, scorer: Scorer, context: ReportContext, run: RunFolder, part: Part
) -> Aggregates:
    writer, builder = RowWriter(), Aggregator(piece, context)
    for scored in scorer.slices(block):
        writer.add(scored.rows)
        builder.add(scored.counts, scored.mixes)
    writer.save(run.path(part.rows))
    # The digest comes last, and so marks the piece as finished.
    digest = builder.result()
    storage.write_bytes(run.path(part.digest), digest.to_bytes())
    return digest


def _saved_digest(url: str, context: ReportContext) -> Aggregates:
    return Aggregates.from_bytes(storage.read_bytes(url)).restated(context)
