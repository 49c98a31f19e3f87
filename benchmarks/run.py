"""Time anchorflow beside other libraries on one corpus, and print Markdown tables. Run it on a quiet machine.

By default it finds how long each Gibbs sampler takes to reach the held-out perplexity of a default fit.
With --jobs it times whole jobs instead, each beside its own peer and through each interface.
With --steps it times single steps, such as tokenizing, in this process.
"""

import argparse
import sys
from functools import partial
from importlib.metadata import version
from math import isfinite
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

import anchorflow
from anchorflow.corpus.options import ReadOptions
from anchorflow.errors import InputError
from anchorflow.runtime.progress import silenced
from anchorflow.runtime.scratch import temporary_folder
from benchmarks import peers
from benchmarks.corpora import ADDRESSES, SHAPES, prepare, whole
from benchmarks.features import FEATURES, Bench, Feature, seconds
from benchmarks.interfaces import INTERFACES, command_line
from benchmarks.quality import Judge, Quality
from benchmarks.steps import STEPS, Steps

SWEEPS = [25, 50, 100, 200, 300, 500, 1000, 2000]
TIMED_FITS = 3


def compare_samplers(bench: Bench, samplers: list[str], most_sweeps: int, seed: int) -> None:
    # The first fit fills Numba's cache, so it is not timed.
    first, *timed = (bench.fit_settings(seed=seed) for _ in range(1 + TIMED_FITS))
    command_line("fit", first)
    own_seconds = median(seconds(partial(command_line, "fit", settings)) for settings in timed)
    model, corpus = anchorflow.load(first["out"]), bench.corpus
    counts = model.lexicon.count_texts(pq.read_table(corpus.folder)["text"])
    judge = Judge(counts, model.lexicon.count_texts(corpus.held_out), corpus.held_out_labels)
    own, documents = judge.score(model.components), peers.as_documents(counts)

    sizes = f"{counts.shape[0]:,} documents, {counts.sum(dtype=float):,.0f} tokens of {counts.shape[1]:,} words"
    print(f"{sizes}, {corpus.topics} topics and {peers.THREADS} threads; {len(corpus.held_out):,} are held out.\n")
    print_header("model", "seconds", "perplexity", "NPMI", "diversity", "NMI")
    print_model("anchorflow", own_seconds, own)
    verdicts = []
    for name in samplers:
        sweeps, behind = [*(count for count in SWEEPS if count < most_sweeps), most_sweeps], 0.0
        for fit in peers.SAMPLERS[name](documents, corpus.topics, sweeps, seed):
            quality, ratio = judge.score(fit.topics(counts.shape[1])), fit.seconds / own_seconds
            print_model(f"{name} {version(name)}, {fit.sweeps} sweeps", fit.seconds, quality)
            if quality.perplexity <= own.perplexity:
                verdicts.append(
                    f"{name} reaches anchorflow's perplexity in {behind:.1f} to {ratio:.1f} times its time."
                )
                break
            behind = ratio
        else:
            verdicts.append(f"{name} has not reached anchorflow's perplexity after {behind:.1f} times its time.")
    print("", *verdicts, sep="\n")


def compare_jobs(bench: Bench, jobs: list[str], interfaces: list[str]) -> None:
    print_header("job", "peer", "peer's seconds", *interfaces)
    for name in jobs:
        feature = FEATURES[name]
        # This fills Numba's cache and this process's imports.
        job_seconds(bench, feature, "python")
        peer = feature.peer_seconds(bench)
        ours = [job_seconds(bench, feature, interface) for interface in interfaces]
        print_row(name, feature.peer, f"{peer:.2f}", *(f"{own:.2f} ({peer / own:.1f}x)" for own in ours))


def job_seconds(bench: Bench, feature: Feature, interface: str) -> float:
    return seconds(partial(INTERFACES[interface], feature.job, feature.settings(bench)))


def compare_steps(steps: Steps, names: list[str]) -> None:
    print_header("step", "peer", "peer's seconds", "anchorflow")
    for name in names:
        peer, step = STEPS[name]
        theirs, ours = step(steps)
        print_row(
            name, peer, f"{theirs:.3f}", f"{ours:.3f} ({theirs / ours:.1f}x)" if isfinite(ours) else "not reached"
        )


def print_model(name: str, spent: float, quality: Quality) -> None:
    nmi = "" if quality.nmi is None else f"{quality.nmi:.3f}"
    print_row(name, f"{spent:.1f}", f"{quality.perplexity:.0f}", f"{quality.npmi:.3f}", f"{quality.diversity:.2f}", nmi)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("corpus", nargs="?", default=ADDRESSES, help=f"what `fit` reads, or a planted shape: {', '.join(SHAPES)}")
    add("--topics", type=int, help="default: 20, or a planted shape's own number")
    add("--max-words", type=int, help="default: 10,000, or a planted shape's own number")
    add("--text-column", default="text")
    add("--label-column", help="a column of known subjects, for NMI")
    add("--seed", type=int, default=0)
    add("--samplers", nargs="+", choices=peers.SAMPLERS, default=list(peers.SAMPLERS))
    add("--sweeps", type=int, default=1000, help="stop a sampler after this many (default: 1000)")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--steps", nargs="*", choices=STEPS, help="time these steps instead; with none named, all")
    instead("--jobs", nargs="*", choices=FEATURES, help="time these jobs instead; with none named, all")
    add("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    shape, reading = SHAPES.get(given.corpus), ReadOptions.checked({"text_column": given.text_column})
    sizes = given.topics or (shape.topics if shape else 20), given.max_words or (shape.words if shape else 10_000)
    with temporary_folder() as folder, silenced():
        if given.steps is not None:
            steps = Steps(whole(given.corpus, reading, Path(folder)), *sizes, Path(folder))
            compare_steps(steps, given.steps or list(STEPS))
            return
        bench = Bench(prepare(given.corpus, reading, given.label_column, *sizes, Path(folder)), Path(folder))
        if given.jobs is None:
            compare_samplers(bench, given.samplers, given.sweeps, given.seed)
        else:
            compare_jobs(bench, given.jobs or list(FEATURES), given.interfaces)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}")
