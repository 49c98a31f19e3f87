"""Write a corpus drawn from a planted model, and that model beside it."""

import io

import numpy as np

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.settings import SampleSettings
from anchorflow.runtime import storage
from anchorflow.runtime.progress import stage
from anchorflow.runtime.reach import check_workers_reach
from anchorflow.runtime.secrets import redact
from anchorflow.synthetic import plant

# The underscore hides it from readers of the folder.
TRUTH_FILE = "_truth.npz"


def run(settings: SampleSettings) -> Summary:
    folder = storage.absolute(settings.out)
    shown = redact(folder)
    if storage.list_names(folder):
        raise InputError(f"{shown} is not empty. Choose another --out, or remove it.")
    model = plant(
        settings.words,
        settings.topics,
        anchors=settings.anchors,
        concentration=settings.concentration,
        correlated=settings.correlated,
        seed=settings.seed,
    )
    check_workers_reach(folder)
    with stage("Sampling"):
        # The next seed, so that the documents do not reuse the random numbers that made the model.
        model.write(folder, settings.documents, settings.length, settings.shards, settings.seed + 1)
        truth = io.BytesIO()
        np.savez(truth, components=model.components, vocabulary=model.words, alpha=model.alpha, anchors=model.anchors)
        storage.write_bytes(storage.join(folder, TRUTH_FILE), truth.getbuffer())
    return Summary(
        f"Wrote {quantity(settings.documents, 'document')} on {settings.topics} topics to {shown}.",
        {"corpus": shown, "documents": settings.documents, "truth": storage.join(shown, TRUTH_FILE)},
    )
