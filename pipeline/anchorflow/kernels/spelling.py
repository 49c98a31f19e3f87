"""The tokenizer's loops that see each distinct chunk once, as code points, and cut it into words."""

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.kernels.compiler import inlined, kernel

LETTER, DIGIT, MARK, PICTURE, FLAG_HALF = 1, 2, 4, 8, 16
PADDING = 3

_IN_WORD = LETTER | DIGIT | MARK
_HASH, _APOSTROPHE, _PLUS, _HYPHEN, _UNDERSCORE, _JOINER, _NEWLINE = map(ord, "#'+-_\u200d\n")

# The layout of ICU's UCharsTrie, from ucharstrie.h. The first unit of a node says what it is: a branch, a row of
# characters to match, either of these after the cost of a word that ends here, or a cost with nothing after it.
_ROW, _WITH_COST, _FINAL = 0x30, 0x40, 0x8000
_MOST_LISTED = 5
_NO_MATCH = -1
# ICU's limits: the characters of a word, and the cost of a character that is not in the dictionary.
_LONGEST_ENTRY, _HIGHEST_COST = 20, 255


@kernel
def gather_kinds(data: Integers, offsets: Integers, kind_of_byte: Integers, kinds: Integers) -> None:
    """For each chunk, the bits of all its bytes' kinds."""
    for chunk in range(len(kinds)):
        bits = 0
        for place in range(offsets[chunk], offsets[chunk + 1]):
            bits |= kind_of_byte[data[np.uint64(place)]]
        kinds[chunk] = bits


@kernel
def decode_lines(data: Integers, starts: Integers, ends: Integers, codes: Integers) -> int:
    """Write the code points of spans of valid UTF-8, with a line break after each span, and return their number."""
    filled = 0
    for span in range(len(starts)):
        place = starts[span]
        while place < ends[span]:
            lead = data[np.uint64(place)]
            n_more = (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)
            code = lead & 0x7F >> n_more
            for byte in range(1, n_more + 1):
                code = code << 6 | data[np.uint64(place + byte)] & 0x3F
            codes[np.uint64(filled)] = code
            place, filled = place + 1 + n_more, filled + 1
        codes[np.uint64(filled)] = _NEWLINE
        filled += 1
    return filled


@kernel
def _word_end(codes: Integers, kinds: Integers, end: int) -> int:
    """A word runs on over mod_rewrite, don't and covid-19, and may end as c++ and c# do.

    `end` is just past its first character.
    """
    start = end - 1
    while True:
        while kinds[end] & _IN_WORD:
            end += 1
        after = end + 1
        if codes[end] == _UNDERSCORE:
            while codes[after] == _UNDERSCORE:
                after += 1
            goes_on = kinds[after] & _IN_WORD != 0
        elif codes[end] == _HYPHEN:
            goes_on = kinds[end - 1] == LETTER and kinds[after] == DIGIT
        else:
            goes_on = codes[end] == _APOSTROPHE and kinds[after] == LETTER
        if not goes_on:
            break
        end = after
    if codes[end] == _PLUS and codes[end + 1] == _PLUS and codes[end + 2] != _PLUS and kinds[end + 2] != LETTER:
        return end + 2
    is_ascii_letter = end == start + 1 and kinds[start] == LETTER and codes[start] < 128
    return end + 1 if is_ascii_letter and codes[end] == _HASH and kinds[end + 1] != LETTER else end


@kernel
def find_words(codes: Integers, kinds: Integers, data: Integers, offsets: Integers, lines: Integers) -> int:
    """Write the UTF-8, the offsets and the line of each word, hashtag, number and emoji, and return their number.

    `codes` are code points with PADDING spaces at each end, and `kinds` their classes.
    """
    count = line = filled = offsets[0] = 0
    start = PADDING
    while start < len(codes) - PADDING:
        end = start
        is_hashtag = codes[start] == _HASH and kinds[start + 1] == LETTER and not kinds[start - 1] & _IN_WORD
        if kinds[start] & (LETTER | DIGIT) or is_hashtag:
            end = _word_end(codes, kinds, start + 1)
        elif kinds[start] == FLAG_HALF and kinds[start + 1] == FLAG_HALF:
            end = start + 2
        elif kinds[start] == PICTURE:
            end = start + 1
            while codes[end] == _JOINER and kinds[end + 1] == PICTURE:
                end += 2
        for place in range(start, end):
            code = int(np.int64(codes[np.uint64(place)]))
            n_more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            data[np.uint64(filled)] = code >> 6 * n_more | 0xFF80 >> n_more if n_more else code
            for byte in range(1, n_more + 1):
                data[np.uint64(filled + byte)] = 0x80 | code >> 6 * (n_more - byte) & 0x3F
            filled += 1 + n_more
        if end > start:
            offsets[count + 1], lines[count] = filled, line
            count += 1
        line += codes[start] == _NEWLINE
        start = max(end, start + 1)
    return count


