"""Runs of words that recur: phrases such as new_york, which are joined, and templates such as footers, which go."""

from collections.abc import Sequence

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import is_han_character
from anchorflow.corpus.tokenizing.words import Words, WordTable, frozen
from anchorflow.kernels.counting import find_windows

PHRASE_NPMI = 0.5
# Two lone Han characters side by side are most often a word that the dictionary lacks, so less evidence is needed.
CHARACTER_PAIR_NPMI = 0.25
_LEAST_PHRASE_DOCUMENTS = 5

WINDOW = 10
_LEAST_TEMPLATE_SHARE = 0.005
_LEAST_TEMPLATE_DOCUMENTS = 10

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
    chosen = (npmi >= least_npmi) & (frequency >= _LEAST_PHRASE_DOCUMENTS)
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


def learn_templates(sample: Tokens) -> Integers:
    """The sorted hashes of the runs of WINDOW words that are boilerplate in a sample of distinct documents."""
    least = max(_LEAST_TEMPLATE_DOCUMENTS, int(np.ceil(_LEAST_TEMPLATE_SHARE * len(sample))))
    ordered = np.sort(_windows(sample)[1])
    later = ordered[least - 1 :]
    frequent = np.unique(later[later == ordered[: len(later)]])
    ends, hashes = _windows(sample, frequent)
    # Text that was written out from counts repeats its words, and is no passage.
    runs = np.sort(sample.ids[ends[:, None] - np.arange(WINDOW)], axis=1)
    is_varied = np.count_nonzero(np.diff(runs, axis=1), axis=1) >= 0.7 * WINDOW
    rows = np.searchsorted(sample.offsets, ends[is_varied], side="right") - 1
    pairs = np.unique(np.searchsorted(frequent, hashes[is_varied]) * len(sample) + rows)
    templates: Integers = frequent[np.bincount(pairs // max(1, len(sample)), minlength=len(frequent)) >= least]
    return templates[:0] if _are_the_content(sample, templates) else templates


def remove_templates(tokens: Tokens, templates: Integers) -> Tokens:
    if not len(templates):
        return tokens
    ends = _windows(tokens, templates)[0]
    is_covered = np.zeros(len(tokens.ids), bool)
    for back in range(WINDOW):
        is_covered[ends - back] = True
    return tokens.without(is_covered)


def _are_the_content(sample: Tokens, templates: Integers) -> bool:
    """Whether most documents would be left with next to nothing, as in text put together from stock sentences."""
    is_gutted = remove_templates(sample, templates).lengths < 0.1 * sample.lengths
    return bool(2 * is_gutted.sum() > len(sample))


def _windows(tokens: Tokens, among: Integers | None = None) -> tuple[Integers, Integers]:
    """The last position and the hash of every window, or of those whose hash is among some sorted ones."""
    # A table of leading bits rules out nearly all other windows.
    is_wanted = np.full(1 << 16, among is None)
    if among is not None:
        is_wanted[among >> np.uint64(48)] = True
    ends, hashes = np.empty(len(tokens.ids), np.int64), np.empty(len(tokens.ids), np.uint64)
    count = find_windows(
        frozen(tokens.ids), frozen(tokens.offsets), tokens.words.hashes, WINDOW, is_wanted, ends, hashes
    )
    ends, hashes = ends[:count], hashes[:count]
    if among is None:
        return ends, hashes
    is_among = among.take(np.searchsorted(among, hashes), mode="clip") == hashes
    return ends[is_among], hashes[is_among]
