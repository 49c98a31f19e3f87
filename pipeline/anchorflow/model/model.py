"""A fitted model: one version of a run. Opening and showing it imports neither Numba nor Dask."""

import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from anchorflow.arrays import Floats, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.errors import InputError, RunError
from anchorflow.methods.fitted import KINDS, Fitted
from anchorflow.methods.topics import Topics
from anchorflow.model.words import DEFAULT_RELEVANCE, ranked_words
from anchorflow.options import restored
from anchorflow.runs.folder import RunFolder
from anchorflow.runs.records import Version

if TYPE_CHECKING:
    import pyarrow as pa

    from anchorflow.corpus.vocabulary.lexicon import Lexicon

ARRAYS_FILE = "model.npz"
WORDS_FILE = "words.json"
LEXICON_FILE = "lexicon.bin"

_LEFT = 'style="text-align:left"'

Tokenizer = Callable[[str], Iterable[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Topics, or the causes of a noisy-OR run. Row i of every array belongs to `topic_ids[i]`."""

    run: RunFolder
    record: Version
    fitted: Fitted
    words: list[str]
    saved_lexicon: bytes
    names: Mapping[int, str] = field(default_factory=dict)
    tokenizer: Tokenizer | None = None

    @property
    def version(self) -> int:
        return self.record.number

    @property
    def topic_ids(self) -> Integers:
        return np.array(self.record.topic_ids, np.int32)

    @property
    def components(self) -> Floats:
        """Topics x words: each word's probability. For causes, the chance of producing each symptom."""
        return self.fitted.components

    @property
    def shares(self) -> Floats:
        """Each topic's share of the corpus. For causes, the chance of being active."""
        return self.fitted.shares

    @property
    def anchors(self) -> list[str | None]:
        anchors = self.fitted.anchor_columns()
        return [self.words[anchors[row]] if row in anchors else None for row in range(len(self))]

    @property
    def reading(self) -> ReadOptions:
        """How the run reads its corpus."""
        return restored(ReadOptions, self.record.settings)

    @cached_property
    def lexicon(self) -> "Lexicon":
        """The vocabulary, with the text settings that lead to it."""
        from anchorflow.corpus.vocabulary.lexicon import Lexicon

        return Lexicon.from_bytes(self.saved_lexicon, self.tokenizer)

    def topics(self, words: int = 10, relevance: float | None = None) -> list[dict[str, Any]]:
        """Each topic's id, name, share, drift since it got its id, anchor and best words."""
        best = ranked_words(self.components, self.shares, words, DEFAULT_RELEVANCE if relevance is None else relevance)
        return [
            {
                "id": topic_id,
                "name": self.names.get(topic_id),
                "share": float(share),
                "drift": self.record.changes.drift.get(topic_id),
                "anchor": anchor,
                "words": [self.words[column] for column in columns],
            }
            for topic_id, share, anchor, columns in zip(
                self.record.topic_ids, self.shares, self.anchors, best, strict=True
            )
        ]

    def transform(self, texts: Iterable[str | list[str] | None]) -> Floats:
        """Texts x topics: each text's mix, or zeros if it has no known word. For causes, their posteriors."""
        return self.fitted.inference()(self.lexicon.count_texts(_text_column(texts)))

    def documents(self) -> "pa.Table":
        """The rows that this version holds for its corpus, all in memory. `export --documents` streams them."""
        import pyarrow as pa

        from anchorflow.runs.rows import read_rows

        return pa.concat_tables(read_rows(self.run, part) for part in self.run.parts(self.record.folder))

    def as_topics(self, job: str, instead: str) -> Topics:
        """For a job that has no meaning for causes. `instead` tells the user what to do."""
        if not isinstance(self.fitted, Topics):
            raise InputError(f"{self.run} is a noisy-OR run, and {job} is for topics. {instead}")
        return self.fitted

    def files(self) -> dict[str, bytes]:
        if not all(np.isfinite(array).all() for array in self.fitted.arrays().values()):
            raise RunError("The fit gave values that are not finite, so nothing was published. Try another --seed.")
        arrays = io.BytesIO()
        np.savez(arrays, allow_pickle=False, **self.fitted.arrays())
        return {ARRAYS_FILE: arrays.getvalue(), **word_files(self.words, self.saved_lexicon)}

    @classmethod
    def read(cls, run: RunFolder, folder: str, names: Mapping[int, str], tokenizer: Tokenizer | None = None) -> "Model":
        record = run.version(folder)
        saved_arrays, saved_words = run.read(record, ARRAYS_FILE), run.read(record, WORDS_FILE)
        try:
            arrays = np.load(io.BytesIO(saved_arrays), allow_pickle=False)
            fitted = KINDS[record.kind].from_arrays(arrays, record.format)
            words = json.loads(saved_words)
        except (BadZipFile, EOFError, KeyError, ValueError):
            raise run.damaged(f"{folder}/{ARRAYS_FILE}", f"or {WORDS_FILE} is damaged") from None
        return cls(run, record, fitted, words, run.read(record, LEXICON_FILE), names, tokenizer)

    def __len__(self) -> int:
        return len(self.fitted)

    def __repr__(self) -> str:
        return f"<anchorflow.Model: {self._title()}>"

    def _repr_html_(self) -> str:
        return _topics_html(self._title(), self.topics())

    def _title(self) -> str:
        return f"{len(self)} {self.record.kind} over {len(self.words):,} words, version {self.version}"


def load(run: str | os.PathLike[str], version: int | None = None, tokenizer: Tokenizer | None = None) -> Model:
    """Open a run's current model, or a kept version. A run fitted with a `tokenizer` needs it again to read text."""
    folder = RunFolder.at(os.fspath(run))
    manifest = folder.published()
    try:
        return Model.read(folder, folder.entry(manifest, version).folder, manifest.names, tokenizer)
    except InputError:
        # A job may have just published a version, and removed the one that was being read.
        if folder.latest().sequence == manifest.sequence:
            raise
        return load(run, version, tokenizer)


def word_files(words: list[str], saved_lexicon: bytes) -> dict[str, bytes]:
    return {LEXICON_FILE: saved_lexicon, WORDS_FILE: json.dumps(words, ensure_ascii=False).encode()}


def _text_column(texts: Iterable[Any]) -> "pa.Array":
    import pyarrow as pa

    if isinstance(texts, str) or hasattr(texts, "columns"):
        raise InputError(f"transform takes a list or a column of texts, and got a {type(texts).__name__}.")
    try:
        return texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"transform takes strings, or lists of tokens, all of one kind: {error}") from None


def _topics_html(title: str, topics: list[dict[str, Any]]) -> str:
    largest = max(topic["share"] for topic in topics) or 1
    rows = "".join(_html_row(topic, largest) for topic in topics)
    return (
        f'<div style="max-height:32em;overflow:auto"><table><caption {_LEFT}>{escape(title)}</caption>'
        f"<thead><tr><th>id</th><th {_LEFT} colspan=2>share</th><th {_LEFT}>words</th></tr></thead>"
        f"<tbody>{rows}</tbody></table></div>"
    )


def _html_row(topic: dict[str, Any], largest: float) -> str:
    bar = f'<div style="background:#4c78a8;height:.7em;width:{5 * topic["share"] / largest:.2f}em"></div>'
    name = f"<b>{escape(topic['name'])}</b>: " if topic["name"] else ""
    words = escape(", ".join(topic["words"]))
    return f"<tr><th>{topic['id']}</th><td>{topic['share']:.1%}</td><td>{bar}</td><td {_LEFT}>{name}{words}</td></tr>"
