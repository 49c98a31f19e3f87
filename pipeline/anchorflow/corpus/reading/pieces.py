"""Cut a corpus into pieces, each one task's work. The cut depends on the data alone, never on the cluster."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from pydantic import AliasChoices, Field

from anchorflow.corpus.columns import MissingColumnError
from anchorflow.corpus.filters import may_match
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.cutting import ShardPlan, piece_bytes, plan_shards
from anchorflow.corpus.reading.inspecting import corpus_types
from anchorflow.corpus.reading.slices import Slice
from anchorflow.corpus.reading.sources import open_source
from anchorflow.corpus.reading.staging import remove_other_copies
from anchorflow.corpus.shards import Shard, Stored, fingerprint_of
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import compute, evenly, task

PLANNING_TASKS = 64
MOST_SHARDS_IN_A_TASK = 1000


class Piece(Stored):
    """Either one part of a large shard, or whole shards of one partition."""

    slices: tuple[Slice, ...] = Field(validation_alias=AliasChoices("slices", "spans"))
    """Format 1 stored them under the other name."""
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
        rows = [(each.shard.fingerprint, each.first_row + each.start, each.stop - each.start) for each in self.slices]
        return fingerprint_of(rows, self.settings, str(self.types))

    @property
    def name(self) -> str:
        """A name for its part of an output, without an ending. It stays when the shard's content changes."""
        first = self.slices[0]
        stem = re.sub(r"[^A-Za-z0-9]+", "-", first.shard.name.removesuffix(".parquet")).removeprefix("part-")
        return f"part-{stem[-80:]}-{fingerprint_of(first.shard.name)[:8]}-{first.part:05d}"

    @property
    def origin(self) -> str:
        """Its shards, for messages."""
        first, last = self.slices[0].shard.name, self.slices[-1].shard.name
        return first if first == last else f"{first} to {last}"

    @property
    def shards(self) -> list[Shard]:
        return [each.shard for each in self.slices]

    @property
    def partition(self) -> str:
        return self.slices[0].shard.partition

    @property
    def n_rows(self) -> int:
        return sum(each.n_rows for each in self.slices)

    @property
    def n_bytes(self) -> int:
        """About the size of its text."""
        return sum(each.n_bytes for each in self.slices)

    @property
    def is_count_matrix(self) -> bool:
        """If so, the order of its tokens means nothing, and equal rows are not copies."""
        return self.slices[0].shard.holds == "counts"

    @property
    def shards_in_place(self) -> list[Shard]:
        """Those that are read where they lie, not from a staged copy."""
        return [each.shard for each in self.slices if not each.staged_url]

    def restaged(self, staging_url: str | None) -> "Piece":
        """The piece with its staged copies in another folder, or with none."""

        def moved(url: str | None) -> str | None:
            return storage.join(staging_url, url.rpartition("/")[2]) if staging_url and url else None

        slices = tuple(each.model_copy(update={"staged_url": moved(each.staged_url)}) for each in self.slices)
        return self.model_copy(update={"slices": slices})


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
    snapshot: str | None = None


def plan_pieces(corpus: object, options: ReadOptions, staging_url: str, known: Sequence[Piece] = ()) -> Layout:
    """Plan the reading of a corpus or a `Source`. Known pieces of unchanged shards are kept unopened."""
    staging_url = storage.absolute(staging_url)
    source = open_source(corpus)
    shards = source.shards(options, staging_url)
    shards = _in_matching_partitions(shards, options.filter) if options.filter else shards
    settings = fingerprint_of(
        [getattr(options, name) for name in ReadOptions.model_fields if name != "skip_bad_shards"]
    )
    kept = _still_valid([piece for piece in known if piece.settings == settings], shards, staging_url)
    covered = {each.shard.name for piece in kept for each in piece.slices}
    fresh = [shard for shard in shards if shard.name not in covered]
    try:
        plans = _plan_all(fresh, len(shards), options, staging_url)
    except MissingColumnError as error:
        raise _with_its_cause(error, shards, options, staging_url) from None
    _tell_notes(fresh, plans)
    skipped = [Skipped(shard.name, found.problem) for shard, found in zip(fresh, plans, strict=True) if found.problem]
    slices = [each for plan in plans for each in plan.slices]
    if not slices and not kept:
        raise InputError(_why_no_rows(source.label, options, skipped))

    types = corpus_types(plans, [piece.types for piece in kept], options)
    limit = piece_bytes(sum(piece.n_bytes for piece in kept) + sum(each.n_bytes for each in slices))
    groups = sorted([*(piece.slices for piece in kept), *_pack(slices, limit)], key=_place)
    encoded_types = types.serialize().to_pybytes()
    pieces = [Piece(slices=group, settings=settings, encoded_types=encoded_types) for group in groups]
    left_out = {shard.name for shard in skipped}
    return Layout([shard for shard in shards if shard.name not in left_out], pieces, skipped, source.snapshot)


