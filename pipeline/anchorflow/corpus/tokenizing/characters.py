"""Text as an array of code points, and tables that give each character a number."""

from collections.abc import Callable

import numpy as np
import regex

from anchorflow.arrays import Integers
from anchorflow.corpus.tokenizing.words import Words, frozen
from anchorflow.kernels.spelling import decode_lines

# Past this come only tags, variation selectors and private use, which tables treat as this unassigned code point.
_LAST_CLASSIFIED = 0x33FFF


def codes_of(text: str) -> Integers:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)


def text_of(codes: Integers) -> str:
    return codes.tobytes().decode("utf-32-le")


def lines_of(words: Words, chosen: Integers) -> Integers:
    """The code points of the words at these indices, each with a line break after it."""
    starts, ends = words.offsets[chosen], words.offsets[chosen + 1]
    codes = np.empty((ends - starts).sum() + len(chosen), np.uint32)
    return codes[: decode_lines(frozen(words.data), starts, ends, codes)]


class CharacterTable:
    """`describe` numbers a string's characters. Each is described when it is first met, since a corpus uses few."""

    def __init__(self, describe: Callable[[str], Integers], dtype: type[np.signedinteger]) -> None:
        self._describe, self._numbers = describe, np.full(_LAST_CLASSIFIED + 1, -1, dtype)

    def __getitem__(self, codes: Integers) -> Integers:
        numbers: Integers = self._numbers.take(codes, mode="clip")
        if numbers.min(initial=0) >= 0:
            return numbers
        new = np.unique(np.minimum(codes[numbers < 0], _LAST_CLASSIFIED))
        self._numbers[new] = self._describe(text_of(new))
        return self[codes]


def classes(patterns: dict[int, str]) -> CharacterTable:
    """Each character has the number of the last of these character classes that holds it, or else 0."""

    def describe(characters: str) -> Integers:
        numbers = np.zeros(len(characters), np.int8)
        for number, pattern in patterns.items():
            for run in regex.finditer(f"{pattern}+", characters, regex.V1):
                numbers[run.start() : run.end()] = number
        return numbers

    return CharacterTable(describe, np.int8)
