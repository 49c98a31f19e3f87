"""The tokenizer's loops that see every byte of the text.

`find_leftovers` marks the documents that an export may have harmed.
`split_chunks` cuts at white space and steps over HTML and encoded blobs.
"""

import numpy as np

from anchorflow.arrays import Integers
from anchorflow.kernels.compiler import kernel
from anchorflow.kernels.masks import MASK_BYTES, bytes_above, bytes_equal, lowest_bit

ESCAPE, BROKEN_WORD, MOJIBAKE = 1, 2, 4
SPARE_BYTES = MASK_BYTES + 8
LONGEST_TAG = 4096
SHORTEST_BLOB = 40

# What can belong to a word at its edge stays: #tag, @name, &amp; and c++.
TRIMMED = "!\"$%'()*,-./:<=>?[\\]^_`{|}~"

_IS_TRIMMED = np.array([chr(byte) in TRIMMED for byte in range(256)])
_SPACE, _OPEN, _CLOSE, _SLASH, _BANG, _QUERY, _EQUALS, _BACKTICK, _NEWLINE, _UU_LINE = b" <>/!?=`\nM"
_BACKSLASH, _DOT, _HYPHEN, _UNDERSCORE, _RETURN, _SMALL_X, _ZERO = b"\\.-_\rx0"
_IS_ESCAPED = np.array([chr(byte) in "nrtuUx" for byte in range(256)])
_DOT_NET = np.array(list(b".net"), np.uint8)
_LOWER_CASE_BIT = 32
_ONE, _ALL = np.uint64(1), ~np.uint64(0)

# Elements whose content is not prose. A byte of the opening matches in either case.
_HIDDEN_OPENINGS = np.array([list(text.ljust(9, b"\0")) for text in (b"<script", b"<style", b"<!--")], np.uint8)
_HIDDEN_CLOSINGS = np.array([list(text.ljust(9, b"\0")) for text in (b"</script>", b"</style>", b"-->")], np.uint8)


@kernel
def _is_letter(byte: int) -> bool:
    return 97 <= (byte | _LOWER_CASE_BIT) <= 122


@kernel
def _continuation_end(data: Integers, start: int) -> int:
    """The end of the character at `start` if Latin-1 or Windows-1252 shows a continuation byte of UTF-8 so, or 0."""
    first, second = data[start], data[start + 1]
    if first == 0xE2:
        return start + 3 if second in (0x80, 0x82, 0x84) and data[start + 2] >= 0x93 else 0
    if first == 0xC5:
        return start + 2 if second in (0x92, 0x93, 0xA0, 0xA1, 0xB8, 0xBD, 0xBE) else 0
    return start + 2 if first in (0xC2, 0xCB) or (first == 0xC6 and second == 0x92) else 0


@kernel
def _leftover_at(data: Integers, place: int, start: int, stop: int) -> int:
    """The kind of harm that the byte at `place` of a document is a sign of, or 0."""
    byte, following = data[place], data[place + 1]
    if place + 1 == stop:
        return 0
    if byte == _BACKSLASH:
        return ESCAPE if _IS_ESCAPED[following] else 0
    if byte == _UNDERSCORE:
        return ESCAPE if place + 3 < stop and data[place + 2] == data[place + 3] == _ZERO else 0
    if byte == 0xC3:
        # A multiplication sign before a fixed space is just that.
        if following == 0x97 and data[place + 3] == 0xA0:
            return 0
        # A lead byte of UTF-8 became this letter. From à on, it had two continuation bytes or more.
        end = _continuation_end(data, place + 2) if 0x82 <= following <= 0xB4 and place + 2 < stop else 0
        return MOJIBAKE if end and (following < 0xA0 or (end < stop and _continuation_end(data, end))) else 0
    before = data[place - 1] if place > start else 0
    if byte == 0xAD:
        return BROKEN_WORD if before == 0xC2 else 0
    is_hyphen = byte == _HYPHEN or (before == 0x80 and data[place - 2] == 0xE2)
    ending = data[place + 2] if following == _SPACE and place + 2 < stop else following
    return BROKEN_WORD if is_hyphen and ending in (_NEWLINE, _RETURN) and (before > 127 or _is_letter(before)) else 0


@kernel
def find_leftovers(data: Integers, offsets: Integers, signs: Integers) -> None:
    """Set in `signs` what each document may hold: ESCAPE, BROKEN_WORD and MOJIBAKE. `data` is as for `split_chunks`."""
    document = 0
    for position in range(0, offsets[-1], MASK_BYTES):
        # The last bytes of a hyphen, a soft hyphen and Unicode's own hyphen.
        hyphens = bytes_equal(data, position, _HYPHEN)
        hyphens |= bytes_equal(data, position, 0xAD) | bytes_equal(data, position, 0x90)
        suspects = hyphens & ~bytes_above(data, position + 1, _SPACE)
        suspects |= bytes_equal(data, position, _UNDERSCORE) & bytes_equal(data, position + 1, _SMALL_X)
        suspects |= bytes_equal(data, position, 0xC3) & bytes_above(data, position + 2, 0xC1)
        suspects |= bytes_equal(data, position, _BACKSLASH)
        while suspects:
            place, suspects = position + lowest_bit(suspects), suspects & suspects - _ONE
            if place >= offsets[-1]:
                break
            while offsets[document + 1] <= place:
                document += 1
            signs[document] |= _leftover_at(data, place, offsets[document], offsets[document + 1])


@kernel
def _match_end(data: Integers, start: int, stop: int, pattern: Integers) -> int:
    """Where a zero-padded pattern ends if it stands at `start`, or else 0."""
    for byte in pattern:
        if byte == 0:
            break
        if start == stop or (data[start] | _LOWER_CASE_BIT if _is_letter(data[start]) else data[start]) != byte:
            return 0
        start += 1
    return start


