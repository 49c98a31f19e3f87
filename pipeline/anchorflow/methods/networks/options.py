"""Settings of noisy-OR learning."""

from typing import Literal

from pydantic import Field

from anchorflow.options import Options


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
