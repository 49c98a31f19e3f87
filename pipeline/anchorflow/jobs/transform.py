"""Score a corpus into a sink, and keep the sink in step with the corpus."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dask.bag
import pyarrow as pa

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, Piece, plan_pieces
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.tokenizing.tokens import token_blocks
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.dry_run import plan_summary, skipped_notes
from anchorflow.jobs.settings import RowOptions, TransformSettings
from anchorflow.model.model import Model, load
from anchorflow.model.scoring import Scorer, kept_columns
from anchorflow.options import restored
from anchorflow.runs.guard import Guard
from anchorflow.runs.places import check_places
from anchorflow.runs.rows import with_columns
from anchorflow.runs.sinks import SINKS, STAGING, Stamps, Written
from anchorflow.runtime import storage
from anchorflow.runtime.progress import stage
from anchorflow.runtime.secrets import redact

# Every input row gets an output row, and damage is an error, unless this job itself is told otherwise.
_NOT_INHERITED = ("filter", "skip_bad_shards")


def run(settings: TransformSettings) -> Summary:
    model = load(settings.run, settings.version, settings.tokenizer)
    inherited = {name: value for name, value in model.record.settings.items() if name not in _NOT_INHERITED}
    chosen = inherited | {name: getattr(settings, name) for name in settings.model_fields_set}
    reading, min_weight = restored(ReadOptions, chosen), restored(RowOptions, chosen).min_weight
    out = storage.absolute(settings.out)
    sink, staging = SINKS["parquet"](Guard(out), _stamps(model, settings, min_weight)), storage.join(out, STAGING)
    check_places(settings.corpus, out)
    sink.check_usable()
    if settings.dry_run:
        return plan_summary(settings.corpus, reading, settings, len(model), len(model.words), sink.standing())
    source = _ScoredRows(Scorer.of(model, model.lexicon, min_weight), reading, settings.keep)
    # Staged copies of the input are Parquet too, so they go when the job ends.
    with sink.guard.working(settings, clear_up=lambda: storage.remove([staging])):
        layout = _plan(settings.corpus, reading, staging, sink.standing())
        with stage("Scoring"):
            written = sink.write(layout.pieces, source)
    return _summary(redact(out), model.version, layout, written)


@dataclass(frozen=True)
class _ScoredRows:
    scorer: Scorer
    reading: ReadOptions
    keep: tuple[str, ...]

    def blocks(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        if self.keep:
            # A mistyped column must fail before anything is removed.
            kept_columns(pieces[0], self.reading, self.keep)
        return token_blocks(pieces, self.reading, self.scorer.lexicon.options)

    def rows(self, block: TokenBlock) -> Iterator[pa.Table]:
        # A partition column is in the folder's name already, and readers refuse it in the file as well.
        keep = tuple(name for name in self.keep if f"/{name}=" not in f"/{block.piece.partition}")
        kept = kept_columns(block.piece, self.reading, keep) if keep else None
        for scored in self.scorer.slices(block):
            rows = scored.rows
            yield rows if kept is None else with_columns(rows, kept.slice(scored.first_row, len(rows)))


def _stamps(model: Model, settings: TransformSettings, min_weight: float) -> Stamps:
    """Rows from a version that led to this one still stand, as their ids mean the same."""
    earlier = [] if settings.rescore else model.record.ancestors
    shape = fingerprint_of(settings.keep, min_weight)
    return Stamps(model.record.folder, shape, frozenset([model.record.folder, *earlier]))


def _plan(corpus: object, reading: ReadOptions, staging_url: str, scored: list[Piece]) -> Layout:
    layout = plan_pieces(corpus, reading, staging_url, scored)
    # A new shard can widen the type of the ids. Then every part is written again, and every shard has to be read.
    if scored and scored[0].types != layout.pieces[0].types:
        return plan_pieces(corpus, reading, staging_url)
    return layout


def _summary(out: str, version: int, layout: Layout, written: Written) -> Summary:
    scored, n_removed = written
    n_rows, n_scored = (sum(piece.n_rows for piece in pieces) for pieces in (layout.pieces, scored))
    removed = f" and removed {quantity(n_removed, 'stale part')}" if n_removed else ""
    done = f"Scored {quantity(n_scored, 'row')} with version {version}{removed}" if scored or removed else "Nothing new"
    facts = {
        "out": out,
        "version": version,
        "documents": n_rows,
        "scored": n_scored,
        "parts": len(layout.pieces),
        "parts_written": len(scored),
        "parts_removed": n_removed,
        "skipped_shards": [shard.name for shard in layout.skipped],
    }
    return Summary(f"{done}. {out} holds {quantity(n_rows, 'row')}.", facts, notes=skipped_notes(layout))
