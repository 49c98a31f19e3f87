"""The `anchorflow` command. A job's settings are imported only when its command is chosen."""

import gc
import os
import sys
import warnings
from typing import Any

import click

from anchorflow.errors import InputError, RunError
from anchorflow.jobs.catalog import JOBS
from anchorflow.runtime.secrets import printable


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(JOBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return _command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, job.purpose) for name, job in JOBS.items()])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="anchorflow")
def anchorflow() -> None:
    """Topic models from sharded corpora by the method of moments, on Dask.

    Results go to stdout and progress to stderr. Exit status: 0 done, 2 bad input or usage, 1 any other failure.
    """


def main() -> None:
    # Importing NumPy, Numba and Dask makes a great many objects and no garbage; so does leaving.
    gc.set_threshold(500_000)
    # Tasks use one BLAS thread each. Left to itself, OpenBLAS starts one for each core, and they spin at first.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # NumPy then reuses what Arrow frees, and fewer fresh pages are touched.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_: f"Warning: {printable(str(message))}\n"
    try:
        anchorflow(prog_name="anchorflow")
    finally:
        gc.freeze()


def _command(job: str) -> click.Command:
    from anchorflow.cli import flags
    from anchorflow.options import suggestion

    if job not in JOBS:
        raise click.UsageError(f"There is no command {job!r}. {suggestion(job, JOBS)}")

    def callback(as_json: bool, **values: Any) -> None:
        _run(job, flags.given_values(values, JOBS[job].settings_class()), as_json)

    return flags.JobCommand(job, JOBS[job].purpose, JOBS[job].settings_class(), callback)


def _run(job: str, given: dict[str, Any], as_json: bool) -> None:
    """Bad input and failures of the surroundings get one line. Anything else is a bug, and keeps its traceback."""
    from anchorflow.cli import display
    from anchorflow.jobs.runner import run_job

    try:
        summary = run_job(job, **given)
    except InputError as error:
        raise BadInput(printable(str(error))) from error
    except RunError as error:
        raise click.ClickException(printable(str(error))) from error
    except (OSError, MemoryError) as error:
        raise click.ClickException(printable(f"{type(error).__name__}: {error}")) from error
    (display.print_json if as_json else display.print_summary)(summary)
