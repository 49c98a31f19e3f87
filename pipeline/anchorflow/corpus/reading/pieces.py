"""Cut a corpus into pieces, each one task's work. The cut depends on the data alone, never on the cluster."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.columns import TEXT, TOKEN_LIST, common_type
from anchorflow.corpus.reading.listing import find_shards
from anchorflow.corpus.reading.row_filter import may_match
from anchorflow.corpus.reading.shards import Description, Shard, fingerprint_of
from anchorflow.corpus.reading.spans import Span
from anchorflow.corpus.reading.staging import remove_other_copies
from anchorflow.corpus.reading.survey import Survey, piece_bytes, survey_shards
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import compute, evenly, task

SURVEY_TASKS = 64
MOST_SHARDS_IN_A_TASK = 1000


class Piece(Description):
    """Either one part of a large shard, or whole shards of one partition."""

    spans: tuple[Span, ...]
    settings: str
    """A fingerprint of the read options."""
    encoded_types: bytes

    @property
    def types(self) -> pa.Schema:
        """The types of `id` and `text`, which are the same in the whole corpus."""
        return pa.ipc.read_schema(pa.py_buffer(self.encoded_types))

    @cached_property
    def key(self) -> str:
        """Changes whenever the piece's rows may have."""
        rows = [(span.shard.fingerprint, span.first_row + span.start, span.stop - span.start) for span in self.spans]
        return fingerprint_of(rows, self.settings, str(self.types))

    @property
    def name(self) -> str:
        """A name for its part of an output, without an ending. It stays when the shard's content changes."""
        first = self.spans[0]
        stem = re.sub(r"[^A-Za-z0-9]+", "-", first.shard.name.removesuffix(".parquet")).removeprefix("part-")
        return f"part-{stem[-80:]}-{fingerprint_of(first.shard.name)[:8]}-{first.part:05d}"

    @property
    def origin(self) -> str:
        """Its shards, for messages."""
        first, last = self.spans[0].shard.name, self.spans[-1].shard.name
        return first if first == last else f"{first} to {last}"

    @property
    def shards(self) -> list[Shard]:
        return [span.shard for span in self.spans]

    @property
    def partition(self) -> str:
        return self.spans[0].shard.partition

    @property
    def n_rows(self) -> int:
        return sum(span.n_rows for span in self.spans)

    @property
    def n_bytes(self) -> int:
        """About the size of its text."""
        return sum(span.n_bytes for span in self.spans)

    @property
    def is_count_matrix(self) -> bool:
        """If so, the order of its tokens means nothing, and equal rows are not copies."""
        return self.spans[0].shard.format in ("uci", "mtx")


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


@dataclass(frozen=True)
class Layout:
    shards: list[Shard]
    """Without the skipped ones."""
    pieces: list[Piece]
    skipped: list[Skipped]


def plan_pieces(source: object, options: ReadOptions, staging_url: str, known: Sequence[Piece] = ()) -> Layout:
    """Plan the reading of a path, a URL or a corpus in memory. Known pieces of unchanged shards are kept unopened."""
    staging_url = storage.absolute(staging_url)
    shards = _shards_of(source, options, staging_url)
    settings = fingerprint_of(
        [getattr(options, name) for name in ReadOptions.model_fields if name != "skip_bad_shards"]
    )
    kept = _still_valid([piece for piece in known if piece.settings == settings], shards, staging_url)
    covered = {span.shard.name for piece in kept for span in piece.spans}
    fresh = [shard for shard in shards if shard.name not in covered]
    surveys = _survey_all(fresh, len(shards), options, staging_url)
    skipped = [Skipped(shard.name, found.problem) for shard, found in zip(fresh, surveys, strict=True) if found.problem]
    spans = [span for survey in surveys for span in survey.spans]
    if not spans and not kept:
        raise InputError(_why_no_rows(source, options, skipped))

    types = _corpus_types([*(piece.types for piece in kept), *(survey.types for survey in surveys if survey.spans)])
    limit = piece_bytes(sum(piece.n_bytes for piece in kept) + sum(span.n_bytes for span in spans))
    groups = sorted([*(piece.spans for piece in kept), *_pack(spans, limit)], key=_place)
    encoded_types = types.serialize().to_pybytes()
    pieces = [Piece(spans=group, settings=settings, encoded_types=encoded_types) for group in groups]
    left_out = {shard.name for shard in skipped}
    return Layout([shard for shard in shards if shard.name not in left_out], pieces, skipped)