@inlined
def _number(trie: Integers, place: int, lead: int, two_units: int, three_units: int) -> tuple[int, int]:
    """A number whose first unit is `lead`, with any others from `place` on; and the place after it."""
    if lead < two_units:
        return lead, place
    if lead < three_units:
        return (lead - two_units) << 16 | trie[place], place + 1
    return trie[place] << 16 | trie[place + 1], place + 2


@inlined
def _branch(trie: Integers, place: int, lead: int, code: int) -> int:
    """The node that a character leads to. A branch is halved until few choices are left, and those are listed."""
    n_choices, place = (lead + 1, place) if lead else (trie[place] + 1, place + 1)
    while n_choices > _MOST_LISTED:
        jump, after = _number(trie, place + 2, trie[place + 1], 0xFC00, 0xFFFF)
        n_choices, place = (n_choices // 2, after + jump) if code < trie[place] else (n_choices - n_choices // 2, after)
    for _ in range(n_choices - 1):
        jump, after = _number(trie, place + 2, trie[place + 1] & _FINAL - 1, 0x4000, 0x7FFF)
        if trie[place] == code:
            return place + 1 if trie[place + 1] >= _FINAL else after + jump
        place = after
    return place + 1 if trie[place] == code else _NO_MATCH


@inlined
def _follow(trie: Integers, place: int, n_left: int, code: int) -> tuple[int, int]:
    """One step in the trie. `n_left` counts the characters of a row that remain before the next node."""
    if not n_left:
        lead = trie[place]
        if lead >= _FINAL:
            return _NO_MATCH, 0
        if lead % _WITH_COST < _ROW:
            return _branch(trie, place + 1, lead % _WITH_COST, code), 0
        place, n_left = place + 1, lead % _WITH_COST - _ROW + 1
    return place + 1 if trie[place] == code else _NO_MATCH, n_left - 1


@kernel
def break_ideographs(codes: Integers, starts: Integers, ends: Integers, trie: Integers, is_break: Flags) -> None:
    """Flag the first character of each word in these runs, by Viterbi's search for the cheapest dictionary words.

    Costs are at most _HIGHEST_COST, so each fits in its node's first unit. Ties fall as they do in ICU.
    """
    # The root has thousands of choices, so it is searched once for each character.
    first_steps = np.zeros(1 << 16, np.int32)
    totals, previous = np.empty(len(codes), np.int64), np.empty(len(codes), np.int64)
    for run in range(len(starts)):
        text = codes[starts[run] : ends[run]]
        for end in range(len(text) + 1):
            totals[end] = 1 << 62 if end else 0
        for start in range(len(text)):
            place, n_left = first_steps[text[start]], 0
            for end in range(start + 1, min(len(text), start + _LONGEST_ENTRY) + 1):
                if end > start + 1 or not place:
                    place, n_left = _follow(trie, place, n_left, text[end - 1])
                if end == start + 1:
                    first_steps[text[start]] = place
                lead = trie[place] if place != _NO_MATCH and not n_left else 0
                cost = lead - _FINAL if lead >= _FINAL else lead // _WITH_COST - 1
                if cost < 0 and end == start + 1:
                    cost = _HIGHEST_COST
                if cost >= 0 and totals[start] + cost < totals[end]:
                    totals[end], previous[end] = totals[start] + cost, start
                if place == _NO_MATCH:
                    break
        end = len(text)
        while end:
            end = previous[end]
            is_break[starts[run] + end] = True