def remove_unused_staging(staging_url: str, names: Iterable[str], pieces: Iterable[Piece]) -> None:
    """Of the named staged files, delete those that none of these pieces reads."""
    in_use = (each.staged_url or each.shard.url for piece in pieces for each in piece.slices)
    remove_other_copies(staging_url, names, in_use)


def _in_matching_partitions(shards: list[Shard], row_filter: str) -> list[Shard]:
    if shards and shards[0].columns:
        # A lake table has done this itself, and knows the types of the values.
        return shards
    partitions = {tuple(shard.path_values.items()) for shard in shards}
    matching = {values for values in partitions if may_match(row_filter, dict(values))}
    return [shard for shard in shards if tuple(shard.path_values.items()) in matching]


def _still_valid(known: Sequence[Piece], shards: Sequence[Shard], staging_url: str) -> list[Piece]:
    """Pieces whose files are all as they were, with today's URLs: a manifest's have lost their credentials."""
    current = {shard.fingerprint: shard for shard in shards} if known else {}
    any_staged = any(each.staged_url for piece in known for each in piece.slices)
    staged = {name: storage.join(staging_url, name) for name in storage.list_names(staging_url)} if any_staged else {}

    def renewed(each: Slice) -> Slice | None:
        shard = current.get(each.shard.fingerprint)
        staged_url = each.staged_url and staged.get(each.staged_url.rpartition("/")[2])
        if shard is None or (each.staged_url and not staged_url):
            return None
        return each.model_copy(update={"shard": shard, "staged_url": staged_url})

    whole: dict[str, dict[int, Piece]] = defaultdict(dict)
    for piece in known:
        slices = tuple(filter(None, map(renewed, piece.slices)))
        if len(slices) == len(piece.slices):
            whole[slices[0].shard.name][slices[0].part] = piece.model_copy(update={"slices": slices})
    return [piece for parts in whole.values() for piece in parts.values() if len(parts) == piece.slices[0].n_parts]


def _plan_all(shards: Sequence[Shard], n_shards: int, options: ReadOptions, staging_url: str) -> list[ShardPlan]:
    runs = evenly(shards, max(PLANNING_TASKS, len(shards) // MOST_SHARDS_IN_A_TASK))
    found = compute([task(plan_shards, run, n_shards, options, staging_url) for run in runs])
    return [plan for plans in found for plan in plans]


def _with_its_cause(error: InputError, shards: list[Shard], options: ReadOptions, staging_url: str) -> InputError:
    """A column that the largest shard has is not misspelt: the file that lacks it is a side file."""
    largest = max(shards, key=lambda shard: shard.size)
    if str(error).startswith(f"{redact(largest.url)}:"):
        return error
    (plan,) = _plan_all([largest], len(shards), options.model_copy(update={"skip_bad_shards": True}), staging_url)
    if plan.problem:
        return error
    return InputError(
        f"{str(error).partition(' The columns are')[0]} {largest.name} has it. If this file is no part of the corpus, "
        "move it, name the shards with a glob, or pass --skip-bad-shards."
    )


def _tell_notes(shards: Sequence[Shard], plans: Sequence[ShardPlan]) -> None:
    noted = [f"{shard.name}: {plan.note}" for shard, plan in zip(shards, plans, strict=True) if plan.note]
    if noted:
        note(noted[0] + f" Parts of {len(noted) - 1:,} more files were left out too." * (len(noted) > 1))


def _why_no_rows(place: str, options: ReadOptions, skipped: list[Skipped]) -> str:
    if skipped:
        return f"No shard of {place} has rows that can be read. {skipped[0].reason}"
    if options.filter:
        return f"No row of {place} passes --filter {options.filter!r}. Check its values and their spelling."
    return f"There are no rows in {place}: it is empty. Check the job that wrote it."


def _pack(slices: Sequence[Slice], limit: int) -> list[tuple[Slice, ...]]:
    """Gather small shards of one partition. The parts of a large shard stay alone, so that they go stale alone."""
    groups: list[list[Slice]] = []
    filling: dict[str, tuple[list[Slice], int]] = {}
    for each in slices:
        partition = each.shard.partition
        if each.n_parts > 1:
            groups.append([each])
            filling.pop(partition, None)
            continue
        group, size = filling.get(partition, ([], 0))
        if not group or size + each.n_bytes > limit:
            group, size = [], 0
            groups.append(group)
        group.append(each)
        filling[partition] = group, size + each.n_bytes
    return [tuple(group) for group in groups]


def _place(slices: tuple[Slice, ...]) -> tuple[str, int]:
    return slices[0].shard.name, slices[0].part
