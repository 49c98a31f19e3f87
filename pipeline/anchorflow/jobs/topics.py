"""List a run's topics."""

from anchorflow.jobs.settings.run import TopicsSettings
from anchorflow.jobs.summary import Summary
from anchorflow.model.model import load


def run(settings: TopicsSettings) -> Summary:
    return Summary(rows=load(settings.run, settings.version).topics(settings.words, settings.relevance))
