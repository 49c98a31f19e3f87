"""Take what a run still holds of removed rows out of it: their excerpts, and words that no other row has.

Their tokens and staged copies go when the run is pruned.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from anchorflow.arrays import Flags
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.model.model import LEXICON_FILE, WORDS_FILE, Model, word_files
from anchorflow.report.page import EXAMPLES_FILE
from anchorflow.runs.folder import REPORT_FILE, DamagedFileError, RunFolder
from anchorflow.runs.records import Manifest, Part
from anchorflow.runtime import storage

_VERSION_PAGE = re.compile(r"report-(\d+)\.html")


def without_unused_words(model: Model, is_used: Flags) -> Model:
    """The words keep their columns and lose their spelling, so no remaining row is scored differently."""
    if is_used.all() or model.lexicon.options.vocabulary:
        return model
    lexicon = model.lexicon.without(np.flatnonzero(~is_used))
    record = model.run.rewrite(model.record, word_files(lexicon.words, lexicon.to_bytes()))
    return replace(model, record=record, words=lexicon.words, saved_lexicon=lexicon.to_bytes())


def erase_from_other_versions(
    current: Model, parts: Sequence[Part], others: Mapping[str, Sequence[Part] | None], manifest: Manifest
) -> None:
    """A version that read a piece which `current` lacks loses its excerpts, and the words that `current` lacks."""
    run, keys = current.run, {part.key for part in parts}
    stale = [folder for folder, read in others.items() if not read or any(part.key not in keys for part in read)]
    if not stale:
        return
    clean = {entry.version for entry in manifest.versions if entry.folder not in stale} | {current.version}
    pages = [_VERSION_PAGE.fullmatch(name) for name in storage.list_names(run.url)]
    quoting = [page[0] for page in pages if page and int(page[1]) not in clean]
    quoting += [f"{folder}/{name}" for folder in stale for name in (REPORT_FILE, EXAMPLES_FILE)]
    run.guard.check()
    storage.remove_files(map(run.path, quoting))
    words = set(current.words)
    for folder in stale:
        try:
            _keep_only(words, run, folder, current)
        except DamagedFileError:
            # No job can open this version, so its words are of no use.
            storage.remove(run.path(folder, name) for name in (WORDS_FILE, LEXICON_FILE))


def _keep_only(words: set[str], run: RunFolder, folder: str, current: Model) -> None:
    record, files = run.version(folder), {}
    spellings = json.loads(run.read(record, WORDS_FILE))
    if columns := [column for column, word in enumerate(spellings) if word not in words]:
        lexicon = Lexicon.from_bytes(run.read(record, LEXICON_FILE), current.tokenizer).without(np.array(columns))
        files = word_files(lexicon.words, lexicon.to_bytes()) if lexicon.words != spellings else {}
    changes = record.changes.model_copy(update={"themes": [], "earlier_words": {}})
    if files or changes != record.changes:
        run.rewrite(record.model_copy(update={"changes": changes, "notes": []}), files)
