"""Take what a run still holds of removed rows out of it: their excerpts, and words that no other row has.

Their tokens and staged copies go when the run is pruned.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.corpus.tokenizing.words import Words
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.model.model import Model, word_files
from anchorflow.report.page import EXAMPLES_FILE
from anchorflow.runs.folder import LEXICON_FILE, REPORT_FILE, SCRATCH, TOKENS, WORDS_FILE, DamagedFileError
from anchorflow.runs.records import Manifest, Part
from anchorflow.runs.versions import pieces_of, shards_in
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import compute, shared, task, tree_sum

_VERSION_PAGE = re.compile(r"report-(\d+)\.html")


class Erasure:
    """`pieces` are the corpus as it is now, and `current` is the version that has its rows."""

    def __init__(self, current: Model, pieces: Sequence[Piece]) -> None:
        self._current, self._run, self._pieces = current, current.run, pieces
        self._is_held: dict[str, bool] = {}

    def of_current(self, is_used: Flags) -> Model:
        """Words keep their columns and lose their spelling, so no remaining row is scored differently."""
        model = self._current
        lexicon = model.lexicon.without(np.flatnonzero(~is_used).tolist(), self._absent(model.lexicon, ()))
        if (saved := lexicon.to_bytes()) != model.saved_lexicon:
            record = self._run.rewrite(model.record, word_files(lexicon.words, saved))
            self._current = replace(model, record=record, words=lexicon.words, saved_lexicon=saved)
        return self._current

    def of_others(self, others: Mapping[str, Sequence[Part] | None], manifest: Manifest) -> None:
        """A version that read a shard which has changed or gone loses its excerpts, and the words that no row holds."""
        run, present = self._run, shards_in(self._pieces).items()
        stale = [
            folder
            for folder, parts in others.items()
            if not parts or not shards_in(pieces_of(run, parts)).items() <= present
        ]
        sound = {entry.version for entry in manifest.versions if entry.folder not in stale}
        pages = [_VERSION_PAGE.fullmatch(name) for name in storage.list_names(run.url)]
        quoting = [page[0] for page in pages if page and int(page[1]) not in sound]
        quoting += [f"{folder}/{name}" for folder in stale for name in (REPORT_FILE, EXAMPLES_FILE)]
        if quoting:
            run.guard.check()
            storage.remove_files(map(run.path, quoting))
        # A killed `evaluate` may have left a copy of the corpus. A running one goes back to the shards.
        storage.remove([run.path(SCRATCH)])
        for folder in stale:
            try:
                self._of_version(folder)
            except DamagedFileError:
                # No job can open this version, so its words are of no use.
                storage.remove_files(run.path(folder, name) for name in (WORDS_FILE, LEXICON_FILE))

    def _of_version(self, folder: str) -> None:
        run, record = self._run, self._run.version(folder)
        lexicon = Lexicon.from_bytes(run.read(record, LEXICON_FILE), self._current.tokenizer)
        cleared = lexicon.without((), self._absent(lexicon, set(lexicon.words) - set(self._current.words)))
        # The lexicon is written first, so after a kill only the list of words may still be the old one.
        is_same = cleared.to_bytes() == lexicon.to_bytes() and json.loads(run.read(record, WORDS_FILE)) == cleared.words
        changes = record.changes.model_copy(update={"themes": [], "earlier_words": {}})
        if not is_same or changes != record.changes:
            files = {} if is_same else word_files(cleared.words, cleared.to_bytes())
            run.rewrite(record.model_copy(update={"changes": changes, "notes": []}), files)

    def _absent(self, lexicon: Lexicon, doubtful: Collection[str]) -> set[str]:
        """Of these words, and of the parts of the lexicon's phrases, those that no row of the corpus holds."""
        joined = lexicon.rules.joined
        words = {*doubtful, *(part for pair in joined.values() for part in pair)} - joined.keys()
        if unknown := sorted(words - self._is_held.keys()):
            current = self._current
            cache = shared(TokenCache(self._run.path(TOKENS), current.reading, current.lexicon.options))
            hashes = shared(Words.of(unknown).hashes)
            counts = compute(tree_sum([task(_occurrences, cache, piece, hashes) for piece in self._pieces]))
            self._is_held |= dict(zip(unknown, (counts > 0).tolist(), strict=True))
        return {word for word in words if not self._is_held[word]}


def _occurrences(cache: TokenCache, piece: Piece, hashes: Integers) -> Integers:
    return np.isin(hashes, cache.summary(piece).words.hashes).astype(np.int64)
