"""Topic models from sharded corpora by the method of moments, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anchorflow import tensor
    from anchorflow.errors import ConvergenceWarning, InputError
    from anchorflow.estimators.nmf import NMF
    from anchorflow.estimators.noisy_or import NoisyOr
    from anchorflow.estimators.topic_model import TopicModel
    from anchorflow.jobs.runner import fit, run_job
    from anchorflow.model.model import Model, load
    from anchorflow.moments.export import open_moments

__all__ = [
    "NMF",
    "ConvergenceWarning",
    "InputError",
    "Model",
    "NoisyOr",
    "TopicModel",
    "fit",
    "load",
    "open_moments",
    "run_job",
    "tensor",
]

# Each name is imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "ConvergenceWarning": "errors",
    "InputError": "errors",
    "Model": "model.model",
    "NMF": "estimators.nmf",
    "NoisyOr": "estimators.noisy_or",
    "TopicModel": "estimators.topic_model",
    "fit": "jobs.runner",
    "load": "model.model",
    "open_moments": "moments.export",
    "run_job": "jobs.runner",
}
_MODULES = ("exact_nmf", "synthetic", "tensor")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_MODULES})
