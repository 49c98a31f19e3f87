"""The one way into a job, from the command line, a flow file or Python."""

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import JOBS, Summary
from anchorflow.jobs.settings import JobSettings
from anchorflow.model.model import Model, load
from anchorflow.options import suggestion
from anchorflow.runtime.progress import note, recording
from anchorflow.runtime.scratch import temporary_folder


def fit(
    corpus: Any, topics: int | Sequence[int] | str = "auto", out: str | os.PathLike[str] | None = None, **settings: Any
) -> Model:
    """Fit a path or URL, a list of texts, or a pandas, Arrow or Dask frame. Keywords are the flags of `fit`.

    Without `out`, the run lives in a temporary folder for as long as the model does.
    """
    if settings.get("dry_run"):
        raise InputError("A dry run gives no model. Call anchorflow.run_job('fit', ..., dry_run=True) for the plan.")
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(temporary_folder()) if out is None else out
        run_job("fit", corpus=corpus, topics=topics, out=folder, **settings)
        model = load(folder, tokenizer=settings.get("tokenizer"))
        weakref.finalize(model, cleanup.pop_all().close)
    for line in model.record.notes:
        note(line)
    return model


def run_job(job: str, /, **settings: Any) -> Summary:
    """Run any command by name, with its arguments and flags as keywords: `run_job("update", run="runs/news")`."""
    return execute(job, settings_for(job, settings))


def settings_for(job: str, given: Mapping[str, Any]) -> JobSettings:
    if job not in JOBS:
        raise InputError(f"There is no job {job!r}. {suggestion(job, JOBS)}")
    return JOBS[job].settings_class().checked(given)


def execute(job: str, settings: JobSettings) -> Summary:
    with recording() as times:
        summary = JOBS[job].run(settings)
    return replace(summary, seconds={name: round(seconds, 3) for name, seconds in times.items()})
