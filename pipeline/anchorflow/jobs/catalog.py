"""Every job by name, and what a job hands back. A line in `JOBS` makes a command, a flow job and a `run_job` name."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from anchorflow.jobs.settings import JobSettings


class Job(NamedTuple):
    """Names in place of imports, so that `--help` loads no job."""

    function: str
    """`module:function` within this package. It takes the settings and returns a `Summary`."""
    settings: str
    """A class in `settings.py`."""
    purpose: str

    def settings_class(self) -> "type[JobSettings]":
        found: type[JobSettings] = resolve_name(f"{__package__}.settings:{self.settings}")
        return found

    def run(self, settings: "JobSettings") -> "Summary":
        summary: Summary = resolve_name(f"{__package__}.{self.function}")(settings)
        return summary


JOBS = {
    "fit": Job("fit:run", "FitSettings", "Find the topics of a corpus, and a topic mix for every row."),
    "transform": Job("transform:run", "TransformSettings", "Score a corpus with a fitted model, to Parquet."),
    "topics": Job("topics:run", "TopicsSettings", "List a run's topics, or the groups above them."),
    "export": Job("export:run", "ExportSettings", "Write a run's topics or document rows to one file."),
    "update": Job("update:run", "UpdateSettings", "Bring a run up to date with its changed corpus."),
    "report": Job("report:run", "ReportSettings", "Write a run's report again, as one HTML file."),
    "find": Job("find:run", "FindSettings", "Find documents: typical of a topic, or near a text or a document."),
    "select": Job("select:run", "SelectSettings", "Write a sample of the corpus that is balanced across topics."),
    "evaluate": Job("evaluate:run", "EvaluateSettings", "Measure a run's topics on a corpus."),
    "sweep": Job("sweep:run", "SweepSettings", "Compare several numbers of topics, with a plot."),
    "versions": Job("versions:run", "RunSettings", "List a run's versions."),
    "rollback": Job("versions:rollback", "RollbackSettings", "Make an earlier version the current one."),
    "name": Job("name:run", "NameSettings", "Give topics and groups names that last through updates."),
    "edit": Job("edit:run", "EditSettings", "Merge, split or drop topics, as a new version."),
    "moments": Job("moments:run", "MomentsSettings", "Export word co-occurrence counts, or their PMI."),
    "noisy-or": Job("fit:noisy_or", "NoisyOrSettings", "Find the hidden causes of records of symptoms."),
    "run": Job("flow:run", "FlowSettings", "Run the jobs of a flow file."),
    "sample": Job("sample:run", "SampleSettings", "Write a corpus drawn from a known topic model."),
    "demo": Job("demo:run", "DemoSettings", "Fit the State of the Union addresses, with their trends."),
}


@dataclass(frozen=True)
class Summary:
    message: str = ""
    """One sentence on what was done. A job that only lists things leaves it empty."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Figures and paths, as JSON values."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """The closing table."""
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    """The time of each stage."""

    def as_json(self) -> Any:
        return self.as_object() if self.message else self.rows

    def as_object(self) -> dict[str, Any]:
        return {"message": self.message, **self.facts, "rows": self.rows, "notes": self.notes, "seconds": self.seconds}


def quantity(number: int, noun: str) -> str:
    """
    >>> quantity(1, "shard"), quantity(1200, "row")
    ('1 shard', '1,200 rows')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
