"""What `auto` chooses for each corpus and what choosing costs; then a sweep beside separate fits, as whole processes.

python benchmarks/checks/topic_count.py CORPUS... [--sweep 10,20,30,40,50]
"""

import argparse
import json
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

SHARED_STAGES = ("Tokenizing", "Choosing words", "Sampling")


def timed(*arguments):
    with TemporaryDirectory() as scratch:
        start = time.perf_counter()
        command = [sys.executable, "-m", "anchorflow", *arguments, "--out", f"{scratch}/out", "--json"]
        summary = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return round(time.perf_counter() - start, 2), summary


def auto(corpus):
    seconds, summary = timed("fit", corpus)
    return {
        "topics": summary["topics"],
        "is_clear": not any("no clear number" in note for note in summary["notes"]),
        "fit_seconds": seconds,
        "choosing_seconds": summary["seconds"]["Counting topics"],
    }


def sweep(corpus, counts):
    fits = [timed("fit", corpus, "--topics", count) for count in counts.split(",")]
    repeated = sum(summary["seconds"][stage] for _, summary in fits[1:] for stage in SHARED_STAGES)
    return {
        "sweep_seconds": timed("sweep", corpus, "--topics", counts)[0],
        "separate_fits_seconds": round(sum(seconds for seconds, _ in fits), 2),
        "repeated_stages_seconds": round(repeated, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--sweep")
    given = parser.parse_args()
    for path in given.corpora:
        print(
            json.dumps({"corpus": path, **auto(path), **(sweep(path, given.sweep) if given.sweep else {})}), flush=True
        )
