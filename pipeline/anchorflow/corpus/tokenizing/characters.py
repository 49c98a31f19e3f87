"""Classes of Unicode characters, as patterns and as a table."""

from functools import cache

import numpy as np
import regex

from anchorflow.arrays import Integers
from anchorflow.kernels.word_grammar import DIGIT, FLAG_HALF, LETTER, MARK, PICTURE

HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA = "\u3041-\u309a\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff"
_THAI_LAO_MYANMAR_KHMER = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED = HAN + _KANA + _THAI_LAO_MYANMAR_KHMER

_PATTERNS = {
    LETTER: r"\p{L}",
    DIGIT: r"\p{Nd}",
    MARK: r"[\p{M}\u200c\u200d]",
    PICTURE: r"[[\p{Emoji_Presentation}\u2600-\u27bf\U0001f300-\U0001faff]&&\p{Extended_Pictographic}]",
    FLAG_HALF: r"\p{Regional_Indicator}",
}
EMOJI = f"{_PATTERNS[FLAG_HALF]}|{_PATTERNS[PICTURE]}"

# Past this come only tags, variation selectors and private use.
_LAST_CLASSIFIED = 0x33FFF


def kinds_of(codes: Integers) -> Integers:
    return _table().take(codes, mode="clip")


@cache
def _table() -> Integers:
    every_character = np.arange(_LAST_CLASSIFIED + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    table = np.zeros(len(every_character), np.uint8)
    for kind, pattern in _PATTERNS.items():
        for run in regex.finditer(f"{pattern}+", every_character, regex.V1):
            table[run.start() : run.end()] = kind
    return table
