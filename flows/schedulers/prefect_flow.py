"""Run a flow file under Prefect 3: once with `python prefect_flow.py`, or each night with `--serve` added.

ANCHORFLOW is the command, which may live in an environment of its own, and ANCHORFLOW_FLOW is the flow file.
"""

import json
import os
import subprocess
import sys

from prefect import flow, get_run_logger, task

BAD_INPUT = 2


def worth_retrying(task, task_run, state) -> bool:
    return getattr(state.result(raise_on_failure=False), "returncode", None) != BAD_INPUT


@task(retries=2, retry_delay_seconds=300, retry_condition_fn=worth_retrying)
def run_flow(flow_file: str) -> dict:
    command = [os.environ.get("ANCHORFLOW", "anchorflow"), "run", flow_file, "--json"]
    job = subprocess.run(command, capture_output=True, text=True)
    get_run_logger().info(job.stderr)
    job.check_returncode()
    return json.loads(job.stdout)


@flow
def anchorflow_nightly() -> dict:
    return run_flow(os.environ["ANCHORFLOW_FLOW"])


if __name__ == "__main__":
    if "--serve" in sys.argv:
        anchorflow_nightly.serve(name="nightly", cron="0 3 * * *", limit=1)
    else:
        print(anchorflow_nightly()["message"])
