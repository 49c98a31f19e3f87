"""Print a job's summary. Words and names come from users, so they are never read as markup or control codes."""

import json
import sys
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from anchorflow.jobs.catalog import Summary
from anchorflow.runtime.secrets import CONTROLS

# A pipe or a log has no edge to wrap at.
_UNWRAPPED = 10_000


def print_json(summary: Summary) -> None:
    click.echo(json.dumps(summary.as_json(), indent=2, allow_nan=False))


def print_summary(summary: Summary) -> None:
    if summary.rows:
        console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
        with console.capture() as table:
            console.print(_table(summary.rows))
        click.echo("\n".join(line.rstrip() for line in table.get().split("\n")), nl=False)
    stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in summary.seconds.items())
    if lines := [line for line in (summary.message, *summary.notes, stages) if line]:
        click.echo("\n" * bool(summary.rows) + "\n".join(CONTROLS.sub(" ", line) for line in lines))


def _table(rows: list[dict[str, Any]]) -> Table:
    """Columns with nothing in them are left out."""
    table = Table(box=None, pad_edge=False)
    every_name = dict.fromkeys(name for row in rows for name in row)
    names = [name for name in every_name if any(_cell(name, row.get(name)) for row in rows)]
    for name in names:
        is_number = any(type(row.get(name)) in (int, float) for row in rows)
        table.add_column(Text(name), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(CONTROLS.sub(" ", _cell(name, row.get(name)))) for name in names))
    return table


def _cell(name: str, value: Any) -> str:
    match value:
        case None | False:
            return ""
        case True:
            return "yes"
        case float() if name == "share":
            return f"{value:.1%}"
        case float():
            return f"{value:.3f}" if abs(value) < 100 else f"{value:.0f}"
        case list():
            return (", " if any(" " in str(item) for item in value) else " ").join(map(str, value))
    return str(value)
