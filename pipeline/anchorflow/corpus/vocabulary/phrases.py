"""Pairs of tokens that are joined: phrases such as new_york, and words that the tokenizer leaves in two parts."""

from collections.abc import Callable, Sequence

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import is_han_character, is_unspaced
from anchorflow.corpus.tokenizing.words import Words, WordTable

PHRASE_NPMI = 0.5
# Two lone Han characters side by side are most often a word that the dictionary lacks, so less evidence is needed.
CHARACTER_PAIR_NPMI = 0.25
# Vietnamese writes every syllable apart. In Thai, the dictionary has already found most words.
COMPOUND_NPMI = {"vi": 0.3, "th": 0.5}
_LEAST_PHRASE_DOCUMENTS = 5

Phrase = tuple[str, str]


def learn_phrases(sample: Tokens, is_content: Flags, most: int, least_npmi: float) -> tuple[Phrase, ...]:
    """Up to `most` pairs of content words with this normalized PMI or more, the most common first."""
    ranked = sorted((-frequency, *phrase) for phrase, frequency, _ in _pairs(sample, is_content, least_npmi))
    return tuple((left, right) for _, left, right in ranked[:most])


def learn_compounds(sample: Tokens, is_part: Flags, most: int, least_npmi: float) -> list[Phrase]:
    """Words of two parts, the most tightly bound first. A pair that mostly loses a part to another is none."""
    found = sorted(_pairs(sample, is_part, least_npmi), key=lambda pair: (-round(pair[2], 9), pair[0]))
    joined = join_compounds(sample, [phrase for phrase, _, _ in found])
    table = WordTable(len(joined.words))
    table.add(joined.words)
    held = np.append(joined.document_frequency(np.arange(len(joined))), 0)
    held = held[table.find(Words.of(compounded(phrase) for phrase, _, _ in found))]
    leaders = np.sort(np.argsort(-held, kind="stable")[:most])
    return [found[place][0] for place in leaders if 2 * held[place] >= found[place][1]]


def _pairs(sample: Tokens, is_content: Flags, least_npmi: float) -> list[tuple[Phrase, int, float]]:
    """Neighbours that are bound this tightly, each with its number of documents and its normalized PMI."""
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
    chosen = (npmi >= least_npmi) & (frequency >= _LEAST_PHRASE_DOCUMENTS)
    phrases = zip(sample.words.take(lefts[chosen]).to_list(), sample.words.take(rights[chosen]).to_list(), strict=True)
    return list(zip(phrases, frequency[chosen].tolist(), npmi[chosen].tolist(), strict=True))


def spelled(phrase: Phrase) -> str:
    return ("" if all(map(is_han_character, phrase)) else "_").join(phrase)


def compounded(parts: Phrase) -> str:
    return ("" if all(map(is_unspaced, parts)) else "_").join(parts)


def listed_phrases(spellings: Sequence[str], separators: str) -> list[Phrase]:
    """The words of a given vocabulary that are two tokens in the text."""
    pairs = [word.split(separator) for separator in separators for word in spellings if word.count(separator) == 1]
    pairs += [list(word) for word in spellings if len(word) == 2 and all(map(is_han_character, word))]
    return sorted({(left, right) for left, right in pairs})


def join_phrases(tokens: Tokens, phrases: Sequence[Phrase]) -> Tokens:
    """Replace each phrase's two tokens by one. Where phrases overlap, the earlier in the text wins."""
    return _join(tokens, phrases, spelled, lambda starts, _: _every_other_in_a_row(starts))


def join_compounds(tokens: Tokens, compounds: Sequence[Phrase]) -> Tokens:
    """As `join_phrases`, but the earlier in the list wins."""
    return _join(tokens, compounds, compounded, _best_of_neighbours)


def _join(
    tokens: Tokens,
    phrases: Sequence[Phrase],
    spell: Callable[[Phrase], str],
    winners: Callable[[Integers, Integers], Flags],
) -> Tokens:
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
    joined_ids = table.add(Words.of(spell(phrases[index]) for index in present.tolist()))

    is_left, is_right = (np.bincount(side[present], minlength=n_words) > 0 for side in (lefts, rights))
    starts = _pair_starts(tokens, is_left, is_right)
    codes = tokens.ids[starts].astype(np.int64) * n_words + tokens.ids[starts + 1]
    which = np.minimum(np.searchsorted(known, codes), len(known) - 1)
    starts, which = starts[known[which] == codes], which[known[which] == codes]
    wins = winners(starts, present[which])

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


def _best_of_neighbours(positions: Integers, ranks: Integers) -> Flags:
    """Let pairs that outrank those that overlap them win, and repeat with the pairs that are still free."""
    wins, free = np.zeros(len(positions), bool), np.arange(len(positions))
    while len(free):
        overlaps, is_better = np.diff(positions[free]) == 1, np.diff(ranks[free]) < 0
        is_best = ~np.append(overlaps & is_better, False) & ~np.append(False, overlaps & ~is_better)
        wins[free[is_best]] = True
        is_beaten = np.append(overlaps & is_best[1:], False) | np.append(False, overlaps & is_best[:-1])
        free = free[~is_best & ~is_beaten]
    return wins
