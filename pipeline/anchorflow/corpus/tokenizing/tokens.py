"""From Arrow text to word ids. A document's tokens depend on nothing but its own text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse, pairwise, product
from string import ascii_letters, digits

import dask.bag
import numpy as np
import pyarrow as pa

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.buffers import arrow_nulls, arrow_offsets, constant
from anchorflow.corpus.limits import check_document_size
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import BuiltIn, TextOptions, read_words
from anchorflow.corpus.tokenizing.blocks import TokenBlock, Tokens
from anchorflow.corpus.tokenizing.characters import lines_of, text_of
from anchorflow.corpus.tokenizing.korean import split_stems
from anchorflow.corpus.tokenizing.repair import repaired
from anchorflow.corpus.tokenizing.spelling import normalize, remove_addresses, split_simple, split_words, unify
from anchorflow.corpus.tokenizing.words import Words, WordTable, frozen, offsets_of
from anchorflow.errors import InputError
from anchorflow.kernels.counting import expand_chunks
from anchorflow.kernels.spelling import gather_kinds
from anchorflow.kernels.tokenizer import SPARE_BYTES, split_chunks
from anchorflow.runtime.tasks import shared

LONGEST_READY_TOKEN = 10_000
MOST_DISTINCT_CHUNKS = 16_000_000

# Small enough that the spans of a slice are still in the processor's cache when they are looked up.
_SLICE_BYTES = 1 << 19
# By Heaps' law, prose of n bytes has about n to this power distinct chunks.
# A table that starts near its final size is not built again and again.
_HEAPS_EXPONENT = 0.7
_MOST_EXPECTED_WORDS = 250_000
_WORDS_PER_CHUNK = 1.25

_LETTER, _IN_NUMBERS, _IN_ADDRESSES, _OTHER, _BEYOND_ASCII = 1, 2, 4, 8, 16
_KINDS = {
    **dict.fromkeys(ascii_letters, _LETTER),
    **dict.fromkeys(digits, 0),
    **dict.fromkeys(",-", _IN_NUMBERS),
    **dict.fromkeys(".:/", _IN_NUMBERS | _IN_ADDRESSES),
    **dict.fromkeys("@&<", _LETTER | _OTHER | _IN_ADDRESSES),
}
_KIND_OF_BYTE = np.array(
    [_KINDS.get(chr(byte), _OTHER) for byte in range(128)] + [_OTHER | _BEYOND_ASCII] * 128, np.uint8
)


def token_blocks(pieces: Sequence[Piece], reading: ReadOptions, options: TextOptions) -> dask.bag.Bag:
    """A bag with one TokenBlock a partition. One task reads and tokenizes, so text never leaves its worker."""
    return dask.bag.from_sequence(pieces, partition_size=1).map(tokenize_piece, reading, shared(options))


def tokenize_piece(piece: Piece, reading: ReadOptions, options: TextOptions) -> TokenBlock:
    batches = read_piece(piece, reading)
    tokens = tokenize([batch["text"] for batch in batches], options)
    if not batches:
        return TokenBlock(piece, tokens, pa.nulls(0), np.zeros(0, bool))
    ids = pa.concat_arrays([batch["id"] for batch in batches])
    is_null = np.concatenate([arrow_nulls(batch["text"]) for batch in batches])
    return TokenBlock(piece, tokens, ids, is_null)


def tokenize(columns: Sequence[pa.Array], options: TextOptions) -> Tokens:
    """Tokenize arrays of large strings, or take arrays of large lists of them as tokens."""
    table = WordTable(min(int(sum(column.nbytes for column in columns) ** _HEAPS_EXPONENT), _MOST_EXPECTED_WORDS))
    ids: list[Integers] = [np.empty(0, np.int32)]
    lengths: list[Integers] = [np.empty(0, np.int64)]
    holds_chunks = False
    parts: list[tuple[Integers, Integers]]
    for column in columns:
        if column.null_count == len(column):
            parts = [(ids[0], np.zeros(len(column), np.int64))]
        elif pa.types.is_large_list(column.type):
            parts = [_number_ready(column, table)]
        elif options.tokenizer:
            parts = [_number_custom(column, options.tokenizer, table)]
        else:
            parts, holds_chunks = list(_number_chunks(column, table, options.built_in.version)), True
        ids += [part[0] for part in parts]
        lengths += [part[1] for part in parts]
    if holds_chunks:
        return _spell_out(table.words, ids, lengths, options)
    return Tokens(table.words, np.concatenate(ids), offsets_of(np.concatenate(lengths)))


def _number_chunks(texts: pa.Array, table: WordTable, version: int) -> Iterator[tuple[Integers, Integers]]:
    """Slice by slice: the ids of the chunks between white space, and how many each document has."""
    # A null's bytes are unspecified.
    documents = Words.from_arrow(texts.fill_null(constant("", texts.type, 1)[0]) if texts.null_count else texts)
    check_document_size(documents.lengths.max())
    offsets = documents.offsets
    cuts = np.searchsorted(offsets, np.arange(_SLICE_BYTES, offsets[-1], _SLICE_BYTES))
    bounds = np.unique([0, *cuts, len(documents)])
    starts, ends = np.empty((2, 0), np.int64)
    for first, last in pairwise(bounds):
        lengths = np.empty(last - first, np.int64)
        data = frozen(np.concatenate([documents.data[offsets[first] : offsets[last]], np.zeros(SPARE_BYTES, np.uint8)]))
        edges = offsets[first : last + 1] - offsets[first]
        if version > 1:
            data, edges = repaired(data, edges)
        if (room := (len(data) + len(edges)) // 2) > len(starts):
            starts, ends = np.empty((2, room + room // 8), np.int64)
        count = split_chunks(data, edges, version > 1, starts, ends, lengths)
        yield table.add_spans(data, starts[:count], ends[:count]), lengths
        _check_distinct(table)


def _check_distinct(table: WordTable) -> None:
    if len(table) > MOST_DISTINCT_CHUNKS:
        raise InputError(
            f"One part of the corpus has over {MOST_DISTINCT_CHUNKS:,} distinct words, which is the limit. "
            "Check that the text column holds text, or write smaller shards."
        )


def _number_ready(lists: pa.Array, table: WordTable) -> tuple[Integers, Integers]:
    offsets = arrow_offsets(lists)
    values = lists.values[offsets[0] : offsets[-1]]
    words, lengths = Words.from_arrow(values), np.diff(offsets)
    is_absent = arrow_nulls(values) | np.repeat(arrow_nulls(lists), lengths)
    return _number_tokens(words, lengths, is_absent, table)


def _number_custom(
    texts: pa.Array, tokenizer: Callable[[str], Iterable[str]], table: WordTable
) -> tuple[Integers, Integers]:
    documents = [[] if text is None else tokenizer(text) for text in texts.to_pylist()]
    if any(isinstance(document, str) or not isinstance(document, Iterable) for document in documents):
        raise InputError("The tokenizer must return a list of strings for each text.")
    lists = [list(document) for document in documents]
    if not all(isinstance(token, str) for tokens in lists for token in tokens):
        raise InputError("The tokenizer returned a token that is not a string. Return a list of strings for each text.")
    words = Words.of(token for tokens in lists for token in tokens)
    return _number_tokens(words, np.array([len(tokens) for tokens in lists]), np.zeros(len(words), bool), table)


def _number_tokens(words: Words, lengths: Integers, is_absent: Flags, table: WordTable) -> tuple[Integers, Integers]:
    """Number tokens as they are, apart from the absent and the empty ones."""
    if words.lengths.max(initial=0) > LONGEST_READY_TOKEN:
        raise InputError(
            f"A token is over the limit of {LONGEST_READY_TOKEN:,} bytes. Split it, or give the text as one string."
        )
    is_kept = ~is_absent & (words.lengths > 0)
    ids = table.add_spans(words.data, words.offsets[:-1][is_kept], words.offsets[1:][is_kept])
    _check_distinct(table)
    return ids, np.diff(offsets_of(is_kept)[offsets_of(lengths)])


def _listed_spellings(options: TextOptions) -> frozenset[str]:
    """The words of a given vocabulary that the rules would cut up or drop."""
    listed = () if options.vocabulary is None else read_words(options.vocabulary)
    unusual = [*filterfalse(str.isascii, listed), *filterfalse(str.isalnum, listed)]
    if not unusual:
        return frozenset()
    lines = normalize("\n".join(unusual))
    found, _ = split_words(remove_addresses(lines), options.built_in.version > 1)
    return frozenset(lines.splitlines()).difference(found.to_list())


def _spell_out(chunks: Words, ids: Sequence[Integers], lengths: Sequence[Integers], options: TextOptions) -> Tokens:
    """Split each distinct chunk into words once, then replace the chunks of every document by them."""
    table = WordTable(len(chunks))
    groups = list(_spell(chunks, _listed_spellings(options), options.built_in))
    owners = np.concatenate([group_owners for group_owners, _ in groups])
    spellings = np.concatenate([table.add(words) for _, words in groups])[np.argsort(owners, kind="stable")]
    n_spelled = np.bincount(owners, minlength=len(chunks)).astype(np.int32)
    spelling_offsets = offsets_of(n_spelled).astype(np.int32)
    sole_words = np.full(len(chunks), -1, np.int32)
    sole_words[n_spelled == 1] = spellings[spelling_offsets[:-1][n_spelled == 1]]
    offsets = np.zeros(sum(map(len, lengths)) + 1, np.int64)
    # Room for prose. Where chunks hold many words, the first round only measures what the second needs.
    room = int(_WORDS_PER_CHUNK * sum(map(len, ids)))
    while True:
        tokens, row = np.empty(room + 1, np.int32), 0
        for part, part_lengths in zip(ids, lengths, strict=True):
            expand_chunks(part, part_lengths, sole_words, spelling_offsets, spellings, tokens, offsets[row:])
            row += len(part_lengths)
        if offsets[-1] <= room:
            return Tokens(table.words, tokens[: offsets[-1]], offsets)
        room = offsets[-1]


def _spell(chunks: Words, listed: frozenset[str], built_in: BuiltIn) -> Iterator[tuple[Integers, Words]]:
    """Groups of words, each word with the index of the chunk that it came from."""
    if not len(chunks):
        yield np.empty(0, np.int64), chunks
        return
    kinds = np.empty(len(chunks), np.uint8)
    gather_kinds(frozen(chunks.data), frozen(chunks.offsets), _KIND_OF_BYTE, kinds)
    # Most chunks are one ASCII word or one number, and need nothing but lower case.
    is_plain = (kinds == _LETTER) | (kinds & (_LETTER | _OTHER) == 0)
    plain = chunks.take(is_plain)
    yield np.flatnonzero(is_plain), Words(np.frombuffer(plain.data.tobytes().lower(), np.uint8), plain.offsets)
    is_suspect = (kinds & _IN_ADDRESSES > 0) & (kinds & _LETTER > 0)
    is_left = ~is_plain
    if not listed and len(owners := np.flatnonzero(is_left & ~is_suspect)):
        is_simple, words, line_of = split_simple(lines_of(chunks, owners))
        is_left[owners[is_simple]] = False
        yield _stemmed(owners[line_of], words, built_in)
    # Each group is spared the rules that only another needs.
    for may_be_address, beyond_ascii in product((False, True), (0, _BEYOND_ASCII)):
        owners = np.flatnonzero(is_left & (is_suspect == may_be_address) & (kinds & _BEYOND_ASCII == beyond_ascii))
        if not len(owners):
            continue
        lines = normalize(text_of(lines_of(chunks, owners)))
        if listed:
            each = lines.split("\n")[:-1]
            is_listed = np.fromiter(map(listed.__contains__, each), bool, len(each))
            yield owners[is_listed], Words.of(line for line in each if line in listed)
            owners, lines = owners[~is_listed], "".join(line + "\n" for line in each if line not in listed)
        is_new = built_in.version > 1
        lines = unify(lines) if is_new else lines
        # A term has a dot or an ampersand, as addresses do.
        words, line_of = split_words(remove_addresses(lines) if may_be_address else lines, is_new and may_be_address)
        yield _stemmed(owners[line_of], words, built_in)


def _stemmed(owners: Integers, words: Words, built_in: BuiltIn) -> tuple[Integers, Words]:
    if not built_in.korean:
        return owners, words
    stems, origins = split_stems(words)
    return owners[origins], stems
