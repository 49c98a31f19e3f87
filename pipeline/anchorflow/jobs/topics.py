"""List a run's topics, or the groups of one level."""

from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.settings import TopicsSettings
from anchorflow.model.model import load


def run(settings: TopicsSettings) -> Summary:
    model = load(settings.run, settings.version)
    return Summary(rows=model.topics(settings.words, settings.relevance, settings.level))
