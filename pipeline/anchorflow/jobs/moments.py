"""Export a corpus's co-occurrence matrix or tensor as Parquet, with its vocabulary."""

import numpy as np

from anchorflow.corpus.counted import CountedCorpus, count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.dry_run import Learning, plan_summary, skipped_notes
from anchorflow.jobs.settings import MomentsSettings
from anchorflow.moments.export import (
    ENTRIES,
    MANIFEST,
    VOCABULARY,
    EntryValues,
    ExportManifest,
    Pmi,
    total_weight,
    write_entries,
    write_table,
)
from anchorflow.moments.stored import Counting, count_cooccurrence, persisted
from anchorflow.runs.guard import Guard
from anchorflow.runs.places import check_places
from anchorflow.runtime import storage
from anchorflow.runtime.progress import stage
from anchorflow.runtime.secrets import redact

# Holds the tokenized corpus while the job runs. It stays beside a half-written export, to mark it as ours.
_SCRATCH = "_unfinished_moments"


def run(settings: MomentsSettings) -> Summary:
    out, reading = storage.absolute(settings.out), settings.only(ReadOptions)
    check_places(settings.corpus, out)
    _check_folder(out, settings.overwrite)
    text = settings.only(TextOptions)
    if settings.dry_run:
        return plan_summary(settings.corpus, reading, settings, Learning(text))
    guard, scratch = Guard(out), storage.join(out, _SCRATCH)
    with guard.working(settings, lambda: _remove_scratch(out)):
        storage.write_bytes(storage.join(scratch, "started"), b"")
        layout = plan_pieces(settings.corpus, reading, storage.join(scratch, "staged"))
        corpus = count_corpus(layout.pieces, reading, text, storage.join(scratch, "tokens"))
        manifest = _export(corpus, settings, guard)
    n_entries = sum(part.n_entries for part in manifest.parts)
    facts = {
        "out": redact(out),
        "documents": manifest.n_documents,
        "words": manifest.n_words,
        "entries": n_entries,
        "parts": len(manifest.parts),
    }
    written = (
        f"{quantity(n_entries, 'pair' if settings.order == 2 else 'triple')} of {quantity(manifest.n_words, 'word')}"
    )
    message = f"Wrote {written} from {quantity(manifest.n_documents, 'document')} to {facts['out']}."
    return Summary(message, facts, notes=skipped_notes(layout))


def _export(corpus: CountedCorpus, settings: MomentsSettings, guard: Guard) -> ExportManifest:
    out, matrix, words = guard.folder, corpus.matrix(), corpus.lexicon.words
    with stage("Counting co-occurrences"):
        counting = Counting(settings.order, settings.weighting, by_length=settings.probabilities)
        stored = persisted(count_cooccurrence(matrix, counting, "Use a smaller --max-words, or more workers."))
        pmi = (
            Pmi.of(matrix, settings.weighting, corpus.document_frequency, corpus.n_documents) if settings.pmi else None
        )
        total = total_weight(stored) if settings.probabilities else None
        values = EntryValues(settings.min_count, pmi, total)
    with stage("Writing"):
        guard.check()
        storage.remove(storage.join(out, name) for name in (MANIFEST, ENTRIES))
        vocabulary = {"index": np.arange(len(words)), "word": words, "documents": corpus.document_frequency}
        write_table(storage.join(out, VOCABULARY), vocabulary)
        manifest = ExportManifest(
            order=settings.order,
            weighting=settings.weighting,
            n_words=len(words),
            n_documents=corpus.n_documents,
            min_count=settings.min_count,
            values=values.names,
            parts=write_entries(stored, values, out, before_each=guard.check),
        )
        guard.check()
        storage.write_bytes(storage.join(out, MANIFEST), manifest.model_dump_json(indent=1).encode())
    return manifest


def _check_folder(out: str, overwrite: bool) -> None:
    shown = redact(out)
    names = set(storage.list_names(out))
    ours = {MANIFEST, VOCABULARY, ENTRIES, _SCRATCH} if names & {MANIFEST, _SCRATCH} else set()
    if foreign := sorted(names - ours):
        raise InputError(f"{shown} holds {foreign[0]}, which moments did not write. Choose another --out.")
    if MANIFEST in names and not overwrite:
        raise InputError(f"{shown} already holds an export. Add --overwrite to replace it, or choose another --out.")


def _remove_scratch(out: str) -> None:
    names = storage.list_names(out)
    if MANIFEST in names or names == [_SCRATCH]:
        storage.remove([storage.join(out, _SCRATCH)])
