"""Count a fit's and a night's requests to an S3 server (moto's) that answers late; print a JSON line for each job.

python -m benchmarks.checks.store_requests --partitions 200 --delay 0.03 --nights 1
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import Counter

import anchorflow
from anchorflow.runtime import storage
from anchorflow.runtime.progress import silenced
from anchorflow.synthetic import plant
from tests.support.s3 import Traffic, s3_server


def measure(s3, name: str, arguments: list[str], delay: float, detail: bool) -> None:
    traffic, started = Traffic(delay), time.perf_counter()
    with s3.hooked(traffic):
        subprocess.run([sys.executable, "-m", "anchorflow", *arguments], check=True, stdout=subprocess.DEVNULL)
    figures = {
        "job": name,
        "seconds": round(time.perf_counter() - started, 1),
        "requests": len(traffic.requests),
        "most_at_once": traffic.most_at_once,
        "by_method": Counter(method for method, _ in traffic.requests),
    }
    if detail:
        kinds = (f"{method} {re.sub(r'[0-9a-f]{8,}|[0-9]+', '#', path)}" for method, path in traffic.requests)
        figures["by_kind"] = dict(Counter(kinds).most_common())
    print(json.dumps(figures, indent=1 if detail else None), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=200)
    parser.add_argument("--rows", type=int, default=9, help="In each partition.")
    parser.add_argument("--delay", type=float, default=0.03, help="Seconds added to each request.")
    parser.add_argument("--nights", type=int, default=1, help="The first and the last are measured.")
    parser.add_argument("--transform", action="store_true")
    parser.add_argument("--detail", action="store_true", help="Count each kind of object.")
    given = parser.parse_args()
    planted = plant(500, 5)
    with s3_server() as s3:
        bucket = s3.bucket()
        corpus, run = f"{bucket}/corpus", f"{bucket}/run"

        def add(day: int) -> None:
            planted.write(f"{corpus}/day={day}", given.rows, 40, seed=day, first_id=day * given.rows)

        for day in range(given.partitions):
            add(day)
        measure(s3, "fit", ["fit", corpus, "--topics", "5", "--out", run], given.delay, given.detail)
        for night in range(1, given.nights + 1):
            add(given.partitions + night)
            if night in (1, given.nights):
                measure(s3, f"night {night}", ["update", run], given.delay, given.detail)
            else:
                with silenced():
                    anchorflow.run_job("update", run=run)
        if given.transform:
            for name in "transform", "transform again":
                measure(s3, name, ["transform", run, corpus, "--out", f"{bucket}/scored"], given.delay, given.detail)
        print(json.dumps({"files_in_run": len(storage.files_under(run))}))


if __name__ == "__main__":
    main()
