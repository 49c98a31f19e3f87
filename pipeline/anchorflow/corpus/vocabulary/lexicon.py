"""All that was learnt about a corpus's words, and the one way from tokens to the columns of a count matrix."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.corpus.text_options import BuiltIn, TextOptions
from anchorflow.corpus.tokenizing.blocks import TokenBlock, Tokens
from anchorflow.corpus.tokenizing.spelling import fold, normalize, split_words, unify
from anchorflow.corpus.tokenizing.tokens import tokenize
from anchorflow.corpus.tokenizing.words import WordMap, Words
from anchorflow.corpus.vocabulary.phrases import Phrase, compounded, join_compounds, join_phrases, spelled
from anchorflow.corpus.vocabulary.stopwords import StopWords
from anchorflow.corpus.vocabulary.templates import Footer, remove_footers, remove_templates
from anchorflow.errors import InputError

_FORMAT = 2
_UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Rules:
    """What happens to tokens before they are counted. Updates keep the rules and change only the words.

    `is_verbatim` is for tokens that the user made, whose spelling is left alone. `stemmer` is a language code.
    `compounds` are words of Vietnamese and Thai that the tokenizer leaves in two parts.
    """

    is_verbatim: bool = False
    languages: Sequence[str] = ()
    stop_words: StopWords = field(default_factory=StopWords)
    templates: Sequence[int] = ()
    phrases: Sequence[Phrase] = ()
    stemmer: str | None = None
    footers: Sequence[Footer] = ()
    compounds: Sequence[Phrase] = ()

    @property
    def changes_frequencies(self) -> bool:
        """Whether a word's number of documents can differ from what the tokenizer saw."""
        return any(
            (self.templates, self.footers, self.compounds, self.phrases, self.stemmer, self.stop_words.contested)
        )

    @property
    def joined(self) -> dict[str, Phrase]:
        """The parts of each compound and phrase, by its spelling. One that is part of another comes before it."""
        return {compounded(pair): pair for pair in self.compounds} | {spelled(pair): pair for pair in self.phrases}

    def rewrite(self, tokens: Tokens) -> Tokens:
        tokens = remove_footers(remove_templates(tokens, np.array(self.templates, np.uint64)), self.footers)
        return self.stop_words.remove_contested(join_phrases(join_compounds(tokens, self.compounds), self.phrases))

    def spell(self, words: Sequence[str]) -> list[str]:
        """Words from outside, as the tokenizer would write them."""
        return list(words) if self.is_verbatim else _each(lambda lines: normalize(lines).replace(" ", "_"), words)

    def keys(self, spellings: Sequence[str]) -> list[str]:
        """Spellings with one key count as one word."""
        if self.stemmer:
            import Stemmer

            spellings = Stemmer.Stemmer(self.stemmer, 0).stemWords(spellings)
        return list(spellings) if self.is_verbatim else _each(fold, spellings)


