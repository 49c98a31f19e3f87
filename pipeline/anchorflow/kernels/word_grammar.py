"""Find the words in text whose characters have been classified."""

from anchorflow.arrays import Integers
from anchorflow.kernels.compiler import kernel

LETTER, DIGIT, MARK, PICTURE, FLAG_HALF = 1, 2, 4, 8, 16
PADDING = 3

_IN_WORD = LETTER | DIGIT | MARK
_NEWLINE, _HASH, _APOSTROPHE, _PLUS, _HYPHEN, _UNDERSCORE, _JOINER = map(ord, "\n#'+-_\u200d")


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
def find_words(codes: Integers, kinds: Integers, starts: Integers, ends: Integers, lines: Integers) -> int:
    """Write the span and the line of each word, hashtag, number and emoji, and return how many there are.

    `codes` are code points with PADDING spaces at each end, and `kinds` their classes.
    """
    count = line = 0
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
        if end > start:
            starts[count], ends[count], lines[count] = start, end, line
            count += 1
        line += codes[start] == _NEWLINE
        start = max(end, start + 1)
    return count
