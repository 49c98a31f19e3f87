"""Make a kept version the current one. Nothing is removed, so a rollback can itself be undone."""

from anchorflow.errors import InputError
from anchorflow.jobs.settings.run import RollbackSettings
from anchorflow.jobs.summary import Summary
from anchorflow.model.run import RunFolder


def run(settings: RollbackSettings) -> Summary:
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
