"""The score stage: a part of rows for each piece of a version, and the sums of all its rows for the report."""

import io
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.jobs.settings import RowOptions
from anchorflow.model.model import Model
from anchorflow.model.scoring import Scored, Scorer
from anchorflow.options import restored
from anchorflow.report.aggregates import Aggregates, Aggregator, ReportContext, aggregate_piece, merge_aggregates
from anchorflow.runs.folder import SUMS, TOKENS, RunFolder
from anchorflow.runs.records import Part, sealed, unsealed
from anchorflow.runs.redelivery import read_index, repeated_rows, write_index
from anchorflow.runs.rows import RowWriter, part_path
from anchorflow.runs.vanished import content_sample
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce


class Scores(NamedTuple):
    """Of one piece or of many."""

    parts: list[Part]
    aggregates: Aggregates
    used_words: Flags | None
    """Which words of the vocabulary the rows hold. It is unknown if earlier rows came in as one total."""


@dataclass(frozen=True)
class _Scoring:
    """What a worker needs to make a part."""

    run: RunFolder
    folder: str
    cache: TokenCache
    scorer: Scorer
    context: ReportContext


def score_pieces(
    model: Model,
    corpus: CountedCorpus,
    pieces: Sequence[Piece],
    context: ReportContext,
    standing: Sequence[Part],
    standing_total: Aggregates | None,
) -> Scores:
    """Score the pieces that have no standing part. Without `standing_total`, those parts' sums are read one by one."""
    run, folder, cache = model.run, model.record.folder, corpus.cache
    lexicon = corpus.lexicon if corpus.lexicon.words == model.words else model.lexicon
    scorer = Scorer.of(model, lexicon, restored(RowOptions, model.record.settings).min_weight)
    scoring = shared(_Scoring(run, folder, cache, scorer, context))
    # If rows are gone, a row that repeated one of them may now be the first.
    kept = {part.key: part for part in standing if standing_total or not part.n_repeated}
    pending = [piece for piece in pieces if piece.key not in kept]
    by_file: dict[str | None, list[Piece]] = defaultdict(list)
    for piece in pieces:
        if piece.key in kept:
            by_file[kept[piece.key].index].append(piece)
    earlier = read_index(run, cache, by_file)

    no_rows = shared(np.empty(0, np.int64))
    may_repeat = pending and (corpus.n_repeated_ids or len(corpus.pieces) < len(pieces) or kept)
    repeats = repeated_rows(cache, pending, earlier) if may_repeat else [no_rows] * len(pending)
    finished = {f"{folder}/{SUMS}/{name}" for name in storage.list_names(run.path(folder, SUMS))}
    each: list[Delayed] = []
    for piece, rows in zip(pending, repeats, strict=True):
        part = _new_part(folder, piece, cache, scorer)
        each.append(task(_score_piece, scoring, piece, rows, part if part.digest in finished else None))
    if standing_total:
        each.append(shared(Scores(list(kept.values()), standing_total, None)))
    else:
        each += [task(_score_piece, scoring, piece, no_rows, kept[piece.key]) for piece in pieces if piece.key in kept]

    index_of, index_writes = write_index(run, folder, cache, pending, earlier)
    scores, _ = compute((tree_reduce(_merge, each), index_writes))
    parts = {part.key: part.model_copy(update={"index": index_of[part.key]}) for part in scores.parts}
    return Scores([parts[piece.key] for piece in pieces], scores.aggregates, scores.used_words)


def aggregate_again(model: Model, pieces: Sequence[Piece], context: ReportContext) -> Aggregates:
    """The sums of a version's rows by other columns. No rows are written."""
    cache = TokenCache(model.run.path(TOKENS), model.reading, model.lexicon.options)
    scoring = shared(_Scoring(model.run, "", cache, Scorer.of(model, model.lexicon, min_weight=1), context))
    repeats = repeated_rows(cache, pieces)
    each = [task(_aggregate_piece, scoring, piece, rows) for piece, rows in zip(pieces, repeats, strict=True)]
    aggregates: Aggregates = compute(tree_reduce(merge_aggregates, each))
    return aggregates


