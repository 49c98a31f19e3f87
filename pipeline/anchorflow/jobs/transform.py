"""Score a corpus into a folder of Parquet parts, one for each piece, and keep that folder in step with it."""

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, Piece, plan_pieces
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.jobs.settings.base import RowOptions, restored
from anchorflow.jobs.settings.run import TransformSettings
from anchorflow.jobs.stages.output_folder import STAGING, STAMP, OutputFolder, Stamp, Stamping
from anchorflow.jobs.stages.places import check_places
from anchorflow.jobs.stages.planning import plan_summary
from anchorflow.jobs.stages.scoring import Scorer, kept_columns
from anchorflow.jobs.stages.sources import skipped_notes
from anchorflow.jobs.stages.turn import Turn
from anchorflow.jobs.stages.workspace import writing_to
from anchorflow.jobs.summary import Summary, quantity
from anchorflow.model.model import Model, load
from anchorflow.model.rows import RowWriter, part_path, with_columns
from anchorflow.runtime import storage
from anchorflow.runtime.progress import stage
from anchorflow.runtime.tasks import compute, shared, task

# Every input row gets an output row, and damage is an error, unless this job itself is told otherwise.
_NOT_INHERITED = ("filter", "skip_bad_shards")


def run(settings: TransformSettings) -> Summary:
    model = load(settings.run, settings.version, settings.tokenizer)
    inherited = {name: value for name, value in model.record.settings.items() if name not in _NOT_INHERITED}
    chosen = inherited | {name: getattr(settings, name) for name in settings.model_fields_set}
    reading, min_weight = restored(ReadOptions, chosen), restored(RowOptions, chosen).min_weight
    stamping, out = _stamping(model, settings, min_weight), OutputFolder(Turn(storage.absolute(settings.out)))
    check_places(settings.corpus, out.url)
    out.check_usable()
    if settings.dry_run:
        known = out.inventory(stamping).pieces
        return plan_summary(settings.corpus, reading, settings, len(model), len(model.words), known)
    scorer = Scorer.of(model, model.lexicon, min_weight)
    with writing_to(out.turn, settings, out.remove_staging):
        found = out.inventory(stamping)
        out.remove_partial_files()
        layout = _plan(settings.corpus, reading, out.path(STAGING), found.pieces)
        wanted = {part_path(piece.partition, piece.name): piece for piece in layout.pieces}
        stamps = out.reusable(found, wanted, stamping)
        missing = {path: piece for path, piece in wanted.items() if path not in stamps}
        stale = found.present - wanted.keys()
        if missing and settings.keep:
            # A mistyped column must fail before anything is removed.
            kept_columns(next(iter(missing.values())), reading, settings.keep)
        if missing or stale or found.unsure:
            out.record(wanted, stamps, unsure=[*missing, *stale])
            # Stale parts go first: a reader may miss rows for a moment, but never sees one twice.
            out.remove_parts(stale)
            out.record(wanted, stamps | _score(out, missing, scorer, reading, settings.keep, stamping))
    return _summary(out, model.version, layout, list(missing.values()), len(stale))


def _stamping(model: Model, settings: TransformSettings, min_weight: float) -> Stamping:
    """Rows from a version that led to this one still stand, as their ids mean the same."""
    earlier = [] if settings.rescore else model.record.ancestors
    shape = fingerprint_of(settings.keep, min_weight)
    return Stamping(model.record.folder, shape, frozenset([model.record.folder, *earlier]))


def _plan(corpus: object, reading: ReadOptions, staging_url: str, scored: list[Piece]) -> Layout:
    layout = plan_pieces(corpus, reading, staging_url, scored)
    # A new shard can widen the type of the ids. Then every part is written again, and every shard has to be read.
    if scored and scored[0].types != layout.pieces[0].types:
        return plan_pieces(corpus, reading, staging_url)
    return layout


def _score(
    out: OutputFolder,
    pieces: dict[str, Piece],
    scorer: Scorer,
    reading: ReadOptions,
    keep: tuple[str, ...],
    stamping: Stamping,
) -> dict[str, Stamp]:
    common = out, shared(scorer), shared(reading), keep
    with stage("Scoring"):
        stamps: dict[str, Stamp] = compute(
            {path: task(_score_part, path, piece, stamping.new(piece), *common) for path, piece in pieces.items()}
        )
    return stamps


def _score_part(
    path: str,
    piece: Piece,
    stamp: Stamp,
    out: OutputFolder,
    scorer: Scorer,
    reading: ReadOptions,
    keep: tuple[str, ...],
) -> Stamp:
    # A partition column is in the folder's name already, and readers refuse it in the file as well.
    keep = tuple(name for name in keep if f"/{name}=" not in f"/{piece.partition}")
    kept = kept_columns(piece, reading, keep) if keep else None
    writer = RowWriter()
    for scored in scorer.slices(tokenize_piece(piece, reading, scorer.lexicon.options)):
        rows = scored.rows
        writer.add(rows if kept is None else with_columns(rows, kept.slice(scored.first_row, len(rows))))
    out.turn.check()
    writer.save(out.path(path), {STAMP: stamp.model_dump_json()})
    return stamp


def _summary(out: OutputFolder, version: int, layout: Layout, scored: list[Piece], n_removed: int) -> Summary:
    n_rows, n_scored = (sum(piece.n_rows for piece in pieces) for pieces in (layout.pieces, scored))
    removed = f" and removed {quantity(n_removed, 'stale part')}" if n_removed else ""
    done = f"Scored {quantity(n_scored, 'row')} with version {version}{removed}" if scored or removed else "Nothing new"
    facts = {
        "out": str(out),
        "version": version,
        "documents": n_rows,
        "scored": n_scored,
        "parts": len(layout.pieces),
        "parts_written": len(scored),
        "parts_removed": n_removed,
        "skipped_shards": [shard.name for shard in layout.skipped],
    }
    return Summary(f"{done}. {out} holds {quantity(n_rows, 'row')}.", facts, notes=skipped_notes(layout))
