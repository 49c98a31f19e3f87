"""Settings of `noisy-or`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from anchorflow.jobs.settings.base import NewRunSettings
from anchorflow.methods.options import NetworkOptions


class NoisyOrSettings(NewRunSettings, NetworkOptions):
    arguments = ("records",)
    finds = "causes"

    records: Any = Field(description="A file, folder, glob or fsspec URL; from Python, also a list or a frame.")
    causes: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        "auto", description="The number of causes; auto reads it from the spectrum."
    )
    items: Literal[True] = Field(True, description="Rows are always read as records of items.")
