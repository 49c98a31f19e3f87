"""Each job's typed settings. This imports nothing heavy, because `--help` loads it."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.text_options import TextOptions
from anchorflow.methods.options import MethodOptions, NetworkOptions
from anchorflow.options import Options
from anchorflow.report.options import ReportOptions
from anchorflow.runs.sinks import SinkName
from anchorflow.runtime.options import ClusterOptions

MOST_NAME_LENGTH = 200

_CORPUS = "A file, folder, glob or fsspec URL; from Python, also a list or a frame."


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else str(given).split(",")


class RowOptions(Options):
    min_weight: float = Field(
        0.01, ge=0, le=1, description="Leave smaller weights out of the document rows; 0 lists every topic."
    )


class JobSettings(Options):
    # YAML reads a column or a topic called 2020 as a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    arguments: ClassVar[tuple[str, ...]] = ()
    """The fields that the command line takes by position."""

    @model_validator(mode="before")
    @classmethod
    def _paths_as_text(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {key: str(value) if isinstance(value, PurePath) else value for key, value in given.items()}


class RunSettings(JobSettings):
    """For jobs on a run that exists."""

    arguments: ClassVar[tuple[str, ...]] = ("run",)

    run: str = Field(min_length=1, description="The run folder: a path or an fsspec URL.")


class VersionSettings(RunSettings):
    version: int | None = Field(None, ge=1, description="Use this version of the model, not the current one.")


class PlannedSettings(JobSettings):
    dry_run: bool = Field(False, description="Print the plan and its memory, and change nothing.")


class NewRunSettings(PlannedSettings, ClusterOptions, ReportOptions, RowOptions, ReadOptions):
    """For jobs that start a run. The first of `arguments` is the field that holds the input."""

    finds: ClassVar[str]
    """The kind of run, and the field that says how many: `topics` or `causes`."""

    out: str = Field(min_length=1, description="The run folder to write: a path or an fsspec URL.")
    overwrite: bool = Field(False, description="Replace the run in that folder, once the new one is complete.")

    @property
    def source(self) -> Any:
        return getattr(self, self.arguments[0])

    @property
    def planned_size(self) -> int | Literal["auto"]:
        """The number of topics or causes that a dry run reckons with."""
        size = getattr(self, self.finds)
        return "auto" if size == "auto" else int(size[-1] if isinstance(size, tuple) else size)


class FitSettings(NewRunSettings, TextOptions, MethodOptions):
    arguments = ("corpus",)
    finds = "topics"

    corpus: Any = Field(description=_CORPUS)
    topics: Annotated[int, Field(ge=1)] | tuple[int, ...] | Literal["auto"] = Field(
        "auto", description="The number of topics, or the sizes of all levels, as in 20,200; auto chooses them."
    )
    seeds: str | None = Field(None, description="YAML file of topic names and their words: pins those topics.")
    embedding_column: str | None = Field(None, description="A column of vectors, to learn from beside the words.")
    embed: str | None = Field(
        None, description="Make the vectors with this sentence-transformers model: name or folder."
    )
    embed_all: bool = Field(False, description="Embed every row of a large corpus, not only the sample to learn from.")

    @field_validator("embed")
    @classmethod
    def _folder_from_anywhere(cls, given: str | None) -> str | None:
        return os.path.abspath(given) if given and os.path.isdir(given) else given or None

    @model_validator(mode="after")
    def _embeddings_have_their_own_method(self) -> Self:
        if self.embed and self.embedding_column:
            raise ValueError("Give --embedding-column or --embed, not both")
        if self.embed_all and not self.embed:
            raise ValueError("--embed-all needs a model: add --embed")
        idle = {"seeds", *MethodOptions.model_fields} - {"seed"}
        if (self.embed or self.embedding_column) and (given := sorted(idle & self.model_fields_set)):
            raise ValueError(f"--{given[0].replace('_', '-')} does nothing in a fit with embeddings. Leave it out")
        return self

    @field_validator("topics", mode="wrap")
    @classmethod
    def _levels_grow(cls, given: Any, check: Callable[[Any], Any]) -> Any:
        sizes = given.split(",") if isinstance(given, str) and "," in given else given
        if not isinstance(sizes, list | tuple):
            with suppress(ValidationError):
                return check(sizes)
            raise ValueError("should be a whole number from 1, the sizes of the levels as in 20,200, or 'auto'")
        if not sizes or not all(re.fullmatch(r" *[1-9][0-9]* *", str(size)) for size in sizes):
            raise ValueError("commas part the levels, as in 20,200; write a thousand topics as 1000")
        if any(int(above) >= int(below) for above, below in pairwise(sizes)):
            raise ValueError("each level must be larger than the one before it, as in 20,200")
        return tuple(map(int, sizes)) if len(sizes) > 1 else int(sizes[0])

    @property
    def levels(self) -> tuple[tuple[int, ...], int | Literal["auto"]]:
        """The stated numbers of groups, and the number of topics."""
        return (self.topics[:-1], self.topics[-1]) if isinstance(self.topics, tuple) else ((), self.topics)


class NoisyOrSettings(NewRunSettings, NetworkOptions):
    arguments = ("records",)
    finds = "causes"

    records: Any = Field(description=_CORPUS)
    causes: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        "auto", description="The number of causes; auto reads it from the spectrum."
    )
    items: Literal[True] = Field(True, description="Rows are always read as records of items.")


class KeepOptions(Options):
    keep: tuple[str, ...] = Field((), description="Input columns to carry along into the document rows.")

    @field_validator("keep", mode="before")
    @classmethod
    def _each_once(cls, given: Any) -> Any:
        names = given.split(",") if isinstance(given, str) else given
        return list(dict.fromkeys(str(name).strip() for name in names)) if isinstance(names, list | tuple) else given


class TokenizerSettings(JobSettings, ClusterOptions):
    tokenizer: Callable[[str], Iterable[str]] | None = Field(
        None, description="Python only: the function that the run was fitted with, if it had one."
    )


class ReadingJobSettings(PlannedSettings, TokenizerSettings):
    pass


class TransformSettings(ReadingJobSettings, ReadOptions, RowOptions, KeepOptions, VersionSettings):
    arguments = ("run", "corpus")

    corpus: Any = Field(description="A file, folder, glob, URL or lake table, read with the run's columns by default.")
    out: str = Field(
        min_length=1, description="A folder, or iceberg://CATALOG/NAMESPACE.TABLE. Only what has changed is scored."
    )
    format: SinkName | None = Field(
        None, description="What to write. By default what is there, or else a folder of Parquet parts."
    )
    rescore: bool = Field(
        False, description="Check every file, and score again the rows that an earlier version scored."
    )
    embedding_column: str | None = Field(None, description="The column of vectors, if it is not that of the fit.")
    force: bool = Field(False, description="Follow the corpus even if many of its rows have vanished.")


class TopicsSettings(VersionSettings):
    level: int | None = Field(None, description="List the groups of this level; 1 is the top. By default, the topics.")
    words: int = Field(10, ge=1, description="Words to show for each topic.")
    relevance: float | None = Field(
        None, ge=0, le=1, description="1 ranks words by probability, 0 by how distinctive they are. A blend by default."
    )


class ExportSettings(KeepOptions, VersionSettings):
    out: str = Field(min_length=1, description="The file to write: .parquet, .csv, .xlsx or .npz.")
    documents: bool = Field(False, description="Export the document rows, not the topics.")
    tree: bool = Field(False, description="Export one row for each topic and group, not one for each word.")
    trends: bool = Field(False, description="Export what is rising and falling in the latest period.")
    level: int | None = Field(None, description="Export the groups of this level in place of the topics; 1 is the top.")

    @model_validator(mode="after")
    def _keep_needs_documents(self) -> Self:
        if self.keep and not self.documents:
            raise ValueError("--keep adds columns to the document rows: add --documents")
        if self.documents + self.tree + (self.level is not None) > 1:
            raise ValueError("--documents and --tree each hold all levels, so give one of those or --level")
        if self.trends and (self.documents or self.tree):
            raise ValueError("--trends is a table of its own, so leave out --documents and --tree")
        return self


class UpdateSettings(ReadingJobSettings, RunSettings):
    corpus: Any = Field(None, description="Where the corpus is now, if not where the last version read it.")
    grow: bool = Field(False, description="Add topics for the themes that none explains, and leave the others.")
    refit: bool = Field(False, description="Learn all topics again. An id stays only with a topic that is still close.")
    rescore: bool = Field(False, description="Score every row again, even if the topics stay as they are.")
    force: bool = Field(False, description="Publish even if many documents vanished or held-out fit collapsed.")
    skip_bad_shards: bool = Field(False, description="Skip and record damaged shards, even if the fit did not.")
    retain: int | None = Field(
        None, ge=1, description="Keep this many versions, and remove older ones. Remembered; 10 at first."
    )

    @model_validator(mode="after")
    def _one_kind_of_change(self) -> Self:
        if self.grow and self.refit:
            raise ValueError("--grow leaves the topics and --refit learns them again, so choose one")
        return self


class FindSettings(TokenizerSettings, VersionSettings):
    topic: int | None = Field(None, description="The id of a topic or group: find its most typical documents.")
    text: str | None = Field(None, description="Find the documents nearest to these words.")
    like: str | None = Field(None, description="The id of a document: find those nearest to it.")
    top: int = Field(10, ge=1, le=100_000, description="How many documents to list.")

    @model_validator(mode="after")
    def _one_query(self) -> Self:
        if sum(query is not None for query in (self.topic, self.text, self.like)) != 1:
            raise ValueError("Say what to find with exactly one of --topic, --text and --like")
        if self.text is not None and not self.text.strip():
            raise ValueError("--text is empty. Give some words to search for")
        return self


class SelectSettings(TokenizerSettings, VersionSettings):
    out: str = Field(min_length=1, description="The folder of Parquet files to write. An earlier sample is replaced.")
    rows: int | None = Field(None, ge=1, description="The budget, in rows.")
    tokens: int | None = Field(None, ge=1, description="The budget, in tokens as the `tokens` column counts them.")
    balance: float = Field(1.0, ge=0, le=1, description="1 gives every topic the same, and 0 the corpus's own shares.")
    without: tuple[int, ...] = Field((), description="The ids of topics or groups to leave out.")
    seed: int = Field(0, ge=0, description="The same seed gives the same sample.")

    @field_validator("without", mode="before")
    @classmethod
    def _ids(cls, given: Any) -> Any:
        return _listed(given) if isinstance(given, str | int) else given

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.rows is None) == (self.tokens is None):
            raise ValueError("Give the budget with exactly one of --rows and --tokens")
        return self


class RollbackSettings(RunSettings):
    version: int | None = Field(None, ge=1, description="Go to this version, not the one that the current came from.")


class NameSettings(RunSettings):
    arguments = ("run", "topic", "name")

    topic: int | None = Field(None, description="The id of a topic or group.")
    name: str | None = Field(None, max_length=MOST_NAME_LENGTH, description="Its name; an empty one takes it away.")
    from_: str | None = Field(None, min_length=1, description="A CSV, Excel or Parquet table with `id` and `name`.")
    encoding: str = Field("utf-8", description="The encoding of that CSV file, such as cp1252.")
    suggest: str | None = Field(
        None, min_length=1, description="Send words and masked excerpts to this model at OPENAI_BASE_URL, for names."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        n_sources = sum(each is not None for each in (self.topic, self.from_, self.suggest))
        if n_sources != 1 or (self.topic is None) != (self.name is None):
            raise ValueError("Give one of these: an id and its name, --from TABLE, or --suggest MODEL")
        return self


class EditSettings(TokenizerSettings, RunSettings):
    merge: tuple[tuple[int, ...], ...] = Field((), description="Topics to make into one. Repeat it for more merges.")
    split: tuple[int, ...] = Field((), description="Topics to split in two, each.")
    drop: tuple[int, ...] = Field((), description="Topics or groups to drop. Their rows are marked, and join no other.")

    @field_validator("merge", mode="before")
    @classmethod
    def _sets(cls, given: Any) -> Any:
        """One merge is `3,7` or `[3, 7]`, and several are a list of those."""
        is_several = isinstance(given, list | tuple) and all(len(_listed(each)) > 1 for each in given)
        merges = [_listed(each) for each in (given if is_several or not given else [given]) or ()]
        # A repeated flag gives texts, so a lone id among them is no part of another's merge.
        is_flags = isinstance(given, list | tuple) and not is_several and any(isinstance(each, str) for each in given)
        if is_flags or any(len(merge) < 2 for merge in merges):
            raise ValueError("a merge takes two or more topics, as in --merge 3,7")
        return merges

    @field_validator("split", "drop", mode="before")
    @classmethod
    def _ids(cls, given: Any) -> Any:
        return () if given is None else _listed(given)

    @model_validator(mode="after")
    def _has_an_edit(self) -> Self:
        if not self.as_flags():
            raise ValueError("There is nothing to edit: give --merge, --split or --drop")
        return self

    def as_flags(self) -> str:
        flags = [*(("merge", merge) for merge in self.merge), ("split", self.split), ("drop", self.drop)]
        return " ".join(f"--{flag} {','.join(map(str, ids))}" for flag, ids in flags if ids)


class FlowSettings(PlannedSettings, JobSettings):
    arguments = ("flow",)

    flow: str = Field(description="A YAML file with `job:` and that job's settings, or `steps:` with a list of those.")


class EvaluateSettings(ReadingJobSettings, ReadOptions, VersionSettings):
    arguments = ("run", "corpus")

    corpus: Any = Field(None, description="A file, folder, glob or fsspec URL. By default, the run's own corpus.")
    label_column: str | None = Field(None, description="Compare each document's main topic with this column, by NMI.")
    level: int | None = Field(None, description="Measure this level's groups in place of the topics; 1 is the top.")


class ReportSettings(ClusterOptions, ReportOptions, VersionSettings):
    """Of the report's options, those that are not given stay as they were in the fit."""

    out: str | None = Field(None, description="The HTML file to write. By default, report.html in the run folder.")


