"""List the versions that a run keeps, and go back to one."""

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.settings import RollbackSettings, RunSettings
from anchorflow.runs.folder import DamagedFileError, RunFolder
from anchorflow.runs.records import Manifest


def run(settings: RunSettings) -> Summary:
    folder = RunFolder.at(settings.run)
    manifest = folder.published()
    rows = []
    for entry in manifest.versions:
        row = {"version": entry.version, "current": entry.version == manifest.current, "published": entry.published}
        try:
            record = folder.version(entry.folder)
        except DamagedFileError:
            rows.append(row | {"damaged": True})
            continue
        sizes = {"documents": record.facts["documents"], "topics": len(record.topic_ids)}
        changes = {"added": record.changes.added, "retired": record.changes.retired}
        rows.append(row | {"parent": record.parent} | sizes | changes)
    return Summary(rows=rows)


def rollback(settings: RollbackSettings) -> Summary:
    """Nothing is removed, so a rollback can itself be undone. If the last manifest is damaged, this restores it."""
    # Listing versions needs neither Dask nor the report.
    from anchorflow.jobs.report import show_report
    from anchorflow.model.model import Model
    from anchorflow.runs.versions import recovered

    folder = RunFolder.at(settings.run)
    try:
        is_damaged = not folder.published()
    except DamagedFileError:
        is_damaged = True
    with folder.guard.held():
        manifest = recovered(folder)
        wanted = settings.version or (manifest.current if is_damaged else _parent(folder, manifest))
        if wanted is None:
            raise InputError(f"Version {manifest.current} of {folder} is a first fit: there is nothing to go back to.")
        model = Model.read(folder, folder.entry(manifest, wanted).folder, manifest.names)
        folder.commit(manifest.model_copy(update={"current": wanted}))
        show_report(model)
    facts = {"run": str(folder), "version": wanted, "previous_version": manifest.current}
    if is_damaged:
        return Summary(f"Restored {folder} at version {wanted}. Check any name that was given just before.", facts)
    return Summary(f"Version {wanted} is now current, in place of {manifest.current}.", facts)


def _parent(folder: RunFolder, manifest: Manifest) -> int | None:
    return folder.version(folder.entry(manifest).folder).parent
