"""List the versions that a run keeps, and go back to one."""

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.settings import RollbackSettings, RunSettings
from anchorflow.runs.folder import RunFolder


def run(settings: RunSettings) -> Summary:
    folder = RunFolder.at(settings.run)
    manifest = folder.published()
    rows = []
    for entry in manifest.versions:
        record = folder.version(entry.folder)
        rows.append(
            {
                "version": entry.version,
                "current": entry.version == manifest.current,
                "published": entry.published,
                "parent": record.parent,
                "documents": record.facts["documents"],
                "topics": len(record.topic_ids),
                "added": record.changes.added,
                "retired": record.changes.retired,
            }
        )
    return Summary(rows=rows)


def rollback(settings: RollbackSettings) -> Summary:
    """Nothing is removed, so a rollback can itself be undone."""
    folder = RunFolder.at(settings.run)
    with folder.changing() as manifest:
        wanted = settings.version or folder.version(folder.entry(manifest).folder).parent
        if wanted is None:
            raise InputError(f"Version {manifest.current} of {folder} is a first fit: there is nothing to go back to.")
        entry = folder.entry(manifest, wanted)
        folder.commit(manifest.model_copy(update={"current": entry.version}))
        folder.show(entry.folder)
    return Summary(
        f"Version {entry.version} is now current, in place of {manifest.current}.",
        {"run": str(folder), "version": entry.version, "previous_version": manifest.current},
    )
