"""Run one job through each way into the product. Each function returns the job's summary."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anchorflow
from anchorflow.runtime.progress import silenced

CLUSTER_FILE = Path(__file__).parent.parent / "cluster.yaml"
_POSITIONAL = ("run", "corpus", "records")


def command_line(job: str, settings: dict) -> dict:
    arguments = [settings[name] for name in _POSITIONAL if name in settings]
    for name, value in settings.items():
        if name not in _POSITIONAL:
            arguments += [f"--{name.replace('_', '-')}", value]
    command = [sys.executable, "-m", "anchorflow", job, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def python(job: str, settings: dict) -> dict:
    """In this process, so without imports, as the peers are timed."""
    with silenced():
        return anchorflow.run_job(job, **settings).as_object()


def flow_file(job: str, settings: dict) -> dict:
    with TemporaryDirectory() as folder:
        flow = Path(folder, "flow.yaml")
        flow.write_text(json.dumps({"job": job, **settings}, default=str))
        return command_line("run", {"run": flow})


def cluster(job: str, settings: dict) -> dict:
    """Starting and stopping the two worker processes is part of the time."""
    return command_line(job, {**settings, "cluster": CLUSTER_FILE})


INTERFACES = {"cli": command_line, "python": python, "flow": flow_file, "cluster": cluster}
