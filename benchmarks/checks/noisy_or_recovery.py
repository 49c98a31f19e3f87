"""The error, time and peak memory of a whole `anchorflow noisy-or` process, on a planted network or on given records.

python -m benchmarks.checks.noisy_or_recovery --symptoms 2000 --causes 50 --records 1000000
python -m benchmarks.checks.noisy_or_recovery --corpus RECORDS --truth STRENGTHS.txt

The truth is symptoms by causes, with the symptoms in the order of their names. Other flags go to the command.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

import anchorflow
from tests.support.networks import as_lists, draw_records, match_columns, plant_network, strengths_of, symptom_names

SHARD_RECORDS = 10_000


def write_records(network, n_records, folder):
    folder.mkdir()
    for first in range(0, n_records, SHARD_RECORDS):
        records = draw_records(network, min(SHARD_RECORDS, n_records - first), seed=first)
        pq.write_table(as_lists(records, first), folder / f"part-{first:09}.parquet")
    return folder


def measure(arguments, flags, scratch):
    if arguments.corpus:
        records, truth, names = arguments.corpus, np.loadtxt(arguments.truth), None
    else:
        network = plant_network(arguments.symptoms, arguments.causes)
        records = write_records(network, arguments.records, scratch / "records")
        truth, names = network.strengths, symptom_names(arguments.symptoms)
    command = [sys.executable, "-m", "anchorflow", "noisy-or", records, "--out", scratch / "run", "--json", *flags]
    started = time.perf_counter()
    summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    seconds = time.perf_counter() - started
    model = anchorflow.load(scratch / "run")
    errors = match_columns(truth, strengths_of(model, names or sorted(model.words)))[1]
    return {
        "records": summary["documents"],
        "symptoms": len(truth),
        "causes": truth.shape[1],
        "causes_found": len(model),
        "moments": summary["moments"],
        "passes": summary["passes"],
        "mean_error": round(errors.mean(), 4),
        "worst_error": round(errors.max(), 4),
        "seconds": round(seconds, 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--symptoms", type=int, default=200)
    parser.add_argument("--causes", type=int, default=20)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--corpus")
    parser.add_argument("--truth")
    with TemporaryDirectory() as scratch:
        print(json.dumps(measure(*parser.parse_known_args(), Path(scratch))))
