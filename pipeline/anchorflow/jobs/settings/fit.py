"""Settings of `fit`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from anchorflow.corpus.text_options import TextOptions
from anchorflow.jobs.settings.base import NewRunSettings
from anchorflow.methods.options import MethodOptions


class FitSettings(NewRunSettings, TextOptions, MethodOptions):
    arguments = ("corpus",)
    finds = "topics"

    corpus: Any = Field(description="A file, folder, glob or fsspec URL; from Python, also a list or a frame.")
    topics: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        "auto", description="The number of topics; auto chooses it from the data."
    )
    seeds: str | None = Field(None, description="YAML file of topic names and their words: pins those topics.")
