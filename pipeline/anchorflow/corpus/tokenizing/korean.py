"""Korean words without their particles and endings, by Kiwi. Each distinct word is analysed once, on its own."""

import re
import threading
from functools import cache, lru_cache
from typing import Any

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.spelling import LONGEST_WORD
from anchorflow.corpus.tokenizing.words import Words
from anchorflow.errors import InputError

# Kiwi's tags: nouns, roots, words in other scripts, hashtags and numbers; then verbs and adjectives.
_KEPT = {"NNG", "NNP", "XR", "SL", "SH", "SN", "W_HASHTAG"}
_CONJUGATED = ("VV", "VA")
_AFTER_A_FOREIGN_WORD = re.compile(r"([!-~]*[a-z][!-~]*)([가-힣]+)")
_analysing = threading.Lock()


def is_korean(words: Words) -> Flags:
    """Which words hold a Hangul syllable."""
    data, flags = words.data, np.zeros(len(words), bool)
    leads = np.flatnonzero((data >= 0xEA) & (data <= 0xED))
    leads = leads[(data[leads] > 0xEA) | (data[leads + 1] >= 0xB0)]
    flags[np.searchsorted(words.offsets, leads, side="right") - 1] = True
    return flags


def split_stems(words: Words) -> tuple[Words, Integers]:
    """The words with their stems in place of the Korean ones, and the word that each came from."""
    pairs = zip(words.to_list(), is_korean(words).tolist(), strict=True)
    with _analysing:
        stems = [_stems(word) if korean and len(word) <= LONGEST_WORD else (word,) for word, korean in pairs]
    origins = np.repeat(np.arange(len(words)), np.array([*map(len, stems)], np.int64))
    return Words.of(stem for each in stems for stem in each), origins


@lru_cache(1 << 18)
def _stems(word: str) -> tuple[str, ...]:
    tokens = _kiwi().tokenize(word)
    # A term such as b2b or pm2.5 stays as it would be in English.
    term = match[1] if (match := _AFTER_A_FOREIGN_WORD.fullmatch(word)) else ""
    stems = [term] if term else []
    for token in tokens:
        if token.start >= len(term) and (token.tag in _KEPT or token.tag.startswith(_CONJUGATED)):
            stems.append(token.form if token.tag in _KEPT else token.form + "다")
    return tuple(stems)


@cache
def _kiwi() -> Any:
    try:
        from kiwipiepy import Kiwi
    except ImportError:
        raise InputError(
            "This text is Korean, and cutting it into stems needs an extra. Install it wherever the job runs: "
            "pip install 'anchorflow[korean]'."
        ) from None
    # Words come one at a time, so the dictionary of names with spaces would only take memory.
    return Kiwi(num_workers=1, load_multi_dict=False)
