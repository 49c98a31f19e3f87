"""Turn a learnt model into the current version of a run: save it, score the rows, write the report, commit.

Each attempt writes a folder of its own, which nothing refers to until the manifest does. `version.json` is written
after the model's other files and a digest after its rows, so a later attempt can tell what is finished.
"""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.reading.shards import fingerprint_of
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.errors import RunError
from anchorflow.jobs.settings.base import RowOptions, restored
from anchorflow.jobs.stages.retention import commit_and_sweep, retained
from anchorflow.jobs.stages.scoring import Scorer
from anchorflow.model.model import Model
from anchorflow.model.records import Entry, Manifest, Part, Parts
from anchorflow.model.rows import RowWriter, part_path
from anchorflow.model.run import PARTS_FILE, TOKENS, VERSION_FILE, VERSIONS, RunFolder
from anchorflow.report.digest import Digest, DigestContext, digest_block, digest_context, merge_digests
from anchorflow.report.files import report_files
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import Provenance
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note, stage
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce

DIGESTS = "digests"


@dataclass(frozen=True)
class Draft:
    """The folder of the next version. Its name starts with a fingerprint of what goes into it."""

    run: RunFolder
    folder: str
    number: int
    is_saved: bool
    """Whether an unfinished attempt has left its model there."""

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest, corpus: CountedCorpus, recipe: object) -> "Draft":
        inputs = fingerprint_of([corpus.cached_names(piece) for piece in corpus.pieces], corpus.lexicon.words, recipe)
        prefix = f"{manifest.sequence + 1:08d}-{inputs[:12]}-"
        for name in storage.list_names(run.path(VERSIONS)):
            if name.startswith(prefix) and storage.exists(run.path(VERSIONS, name, VERSION_FILE)):
                note("Resuming with the model that an earlier attempt learnt.")
                return cls(run, f"{VERSIONS}/{name}", manifest.next_version, is_saved=True)
        return cls(run, f"{VERSIONS}/{prefix}{uuid.uuid4().hex[:8]}", manifest.next_version, is_saved=False)

    def save(self, model: Model) -> Model:
        if not all(np.isfinite(array).all() for array in vars(model.fitted).values()):
            raise RunError("The fit gave values that are not finite, so nothing was published. Try another --seed.")
        for name, data in {**model.files(), VERSION_FILE: model.record.to_bytes()}.items():
            storage.write_bytes(self.run.path(self.folder, name), data)
        return model

    def saved_model(self) -> Model:
        return Model.read(self.run, self.folder, {})


def publish(model: Model, corpus: CountedCorpus, manifest: Manifest, kept: Sequence[Part] = ()) -> Model:
    """Add the model to `manifest` as its current version. Pieces that have a kept part are not scored again."""
    run, record = model.run, model.record
    model = replace(model, names={**record.given_names, **manifest.names})
    context = digest_context(
        model, restored(ReadOptions, record.settings), restored(ReportOptions, record.report_settings)
    )
    with stage("Scoring"):
        parts, digest = _score(model, corpus, context, kept)
    with stage("Publishing"):
        files = report_files(model, digest, corpus.pieces, context, provenance(model))
        for name, data in {**files, PARTS_FILE: Parts(parts=parts).to_bytes()}.items():
            storage.write_bytes(run.path(record.folder, name), data)
        commit_and_sweep(run, _with_version(manifest, model))
        run.show(record.folder)
    return model


def provenance(model: Model) -> Provenance:
    record, changes = model.record, model.record.changes
    facts = {name.replace("_", " "): _shown(name, value) for name, value in record.facts.items() if value}
    themes = [theme.words for theme in changes.themes]
    return Provenance(record.corpus or "data in memory", facts, changes.drift, changes.added, changes.retired, themes)


def _shown(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if name.endswith("share") else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if isinstance(value, int) else str(value)


def _with_version(manifest: Manifest, model: Model) -> Manifest:
    record = model.record
    entry = Entry(version=record.number, folder=record.folder, published=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    return manifest.model_copy(
        update={
            "current": record.number,
            "versions": retained([*manifest.versions, entry], manifest.retain, [record.number, record.parent]),
            "names": model.names,
            "next_topic_id": max(manifest.next_topic_id, max(record.topic_ids) + 1),
        }
    )


def _score(
    model: Model, corpus: CountedCorpus, context: DigestContext, kept: Sequence[Part]
) -> tuple[list[Part], Digest]:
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
    return parts, compute(tree_reduce(merge_digests, digests))


def _new_part(folder: str, piece: Piece, corpus: CountedCorpus) -> Part:
    return Part(
        key=piece.key,
        piece=piece.model_dump(mode="json"),
        rows=f"{folder}/documents/{part_path(piece.partition, piece.name)}",
        digest=f"{folder}/{DIGESTS}/{piece.key}.bin",
        cached=[f"{TOKENS}/{name}" for name in corpus.cached_names(piece)],
    )


def _score_piece(
    block: TokenBlock, piece: Piece, scorer: Scorer, context: DigestContext, run: RunFolder, part: Part
) -> Digest:
    writer = RowWriter()

    def written() -> Iterator[tuple[csr_array, Floats]]:
        for scored in scorer.slices(block):
            writer.add(scored.rows)
            yield scored.counts, scored.mixes

    digest = digest_block(piece, written(), context)
    writer.save(run.path(part.rows))
    storage.write_bytes(run.path(part.digest), digest.to_bytes())
    return digest


def _saved_digest(url: str, context: DigestContext) -> Digest:
    return Digest.from_bytes(storage.read_bytes(url)).restated(context)
