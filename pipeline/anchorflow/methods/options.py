"""The table of topic methods, and their settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from anchorflow.options import Options


@dataclass(frozen=True)
class Method:
    """To add a method, write its `solve` function and give it a row in `METHODS`."""

    solve: str
    """The function's name, so that a fit imports only its own method.

    It takes `(moments, documents, n_topics, options)` and returns a list of `Topics` for refinement to choose from.
    """
    order: Literal[2, 3] | None
    """The highest moment that it reads. With None it gets the count matrix instead, and no refinement unless asked."""
    settings: tuple[str, ...]
    """The fields of `MethodOptions` that it reads, besides those that all methods do."""


METHODS = {
    "anchors": Method(
        "anchorflow.methods.anchors:anchor_starts", 2, ("moments", "weighting", "anchor_search", "rectify")
    ),
    "tensor": Method("anchorflow.methods.tensor:tensor_starts", 3, ("moments", "weighting", "concentration")),
    "jennrich": Method("anchorflow.methods.tensor:tensor_starts", 3, ("moments", "weighting", "concentration")),
    "nmf": Method("anchorflow.methods.nmf:nmf_starts", None, ("loss", "solver", "tfidf")),
}

if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal[tuple(METHODS)]


class MethodOptions(Options):
    method: MethodName = Field("anchors", description="How topics are found.")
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

    @model_validator(mode="after")
    def _refuse_idle_settings(self) -> Self:
        for name in sorted(self.model_fields_set):
            if _is_idle(name, self.method):
                readers = " or ".join(method for method in METHODS if not _is_idle(name, method))
                raise ValueError(
                    f"--{name.replace('_', '-')} does nothing with --method {self.method}. "
                    f"Leave it out, or use --method {readers}"
                )
        return self

    @classmethod
    def applicable(cls, values: Mapping[str, Any]) -> Self:
        """The options among these values that their method reads, as from the settings that a run saved."""
        method = values.get("method", cls.model_fields["method"].default)
        return cls(**{name: values[name] for name in cls.model_fields if name in values and not _is_idle(name, method)})


def _is_idle(name: str, method: str) -> bool:
    return name not in METHODS[method].settings and any(name in other.settings for other in METHODS.values())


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
