"""The folder that one attempt at a version writes, which nothing refers to until the manifest does.

`version.json` is written after the model's other files, so a later attempt can tell that the model is whole.
"""

import uuid
from dataclasses import dataclass

import numpy as np

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.errors import RunError
from anchorflow.model.model import Model
from anchorflow.model.records import Manifest
from anchorflow.model.run import VERSION_FILE, VERSIONS, RunFolder
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note


@dataclass(frozen=True)
class Draft:
    """The folder of the next version. Its name starts with a fingerprint of what goes into it."""

    run: RunFolder
    folder: str
    number: int
    is_saved: bool
    """Whether an unfinished attempt has left its model there."""

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest, corpus: CountedCorpus, recipe: object) -> "Draft":
        inputs = fingerprint_of([corpus.cached_names(piece) for piece in corpus.pieces], corpus.lexicon.words, recipe)
        prefix = f"{manifest.sequence + 1:08d}-{inputs[:12]}-"
        for name in storage.list_names(run.path(VERSIONS)):
            if name.startswith(prefix) and storage.exists(run.path(VERSIONS, name, VERSION_FILE)):
                note("Resuming with the model that an earlier attempt learnt.")
                return cls(run, f"{VERSIONS}/{name}", manifest.next_version, is_saved=True)
        return cls(run, f"{VERSIONS}/{prefix}{uuid.uuid4().hex[:8]}", manifest.next_version, is_saved=False)

    def save(self, model: Model) -> Model:
        if not all(np.isfinite(array).all() for array in vars(model.fitted).values()):
            raise RunError("The fit gave values that are not finite, so nothing was published. Try another --seed.")
        for name, data in {**model.files(), VERSION_FILE: model.record.to_bytes()}.items():
            storage.write_bytes(self.run.path(self.folder, name), data)
        return model

    def saved_model(self) -> Model:
        return Model.read(self.run, self.folder, {})
