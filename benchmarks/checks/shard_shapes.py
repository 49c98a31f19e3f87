"""Fit one corpus as well-cut shards, as many tiny shards and as one huge row group; print a JSON line for each.

python benchmarks/checks/shard_shapes.py CORPUS --topics 100
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WELL_CUT_BYTES = 16 * 2**20


def write_shapes(corpus: str, folder: Path, n_tiny: int) -> None:
    import pyarrow.parquet as pq

    table = pq.read_table(corpus)
    for shape, n_shards in {"well_cut": max(4, table.nbytes // WELL_CUT_BYTES), "tiny": n_tiny, "huge": 1}.items():
        (folder / shape).mkdir()
        for shard in range(n_shards):
            start, stop = len(table) * shard // n_shards, len(table) * (shard + 1) // n_shards
            path = folder / shape / f"{shard:06d}.parquet"
            pq.write_table(table[start:stop], path, row_group_size=len(table), compression="zstd")


def opening_seconds(folder: Path) -> float:
    """What any reader pays to open the files and parse their footers."""
    import pyarrow.parquet as pq

    started = time.perf_counter()
    for file in folder.iterdir():
        pq.read_metadata(file)
    return time.perf_counter() - started


def fit(corpus: Path, out: Path, topics: int) -> dict[str, float]:
    command = [sys.executable, "-m", "anchorflow", "fit", corpus, "--topics", str(topics), "--out", out]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"The fit of {corpus} failed.")
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--topics", type=int, default=20)
    parser.add_argument("--tiny-shards", type=int, default=10_000)
    arguments = parser.parse_args()
    # A child inherits its parent's peak memory, so this process holds no data itself.
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool(1) as child:
        folder = Path(scratch)
        child.apply(write_shapes, (arguments.corpus, folder, arguments.tiny_shards))
        fit(folder / "well_cut", folder / "warm-up", arguments.topics)
        baseline = None
        for shape in ("well_cut", "tiny", "huge"):
            figures = fit(folder / shape, folder / f"{shape}-run", arguments.topics)
            baseline = baseline or figures["seconds"]
            figures["opening_seconds"] = child.apply(opening_seconds, (folder / shape,))
            figures["ratio"] = figures["seconds"] / baseline
            figures["ratio_without_opening"] = (figures["seconds"] - figures["opening_seconds"]) / baseline
            print(json.dumps({"shape": shape} | {name: round(value, 2) for name, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