@kernel
def _hidden_end(data: Integers, start: int, stop: int) -> int:
    """The end of the script, style or comment that opens at `start`; 0 if none opens, and -1 if it never closes."""
    for element in range(len(_HIDDEN_OPENINGS)):
        if _match_end(data, start, stop, _HIDDEN_OPENINGS[element]):
            for position in range(start, stop):
                end = _match_end(data, position, stop, _HIDDEN_CLOSINGS[element])
                if end:
                    return end
            return -1
    return 0


@kernel
def _tag_end(data: Integers, start: int, stop: int) -> int:
    """The end of the tag that opens at `start`, or 0. Prose in angle brackets has spaces and no attribute."""
    if start + 1 == stop:
        return 0
    first = data[start + 1]
    is_certain = first in (_SLASH, _BANG, _QUERY)
    if not (is_certain or _is_letter(first)):
        return 0
    is_bare_name = True
    for position in range(start + 2, min(stop, start + LONGEST_TAG)):
        byte = data[position]
        if byte == _OPEN:
            break
        if byte == _CLOSE:
            return position + 1 if is_certain or is_bare_name else 0
        is_certain |= byte == _EQUALS and _is_letter(data[position - 1])
        is_bare_name &= byte < 128 and (data[position - 1] > _SPACE or byte == _SLASH)
    return 0


@kernel
def _is_blob(data: Integers, start: int, end: int) -> bool:
    """Base64, hex and the like are ASCII with under a third of their bytes in runs of four letters of one case."""
    run = in_runs = letters = 0
    for position in range(start, end):
        byte = data[position]
        if byte >= 128:
            return False
        if not _is_letter(byte):
            run = 0
            continue
        letters += 1
        run = run + 1 if run and (byte ^ data[position - 1]) & _LOWER_CASE_BIT == 0 else 1
        in_runs += 4 if run == 4 else run > 4
    return letters < end - start and 3 * in_runs < end - start


@kernel
def _uuencoded_end(data: Integers, start: int, stop: int) -> int:
    """The end of a line of uuencoded data, or 0. Unlike other blobs, it can hold spaces and angle brackets."""
    end, spaces = start, 0
    while end < stop and _SPACE <= data[end] <= _BACKTICK:
        spaces += data[end] == _SPACE
        end += 1
    is_line = (end == stop or data[end] < _SPACE) and end - start >= SHORTEST_BLOB
    return end if is_line and 6 * spaces < end - start and _is_blob(data, start, end) else 0


@kernel
def _cut(data: Integers, position: int, stop: int, edges: Integers) -> int:
    """Write where each run of a document's text starts and ends, and return the number of these edges."""
    n_edges = was_text = np.uint64(0)
    # One search for a missing closing tag is enough: more would take quadratic time.
    closings_remain = True
    while position < stop:
        skip_to = 0
        if data[position] == _OPEN:
            skip_to = _hidden_end(data, position, stop) if closings_remain else 0
            closings_remain &= skip_to >= 0
            if skip_to <= 0:
                skip_to = _tag_end(data, position, stop)
        elif data[position] == _NEWLINE and position + 1 < stop and data[position + 1] == _UU_LINE:
            skip_to = _uuencoded_end(data, position + 1, stop)
        if skip_to:
            edges[n_edges] = position
            position, n_edges, was_text = skip_to, n_edges + was_text, np.uint64(0)
            continue
        # Take all the bytes up to the next that could open markup, with no branch on where each word ends.
        suspects = bytes_equal(data, position, _OPEN) | bytes_equal(data, position, _NEWLINE)
        size = min(lowest_bit(suspects & ~_ONE), stop - position)
        is_text = bytes_above(data, position, _SPACE)
        changes = (is_text ^ (is_text << _ONE | was_text)) & _ALL >> np.uint64(MASK_BYTES - size)
        while changes:
            edges[n_edges] = position + lowest_bit(changes)
            n_edges, changes = n_edges + _ONE, changes & changes - _ONE
        position, was_text = position + size, is_text >> np.uint64(size - 1) & _ONE
    edges[n_edges] = stop
    return int(np.int64(n_edges + was_text))


@kernel
def split_chunks(
    data: Integers, offsets: Integers, keep_terms: bool, starts: Integers, ends: Integers, lengths: Integers
) -> int:
    """Find the chunks of each document, less the punctuation at their edges, and return how many there are in all.

    Document i is `data[offsets[i]:offsets[i + 1]]`; `lengths[i]` gets its number of chunks. `data` must go on
    for SPARE_BYTES past the last document. With `keep_terms`, .NET keeps its dot.
    """
    count, edges = 0, np.empty(2 * len(starts), np.int64)
    for document in range(len(lengths)):
        before = count
        for edge in range(0, _cut(data, offsets[document], offsets[document + 1], edges), 2):
            start, end = edges[np.uint64(edge)], edges[np.uint64(edge + 1)]
            if end - start >= SHORTEST_BLOB and _is_blob(data, start, end):
                continue
            # Many words end in one mark, which is cheaper to take off than to branch on.
            end -= _IS_TRIMMED[data[np.uint64(end - 1)]]
            while start < end and _IS_TRIMMED[data[np.uint64(start)]]:
                if keep_terms and data[np.uint64(start)] == _DOT and _match_end(data, start, end, _DOT_NET):
                    break
                start += 1
            while start < end and _IS_TRIMMED[data[np.uint64(end - 1)]]:
                end -= 1
            if start < end:
                starts[np.uint64(count)], ends[np.uint64(count)] = start, end
                count += 1
        lengths[document] = count - before
    return count
