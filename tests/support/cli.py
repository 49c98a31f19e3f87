"""Run the command line inside the test's process."""

import json

from click.testing import CliRunner, Result

from anchorflow.cli.main import anchorflow


def invoke(*arguments: object) -> Result:
    """The result has `exit_code`, `stdout` and `stderr`. An exception that would print a traceback is raised."""
    return CliRunner().invoke(anchorflow, [str(argument) for argument in arguments], catch_exceptions=False)


def summary_of(*arguments: object):
    """What a command that must succeed prints with `--json`."""
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)
