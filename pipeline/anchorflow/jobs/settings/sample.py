"""Settings of `sample`."""

from pydantic import Field

from anchorflow.jobs.settings.base import JobSettings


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