@dataclass(frozen=True, eq=False)
class Lexicon:
    """`words` are the columns, as shown to people. `options` hold the words of any files that they named."""

    words: list[str]
    options: TextOptions = field(default_factory=TextOptions)
    rules: Rules = field(default_factory=Rules)

    def __len__(self) -> int:
        return len(self.words)

    def __getstate__(self) -> dict[str, Any]:
        # The look-up tables are quicker to build than to send.
        return {"words": self.words, "options": self.options, "rules": self.rules}

    def find(self, word: str) -> int | None:
        """The column of a word as a person would type it."""
        spelling = self.rules.spell([word.strip()])[0]
        forms = [spelling]
        if not self.rules.is_verbatim:
            split = split_words(unify(spelling), self.options.built_in.version > 1)[0].to_list()
            forms += split if len(split) == 1 else []
        return next((int(column) for column in self.columns(Words.of(forms)) if column < len(self)), None)

    def columns(self, words: Words) -> Integers:
        """Each word's column, by its spelling or else by its key; the number of columns for a word that has none."""
        by_spelling, by_key = self._maps
        columns = by_spelling.get(words, _UNKNOWN)
        unknown = np.flatnonzero(columns == _UNKNOWN)
        others = words.take(unknown)
        columns[unknown] = by_key.get(others, len(self))
        # Unless it is stemmed, a word in ASCII is its own key.
        differs = np.ones(len(others), bool) if self.rules.stemmer else ~others.is_ascii()
        keys = self.rules.keys(others.take(differs).to_list())
        columns[unknown[differs]] = by_key.get(Words.of(keys), len(self))
        return columns

    def count(self, block: TokenBlock) -> csr_array:
        """A row of counts for each of the block's rows."""
        return self.count_rows(block.tokens, np.arange(len(block.tokens)))

    def count_texts(self, texts: Sequence[str | Sequence[str] | None] | pa.Array | pa.ChunkedArray) -> csr_array:
        """A row of counts for each text, or for each list of tokens."""
        tokens = self.tokenize(texts)
        return self.count_rows(tokens, np.arange(len(tokens)))

    def tokenize(self, texts: Sequence[str | Sequence[str] | None] | pa.Array | pa.ChunkedArray) -> Tokens:
        column = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts)
        is_nested = pa.types.is_nested(column.type)
        column = column.cast(pa.large_list(pa.large_string()) if is_nested else pa.large_string())
        return tokenize(column.chunks if isinstance(column, pa.ChunkedArray) else [column], self.options)

    def count_rows(self, tokens: Tokens, rows: Integers) -> csr_array:
        tokens, rows = self._rewritten(tokens, rows)
        return tokens.count(self.columns(tokens.words), len(self), rows)

    def count_with_unknown(self, tokens: Tokens, rows: Integers) -> tuple[csr_array, Floats]:
        """The counts, and for each row its number of tokens that are neither in the vocabulary nor stop words."""
        tokens, rows = self._rewritten(tokens, rows)
        columns = self.columns(tokens.words)
        others = np.flatnonzero(columns == len(self))
        is_accounted_for = np.ones_like(columns)
        is_accounted_for[others] = self._maps[0].get(tokens.words.take(others), _UNKNOWN) != _UNKNOWN
        return tokens.count(columns, len(self), rows), tokens.count(is_accounted_for, 1, rows).toarray()[:, 0]

    def document_frequency(self, tokens: Tokens, rows: Integers) -> Integers:
        tokens, rows = self._rewritten(tokens, rows)
        return tokens.document_frequency(rows, self.columns(tokens.words), len(self))

    def without(self, columns: Iterable[int], spellings: Iterable[str] = ()) -> "Lexicon":
        """Forget these words, and the phrases made of them. Each keeps its column, under a placeholder.

        A given vocabulary stays as it is.
        """
        if self.options.vocabulary:
            return self
        absent = set(spellings)
        for phrase, parts in self.rules.joined.items():
            if absent.intersection(parts):
                absent.add(phrase)
        forgotten = absent | {self.words[column] for column in columns}
        words = [f"(erased-{column})" if word in forgotten else word for column, word in enumerate(self.words)]
        phrases = [pair for pair in self.rules.phrases if spelled(pair) not in forgotten]
        compounds = [pair for pair in self.rules.compounds if compounded(pair) not in forgotten]
        return Lexicon(words, self.options, replace(self.rules, phrases=phrases, compounds=compounds))

    def to_bytes(self) -> bytes:
        saved = {
            "format": _FORMAT,
            "words": self.words,
            "options": self.options.model_dump(mode="json"),
            "rules": vars(self.rules) | {"stop_words": vars(self.rules.stop_words)},
            "tokenizer": self.options.tokenizer_name,
            "built_in": self.options.built_in._asdict(),
        }
        return json.dumps(saved, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, data: bytes, tokenizer: Callable[[str], Iterable[str]] | None = None) -> "Lexicon":
        """A saved model holds no code, so one that was fitted with a tokenizer needs it again."""
        saved = json.loads(data)
        if saved["format"] > _FORMAT:
            raise InputError("This model's text settings were saved by a later anchorflow. Upgrade to read them.")
        if tokenizer and not saved["tokenizer"]:
            raise InputError("This model was fitted with the built-in tokenizer, and must keep it. Drop tokenizer=.")
        if saved["tokenizer"] and not tokenizer:
            tokenizer = MissingTokenizer(saved["tokenizer"])
        rules = Rules(**saved["rules"] | {"stop_words": StopWords(**saved["rules"]["stop_words"])})
        built_in = BuiltIn(**saved.get("built_in", {"version": 1}))
        return cls(saved["words"], TextOptions(**saved["options"], tokenizer=tokenizer).with_built_in(built_in), rules)

    def _rewritten(self, tokens: Tokens, rows: Integers) -> tuple[Tokens, Integers]:
        # A few rows are cheaper to copy out than the whole block is to rewrite and look up.
        if 8 * len(rows) < len(tokens):
            tokens, rows = tokens.take(rows), np.arange(len(rows))
        return self.rules.rewrite(tokens), rows

    @cached_property
    def _maps(self) -> tuple[WordMap, WordMap]:
        spellings, stop_words = self.rules.spell(self.words), self.rules.stop_words.everywhere
        # Stop words are named so that none reaches a column by its key, as `will` would that of `willing`.
        columns = np.minimum(np.arange(len(self) + len(stop_words)), len(self))
        by_spelling = WordMap(Words.of([*spellings, *stop_words]), columns)
        return by_spelling, WordMap(Words.of(self.rules.keys(spellings)), columns)


class MissingTokenizer:
    """Stands in for the function that a saved model was fitted with."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, text: str) -> Iterable[str]:
        raise InputError(
            f"This model was fitted with the Python tokenizer {self.__name__!r}, and a saved model holds no code. "
            "Pass the same function as tokenizer= from Python, or give the text as lists of tokens."
        )


def _each(function: Callable[[str], str], words: Sequence[str]) -> list[str]:
    """Apply a rule to many words in one call."""
    results = function("\n".join(words)).split("\n")
    return results if len(results) == len(words) else [function(word) for word in words]
