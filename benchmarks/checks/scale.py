"""How a fit scales. Each measured job is a fresh process, and prints one JSON line.

tenfold CORPUS   the corpus and ten distinct copies of it: time, peak memory, traffic, and an update by 5% more
workers CORPUS   one worker process against two, on distinct copies of the corpus
sampled          five million sampled documents on two workers of 2 GB each

For a job on worker processes, `stages` has what a projection to a larger cluster needs: the graphs and tasks, the
bytes of the graphs, between workers and to the client, and the CPU seconds of the scheduler and the workers.
`tasks_by_kind` and `pieces` show which tasks grow with the corpus. Memory is resident size, mapped files included.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import anchorflow
from anchorflow.methods.inference import completion_loss
from anchorflow.model.updating import in_vocabulary
from anchorflow.synthetic import plant

SWAPPED_SHARE = 0.05
HELD_OUT_EVERY = 20


def varied(texts: pa.Array, random: np.random.Generator) -> pa.Array:
    """Each text with its first word, and some others, swapped for random ones: as long, but no longer a copy."""
    lists = pc.split_pattern(texts.fill_null("").cast(pa.string()), " ")
    places = np.arange(len(lists.values))
    is_swapped = random.random(len(places)) < SWAPPED_SHARE
    is_swapped[lists.offsets.to_numpy()[:-1]] = True
    places[is_swapped] = random.integers(len(places), size=is_swapped.sum())
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets, lists.values.take(places)), " ")


def split_shards(corpus: Path):
    """Each shard's texts to learn from, and its texts that no copy holds."""
    for shard in sorted(corpus.rglob("*.parquet")):
        texts = pq.read_table(shard, columns=["text"])["text"].combine_chunks()
        is_held_out = np.arange(len(texts)) % HELD_OUT_EVERY == 0
        yield texts.filter(~is_held_out), texts.filter(is_held_out)


def write_copies(corpus: Path, folder: Path, copies: range, share: float = 1.0) -> None:
    folder.mkdir(exist_ok=True)
    shards = [texts for texts, _ in split_shards(corpus)]
    for copy in copies:
        for number, texts in enumerate(shards[: max(1, round(share * len(shards)))]):
            table = pa.table({"text": varied(texts, np.random.default_rng([copy, number]))})
            pq.write_table(table, folder / f"copy-{copy:03d}-{number:04d}.parquet")


def perplexities(corpus: Path, runs: dict[str, Path]) -> dict[str, float]:
    """On the held-out texts, over the words that all the runs know."""
    models = {name: anchorflow.load(run) for name, run in runs.items()}
    first = next(iter(models.values()))
    known = set.intersection(*(set(model.words) for model in models.values()))
    columns = [column for column, word in enumerate(first.words) if word in known]
    counts = first.lexicon.count_texts([text for _, held in split_shards(corpus) for text in held.to_pylist()])
    words, found = [first.words[column] for column in columns], {}
    for name, model in models.items():
        loss, tokens = completion_loss(in_vocabulary(model.fitted, model.words, words), counts[:, columns])
        found[f"{name}_perplexity"] = float(np.exp(loss / tokens))
    return found


def measured(label: str, command: list) -> dict:
    """Run a command that prints a job's summary. Memory is sampled over its whole process tree."""
    started, peak, largest = time.perf_counter(), 0, 0
    with TemporaryDirectory() as scratch, Path(scratch, "summary").open("w+") as output:
        process = psutil.Popen([sys.executable, *map(str, command)], stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
                peak, largest = max(peak, sum(sizes)), max(largest, *sizes)
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        summary = {key: value for key, value in json.load(output).items() if key not in ("rows", "drift", "message")}
    figures = {"process_seconds": seconds, "peak_mb": peak / 1e6, "largest_process_mb": largest / 1e6}
    return show(label, **figures, **summary)


def embedded_fit(label: str, corpus: Path, run: Path, topics: int) -> dict:
    return measured(label, ["-m", "anchorflow", "fit", corpus, "--topics", topics, "--out", run, "--json"])


def cluster_fit(label: str, corpus: Path, n_workers: int = 2, memory: str = "auto", **settings) -> dict:
    with TemporaryDirectory(dir=corpus.parent) as run:
        order = json.dumps([n_workers, memory, {"corpus": str(corpus), "out": run, **settings}])
        return measured(label, [Path(__file__).with_name("scale_meter.py"), order])


def show(check: str, **figures) -> dict:
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps({"check": check, **rounded}), flush=True)
    return figures


