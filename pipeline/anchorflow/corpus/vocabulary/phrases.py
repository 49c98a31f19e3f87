"""Pairs of words that stand side by side far more often than chance, joined as in new_york."""

from collections.abc import Sequence

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import is_han_character
from anchorflow.corpus.tokenizing.words import Words, WordTable

PHRASE_NPMI = 0.5
# Two lone Han characters side by side are most often a word that the dictionary lacks, so less evidence is needed.
CHARACTER_PAIR_NPMI = 0.25
LEAST_DOCUMENTS = 5

Phrase = tuple[str, str]


def learn_phrases(sample: Tokens, is_content: Flags, most: int, least_npmi: float) -> tuple[Phrase, ...]:
    """Up to `most` pairs of content words with this normalized PMI or more, the most common first."""
    n_words = len(sample.words)
    starts = _pair_starts(sample, is_content, is_content)
    starts = starts[sample.ids[starts] != sample.ids[starts + 1]]
    codes = sample.ids[starts].astype(np.int64) * n_words + sample.ids[starts + 1]
    pairs, which, together = np.unique(codes, return_inverse=True, return_counts=True)
    in_documents = np.unique(which * len(sample) + sample.row_of_each()[starts]) // max(1, len(sample))
    frequency = np.bincount(in_documents, minlength=len(pairs))
    lefts, rights = np.divmod(pairs, max(1, n_words))
    chance = np.bincount(sample.ids, minlength=n_words) / max(1, len(sample.ids))
    joint = together / max(1, len(sample.ids))
    npmi = np.log(joint / (chance[lefts] * chance[rights])) / -np.log(joint)
    chosen = (npmi >= least_npmi) & (frequency >= LEAST_DOCUMENTS)
    words = (sample.words.take(side[chosen]).to_list() for side in (lefts, rights))
    ranked = sorted(zip((-frequency[chosen]).tolist(), *words, strict=True))
    return tuple((left, right) for _, left, right in ranked[:most])


def spelled(phrase: Phrase) -> str:
    return ("" if all(map(is_han_character, phrase)) else "_").join(phrase)


def listed_phrases(spellings: Sequence[str], separators: str) -> list[Phrase]:
    """The words of a given vocabulary that are two tokens in the text."""
    pairs = [word.split(separator) for separator in separators for word in spellings if word.count(separator) == 1]
    pairs += [list(word) for word in spellings if len(word) == 2 and all(map(is_han_character, word))]
    return sorted({(left, right) for left, right in pairs})


def join_phrases(tokens: Tokens, phrases: Sequence[Phrase]) -> Tokens:
    """Replace each phrase's two tokens by one. Where phrases overlap, the earlier in the text wins."""
    if not phrases:
        return tokens
    n_words = len(tokens.words)
    table = WordTable(n_words)
    table.add(tokens.words)
    lefts, rights = (table.find(Words.of(side)).astype(np.int64) for side in zip(*phrases, strict=True))
    present = np.flatnonzero((lefts >= 0) & (rights >= 0))
    if not len(present):
        return tokens
    present = present[np.argsort(lefts[present] * n_words + rights[present])]
    known = lefts[present] * n_words + rights[present]
    joined_ids = table.add(Words.of(spelled(phrases[index]) for index in present.tolist()))

    is_left, is_right = (np.bincount(side[present], minlength=n_words) > 0 for side in (lefts, rights))
    starts = _pair_starts(tokens, is_left, is_right)
    codes = tokens.ids[starts].astype(np.int64) * n_words + tokens.ids[starts + 1]
    which = np.minimum(np.searchsorted(known, codes), len(known) - 1)
    starts, which = starts[known[which] == codes], which[known[which] == codes]
    wins = _every_other_in_a_row(starts)

    ids, is_absorbed = tokens.ids.copy(), np.zeros(len(tokens.ids), bool)
    ids[starts[wins]] = joined_ids[which[wins]]
    is_absorbed[starts[wins] + 1] = True
    return Tokens(table.words, ids, tokens.offsets).without(is_absorbed)


def _pair_starts(tokens: Tokens, is_left: Flags, is_right: Flags) -> Integers:
    is_start = np.append(is_left[tokens.ids[:-1]] & is_right[tokens.ids[1:]], False)
    is_start[tokens.offsets[1:] - 1] = False
    return np.flatnonzero(is_start)


def _every_other_in_a_row(positions: Integers) -> Flags:
    """Of each run of consecutive positions, the first, the third and so on."""
    opens_run = np.diff(positions, prepend=-2) > 1
    wins: Flags = (positions - positions[opens_run][np.cumsum(opens_run) - 1]) % 2 == 0
    return wins
