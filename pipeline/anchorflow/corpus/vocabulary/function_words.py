"""Function words of a language that has no stop list: frequent words that keep no company of their own."""

import numpy as np
import regex

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import is_word

_FEWEST_DOCUMENTS = 50
_MOST_CANDIDATES, _MOST_CONTEXT_WORDS = 300, 2000
_LEAST_DOCUMENT_SHARE = 0.02
# A function word says this little about the rest of its document, relative to a typical content word.
_MOST_RELATIVE_DIVERGENCE = 0.15
_N_LEADERS = 10
# Every language in these scripts has a list, and its titles use few of the list's words.
_LISTED_SCRIPTS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]")


def learn_function_words(sample: Tokens) -> list[str]:
    """From documents that no stop list explains. Keywords, codes and baskets are not prose, and have none."""
    if len(sample) < _FEWEST_DOCUMENTS:
        return []
    uses = np.bincount(sample.ids, minlength=len(sample.words))
    common = np.lexsort((sample.words.hashes, -uses))[:_MOST_CONTEXT_WORDS]
    words = sample.words.take(common).to_list()
    is_usable = [is_word(word) and not _LISTED_SCRIPTS.search(word) for word in words]
    if 2 * sum(is_usable) <= len(words):
        return []
    common, words = common[is_usable], [word for word, usable in zip(words, is_usable, strict=True) if usable]
    if not _is_prose(sample, common[:_N_LEADERS], words[:_N_LEADERS]):
        return []
    divergence, is_frequent = _divergences(sample, common)
    # In any language, most words past the first hundred or so are content words.
    typical = np.median(divergence[len(divergence) // 3 :])
    is_function_word = is_frequent & (divergence < _MOST_RELATIVE_DIVERGENCE * typical) & (typical > 0.1)
    return sorted(words[place] for place in np.flatnonzero(is_function_word))


def _is_prose(sample: Tokens, leaders: Integers, spellings: list[str]) -> bool:
    """Codes are written in ASCII. In prose the most common words are short, and hardly ever follow themselves."""
    if not all(word.replace("'", "").isalpha() for word in spellings if word.isascii()):
        return False
    if 2 * sum(word.isascii() for word in spellings) < len(spellings):
        return True
    counts = sample.count(_columns(sample, leaders), len(leaders), np.arange(len(sample))).toarray()
    by_chance = ((counts * (counts - 1)).sum(axis=1) / np.maximum(sample.lengths, 1)).sum(dtype=np.float64)
    is_repeat = np.append(False, sample.ids[1:] == sample.ids[:-1])
    is_repeat[sample.offsets[:-1][sample.lengths > 0]] = False
    n_repeats = np.isin(sample.ids[is_repeat], leaders).sum()
    return bool(np.median([*map(len, spellings)]) <= 4 and by_chance >= 10 and n_repeats < by_chance / 4)


def _divergences(sample: Tokens, common: Integers) -> tuple[Floats, Flags]:
    """For each candidate, the chi-square distance of the words beside it from all words, and whether it is frequent.

    The gaps in two halves of the documents are multiplied, so that chance adds nothing to the distance of a rare word.
    """
    counts = sample.count(_columns(sample, common), len(common), np.argsort(sample.hashes())).astype(np.float64)
    n_candidates = min(len(common), _MOST_CANDIDATES)
    is_frequent = np.bincount(counts.indices, minlength=len(common)) >= _LEAST_DOCUMENT_SHARE * len(sample)
    overall = np.tile(counts.sum(axis=0), (n_candidates, 1))
    np.fill_diagonal(overall, 0)
    overall /= np.maximum(overall.sum(axis=1, keepdims=True), 1)
    gaps = []
    for half in (counts[::2], counts[1::2]):
        # Each use of a word has one vote, however long its document is.
        shares = half.multiply(1 / np.maximum(half.sum(axis=1) - 1, 1)[:, None])
        beside = (half[:, :n_candidates].T @ shares).toarray()
        np.fill_diagonal(beside, 0)
        gaps.append(beside / np.maximum(beside.sum(axis=1, keepdims=True), 1e-9) - overall)
    return (gaps[0] * gaps[1] / np.maximum(overall, 1e-12)).sum(axis=1), is_frequent[:n_candidates]


def _columns(sample: Tokens, words: Integers) -> Integers:
    columns = np.full(len(sample.words), len(words), np.int32)
    columns[words] = np.arange(len(words))
    return columns
