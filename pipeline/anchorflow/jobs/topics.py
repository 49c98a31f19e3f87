"""List a run's topics, and name them."""

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.settings import NameSettings, TopicsSettings
from anchorflow.model.model import load
from anchorflow.runs.folder import RunFolder


def run(settings: TopicsSettings) -> Summary:
    model = load(settings.run, settings.version)
    return Summary(rows=model.topics(settings.words, settings.relevance, settings.level))


def name(settings: NameSettings) -> Summary:
    """Names belong to the run and not to a version, so they last through updates and rollbacks."""
    folder, topic, name = RunFolder.at(settings.run), settings.topic, settings.name.strip()
    folder.published()
    with folder.guard.held():
        manifest = folder.published()
        if topic not in folder.version(folder.entry(manifest).folder).topic_ids:
            raise InputError(f"{folder} has no topic {topic}. `anchorflow topics` lists the ids.")
        names = {each: text for each, text in {**manifest.names, topic: name}.items() if text}
        folder.commit(manifest.model_copy(update={"names": names}))
    message = f"Topic {topic} is named {name!r}." if name else f"Topic {topic} has no name."
    return Summary(message, {"topic": topic, "name": name or None})