def tenfold(arguments: argparse.Namespace, scratch: Path) -> None:
    corpus, copies, topics = arguments.corpus, arguments.copies, arguments.topics
    one, many = scratch / "one", scratch / "many"
    write_copies(corpus, one, range(1))
    write_copies(corpus, many, range(copies))
    embedded_fit("warming the kernel cache", one, scratch / "warm", topics)
    small = embedded_fit("fit, one copy", one, scratch / "small", topics)
    large = embedded_fit(f"fit, {copies} copies", many, scratch / "updated", topics)
    show("growth", **{key: large[key] / small[key] for key in ("process_seconds", "peak_mb")})

    small = cluster_fit("two workers, one copy", one, topics=topics)["stages"]["Refining"]
    large = cluster_fit(f"two workers, {copies} copies", many, topics=topics)["stages"]["Refining"]
    show("growth of refinement", **{key: large[key] / small[key] for key in ("tasks", "bytes_between_workers")})

    measured("warming the update's kernels", update_after(corpus, one, scratch / "warm", 1))
    update = measured("update by 5%", update_after(corpus, many, scratch / "updated", copies))
    refit = embedded_fit("refit", many, scratch / "refitted", topics)
    fits = perplexities(corpus, {"update": scratch / "updated", "refit": scratch / "refitted"})
    show("update against refit", time_ratio=update["process_seconds"] / refit["process_seconds"], **fits)


def update_after(corpus: Path, folder: Path, run: Path, copies: int) -> list:
    """Add a twentieth to a folder of copies, and return the command that takes it in."""
    write_copies(corpus, folder, range(copies, copies + 1), share=copies / 20)
    return ["-m", "anchorflow", "update", run, "--json"]


def workers(arguments: argparse.Namespace, scratch: Path) -> None:
    write_copies(arguments.corpus, scratch / "many", range(arguments.copies))
    one, two = (cluster_fit(f"{n} workers", scratch / "many", n, topics=arguments.topics) for n in (1, 2))
    show("speed-up", **{key: one[key] / two[key] for key in ("job_seconds", "process_seconds")})


def sampled(arguments: argparse.Namespace, scratch: Path) -> None:
    corpus = scratch / "sampled"
    shards = max(4, arguments.documents // 50_000)
    plant(arguments.words, arguments.topics).write(corpus, arguments.documents, arguments.length, shards)
    cluster_fit("sampled", corpus, 2, arguments.memory, topics=arguments.topics, max_words=arguments.words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scratch", help="where to keep the corpora and runs meanwhile")
    checks = parser.add_subparsers(required=True)
    for check in tenfold, workers:
        command = checks.add_parser(check.__name__)
        command.add_argument("corpus", type=Path)
        command.add_argument("--copies", type=int, default=10)
        command.add_argument("--topics", type=int, default=100)
        command.set_defaults(check=check)
    command = checks.add_parser("sampled")
    for name, default in {"documents": 5_000_000, "words": 100_000, "topics": 200, "length": 100}.items():
        command.add_argument(f"--{name}", type=int, default=default)
    command.add_argument("--memory", default="2GB")
    command.set_defaults(check=sampled)
    arguments = parser.parse_args()
    with TemporaryDirectory(dir=arguments.scratch) as scratch:
        arguments.check(arguments, Path(scratch))


if __name__ == "__main__":
    main()
