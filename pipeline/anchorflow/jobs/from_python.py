"""`anchorflow.fit`: the fit job as a function that returns its model."""

import os
import weakref
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any

from anchorflow.errors import InputError
from anchorflow.jobs.runner import run_job
from anchorflow.model.model import Model, load
from anchorflow.runtime.progress import note


def fit(corpus: Any, topics: int | str = "auto", out: str | os.PathLike[str] | None = None, **settings: Any) -> Model:
    """Fit a path or URL, a list of texts, or a pandas, Arrow or Dask frame. Keywords are the flags of `fit`.

    Without `out`, the run lives in a temporary folder for as long as the model does.
    """
    if settings.get("dry_run"):
        raise InputError("A dry run gives no model. Call anchorflow.run_job('fit', ..., dry_run=True) for the plan.")
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(TemporaryDirectory(prefix="anchorflow-")) if out is None else out
        run_job("fit", corpus=corpus, topics=topics, out=folder, **settings)
        model = load(folder, tokenizer=settings.get("tokenizer"))
        weakref.finalize(model, cleanup.pop_all().close)
    for line in model.record.notes:
        note(line)
    return model