class SweepSettings(PlannedSettings, ClusterOptions, ReadOptions, TextOptions, MethodOptions):
    arguments = ("corpus",)

    corpus: Any = Field(description=_CORPUS)
    topics: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        (5, 10, 20, 50), min_length=1, description="The numbers of topics to compare."
    )
    out: str = Field("sweep", description="The folder for sweep.html and sweep.parquet: a path or an fsspec URL.")

    @field_validator("topics", mode="before")
    @classmethod
    def _counts(cls, given: Any) -> Any:
        return _listed(given) if isinstance(given, str | int) else given


class MomentsSettings(PlannedSettings, ClusterOptions, ReadOptions, TextOptions):
    arguments = ("corpus",)

    corpus: Any = Field(description=_CORPUS)
    out: str = Field(description="The folder to write: a path or an fsspec URL.")
    overwrite: bool = Field(False, description="Replace the export in that folder.")
    order: int = Field(2, ge=2, le=3, description="2 for pairs of words, 3 for triples.")
    weighting: Literal["presence", "counts"] = Field(
        "presence", description="Count the documents that hold the words, or every combination of their tokens."
    )
    pmi: bool = Field(False, description="Add the plain, positive and normalized PMI of each pair.")
    min_count: int = Field(1, ge=1, description="Leave out pairs or triples with a smaller count.")
    probabilities: bool = Field(
        False, description="In place of counts, write the moment: documents weighed by length, summing to 1."
    )
    keep_duplicates: bool = Field(True, description="Count every row, also copies of a document.")
    keep_templates: bool = Field(True, description="Count footers and other passages that many documents share.")

    @model_validator(mode="after")
    def _values_agree(self) -> Self:
        if self.pmi and self.order != 2:
            raise ValueError("pmi is for pairs of words: leave it out, or use order 2")
        if self.probabilities and (self.pmi or self.min_count > 1):
            raise ValueError("pmi and min_count apply to counts: leave them out, or leave out probabilities")
        return self


class SampleSettings(JobSettings):
    out: str = Field(description="A new or empty folder for the shards: a path or an fsspec URL.")
    documents: int = Field(10_000, ge=1, description="The number of documents.")
    length: int = Field(100, ge=1, description="The words in each document.")
    words: int = Field(2000, ge=2, description="The size of the vocabulary.")
    topics: int = Field(10, ge=2, description="The number of topics.")
    anchors: int = Field(1, ge=0, description="The words that each topic has to itself; 0 for none.")
    concentration: float = Field(1.0, gt=0, description="The sum of alpha: the smaller, the fewer topics a document.")
    correlated: bool = Field(False, description="Make topics occur together in pairs.")
    shards: int = Field(4, ge=1, description="The number of Parquet files.")
    seed: int = Field(0, ge=0, description="The seed of the model and of its documents.")


class DemoSettings(JobSettings, ClusterOptions):
    out: str = Field("anchorflow-demo", description="The folder for the demo's corpus and run. Its run is replaced.")
    topics: int = Field(20, ge=1, description="The number of topics.")
