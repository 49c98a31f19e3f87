"""Settings of the jobs that use a fitted run."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from anchorflow.corpus.options import ReadOptions
from anchorflow.jobs.settings.base import JobSettings, PlannedSettings, RowOptions, RunSettings, VersionSettings
from anchorflow.options import Options
from anchorflow.runtime.options import ClusterOptions


class KeepOptions(Options):
    keep: tuple[str, ...] = Field((), description="Input columns to carry along into the document rows.")

    @field_validator("keep", mode="before")
    @classmethod
    def _each_once(cls, given: Any) -> Any:
        names = given.split(",") if isinstance(given, str) else given
        return list(dict.fromkeys(str(name).strip() for name in names)) if isinstance(names, list | tuple) else given


class ReadingJobSettings(PlannedSettings, ClusterOptions):
    tokenizer: Callable[[str], Iterable[str]] | None = Field(
        None, description="Python only: the function that the run was fitted with, if it had one."
    )


class TransformSettings(ReadingJobSettings, ReadOptions, RowOptions, KeepOptions, VersionSettings):
    arguments = ("run", "corpus")

    corpus: Any = Field(description="A file, folder, glob or fsspec URL, read with the run's columns by default.")
    out: str = Field(
        min_length=1, description="The folder of Parquet parts. Only new or changed shards are scored into it."
    )
    rescore: bool = Field(False, description="Also score again the rows that an earlier version scored.")


class TopicsSettings(VersionSettings):
    words: int = Field(10, ge=1, description="Words to show for each topic.")
    relevance: float | None = Field(
        None, ge=0, le=1, description="1 ranks words by probability, 0 by how distinctive they are. A blend by default."
    )


class ExportSettings(KeepOptions, VersionSettings):
    out: str = Field(min_length=1, description="The file to write: .parquet, .csv or .npz.")
    documents: bool = Field(False, description="Export the document rows, not the topics.")

    @model_validator(mode="after")
    def _keep_needs_documents(self) -> Self:
        if self.keep and not self.documents:
            raise ValueError("--keep adds columns to the document rows: add --documents")
        return self


class UpdateSettings(ReadingJobSettings, RunSettings):
    corpus: Any = Field(None, description="Where the corpus is now, if not where the last version read it.")
    grow: bool = Field(False, description="Add the themes that the topics fail to explain as new topics.")
    rescore: bool = Field(False, description="Score every row with the new model, not only new and changed shards.")
    force: bool = Field(False, description="Publish even if many documents vanished or held-out fit collapsed.")
    skip_bad_shards: bool = Field(False, description="Skip and record damaged shards, even if the fit did not.")
    retain: int | None = Field(
        None, ge=1, description="Keep this many versions, and remove older ones. Remembered; 10 at first."
    )


class RollbackSettings(RunSettings):
    version: int | None = Field(None, ge=1, description="Go to this version, not the one that the current came from.")


class NameSettings(RunSettings):
    arguments = ("run", "topic", "name")

    topic: int = Field(description="The topic's id.")
    name: str = Field(max_length=200, description="Its name; an empty one takes the name away.")


class FlowSettings(PlannedSettings, JobSettings):
    arguments = ("flow",)

    flow: str = Field(description="A YAML file with `job:` and that job's settings, or `steps:` with a list of those.")
