"""Settings for the way from text to counts."""

import os
from collections.abc import Callable, Iterable
from typing import Annotated

from pydantic import BeforeValidator, Field

from anchorflow.options import Options

MOST_WORDS = 2_000_000


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


# A file with one word a line or, from Python and flow files, the words themselves.
WordSource = Annotated[str | tuple[str, ...], BeforeValidator(_path_as_text)]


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

    @property
    def tokenizer_name(self) -> str | None:
        return getattr(self.tokenizer, "__name__", type(self.tokenizer).__name__) if self.tokenizer else None


# For records of items: every row counts, even an empty one, and so does every item.
EVERYTHING = {
    "min_df": 1,
    "max_df": 1.0,
    "max_words": MOST_WORDS,
    "stop_words": "none",
    "keep_duplicates": True,
    "keep_templates": True,
}
