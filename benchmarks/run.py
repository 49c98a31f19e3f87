"""Time features through interfaces on corpora, each beside its peer, and print a Markdown table.

    python -m benchmarks.run small short path/to/shards:20 --features anchors,transform --interfaces cli,cluster

Cells hold seconds, and how many times faster than the peer that is. Run it on a quiet machine.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.features import FEATURES, Bench, Feature
from benchmarks.interfaces import INTERFACES
from benchmarks.shapes import SHAPES, corpus_named


def product_seconds(bench: Bench, feature: Feature, interface: str) -> float:
    settings = feature.settings(bench)
    started = time.perf_counter()
    summary = INTERFACES[interface](feature.job, settings)
    whole = time.perf_counter() - started
    return sum(summary["seconds"][stage] for stage in feature.stages) if feature.stages else whole


def warm_up(features: list[str]) -> None:
    """Fill Numba's cache, and this process's imports."""
    with TemporaryDirectory() as scratch:
        bench = Bench(corpus_named("small", Path(scratch)), Path(scratch))
        for name in features:
            product_seconds(bench, FEATURES[name], "python")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", nargs="*", default=list(SHAPES), help=f"FOLDER:TOPICS, or {', '.join(SHAPES)}")
    for name, known in {"features": FEATURES, "interfaces": INTERFACES}.items():
        parser.add_argument(f"--{name}", type=lambda text: text.split(","), default=list(known), help=",".join(known))
    arguments = parser.parse_args()

    warm_up(arguments.features)
    print_row("corpus, topics", "feature", "peer", "peer's seconds", *arguments.interfaces)
    print_row(*["---"] * (4 + len(arguments.interfaces)))
    for corpus in arguments.corpora:
        with TemporaryDirectory() as scratch:
            bench = Bench(corpus_named(corpus, Path(scratch)), Path(scratch))
            for name in arguments.features:
                feature = FEATURES[name]
                peer = feature.peer_seconds(bench)
                ours = [product_seconds(bench, feature, interface) for interface in arguments.interfaces]
                cells = [f"{seconds:.2f} ({peer / seconds:.1f}x)" for seconds in ours]
                print_row(f"{bench.corpus.name}, {bench.corpus.topics}", name, feature.peer, f"{peer:.1f}", *cells)


if __name__ == "__main__":
    main()
