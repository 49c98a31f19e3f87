"""Thousands of topics. Each measured job is a fresh process, and each result is one JSON line.

growth CORPUS    time and peak memory at several numbers of topics, beside the memory that --dry-run foretells
planted FOLDER   a planted tree on two workers: topics found, the longest chain of tasks, and the cost of `transform`
busy CORPUS      on eight worker processes, the share of a fit in which at most two are busy
levels CORPUS    the agreement of a fit's two levels with the columns `parent` and `label`

`planted` writes its corpus to FOLDER unless it is there already, and `--write-only` stops after that.
"""

import argparse
import json
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scale import cluster_fit, measured, show
from scipy.sparse import csr_array
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize

import anchorflow
from anchorflow.synthetic import PlantedTree, plant_tree

SHARD_DOCUMENTS = 50_000


def job(label: str, *arguments) -> dict:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures = measured(label, ["-m", "anchorflow", *arguments, "--json"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return figures | {"cpu_seconds": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


def growth(arguments: argparse.Namespace, scratch: Path) -> None:
    first = None
    for topics in arguments.topics:
        fit = "fit", arguments.corpus, "--topics", topics, "--out", scratch / str(topics), *arguments.flags.split()
        plan, cost = job(f"plan for {topics} topics", *fit, "--dry-run"), job(f"{topics} topics", *fit)
        first = first or cost
        ratios = {f"{name}_ratio": cost[name] / first[name] for name in ("process_seconds", "cpu_seconds")}
        show("growth", topics=topics, **ratios, planned_over_peak=plan["memory_bytes"] / 1e6 / cost["peak_mb"])


def write_corpus(tree: PlantedTree, folder: Path, n_documents: int, length: int) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    # The words are all equally long, so a text is a row of an array.
    words, shards = np.array([f"{word} " for word in tree.words], np.bytes_), []
    for first in range(0, n_documents, SHARD_DOCUMENTS):
        shards.append(shard := folder / f"part-{first:09d}.parquet")
        if not shard.exists():
            tokens, main = tree.tokens(min(SHARD_DOCUMENTS, n_documents - first), length, seed=first)
            starts = np.arange(len(main) + 1, dtype=np.int32) * (length * words.itemsize)
            texts = pa.StringArray.from_buffers(len(main), pa.py_buffer(starts), pa.py_buffer(words.take(tokens)))
            table, unfinished = pa.table({"id": first + np.arange(len(main)), "text": texts}), folder / ".unfinished"
            pq.write_table(table, unfinished, row_group_size=SHARD_DOCUMENTS // 4, use_dictionary=False)
            unfinished.rename(shard)
    return shards


def best_cosines(tree: PlantedTree, model: anchorflow.Model) -> np.ndarray:
    """For each planted topic, its cosine with the closest fitted one."""
    table, column = csr_array(model.fitted.table), {word: place for place, word in enumerate(tree.words)}
    columns = np.array([column[word] for word in model.words])
    found = normalize(csr_array((table.data, columns[table.indices], table.indptr), (len(model), len(column))))
    truth, starts = normalize(tree.table), range(0, len(tree.shares), 100)
    return np.concatenate([(found @ truth[start : start + 100].T.toarray()).max(axis=0) for start in starts])


def linked(shards: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for shard in shards:
        (folder / shard.name).symlink_to(shard.resolve())
    return folder


def planted(arguments: argparse.Namespace, scratch: Path) -> None:
    topics, words, run = arguments.topics, arguments.words, scratch / "run"
    tree = plant_tree(words, max(2, round(topics**0.5 * 0.7)), topics)
    corpus = arguments.folder / f"{arguments.documents}x{arguments.length}-{words}-{topics}"
    shards = write_corpus(tree, corpus, arguments.documents, arguments.length)
    if arguments.write_only:
        return
    settings = {"corpus": str(corpus), "out": str(run), "topics": topics, "max_words": words}
    order = json.dumps([2, arguments.memory, settings])
    fit = measured("planted fit", [Path(__file__).with_name("scale_meter.py"), order])
    cosines = best_cosines(tree, anchorflow.load(run))
    parallelism = fit["task_seconds"] / fit["longest_chain_seconds"]
    show(
        "planted", found=np.mean(cosines >= 0.9), median_cosine=float(np.median(cosines)), tasks_over_chain=parallelism
    )

    few, some = linked(shards[:2], scratch / "few"), linked(shards[: max(2, len(shards) // 5)], scratch / "some")
    job("100 topics", "fit", few, "--topics", 100, "--max-words", words, "--refine", 4, "--out", scratch / "small")
    small, large = (
        job(f"transform by {name}", "transform", scratch / name, some, "--out", scratch / f"rows-{name}")
        for name in ("small", "run")
    )
    show("transform", **{f"{name}_ratio": large[name] / small[name] for name in ("process_seconds", "cpu_seconds")})


def busy(arguments: argparse.Namespace, scratch: Path) -> None:
    corpus = linked(sorted(arguments.corpus.glob("*.parquet")), scratch / "corpus")
    fit = cluster_fit("eight workers", corpus, 8, "2GB", topics=arguments.topics, by_stage=False)
    show("busy", at_most_two_busy=fit["at_most_two_busy"])


def levels(arguments: argparse.Namespace, scratch: Path) -> None:
    job("two levels", "fit", arguments.corpus, "--topics", arguments.topics, "--out", scratch / "run")
    model = anchorflow.load(scratch / "run")
    rows = model.documents().select(["id", "topic"])
    rows = rows.join(pq.read_table(arguments.corpus, columns=["id", "parent", "label"]), "id")
    topics = rows["topic"].fill_null(-1).to_pylist()
    groups = [model.tree.path(topic)[0] if topic >= 0 else -1 for topic in topics]
    found = {"parent": groups, "label": topics}
    show("levels", **{name: normalized_mutual_info_score(rows[name].to_pylist(), found[name]) for name in found})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scratch", help="where to keep the runs meanwhile")
    checks = parser.add_subparsers(required=True)
    commands = {check: checks.add_parser(check.__name__) for check in (growth, planted, busy, levels)}
    for check, command in commands.items():
        command.add_argument("folder" if check is planted else "corpus", type=Path)
        command.set_defaults(check=check)
    commands[growth].add_argument("--topics", type=int, nargs="+", default=[100, 1000])
    commands[growth].add_argument("--flags", default="", help="more flags for fit, as --flags='--max-words 30000'")
    for name, default in {"documents": 5_000_000, "words": 100_000, "topics": 5000, "length": 100}.items():
        commands[planted].add_argument(f"--{name}", type=int, default=default)
    commands[planted].add_argument("--memory", default="3GB")
    commands[planted].add_argument("--write-only", action="store_true")
    commands[busy].add_argument("--topics", type=int, default=300)
    commands[levels].add_argument("--topics", required=True, help="such as 19,91")
    arguments = parser.parse_args()
    with TemporaryDirectory(dir=arguments.scratch) as scratch:
        arguments.check(arguments, Path(scratch))


if __name__ == "__main__":
    main()
