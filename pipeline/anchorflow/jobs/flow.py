"""Run the jobs of a flow file, in order. Every step is checked before the first one starts."""

import os
import re
from typing import Any

import yaml

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import JOBS, Summary, quantity
from anchorflow.jobs.runner import execute, settings_for
from anchorflow.jobs.settings import FlowSettings, JobSettings, PlannedSettings
from anchorflow.options import suggestion
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note
from anchorflow.runtime.secrets import redact

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def run(settings: FlowSettings) -> Summary:
    steps = read_flow(settings.flow)
    summaries = []
    for number, (job, step) in enumerate(steps, 1):
        note(f"Step {number} of {len(steps)}: {job}")
        summaries.append(_plan(job, step, is_first=number == 1) if settings.dry_run else execute(job, step))
    done = list(zip((job for job, _ in steps), summaries, strict=True))
    return Summary(
        f"{'Planned' if settings.dry_run else 'Ran'} {quantity(len(steps), 'step')} of {redact(settings.flow)}.",
        {"steps": [{"job": job, **summary.as_object()} for job, summary in done]},
        next((summary.rows for summary in reversed(summaries) if summary.rows), []),
        [f"{job}: {line}" for job, summary in done for line in (summary.message, *summary.notes) if line],
    )


def read_flow(url: str) -> list[tuple[str, JobSettings]]:
    name = redact(url)
    try:
        flow = yaml.safe_load(storage.read_bytes(url))
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no flow file {name}. Give the path of a YAML file.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    steps = []
    for number, step in enumerate(_listed_steps(flow, name), 1):
        try:
            steps.append(_checked(step))
        except InputError as error:
            raise InputError(f"{name}, step {number}: {error}") from None
    return steps


def _listed_steps(flow: Any, name: str) -> list[Any]:
    if not isinstance(flow, dict) or "steps" not in flow:
        return [flow]
    if stray := [key for key in flow if key != "steps"]:
        raise InputError(f"{name} has {stray[0]!r} beside `steps`. Put it in each step that needs it.")
    if not isinstance(flow["steps"], list) or not flow["steps"]:
        raise InputError(f"`steps` in {name} must be a list of jobs, each starting with `- job: NAME`.")
    return flow["steps"]


def _checked(step: Any) -> tuple[str, JobSettings]:
    if not isinstance(step, dict) or not step:
        raise InputError("Expected `job: NAME` and that job's settings, or `steps:` and a list of those.")
    given = {str(key).replace("-", "_"): _filled(value) for key, value in step.items()}
    if "job" not in given:
        first = next(iter(given))
        raise InputError(f"There is no `job` key; the first is {first!r}. {suggestion(first, ['job', 'steps'])}")
    job = str(given.pop("job"))
    if job in JOBS and JOBS[job].settings_class() is FlowSettings:
        raise InputError("A flow cannot run another flow. List that flow's steps here.")
    for name in given.keys() & {"corpus", "records"}:
        # In Python a list is the documents themselves, which is never what a flow file means.
        if isinstance(given[name], list | dict):
            raise InputError(f"`{name}` is one path or URL. Use a folder or a glob for several files.")
        given[name] = given[name] and str(given[name])
    return job, settings_for(job, given)


def _filled(value: Any) -> Any:
    """Put the environment's value for each `${NAME}` or `${NAME:-default}`. A value that comes out empty is unset."""
    if isinstance(value, list):
        return [_filled(item) for item in value]
    if isinstance(value, str) and _VARIABLE.search(value):
        return _VARIABLE.sub(_from_environment, value) or None
    return value


def _from_environment(match: re.Match[str]) -> str:
    value = os.environ.get(match[1]) or match[2]
    if value is None:
        raise InputError(f"The environment variable {match[1]} is not set. Set it, or write ${{{match[1]}:-default}}.")
    return str(value)


def _plan(job: str, step: JobSettings, is_first: bool) -> Summary:
    if not isinstance(step, PlannedSettings):
        return Summary("Its settings are valid.")
    try:
        return execute(job, step.model_copy(update={"dry_run": True}))
    except InputError as error:
        if is_first:
            raise
        return Summary(f"Its settings are valid, but it cannot be planned before the steps above have run: {error}")