def remove_unused_staging(staging_url: str, names: Iterable[str], pieces: Iterable[Piece]) -> None:
    """Of the named staged files, delete those that none of these pieces reads."""
    in_use = (span.staged_url or span.shard.url for piece in pieces for span in piece.spans)
    remove_other_copies(staging_url, names, in_use)


def _shards_of(source: object, options: ReadOptions, staging_url: str) -> list[Shard]:
    if not isinstance(source, str | os.PathLike):
        from anchorflow.corpus.formats.in_memory import stage_in_memory

        return stage_in_memory(source, options, staging_url)
    shards = find_shards(os.fspath(source), options)
    if row_filter := options.filter:
        samples = {tuple(shard.path_values.items()) for shard in shards}
        matching = {values for values in samples if may_match(row_filter, dict(values))}
        return [shard for shard in shards if tuple(shard.path_values.items()) in matching]
    return shards


def _still_valid(known: Sequence[Piece], shards: Sequence[Shard], staging_url: str) -> list[Piece]:
    """Pieces whose files are all as they were, with today's URLs: a manifest's have lost their credentials."""
    current = {shard.fingerprint: shard for shard in shards} if known else {}
    any_staged = any(span.staged_url for piece in known for span in piece.spans)
    staged = {name: storage.join(staging_url, name) for name in storage.list_names(staging_url)} if any_staged else {}

    def renewed(span: Span) -> Span | None:
        shard = current.get(span.shard.fingerprint)
        staged_url = span.staged_url and staged.get(span.staged_url.rpartition("/")[2])
        if shard is None or (span.staged_url and not staged_url):
            return None
        return span.model_copy(update={"shard": shard, "staged_url": staged_url})

    whole: dict[str, dict[int, Piece]] = defaultdict(dict)
    for piece in known:
        spans = tuple(filter(None, map(renewed, piece.spans)))
        if len(spans) == len(piece.spans):
            whole[spans[0].shard.name][spans[0].part] = piece.model_copy(update={"spans": spans})
    return [piece for parts in whole.values() for piece in parts.values() if len(parts) == piece.spans[0].n_parts]


def _survey_all(shards: Sequence[Shard], n_shards: int, options: ReadOptions, staging_url: str) -> list[Survey]:
    runs = evenly(shards, max(SURVEY_TASKS, len(shards) // MOST_SHARDS_IN_A_TASK))
    found = compute([task(survey_shards, run, n_shards, options, staging_url) for run in runs])
    return [survey for surveys in found for survey in surveys]


def _why_no_rows(source: object, options: ReadOptions, skipped: list[Skipped]) -> str:
    place = redact(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the corpus"
    if skipped:
        return f"No shard of {place} has rows that can be read. {skipped[0].reason}"
    if options.filter:
        return f"No row of {place} passes --filter {options.filter!r}. Check its values and their spelling."
    return f"There are no rows in {place}: it is empty. Check the job that wrote it."


def _corpus_types(schemas: Iterable[pa.Schema]) -> pa.Schema:
    ids, texts = map(set, zip(*(schema.types for schema in schemas), strict=True))
    id_type = common_type(ids)
    # Long whole numbers do not survive as floats.
    if pa.types.is_null(id_type) or (len(ids - {pa.null()}) > 1 and pa.types.is_floating(id_type)):
        id_type = pa.string()
    return pa.schema({"id": id_type, "text": TOKEN_LIST if TOKEN_LIST in texts else TEXT})


def _pack(spans: Sequence[Span], limit: int) -> list[tuple[Span, ...]]:
    """Gather small shards of one partition. The parts of a large shard stay alone, so that they go stale alone."""
    groups: list[list[Span]] = []
    filling: dict[str, tuple[list[Span], int]] = {}
    for span in spans:
        partition = span.shard.partition
        if span.n_parts > 1:
            groups.append([span])
            filling.pop(partition, None)
            continue
        group, size = filling.get(partition, ([], 0))
        if not group or size + span.n_bytes > limit:
            group, size = [], 0
            groups.append(group)
        group.append(span)
        filling[partition] = group, size + span.n_bytes
    return [tuple(group) for group in groups]


def _place(spans: tuple[Span, ...]) -> tuple[str, int]:
    return spans[0].shard.name, spans[0].part
