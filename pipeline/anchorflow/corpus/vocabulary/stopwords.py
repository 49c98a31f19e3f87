"""Find the languages of a corpus, and from them its stop words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import normalize
from anchorflow.corpus.tokenizing.words import Words, WordTable
from anchorflow.corpus.vocabulary.function_words import BORROWED, CONTENT, ENGLISH, MISSING
from anchorflow.errors import InputError

# The first language's list must cover this share of all tokens; each further one must win this share of documents.
_LEAST_COVER = 0.02
_LEAST_DOCUMENT_SHARE = 0.005
# Quotations alone do not make a stop word this common in other languages' documents, relative to its own.
_LEAST_RATE_ELSEWHERE = 0.02


@dataclass(frozen=True)
class StopWords:
    """`contested` words, such as the German war, are dropped only from documents in the language that lists them."""

    everywhere: Sequence[str] = ()
    contested: dict[str, Sequence[str]] = field(default_factory=dict)
    markers: dict[str, Sequence[str]] = field(default_factory=dict)

    def remove_contested(self, tokens: Tokens) -> Tokens:
        if not self.contested:
            return tokens
        language = _language_of_each(_presence(tokens), _membership(tokens.words, self.markers.values()))
        is_listed = _membership(tokens.words, (self.contested.get(code, ()) for code in self.markers)).toarray() > 0
        return tokens.without(is_listed[tokens.ids, np.repeat(language, tokens.lengths)])


@cache
def _lists() -> dict[str, list[str]]:
    import stopwordsiso

    lists = {}
    # English comes first, and so wins ties.
    for code in sorted(stopwordsiso.langs(), key=lambda code: (code != "en", code)):
        words = ENGLISH if code == "en" else " ".join(word for word in stopwordsiso.stopwords(code) if " " not in word)
        listed = set(normalize(f"{words} {MISSING.get(code, '')}").split()) - set(CONTENT.get(code, "").split())
        lists[code] = sorted(word for word in listed if not word.isdigit())
    return lists


def parse_languages(codes: str) -> list[str]:
    languages = [code.strip().lower() for code in codes.split(",")]
    for code in languages:
        if code not in _lists():
            raise InputError(f"There is no stop list for {code!r}. Give a file, or choose from {', '.join(_lists())}.")
    return list(dict.fromkeys(languages))


def detect_languages(sample: Tokens) -> list[str]:
    """Languages in order of weight. Each further one must explain documents that those before it do not."""
    codes = list(_lists())
    # A lone Latin letter is on most lists, and says nothing.
    membership = _membership(sample.words, _lists().values()).multiply((sample.words.lengths > 1)[:, None]).tocsr()
    covered = np.bincount(sample.ids, minlength=len(sample.words)) @ membership
    if covered.max() <= _LEAST_COVER * len(sample.ids):
        return []
    hits = (_presence(sample) @ membership).toarray()
    chosen = [int(covered.argmax())]
    while True:
        explained = hits[:, chosen].max(axis=1, keepdims=True)
        wins = hits >= 2 * explained + 2
        is_common = wins.sum(axis=0) >= max(2, _LEAST_DOCUMENT_SHARE * len(sample))
        if not is_common.any():
            return [codes[index] for index in chosen]
        chosen.append(int((is_common * (wins * hits).sum(axis=0)).argmax()))


def choose_stop_words(sample: Tokens, languages: Sequence[str]) -> StopWords:
    lists = {code: _lists()[code] for code in languages}
    listed = {word for words in lists.values() for word in words} | set(BORROWED.split() if lists else ())
    contested = _find_contested(sample, lists) if len(lists) > 1 else set()
    by_language: dict[str, Sequence[str]] = {code: sorted(contested.intersection(lists[code])) for code in lists}
    if not contested:
        return StopWords(sorted(listed))
    return StopWords(sorted(listed - contested), by_language, dict(lists))


def _find_contested(sample: Tokens, lists: dict[str, list[str]]) -> set[str]:
    """Stop words of one language that are ordinary words in the documents of another."""
    membership, presence = _membership(sample.words, lists.values()), _presence(sample)
    language = _language_of_each(presence, membership)
    is_listed = membership.toarray().T > 0
    in_language = language == np.arange(len(lists))[:, None]
    token_language = np.repeat(language, sample.lengths)
    counts = np.array(
        [np.bincount(sample.ids[token_language == each], minlength=len(sample.words)) for each in range(len(lists))]
    )
    rates = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    is_ordinary = (
        ~is_listed & (in_language @ presence >= 3) & (rates >= _LEAST_RATE_ELSEWHERE * (rates * is_listed).max(axis=0))
    )
    is_contested: Flags = is_listed.any(axis=0) & is_ordinary.any(axis=0) & (sample.words.lengths > 2)
    return set(sample.words.take(is_contested).to_list())


def _membership(words: Words, lists: Iterable[Sequence[str]]) -> csr_array:
    """Words by lists, 1 where the list has the word."""
    table = WordTable(len(words))
    table.add(words)
    found = [ids[ids >= 0] for ids in (table.find(Words.of(listed)) for listed in lists)]
    columns = np.repeat(np.arange(len(found)), [len(ids) for ids in found])
    return csr_array((np.ones(len(columns), np.float32), (np.concatenate(found), columns)), (len(words), len(found)))


def _presence(tokens: Tokens) -> csr_array:
    counts = tokens.count(np.arange(len(tokens.words), dtype=np.int32), len(tokens.words), np.arange(len(tokens)))
    counts.data[:] = 1
    return counts


def _language_of_each(presence: csr_array, membership: csr_array) -> Integers:
    language: Integers = (presence @ membership).toarray().argmax(axis=1)
    return language
