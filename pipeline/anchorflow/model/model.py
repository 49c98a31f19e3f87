"""A fitted model: one version of a run. Opening and showing it imports neither Numba nor Dask."""

import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, cast
from zipfile import BadZipFile

import numpy as np

from anchorflow.arrays import Floats, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.errors import InputError, RunError
from anchorflow.methods.fitted import KINDS, Fitted
from anchorflow.methods.topics import Topics
from anchorflow.model.labels import default_labels
from anchorflow.model.tree import Tree
from anchorflow.model.words import (
    DEFAULT_RELEVANCE,
    POOL_SIZE,
    Table,
    pooled,
    ranked_words,
    top_words,
    word_frequencies,
)
from anchorflow.options import restored
from anchorflow.runs.folder import ARRAYS_FILE, LEXICON_FILE, WORDS_FILE, RunFolder
from anchorflow.runs.records import Version

if TYPE_CHECKING:
    import pyarrow as pa

    from anchorflow.corpus.vocabulary.lexicon import Lexicon
    from anchorflow.methods.embeddings.view import VectorView

# Format 1 stored no tree. Each such version gets one, with ids that no topic and no other version has.
_FIRST_DERIVED_ID, _DERIVED_IDS = 1_000_000, 1000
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
    suggested_by: Mapping[int, str] = field(default_factory=dict)
    """For each name that no person gave, the language model that wrote it."""
    stored: Fitted | None = None
    """With the dropped topics, if there are any."""
    vectors: "VectorView | None" = None
    """For a run that was fitted with embeddings. It has the rows of `whole`."""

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

    @cached_property
    def tree(self) -> Tree:
        """The levels of groups above the topics. Causes have none."""
        ids, groups = self.record.topic_ids, self.record.groups
        if groups is None and isinstance(self.fitted, Topics):
            from anchorflow.model.grouping import build_tree

            return build_tree(self.fitted, ids, _FIRST_DERIVED_ID + _DERIVED_IDS * (self.version - 1))
        return Tree(ids, groups or {}).pruned()

    @cached_property
    def labels(self) -> dict[int, str]:
        """For each topic and group, a few words that tell it from its siblings."""
        return default_labels(self.tree, self.fitted.table, self.shares, self.words)

    @cached_property
    def word_frequencies(self) -> Floats:
        """Each word's frequency in the corpus, as the topics see it."""
        return word_frequencies(self.whole.fitted.table, self.whole.shares)

    @property
    def whole(self) -> "Model":
        """The model as if no topic had been dropped. Scoring and learning work on that."""
        if self.stored is None:
            return self
        ids = list(self.record.topic_ids)
        for topic_id, row in sorted(self.record.dropped.items(), key=lambda each: each[1]):
            ids.insert(row, topic_id)
        record = self.record.model_copy(update={"topic_ids": ids, "dropped": {}})
        return replace(self, record=record, fitted=self.stored, stored=None)

    @property
    def shown_rows(self) -> Integers:
        """Which rows of `whole` are this model's."""
        dropped = list(self.record.dropped.values())
        return np.delete(np.arange(len(self.record.topic_ids) + len(dropped)), dropped)

    def title(self, node: int) -> str:
        """The name of a topic or group, or else its label."""
        return self.names.get(node) or self.labels[node]

    def level(self, level: int | None = None) -> tuple[Table, Floats]:
        """The words and the shares of one level, in the order of its ids. A large model's table is sparse."""
        if self.tree.ids(level) is self.tree.levels[-1]:
            return self.fitted.table, self.shares
        return pooled(self.fitted.table, self.shares, self.tree.owners(level))

    def top_words(self, count: int = POOL_SIZE, level: int | None = None) -> tuple[Integers, Floats]:
        """Topics or groups x count, likeliest first: the words' columns, and their probabilities."""
        return top_words(self.level(level)[0], count)

    def topics(self, words: int = 10, relevance: float | None = None, level: int | None = None) -> list[dict[str, Any]]:
        """The topics, or the groups of a higher level. Level 1 is the top."""
        ids, (table, shares) = self.tree.ids(level), self.level(level)
        blend = DEFAULT_RELEVANCE if relevance is None else relevance
        best = ranked_words(table, shares, words, blend, self.word_frequencies)
        own: list[dict[str, Any]]
        if ids is self.tree.levels[-1]:
            drifts = map(self.record.changes.drift.get, ids)
            own = [{"drift": drift, "anchor": anchor} for drift, anchor in zip(drifts, self.anchors, strict=True)]
        else:
            own = [{"n_topics": count} for count in np.bincount(self.tree.owners(level)).tolist()]
        return [
            {"id": node, "name": self.names.get(node), "label": self.labels[node], "share": float(share)}
            | {"path": self.tree.path(node), **extra, "words": [self.words[column] for column in columns]}
            for node, share, extra, columns in zip(ids, shares, own, best.tolist(), strict=True)
        ]

    def topic_table(self, words: int = 10) -> "pa.Table":
        """A row for each group and topic, from the top down. Document rows join it by `topic` = `id`."""
        import pyarrow as pa
        from pyarrow.json import ParseOptions, read_json

        text, number, tree = pa.string(), pa.int32(), self.tree
        schema = {"id": number, "kind": text, "level": number, "parent": number, "path": pa.list_(number)}
        schema |= {"path_names": pa.list_(text), "name": text, "label": text, "named_by": text}
        schema |= {"share": pa.float64(), "words": pa.list_(text), "version": number}
        rows = [
            node
            | {
                "kind": self.fitted.nouns[0] if level == len(tree.levels) else "group",
                "level": level,
                "parent": tree.parents.get(node["id"]),
                "path_names": [self.title(group) for group in node["path"]],
                "named_by": self.suggested_by.get(node["id"], "person") if node["name"] else None,
                "version": self.version,
            }
            for level in range(1, len(tree.levels) + 1)
            for node in self.topics(words, level=level)
        ]
        # Arrow imports pandas to convert Python values, which would add a fifth to a small transform.
        lines = pa.BufferReader("\n".join(map(json.dumps, rows)).encode())
        columns = ParseOptions(explicit_schema=pa.schema(schema), unexpected_field_behavior="ignore")
        return read_json(lines, parse_options=columns).combine_chunks()

    def transform(self, texts: Iterable[str | list[str] | None], vectors: Any = None) -> Floats:
        """Texts x topics: each text's mix, or zeros if it has no known word. For causes, their posteriors.

        A run that was fitted with embeddings also takes the texts' `vectors`, as texts x width.
        """
        from anchorflow.corpus.reading.sources import text_column

        column, view = text_column(texts, self.reading), self.vectors
        counts = self.lexicon.count_texts(column)
        if view is None and vectors is not None:
            raise InputError("This model was fitted without embeddings. Leave out the vectors.")
        if view is None:
            mixes = self.whole.fitted.inference()(counts)
        else:
            from anchorflow.corpus.vectors import embed_texts
            from anchorflow.methods.embeddings.view import VectorScorer, checked_vectors

            if vectors is None and view.is_scored and (name := self.record.settings["embed"]):
                vectors = embed_texts(name, column.to_pylist(), view.probe)
            given = None if vectors is None else checked_vectors(vectors, counts.shape[0], view.width)
            mixes = VectorScorer(view, cast(Topics, self.whole.fitted).table).mixes(counts, given)
        if not self.record.dropped:
            return mixes
        mixes[~np.isin(mixes.argmax(axis=1), self.shown_rows)] = 0
        return mixes[:, self.shown_rows]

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
        stored = self.whole.fitted.arrays() | (self.vectors.arrays() if self.vectors else {})
        if not all(np.isfinite(array).all() for array in stored.values()):
            raise RunError("The fit gave values that are not finite, so nothing was published. Try another --seed.")
        arrays = io.BytesIO()
        np.savez(arrays, allow_pickle=False, **stored)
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
        lexicon, view = run.read(record, LEXICON_FILE), None
        if "vectors_center" in arrays:
            from anchorflow.methods.embeddings.view import VectorView

            view = VectorView.from_arrays(arrays)
        return cls(run, record, fitted, words, lexicon, names, tokenizer, vectors=view).hiding_dropped()

    def hiding_dropped(self) -> "Model":
        """From a model whose `fitted` is as it was stored."""
        if not self.record.dropped:
            return self
        return replace(self, fitted=self.fitted.take(self.shown_rows), stored=self.fitted)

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
        model = Model.read(folder, folder.entry(manifest, version).folder, manifest.names, tokenizer)
        return replace(model, suggested_by=manifest.suggested_by)
    except InputError:
        # A job may have just published a version, and removed the one that was being read.
        if folder.latest().sequence == manifest.sequence:
            raise
        return load(run, version, tokenizer)


def word_files(words: list[str], saved_lexicon: bytes) -> dict[str, bytes]:
    return {LEXICON_FILE: saved_lexicon, WORDS_FILE: json.dumps(words, ensure_ascii=False).encode()}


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
