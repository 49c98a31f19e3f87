"""Settings of `evaluate`."""

from typing import Any

from pydantic import Field

from anchorflow.corpus.options import ReadOptions
from anchorflow.jobs.settings.base import VersionSettings
from anchorflow.jobs.settings.run import ReadingJobSettings


class EvaluateSettings(ReadingJobSettings, ReadOptions, VersionSettings):
    arguments = ("run", "corpus")

    corpus: Any = Field(None, description="A file, folder, glob or fsspec URL. By default, the run's own corpus.")
    label_column: str | None = Field(None, description="Compare each document's main topic with this column, by NMI.")
