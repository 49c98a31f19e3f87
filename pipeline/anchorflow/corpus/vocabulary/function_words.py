"""Function words of a language that has no stop list: frequent words that keep no company of their own."""

from collections.abc import Container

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
_N_LEADERS, _LEAST_SHARE_OF_LEADERS = 10, 0.08
# Every language in these scripts has a list, and its titles use few of the list's words.
_LISTED_SCRIPTS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]")


def learn_function_words(sample: Tokens, listed: Container[str]) -> list[str]:
    """From documents with few of the `listed` stop words. Keywords, codes and baskets are not prose, and have none."""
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
    divergence, error, is_frequent = _divergences(sample, common)
    # Many of the candidates are function words, so a typical content word stands high among them.
    typical = np.quantile(divergence, 0.8)
    is_function_word = is_frequent & (divergence + error < _MOST_RELATIVE_DIVERGENCE * typical)
    found = sorted(words[place] for place in np.flatnonzero(is_function_word))
    # Headlines have few stop words too, but those that they have are on their language's list.
    is_listed = 2 * sum(word in listed for word in found) >= len(found)
    # Where not even content words keep company, the test cannot tell the two apart.
    return [] if is_listed or typical <= np.median(error) else found


def _is_prose(sample: Tokens, leaders: Integers, spellings: list[str]) -> bool:
    """Codes are written in ASCII. In prose the most common words are short, and hardly ever follow themselves."""
    if not all(word.replace("'", "").isalpha() for word in spellings if word.isascii()):
        return False
    if 2 * sum(word.isascii() for word in spellings) < len(spellings):
        return True
    counts = sample.count(_columns(sample, leaders), len(leaders), np.arange(len(sample))).toarray()
    if counts.sum(dtype=np.float64) < _LEAST_SHARE_OF_LEADERS * len(sample.ids):
        return False
    by_chance = ((counts * (counts - 1)).sum(axis=1) / np.maximum(sample.lengths, 1)).sum(dtype=np.float64)
    is_repeat = np.append(False, sample.ids[1:] == sample.ids[:-1])
    is_repeat[sample.offsets[:-1][sample.lengths > 0]] = False
    n_repeats = np.isin(sample.ids[is_repeat], leaders).sum()
    return bool(np.median([*map(len, spellings)]) <= 4 and by_chance >= 10 and n_repeats < by_chance / 4)


def _divergences(sample: Tokens, common: Integers) -> tuple[Floats, Floats, Flags]:
    """The chi-square distance of the words beside each candidate from all words, its error, and who is frequent.

    The gaps in two halves of the documents are multiplied, so that chance adds nothing to the distance of a rare word.
    """
    counts = sample.count(_columns(sample, common), len(common), np.argsort(sample.hashes())).astype(np.float64)
    n_candidates = min(len(common), _MOST_CANDIDATES)
    is_frequent = np.bincount(counts.indices, minlength=len(common)) >= _LEAST_DOCUMENT_SHARE * len(sample)
    terms = np.tile(counts.sum() / np.maximum(counts.sum(axis=0), 1), (n_candidates, 1))
    for half in (counts[::2], counts[1::2]):
        # Each use of a word has one vote, however long its document is.
        shares = half.multiply(1 / np.maximum(half.sum(axis=1) - 1, 1)[:, None])
        beside, overall = (half[:, :n_candidates].T @ shares).toarray(), np.tile(half.sum(axis=0), (n_candidates, 1))
        terms *= _shares_of_others(beside) - _shares_of_others(overall)
    return terms.sum(axis=1), np.linalg.norm(terms, axis=1), is_frequent[:n_candidates]


def _shares_of_others(table: Floats) -> Floats:
    np.fill_diagonal(table, 0)
    shares: Floats = table / np.maximum(table.sum(axis=1, keepdims=True), 1e-9)
    return shares


def _columns(sample: Tokens, words: Integers) -> Integers:
    columns = np.full(len(sample.words), len(words), np.int32)
    columns[words] = np.arange(len(words))
    return columns