def stored_sample(run: RunFolder, part: Part) -> Integers | None:
    """The part's `content_sample`, if its file of sums has one."""
    with suppress(FileNotFoundError, ValueError):
        return _read_sums(run, part)["sample"]
    return None


def _new_part(folder: str, piece: Piece, cache: TokenCache, scorer: Scorer) -> Part:
    cached = [*cache.files(piece.key), *(scorer.vectors.files(piece.key) if scorer.vectors else ())]
    return Part(
        key=piece.key,
        piece=piece.model_dump(mode="json"),
        rows=f"{folder}/documents/{part_path(piece.partition, piece.name)}",
        digest=f"{folder}/{SUMS}/{piece.key}.bin",
        cached=[f"{TOKENS}/{name}" for name in cached],
    )


def _score_piece(scoring: _Scoring, piece: Piece, repeats: Integers, stored: Part | None) -> Scores:
    """Take the stored part if its sums can be read, and otherwise make a new one."""
    run, n_words = scoring.run, len(scoring.scorer.lexicon)
    if stored:
        with suppress(FileNotFoundError, ValueError):
            return _scores_of(stored, _read_sums(run, stored), n_words)
    part, block = _new_part(scoring.folder, piece, scoring.cache, scoring.scorer), scoring.cache.block(piece)
    writer, aggregator, used = RowWriter(), Aggregator(piece, scoring.context), np.zeros(n_words, bool)
    for scored in scoring.scorer.slices(block):
        writer.add(scored.rows)
        aggregator.add(*_to_sum(scored, repeats))
        used[scored.counts.indices] = True
    aggregates, checksum, file = aggregator.result(), writer.save(run.path(part.rows)), io.BytesIO()
    packed = np.frombuffer(aggregates.to_bytes(), np.uint8)
    np.savez(file, aggregates=packed, used=np.packbits(used), sample=content_sample(block), checksum=checksum)
    # The sums come last, and so mark the piece as finished.
    storage.write_bytes(run.path(part.digest), sealed(file.getvalue()))
    return Scores([part.model_copy(update={"checksum": checksum, "n_repeated": len(repeats)})], aggregates, used)


def _aggregate_piece(scoring: _Scoring, piece: Piece, repeats: Integers) -> Aggregates:
    slices = scoring.scorer.slices(scoring.cache.block(piece))
    return aggregate_piece(piece, (_to_sum(scored, repeats) for scored in slices), scoring.context)


def _to_sum(scored: Scored, repeats: Integers) -> tuple[csr_array, Floats | csr_array, Flags, Flags]:
    """The arguments of `Aggregator.add`."""
    return scored.counts, scored.mixes, scored.weak, np.isin(scored.first_row + np.arange(len(scored.rows)), repeats)


def _read_sums(run: RunFolder, part: Part) -> dict[str, Integers]:
    return dict(np.load(io.BytesIO(unsealed(storage.read_bytes(run.path(part.digest))))))


def _scores_of(part: Part, sums: dict[str, Integers], n_words: int) -> Scores:
    aggregates = Aggregates.from_bytes(sums["aggregates"].tobytes())
    part = part.model_copy(update={"checksum": int(sums["checksum"]), "n_repeated": aggregates.n_repeated})
    return Scores([part], aggregates, np.unpackbits(sums["used"].astype(np.uint8), count=n_words).view(bool))


def _merge(each: Sequence[Scores]) -> Scores:
    used = [scores.used_words for scores in each if scores.used_words is not None]
    return Scores(
        [part for scores in each for part in scores.parts],
        merge_aggregates([scores.aggregates for scores in each]),
        np.any(used, axis=0) if len(used) == len(each) else None,
    )
