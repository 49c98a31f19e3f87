"""Run a flow file each night. Copy this into Airflow's DAG folder; it needs Airflow 3.

ANCHORFLOW is the command, which may live in an environment of its own, and ANCHORFLOW_FLOW is the flow file.
"""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException

BAD_INPUT = 2


@dag(schedule="0 3 * * *", start_date=datetime(2025, 1, 1, tzinfo=UTC), catchup=False, max_active_runs=1)
def anchorflow_nightly():
    @task(retries=2, retry_delay=timedelta(minutes=5))
    def run_flow() -> dict:
        """Returns the run summary, which Airflow keeps as an XCom."""
        command = [os.environ.get("ANCHORFLOW", "anchorflow"), "run", os.environ["ANCHORFLOW_FLOW"], "--json"]
        job = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if job.returncode == BAD_INPUT:
            raise AirflowFailException("anchorflow refused its input, so a retry would fail too. See the log above.")
        job.check_returncode()
        return json.loads(job.stdout)

    run_flow()


anchorflow_nightly()
