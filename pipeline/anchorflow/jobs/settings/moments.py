"""Settings of `moments`."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.text_options import TextOptions
from anchorflow.jobs.settings.base import PlannedSettings
from anchorflow.runtime.options import ClusterOptions


class MomentsSettings(PlannedSettings, ClusterOptions, ReadOptions, TextOptions):
    arguments = ("corpus",)

    corpus: Any = Field(description="A file, folder, glob or fsspec URL; from Python, also a list or a frame.")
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
