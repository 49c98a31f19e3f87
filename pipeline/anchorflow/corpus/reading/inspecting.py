"""What a sample of rows shows that types do not: whether lists hold tokens, and whether a column `id` holds ids."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.columns import TEXT, TOKEN_LIST, common_type
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.cutting import ShardPlan
from anchorflow.corpus.reading.selection import ROW_IDS
from anchorflow.corpus.reading.slices import read_slice
from anchorflow.runtime.progress import note
from anchorflow.runtime.tasks import compute, task

SAMPLE_ROWS = 500
MOST_SAMPLED_SHARDS = 8
FEWEST_ROWS_TO_JUDGE_IDS = 20
# Five words, the end of a sentence, or a long run in a script without spaces. Names and key phrases are shorter.
_PASSAGE = r"(\S+\s+){4}\S|\pL\pL\s+.*\pL\pL[.!?]$|[\p{Han}\p{Hiragana}\p{Katakana}]{10}|\p{Thai}{25}|.[。！？，]"


def corpus_types(plans: Sequence[ShardPlan], known: Sequence[pa.Schema], options: ReadOptions) -> pa.Schema:
    """The types of `id` and `text` in every piece. What was decided for known pieces holds for the new shards."""
    plans = [plan for plan in plans if plan.slices]
    schemas = [*known, *(plan.types for plan in plans)]
    ids, texts = map(set, zip(*(schema.types for schema in schemas), strict=True))
    id_type = common_type(ids)
    # Long whole numbers do not survive as floats.
    if pa.types.is_null(id_type) or (len(ids - {pa.null()}) > 1 and pa.types.is_floating(id_type)):
        id_type = pa.string()
    id_field = pa.field("id", id_type)
    if known:
        id_field = ROW_IDS if known[0].field("id").metadata else id_field
        is_tokens = known[0].field("text").type == TOKEN_LIST
    else:
        largest = sorted(plans, key=lambda plan: -plan.slices[0].n_rows)
        with_ids = [plan for plan in largest if plan.has_ids and not options.id_column][:MOST_SAMPLED_SHARDS]
        with_lists = [plan for plan in largest if plan.types.field("text").type == TOKEN_LIST][:MOST_SAMPLED_SHARDS]
        flaw, has_passages = compute(
            [
                task(_flaw_of_ids, with_ids, options) if with_ids else None,
                task(_has_passages, with_lists, options) if with_lists and not options.items else False,
            ]
        )
        if flaw:
            note(f"The column `id` {flaw}, so rows are named by shard and row. --id-column names a column of ids.")
            id_field = ROW_IDS
        if options.item_separator and not any(plan.has_separated_items for plan in plans):
            note("--item-separator is not used here. It is for a column of text that is read as items.")
        is_tokens = TOKEN_LIST in texts and not has_passages
    return pa.schema([id_field, ("text", TOKEN_LIST if is_tokens else TEXT)])


def _sample(plans: Sequence[ShardPlan], options: ReadOptions, text: bool) -> list[pa.RecordBatch]:
    """The first rows of these shards, whether they pass the filter or not."""
    batches: list[pa.RecordBatch] = []
    for plan in plans:
        if (n_wanted := SAMPLE_ROWS - sum(map(len, batches))) > 0:
            batches += read_slice(
                plan.slices[0].head(n_wanted), options.model_copy(update={"filter": None}), plan.types, (), text
            )
    return batches


def _flaw_of_ids(plans: Sequence[ShardPlan], options: ReadOptions) -> str | None:
    if pa.types.is_nested(stored := plans[0].types.field("id").type):
        return f"holds {stored}"
    ids = [each for batch in _sample(plans, options, text=False) for each in _comparable(batch["id"])]
    if len(ids) < FEWEST_ROWS_TO_JUDGE_IDS:
        return None
    if ids.count(None) > len(ids) / 5:
        return "is often empty"
    if 2 * len(set(ids)) >= len(ids):
        return None
    # A row that was delivered again repeats its text as well.
    texts = {repr(text) for batch in _sample(plans, options, text=True) for text in batch["text"].to_pylist()}
    return "gives one value to many different rows" if 2 * len(set(ids)) < len(texts) else None


def _comparable(ids: pa.Array) -> list[str | None]:
    return [None if each in (None, "") else repr(each) for each in ids.to_pylist()]


def _has_passages(plans: Sequence[ShardPlan], options: ReadOptions) -> bool:
    items = pa.chunked_array([batch["text"].flatten() for batch in _sample(plans, options, text=True)], TEXT)
    return are_passages(items, plans[0].in_objects)


def are_passages(items: pa.Array | pa.ChunkedArray, in_objects: bool = False) -> bool:
    """Whether most of the text of some lists' items is in sentences, such as the turns of a dialogue."""
    # A field of objects, such as a message's content, is a token only if it is mostly one word.
    pattern = rf"{_PASSAGE}|\S\s+\S" if in_objects else _PASSAGE
    sizes = pc.binary_length(items)
    in_passages = pc.sum(sizes.filter(pc.match_substring_regex(items, pattern))).as_py() or 0
    return bool(2 * in_passages > (pc.sum(sizes).as_py() or 0))
