"""The one way into a job, from the command line, a flow file or Python."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import JOBS
from anchorflow.jobs.settings.base import JobSettings, suggestion
from anchorflow.jobs.summary import Summary
from anchorflow.runtime.progress import recording


def run_job(job: str, /, **settings: Any) -> Summary:
    """Run any command by name, with its arguments and flags as keywords: `run_job("update", run="runs/news")`."""
    return execute(job, settings_for(job, settings))


def settings_for(job: str, given: Mapping[str, Any]) -> JobSettings:
    if job not in JOBS:
        raise InputError(f"There is no job {job!r}. {suggestion(job, JOBS)}")
    return JOBS[job].settings_class().checked(given)


def execute(job: str, settings: JobSettings) -> Summary:
    with recording() as times:
        summary = JOBS[job].run(settings)
    return replace(summary, seconds={name: round(seconds, 3) for name, seconds in times.items()})
