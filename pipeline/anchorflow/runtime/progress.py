"""Tell the user what is running, on stderr: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from anchorflow.runtime.secrets import printable

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 30.0


@dataclass
class _Stage:
    name: str
    bar: "Progress | None"
    last_line: float
    inner_seconds: float = 0.0


_stage: ContextVar[_Stage | None] = ContextVar("stage", default=None)
_recordings: ContextVar[tuple[dict[str, float], ...]] = ContextVar("recordings", default=())
_silent: ContextVar[bool] = ContextVar("silent", default=False)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Show and time a stage of a job. A stage's recorded time leaves out the stages inside it."""
    outer = _stage.get()
    with nullcontext(outer.bar) if outer else _bar() as bar:
        started = time.perf_counter()
        current = _Stage(name, bar, last_line=started)
        with setting(_stage, current):
            if not bar:
                note(f"{name} ...")
            show_tasks(0, None)
            yield
        seconds = time.perf_counter() - started
        note(f"{name}: {seconds:.1f} s")
    if outer:
        outer.inner_seconds += seconds
        show_tasks(0, None)
    for times in _recordings.get():
        times[name] = times.get(name, 0.0) + seconds - current.inner_seconds


def stage_name() -> str | None:
    current = _stage.get()
    return current.name if current else None


def show_tasks(done: int, total: int | None) -> None:
    """Report how far the current stage's task graph has come."""
    current = _stage.get()
    if current is None:
        return
    if current.bar:
        current.bar.update(current.bar.task_ids[0], description=current.name, completed=done, total=total)
    elif total and time.perf_counter() - current.last_line > SECONDS_BETWEEN_LINES:
        current.last_line = time.perf_counter()
        note(f"{current.name}: {done:,} of {total:,} tasks")


def note(message: str) -> None:
    if not _silent.get():
        print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def recording() -> Iterator[dict[str, float]]:
    """Collect the seconds of each stage that ends inside the block."""
    times: dict[str, float] = {}
    with setting(_recordings, (*_recordings.get(), times)):
        yield times


def silenced() -> AbstractContextManager[None]:
    """Print nothing inside the block. Stages are still timed."""
    return setting(_silent, True)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable a value for the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _bar() -> "AbstractContextManager[Progress | None]":
    if _silent.get() or not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("", total=None)
    return bar
