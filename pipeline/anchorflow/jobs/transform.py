"""Score a corpus into a folder of Parquet parts, one for each piece, and keep that folder in step with it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.pieces import Piece, plan_pieces
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.corpus.tokens import tokenize_piece
from anchorflow.jobs.output_folder import STAGING, STAMP, Ledger, OutputFolder, Stamp, Written
from anchorflow.jobs.planning import plan_summary
from anchorflow.jobs.run_settings import TransformSettings
from anchorflow.jobs.scoring import Scorer, kept_columns
from anchorflow.jobs.settings import RowOptions, restored
from anchorflow.jobs.summary import Summary, counted
from anchorflow.jobs.workspace import check_apart, skipped_notes
from anchorflow.model.model import Model, load
from anchorflow.model.rows import RowWriter, part_path, with_columns
from anchorflow.runtime import storage
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.lock import exclusive
from anchorflow.runtime.progress import stage
from anchorflow.runtime.tasks import compute, shared, task

# Every input row gets an output row, and damage is an error, unless this job itself is told otherwise.
_NOT_INHERITED = ("filter", "skip_bad_shards")


@dataclass(frozen=True)
class _Stamping:
    """Which parts still stand, and what new ones are marked with."""

    model: str
    shape: str
    accepted_models: frozenset[str]

    def new(self, piece: Piece) -> Stamp:
        return Stamp(piece_key=piece.key, model=self.model, shape=self.shape)

    def accepts(self, stamp: Stamp) -> bool:
        return stamp.shape == self.shape and stamp.model in self.accepted_models


def run(settings: TransformSettings) -> Summary:
    model = load(settings.run, settings.version, settings.tokenizer)
    inherited = {name: value for name, value in model.record.settings.items() if name not in _NOT_INHERITED}
    chosen = inherited | {name: getattr(settings, name) for name in settings.model_fields_set}
    reading, min_weight = restored(ReadOptions, chosen), restored(RowOptions, chosen).min_weight
    stamping = _stamping(model, settings, min_weight)
    out = OutputFolder(storage.absolute(settings.out))
    check_apart(settings.corpus, out.url)
    ledger, present = out.survey()
    if settings.dry_run:
        known = _pieces(_standing(ledger, present, stamping))
        return plan_summary(settings.corpus, reading, settings, len(model), len(model.words), known)
    scorer = Scorer.of(model, model.lexicon, min_weight)
    with _writing_to(out, settings):
        ledger, present = out.survey()
        standing = _standing(ledger, present, stamping)
        layout = plan_pieces(settings.corpus, reading, out.path(STAGING), _pieces(standing))
        wanted = {part_path(piece.partition, piece.name): piece for piece in layout.pieces}
        stamps = _reusable(out, wanted, standing, present & set(ledger.unsure), stamping)
        missing = {path: piece for path, piece in wanted.items() if path not in stamps}
        if missing or stamps.keys() != present or ledger.unsure:
            out.record(_ledger(wanted, stamps, unsure=(present | missing.keys()) - stamps.keys()))
            # Stale parts go first: a reader may miss rows for a moment, but never sees one twice.
            out.remove_parts(present - wanted.keys())
            stamps |= _score(out, missing, scorer, reading, settings.keep, stamping)
            out.record(_ledger(wanted, stamps))
    facts = {
        "out": str(out),
        "version": model.version,
        "documents": sum(piece.n_rows for piece in layout.pieces),
        "scored": sum(piece.n_rows for piece in missing.values()),
        "parts": len(wanted),
        "parts_written": len(missing),
        "parts_removed": len(present - wanted.keys()),
        "skipped_shards": [shard.name for shard in layout.skipped],
    }
    return Summary(_message(facts), facts, notes=skipped_notes(layout))


def _stamping(model: Model, settings: TransformSettings, min_weight: float) -> _Stamping:
    """Rows from a version that led to this one still stand, as their ids mean the same."""
    earlier = [] if settings.rescore else model.record.ancestors
    shape = fingerprint_of(settings.keep, min_weight)
    return _Stamping(model.record.folder, shape, frozenset([model.record.folder, *earlier]))


@contextmanager
def _writing_to(out: OutputFolder, settings: TransformSettings) -> Iterator[None]:
    with exclusive(out.url):
        try:
            with open_cluster(settings):
                storage.check_workers_reach(out.url)
                yield
        finally:
            storage.remove([out.path(STAGING)])


def _standing(ledger: Ledger, present: set[str], stamping: _Stamping) -> dict[str, Written]:
    return {path: part for path, part in ledger.parts.items() if path in present and stamping.accepts(part.stamp)}


def _pieces(parts: dict[str, Written]) -> list[Piece]:
    return [Piece.model_validate(part.piece) for part in parts.values()]


def _reusable(
    out: OutputFolder, wanted: dict[str, Piece], standing: dict[str, Written], unsure: set[str], stamping: _Stamping
) -> dict[str, Stamp]:
    """The stamps of wanted parts that need no work: on record, or finished by a job that was then killed."""
    stamps = {path: part.stamp for path, part in standing.items()}
    stamps |= compute({path: task(out.stamp_in, path) for path in unsure & wanted.keys()})
    return {
        path: stamp
        for path, stamp in stamps.items()
        if path in wanted and stamp.piece_key == wanted[path].key and stamping.accepts(stamp)
    }


def _ledger(pieces: dict[str, Piece], stamps: dict[str, Stamp], unsure: Iterable[str] = ()) -> Ledger:
    parts = {path: Written(piece=pieces[path].model_dump(mode="json"), stamp=stamps[path]) for path in sorted(stamps)}
    return Ledger(parts=parts, unsure=sorted(unsure))


def _score(
    out: OutputFolder,
    pieces: dict[str, Piece],
    scorer: Scorer,
    reading: ReadOptions,
    keep: tuple[str, ...],
    stamping: _Stamping,
) -> dict[str, Stamp]:
    common = shared(scorer), shared(reading), keep
    with stage("Scoring"):
        stamps: dict[str, Stamp] = compute(
            {
                path: task(_score_part, out.path(path), piece, stamping.new(piece), *common)
                for path, piece in pieces.items()
            }
        )
    return stamps


def _score_part(
    url: str, piece: Piece, stamp: Stamp, scorer: Scorer, reading: ReadOptions, keep: tuple[str, ...]
) -> Stamp:
    # A partition column is in the folder's name already, and readers refuse it in the file as well.
    keep = tuple(name for name in keep if f"/{name}=" not in f"/{piece.partition}")
    kept = kept_columns(piece, reading, keep) if keep else None
    writer = RowWriter()
    for scored in scorer.slices(tokenize_piece(piece, reading, scorer.lexicon.options)):
        rows = scored.rows
        writer.add(rows if kept is None else with_columns(rows, kept.slice(scored.first_row, len(rows))))
    writer.save(url, {STAMP: stamp.model_dump_json()})
    return stamp


def _message(facts: dict[str, Any]) -> str:
    holds = f"{facts['out']} holds {counted(facts['documents'], 'row')}"
    if not facts["parts_written"] and not facts["parts_removed"]:
        return f"Nothing to score: {holds}, and is up to date."
    removed = f" and removed {counted(facts['parts_removed'], 'stale part')}" if facts["parts_removed"] else ""
    return f"Scored {counted(facts['scored'], 'row')} with version {facts['version']}{removed}. {holds}."
