"""Settings for the way from text to counts, and the word files that they name."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, PrivateAttr

from anchorflow.errors import InputError
from anchorflow.options import Options
from anchorflow.runtime.secrets import redact

MOST_WORDS = 2_000_000


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


# A file with one word a line or, from Python and flow files, the words themselves.
WordSource = Annotated[str | tuple[str, ...], BeforeValidator(_path_as_text)]


class BuiltIn(NamedTuple):
    """The form of the built-in tokenizer. A model keeps the one that it was fitted with, so that its words still match.

    Version 2 repairs exports and keeps terms whole. `korean` is set by a fit that finds much Korean in its corpus.
    """

    version: int = 2
    korean: bool = False


class TextOptions(Options):
    vocabulary: WordSource | None = Field(
        default=None,
        description="File with one word a line: count exactly these, with no pruning, stop list or templates.",
    )
    min_df: int | None = Field(
        default=None,
        ge=1,
        description="Keep words that are in at least this many documents. Default: 1 to 5, by corpus size.",
    )
    max_df: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Drop words in more than this share of documents. Default: 0.5 where that is safe.",
    )
    max_words: int = Field(
        default=50_000, ge=1, le=MOST_WORDS, description="Keep at most this many words, the most common."
    )
    stop_words: WordSource = Field(
        default="auto",
        description="auto (by the corpus's languages), none, language codes such as en,de, or a file of words.",
    )
    extra_stop_words: WordSource | None = Field(
        default=None, description="File of words to drop on top of the stop words."
    )
    stem: bool = Field(default=False, description="Count the forms of a word together, shown as the most common one.")
    phrases: bool = Field(default=False, description="Join words that belong together, such as new_york.")
    keep_duplicates: bool = Field(default=False, description="Learn from every row, also from copies of a document.")
    keep_templates: bool = Field(
        default=False, description="Keep footers and other passages that many documents share."
    )
    tokenizer: Callable[[str], Iterable[str]] | None = Field(
        default=None, exclude=True, description="Python only: a function from a text to its tokens."
    )

    _built_in: BuiltIn = PrivateAttr(BuiltIn())

    @property
    def built_in(self) -> BuiltIn:
        return self._built_in

    def with_built_in(self, built_in: BuiltIn) -> Self:
        options = self.model_copy()
        options._built_in = built_in
        return options

    @property
    def tokenizer_name(self) -> str | None:
        return getattr(self.tokenizer, "__name__", type(self.tokenizer).__name__) if self.tokenizer else None

    @property
    def tokenizer_identity(self) -> str:
        """The tokenizer function's name and code. Runs save it, so it never changes with the process or a path."""
        code = getattr(self.tokenizer, "__code__", None)
        return f"{self.tokenizer_name}:{_code_digest(code)}" if code else self.tokenizer_name or ""


def _code_digest(value: object) -> str:
    if isinstance(value, CodeType):
        parts: tuple[object, ...] = value.co_code, value.co_names, [*map(_code_digest, value.co_consts)]
    else:
        # A set's order differs between processes.
        parts = (sorted(map(repr, value)) if isinstance(value, frozenset) else value,)
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


# For records of items: every row counts, even an empty one, and so does every item.
EVERYTHING = {
    "min_df": 1,
    "max_df": 1.0,
    "max_words": MOST_WORDS,
    "stop_words": "none",
    "keep_duplicates": True,
    "keep_templates": True,
}


def read_words(source: str | tuple[str, ...]) -> tuple[str, ...]:
    """The words of a file with one to a line, or the words themselves."""
    from anchorflow.runtime import storage

    if not isinstance(source, str):
        return source
    try:
        data = storage.read_bytes(source)
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"There is no word file at {redact(source)}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{redact(source)} is not UTF-8. Save it as UTF-8, one word a line.") from None
    lines = (line.strip() for line in text.replace("\r", "\n").split("\n"))
    return tuple(line for line in lines if line)


def names_languages(stop_words: str) -> bool:
    """Whether the setting is language codes, such as en,de."""
    return all(len(code.strip()) == 2 and code.strip().isalpha() for code in stop_words.split(","))


def with_files_read(options: TextOptions) -> TextOptions:
    """Put words in place of file names, so that neither the workers nor a saved model need the files."""
    read: dict[str, tuple[str, ...]] = {}
    if options.vocabulary is not None:
        read["vocabulary"] = _read_vocabulary(options.vocabulary)
        if options.stem:
            raise InputError("--vocabulary counts its words exactly, so it cannot go with --stem. Drop one of the two.")
    if options.extra_stop_words is not None:
        read["extra_stop_words"] = read_words(options.extra_stop_words)
    stop_words = options.stop_words
    if isinstance(stop_words, str) and stop_words not in ("auto", "none") and not names_languages(stop_words):
        read["stop_words"] = read_words(stop_words)
    return options.model_copy(update=read)


def _read_vocabulary(source: str | tuple[str, ...]) -> tuple[str, ...]:
    words = read_words(source)
    name = f"The vocabulary {redact(source)}" if isinstance(source, str) else "The vocabulary"
    if not 0 < len(words) <= MOST_WORDS:
        raise InputError(f"{name} has {len(words):,} words. List from 1 to {MOST_WORDS:,}, one to a line.")
    word, times = Counter(words).most_common(1)[0]
    if times > 1:
        raise InputError(f"{name} lists {word!r} {times} times. List each word once.")
    return words
