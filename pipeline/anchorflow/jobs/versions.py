"""List the versions that a run keeps."""

from anchorflow.jobs.settings.base import RunSettings
from anchorflow.jobs.summary import Summary
from anchorflow.model.run import RunFolder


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
