"""Settings of the topic methods."""

from typing import Literal

from pydantic import Field

from anchorflow.options import Options


class MethodOptions(Options):
    method: Literal["anchors", "tensor", "jennrich", "nmf"] = Field("anchors", description="How topics are found.")
    refine: int | None = Field(
        None,
        ge=0,
        description="Likelihood passes after the method; 0 keeps its estimate. "
        "By default they stop when held-out fit stops improving, and nmf gets none.",
    )
    moments: Literal["auto", "stored", "factored"] = Field(
        "auto", description="Store the co-occurrences, or take products straight from the counts."
    )
    weighting: Literal["presence", "counts"] = Field(
        "counts", description="In the moments, count a word once a document or each time it occurs."
    )
    anchor_search: Literal["furthest", "lp"] = Field(
        "furthest", description="Find anchors as the furthest rows from a span, or by linear programs."
    )
    rectify: bool = Field(False, description="Make the second moment nonnegative before the anchor search.")
    concentration: float | None = Field(
        None, gt=0, description="Sum of the Dirichlet prior, for tensor and jennrich. Estimated by default."
    )
    loss: Literal["frobenius", "kullback-leibler"] = Field("frobenius", description="What nmf minimizes.")
    solver: Literal["auto", "hals", "mu"] = Field("auto", description="HALS or multiplicative updates, for nmf.")
    tfidf: bool = Field(True, description="Weigh the counts by tf-idf, for nmf.")
    seed: int = Field(0, ge=0, description="Seed of every random choice.")


class NetworkOptions(Options):
    refine: int | None = Field(
        None,
        ge=0,
        description="Likelihood passes after the moments; 0 keeps their estimate. "
        "By default they stop when the likelihood stops rising.",
    )
    moments: Literal["auto", "stored", "projected"] = Field(
        "auto", description="Count all triples of symptoms, or stream a projection of them."
    )
    seed: int = Field(0, ge=0, description="Seed of every random choice.")
