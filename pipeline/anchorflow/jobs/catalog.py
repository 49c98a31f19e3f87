"""Every job by name. One line here makes it a command, a flow-file job and a `run_job` name."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from anchorflow.jobs.settings.base import JobSettings
    from anchorflow.jobs.summary import Summary


class Job(NamedTuple):
    """Names in place of imports, so that `--help` loads no job."""

    module: str
    """The module of this package that has `run(settings)`."""
    settings: str
    """The settings class, as `module.Class` in the `settings` package."""
    purpose: str

    def settings_class(self) -> "type[JobSettings]":
        module, name = self.settings.split(".")
        found: type[JobSettings] = getattr(import_module(f"{__package__}.settings.{module}"), name)
        return found

    def run(self, settings: "JobSettings") -> "Summary":
        summary: Summary = import_module(f"{__package__}.{self.module}").run(settings)
        return summary


JOBS = {
    "fit": Job("fit", "fit.FitSettings", "Find the topics of a corpus, and a topic mix for every row."),
    "transform": Job("transform", "run.TransformSettings", "Score a corpus with a fitted model, to Parquet."),
    "topics": Job("topics", "run.TopicsSettings", "List a run's topics."),
    "export": Job("export", "run.ExportSettings", "Write a run's topics or document rows to one file."),
    "update": Job("update", "run.UpdateSettings", "Refit to a changed corpus, keeping topic ids and names."),
    "report": Job("report", "report.ReportSettings", "Write a run's report again, as one HTML file."),
    "evaluate": Job("evaluate", "evaluate.EvaluateSettings", "Measure a run's topics on a corpus."),
    "sweep": Job("sweep", "sweep.SweepSettings", "Compare several numbers of topics, with a plot."),
    "versions": Job("versions", "base.RunSettings", "List a run's versions."),
    "rollback": Job("rollback", "run.RollbackSettings", "Make an earlier version the current one."),
    "name": Job("name", "run.NameSettings", "Give a topic a name that lasts through updates."),
    "moments": Job("moments", "moments.MomentsSettings", "Export word co-occurrence counts, or their PMI."),
    "noisy-or": Job("noisy_or", "noisy_or.NoisyOrSettings", "Find the hidden causes of records of symptoms."),
    "run": Job("flow", "run.FlowSettings", "Run the jobs of a flow file."),
    "sample": Job("sample", "sample.SampleSettings", "Write a corpus drawn from a known topic model."),
    "demo": Job("demo", "demo.DemoSettings", "Fit the State of the Union addresses, with their trends."),
}
