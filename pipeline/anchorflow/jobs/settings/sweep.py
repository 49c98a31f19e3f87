"""Settings of `sweep`."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.text_options import TextOptions
from anchorflow.jobs.settings.base import PlannedSettings
from anchorflow.methods.options import MethodOptions
from anchorflow.runtime.options import ClusterOptions


class SweepSettings(PlannedSettings, ClusterOptions, ReadOptions, TextOptions, MethodOptions):
    arguments = ("corpus",)

    corpus: Any = Field(description="A file, folder, glob or fsspec URL; from Python, also a list or a frame.")
    topics: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        (5, 10, 20, 50), min_length=1, description="The numbers of topics to compare."
    )
    out: str = Field("sweep", description="The folder for sweep.html and sweep.parquet: a path or an fsspec URL.")

    @field_validator("topics", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return str(given).split(",") if isinstance(given, str | int) else given
