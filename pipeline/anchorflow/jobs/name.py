"""Name topics and groups. Names belong to the run and not to a version, so they last through updates and rollbacks."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from anchorflow.errors import InputError, RunError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.settings import MOST_NAME_LENGTH, NameSettings
from anchorflow.model.model import Model
from anchorflow.runs.folder import RunFolder
from anchorflow.runs.records import Manifest
from anchorflow.runtime.secrets import redact

_ID_COLUMNS = ("id", "topic")
_MOST_ROWS = 1_000_000
_FORM = "A table of names has the columns `id` and `name`, as `anchorflow export --tree` writes it."
# `export` puts an apostrophe before what a spreadsheet would run.
_DEFUSED = re.compile(r"^'(?=\s*[=+\-@])")


def run(settings: NameSettings) -> Summary:
    folder = RunFolder.at(settings.run)
    folder.published()
    with folder.guard.held():
        manifest = folder.published()
        model = Model.read(folder, folder.entry(manifest).folder, manifest.names)
        if settings.suggest:
            return _suggest(model, manifest, settings.suggest)
        if settings.from_:
            return _from_table(model, manifest, settings.from_, settings.encoding)
        node, name = settings.topic or 0, (settings.name or "").strip()
        kind = "Topic" if model.tree.is_topic(node) else "Group"
        _commit(folder, manifest, {node: name})
    message = f"{kind} {node} is named {name!r}." if name else f"{kind} {node} has no name."
    return Summary(message, {"topic": node, "name": name or None})


def _commit(folder: RunFolder, manifest: Manifest, given: Mapping[int, str], writer: str | None = None) -> Manifest:
    """An empty name takes the name away. `writer` is the language model, if no person gave these."""
    if not given:
        return manifest
    names = {node: name for node, name in {**manifest.names, **given}.items() if name}
    writers = {node: each for node, each in {**manifest.suggested_by, **dict.fromkeys(given, writer)}.items() if each}
    return folder.commit(manifest.model_copy(update={"names": names, "suggested_by": writers}))


def _from_table(model: Model, manifest: Manifest, url: str, encoding: str) -> Summary:
    """All of its names are taken, or none. A row that is as `export` wrote it changes nothing."""
    source, names = redact(url), dict[int, str]()
    for key, cell in _read_table(url, encoding):
        if not (name := " ".join(_DEFUSED.sub("", str(cell or "")).split())):
            continue
        if not (number := re.fullmatch(r"\s*([0-9]{1,10})(\.0*)?\s*", str(key))):
            raise InputError(f"{source} has {key!r:.40} as the id for {name!r:.40}. {_FORM}")
        if (node := int(number[1])) not in model.tree:
            raise InputError(
                f"{source} names {node}, and version {model.version} has no such topic or group. Remove that row."
            )
        if len(name) > MOST_NAME_LENGTH:
            raise InputError(f"{source} has a name of over {MOST_NAME_LENGTH} characters for {node}. Shorten it.")
        if names.setdefault(node, name) != name:
            raise InputError(f"{source} calls {node} both {names[node]!r} and {name!r}. Keep one.")
    if not names:
        raise InputError(f"{source} holds no name. Fill in its `name` column.")
    changed = {node: name for node, name in names.items() if name != manifest.names.get(node)}
    _commit(model.run, manifest, changed)
    message = f"Took {quantity(len(changed), 'name')} from {source}; {len(names) - len(changed):,} were there already."
    return Summary(message, {"named": len(changed)}, [{"id": node, "name": name} for node, name in changed.items()])


def _read_table(url: str, encoding: str) -> list[tuple[Any, Any]]:
    """Ids and names, from any file that could be a corpus."""
    # A single name needs neither Arrow nor Dask.
    from anchorflow.corpus.options import ReadOptions
    from anchorflow.corpus.reading.batches import read_piece
    from anchorflow.corpus.reading.pieces import plan_pieces
    from anchorflow.runtime.cluster import in_this_thread
    from anchorflow.runtime.scratch import temporary_folder

    errors = []
    for column in _ID_COLUMNS:
        reading = ReadOptions.checked({"text_column": "name", "id_column": column, "encoding": encoding})
        try:
            with temporary_folder() as staging, in_this_thread():
                pieces = plan_pieces(url, reading, staging).pieces
                if sum(piece.n_rows for piece in pieces) > _MOST_ROWS:
                    raise InputError(f"{redact(url)} has over {_MOST_ROWS:,} rows.")
                batches = [batch for piece in pieces for batch in read_piece(piece, reading)]
                return [(row["id"], row["text"]) for batch in batches for row in batch.to_pylist()]
        except InputError as error:
            errors.append(str(error))
    # The reader's advice on columns is about flags that this command does not have.
    cause = re.sub(r"[^.]*--(text|id)-column[^.]*\.", "", errors[0])
    raise InputError(f"{cause} {_FORM}")


def _suggest(model: Model, manifest: Manifest, writer: str) -> Summary:
    """From the topics up, so that a group is named after its members. Names are saved as they come."""
    from anchorflow.jobs.suggesting import Suggester

    named: dict[int, str] = {}
    with Suggester(model, writer) as suggester:
        for level in range(len(model.tree.levels), 0, -1):
            # A person's name stays, and a rerun asks only for what this language model has not yet named.
            nodes = [
                node
                for node in model.tree.ids(level)
                if node not in manifest.names or manifest.suggested_by.get(node, writer) != writer
            ]
            found: dict[int, str] = {}
            try:
                for node, name in suggester.names(replace(model, names=manifest.names), level, nodes):
                    found[node] = name
            finally:
                manifest = _commit(model.run, manifest, found, writer)
            named |= found
    failed, unusable = suggester.failures, suggester.unusable
    if failed or (unusable and not named):
        cause = next(iter(failed.values()), "no reply was a short name")
        raise RunError(
            f"{writer} gave {quantity(len(named), 'name')}, and not the rest ({cause}). Run again to ask for those."
        )
    notes = [f"These keep their labels, since the reply was no short name: {', '.join(map(str, unusable))}."]
    facts = {"named": len(named), "named_by": writer, "unusable": unusable}
    rows = [{"id": node, "name": name, "label": model.labels[node]} for node, name in named.items()]
    message = f"{writer} wrote {quantity(len(named), 'name')}. Check them: they are recorded as model-written."
    return Summary(message, facts, rows, notes if unusable else [])
