"""Write a sample of a run's corpus to a budget of rows or tokens, spread over the topics as evenly as is asked.

Every row draws a random number, and each topic takes its rows from the lowest number up until its quota is full. A
histogram of the numbers shows about where that is, so only the rows near the cut ever reach the client.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from scipy.optimize import brentq

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.corpus.buffers import to_arrow
from anchorflow.corpus.counted import grown_lexicon
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import column_names
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.reading.staging import as_parquet
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.settings import SelectSettings
from anchorflow.model.model import Model, load
from anchorflow.runs.folder import TOKENS, RunFolder
from anchorflow.runs.guard import Guard
from anchorflow.runs.kept import kept_columns, kept_schema, kept_types
from anchorflow.runs.places import check_outside, check_places
from anchorflow.runs.records import Part
from anchorflow.runs.rows import PART_NAME, numbers, read_rows
from anchorflow.runs.versions import readable_again
from anchorflow.runtime import storage
from anchorflow.runtime.progress import stage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce, tree_sum

# Written first, so that it marks the folder as this job's. Readers of Parquet pass over it.
_MARKER = "_selection.json"
# Bins narrow toward 0, so that a small sample of a large corpus is cut as finely as a large one.
_EDGES = np.concatenate([[0], np.geomspace(1e-10, 1, 256)])


class _Candidates(NamedTuple):
    """The rows of a piece that may be taken. `topics` are rows of the model."""

    rows: Integers
    topics: Integers
    draws: Floats
    tokens: Integers


@dataclass(frozen=True)
class _Lottery:
    run: RunFolder
    place_of: Integers
    """By topic id, its row of the model, or -1 if it is left out."""
    n_topics: int
    seed: int
    by_tokens: bool

    def candidates(self, part: Part, originals: Integers) -> _Candidates:
        table = read_rows(self.run, part).take(to_arrow(originals))
        is_ok = pc.equal(table["status"], "ok").to_numpy()
        topics = np.where(is_ok, self.place_of[numbers(table, "topic")], -1)
        draws = np.random.default_rng([self.seed, *part.rows.rpartition("/")[2].encode()]).random(len(topics))
        columns: tuple[Array, ...] = originals, topics, draws, numbers(table, "tokens")
        return _Candidates(*(column[topics >= 0] for column in columns))

    def costs(self, found: _Candidates) -> Integers:
        return found.tokens if self.by_tokens else np.ones(len(found.rows), np.int64)


def run(settings: SelectSettings) -> Summary:
    model, out = load(settings.run, settings.version, settings.tokenizer), storage.absolute(settings.out)
    model.as_topics("select", "Use `export --documents` to choose records by their causes.")
    lottery = _lottery(model, settings)
    _check_out(model, out)
    guard = Guard(out)
    with guard.working(settings):
        pieces, parts = readable_again(model.run, model.record), model.run.parts(model.record.folder)
        lexicon = replace(model.lexicon, options=model.lexicon.options.model_copy(update={"keep_duplicates": False}))
        originals = grown_lexicon(lexicon, pieces, model.reading, model.run.path(TOKENS)).rows()
        drawn = shared(lottery)
        candidates = [task(_Lottery.candidates, drawn, *each) for each in zip(parts, originals, strict=True)]
        with stage("Choosing rows"):
            cuts = shared(_cuts(lottery, candidates, settings))
            schema = kept_schema(compute([task(_column_types, piece, model.reading) for piece in pieces]))
        with stage("Writing"):
            storage.write_bytes(storage.join(out, _MARKER), b"{}")
            earlier = filter(PART_NAME.fullmatch, storage.list_names(out))
            storage.remove_files(storage.join(out, name) for name in earlier)
            writing = shared((guard, model.run, model.reading, schema))
            each_piece = zip(pieces, parts, candidates, strict=True)
            taken = compute(tree_sum([task(_write, *each, cuts, writing) for each in each_piece]))
        summary = _summary(model, taken, redact(out))
        guard.check()
        storage.write_bytes(storage.join(out, _MARKER), json.dumps(summary.facts | {"seed": settings.seed}).encode())
    return summary


def quotas(available: Integers, budget: int, balance: float) -> Integers:
    """Share a budget out in proportion to `available ** (1 - balance)`. What a topic lacks goes to the others.

    >>> quotas(np.array([10, 100, 1000]), 110, 1).tolist(), quotas(np.array([10, 100, 1000]), 111, 0).tolist()
    ([10, 50, 50], [1, 10, 100])
    """
    claims = available ** (1 - balance)
    rate = brentq(lambda rate: np.minimum(rate * claims, available).sum() - budget, 0, available.max() + 1)
    exact = np.minimum(rate * claims, available)
    whole: Integers = np.floor(exact).astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: budget - whole.sum()]] += 1
    return whole


def _lottery(model: Model, settings: SelectSettings) -> _Lottery:
    if model.record.format == 1:
        raise InputError(f"The rows of {model.run} do not have their tokens yet. Run `anchorflow update --rescore`.")
    places = np.arange(len(model))
    for node in settings.without:
        places[model.tree.rows(node)] = -1
    place_of = np.full(int(model.topic_ids.max()) + 1, -1)
    place_of[model.topic_ids] = places
    return _Lottery(model.run, place_of, len(model), settings.seed, by_tokens=settings.tokens is not None)


def _check_out(model: Model, out: str) -> None:
    check_places(None, out)
    check_outside(model.record.corpus, out, is_folder=True)
    names = [name for name in storage.list_names(out) if not name.startswith(".")]
    if _MARKER in names:
        names = [name for name in names if name.endswith(".parquet") and not PART_NAME.fullmatch(name)]
    if names:
        raise InputError(f"{redact(out)} holds {names[0]}, which select did not write. Choose another --out.")


def _cuts(lottery: _Lottery, candidates: Sequence[Delayed], settings: SelectSettings) -> Floats:
    """For each topic, the highest draw that is taken."""
    drawn, budget = shared(lottery), settings.rows or settings.tokens or 0
    below = np.cumsum(compute(tree_sum([task(_histogram, drawn, found) for found in candidates])), axis=1)
    if budget > (n_available := int(below[:, -1].sum())):
        unit = "tokens" if lottery.by_tokens else "rows"
        raise InputError(
            f"The budget is {budget:,} {unit}, and there are {n_available:,} to choose from, without copies, near "
            f"copies, weak rows and the topics of --without. Lower --{unit}."
        )
    wanted = quotas(below[:, -1], budget, settings.balance)
    bins = np.argmax(below >= wanted[:, None], axis=1)
    edge = [task(_in_bins, drawn, found, shared(bins)) for found in candidates]
    topics, draws, costs = compute(tree_reduce(np.hstack, edge))
    cuts: Floats = _EDGES[bins]
    spare = 0.0
    order = np.lexsort((draws, topics))
    for topic, rows in enumerate(np.split(order, np.searchsorted(topics[order], np.arange(1, len(cuts))))):
        # Whole documents seldom fill a quota of tokens exactly, so the next topic makes up for the difference.
        room = wanted[topic] + spare - (below[topic, bins[topic] - 1] if bins[topic] else 0)
        filled = np.append(0, np.cumsum(costs[rows]))
        count = int(np.abs(filled - room).argmin())
        cuts[topic], spare = draws[rows[count - 1]] if count else cuts[topic], room - filled[count]
    return cuts


def _histogram(lottery: _Lottery, found: _Candidates) -> Integers:
    n_bins = len(_EDGES) - 1
    sums = np.bincount(found.topics * n_bins + _bins(found), lottery.costs(found), lottery.n_topics * n_bins)
    return sums.astype(np.int64).reshape(-1, n_bins)


def _bins(found: _Candidates) -> Integers:
    return np.searchsorted(_EDGES, found.draws, side="right") - 1


def _in_bins(lottery: _Lottery, found: _Candidates, bins: Integers) -> Array:
    return np.stack([found.topics, found.draws, lottery.costs(found)])[:, _bins(found) == bins[found.topics]]


def _shards(piece: Piece) -> list[tuple[Piece, list[str]]]:
    """Each shard of the piece alone, with its columns, since shards may differ in those."""
    alone = [piece.model_copy(update={"slices": (each,)}) for each in piece.slices]
    return [(each, [name for name in column_names(each) if name != "id"]) for each in alone]


def _column_types(piece: Piece, reading: ReadOptions) -> pa.Schema:
    return pa.schema(field for shard, names in _shards(piece) for field in kept_types(shard, reading, names))


def _write(
    piece: Piece, part: Part, found: _Candidates, cuts: Floats, writing: tuple[Guard, RunFolder, ReadOptions, pa.Schema]
) -> Integers:
    """Returns the rows and the tokens that were taken of each topic."""
    guard, run, reading, schema = writing
    is_taken = found.draws <= cuts[found.topics]
    if is_taken.any():
        shards = [kept_columns(shard, reading, pa.schema(map(schema.field, names))) for shard, names in _shards(piece)]
        table = pa.concat_tables([schema.empty_table(), *shards], promote_options="default")
        table = table.add_column(0, "id", read_rows(run, part)["id"]).take(to_arrow(np.sort(found.rows[is_taken])))
        guard.check()
        storage.write_bytes(storage.join(guard.folder, f"{piece.name}.parquet"), as_parquet(table))
    topics = found.topics[is_taken]
    return np.stack([np.bincount(topics, weights, len(cuts)) for weights in (None, found.tokens[is_taken])]).astype(int)


def _summary(model: Model, taken: Integers, out: str) -> Summary:
    n_rows, n_tokens = taken.sum(axis=1).tolist()
    by_group = zip(model.tree.ids(1), *(taken @ model.tree.membership(1).astype(np.int64)).tolist(), strict=True)
    rows: list[dict[str, Any]] = [
        {"id": node, "name": model.title(node), "documents": documents, "tokens": tokens}
        for node, documents, tokens in by_group
    ]
    facts = {"out": out, "version": model.version, "documents": n_rows, "tokens": n_tokens}
    notes = ["The table sums the rows by top-level group. The balance holds between topics."]
    message = f"Wrote {quantity(n_rows, 'row')} with {quantity(n_tokens, 'token')} to {out}."
    return Summary(message, facts, rows, notes if len(rows) < len(model) else [])
